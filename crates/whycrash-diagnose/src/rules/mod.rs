//! One rule for each cause.

mod abort;
mod assertion;
mod bad_jump;
mod checker;
mod deliberate_trap;
mod fp_trap;
mod gc_bad_reference;
mod heap_corruption;
mod integer_divide;
mod invalid_address;
mod killed;
mod mapped_file_error;
mod misaligned_access;
mod null_dereference;
mod out_of_bounds;
mod out_of_memory;
mod protection_violation;
mod stack_overflow;
mod stack_smash;
mod uncaught_exception;
mod unknown;
mod unsupported_instruction;
mod use_after_free;

use whycrash_model::Cause;

use crate::case::Case;
use crate::finding::Finding;

/// How one cause is recognised. The page on each cause is generated from these.
pub struct Rule {
    /// The cause that it names.
    pub cause: Cause,
    /// What happened.
    pub meaning: &'static str,
    /// The facts that make it `proven`.
    pub proven_by: &'static [&'static str],
    /// The facts that make it `likely`.
    pub suggested_by: &'static [&'static str],
    pub(crate) check: fn(&Case) -> Option<Finding>,
}

/// Every rule, the deepest cause first. The first that fires wins, so a later one may assume that no earlier one did.
pub const RULES: &[Rule] = &[
    stack_overflow::RULE,
    stack_smash::RULE,
    mapped_file_error::RULE,
    use_after_free::RULE,
    heap_corruption::RULE,
    gc_bad_reference::RULE,
    out_of_bounds::RULE,
    out_of_memory::RULE,
    uncaught_exception::RULE,
    assertion::RULE,
    bad_jump::RULE,
    unsupported_instruction::RULE,
    integer_divide::RULE,
    fp_trap::RULE,
    deliberate_trap::RULE,
    misaligned_access::RULE,
    null_dereference::RULE,
    protection_violation::RULE,
    invalid_address::RULE,
    killed::RULE,
    abort::RULE,
    unknown::RULE,
];
