//! Finds the CPU checks of a program, and says for any instruction whether the CPU asked about gets past them.
//!
//! Feature bits are followed from where they are read (CPUID, XGETBV, HWCAP) through registers, the stack, global
//! variables, arguments and results, to the branches that test them. Whatever is not understood counts as a check
//! that works, so that doubt never raises an alarm.

mod facts;
mod function;
mod gates;
mod interpret;
mod knowledge;
mod lost_flags;
mod spread;
mod state;
mod value;

use std::sync::OnceLock;

pub use facts::{Facts, Subject};
use function::Evaluation;
pub use gates::Gates;
use knowledge::Knowledge;
pub use lost_flags::Closeness;
use lost_flags::Shapes;
use rustc_hash::FxHashMap;
use value::{Flag, Origin};

use crate::machine::{Access, Convention, Traits};
use crate::platform;
use crate::program::{FunctionId, Program};

pub struct Guards<'a> {
    knowledge: Knowledge<'a>,
    main: Option<FunctionId>,
    /// The functions that handle something that is known to depend on the CPU.
    aware: FxHashMap<FunctionId, Gates>,
    /// Whether the image itself asks for features.
    pub probes: bool,
    /// Whether one of its libraries may do that for it.
    pub may_delegate: bool,
    shapes: Vec<OnceLock<Box<Shapes>>>,
    /// For each global that code writes by its address: whether an aware function does.
    writers: OnceLock<FxHashMap<u64, bool>>,
}

impl<'a> Guards<'a> {
    /// With `follow` off, no check is looked for.
    pub fn new(program: &'a Program<'a>, subject: Subject, main: Option<FunctionId>, follow: bool) -> Self {
        let mut knowledge = Knowledge::new(program, subject);
        let spread = if follow { spread::spread(&mut knowledge) } else { spread::Spread::default() };
        Self {
            knowledge,
            main,
            aware: spread.aware,
            probes: spread.probes,
            may_delegate: !program.image.needed.iter().all(|library| platform::is_system_library(library)),
            shapes: program.ids().map(|_| OnceLock::new()).collect(),
            writers: OnceLock::new(),
        }
    }

    pub fn subject(&self) -> &Subject {
        &self.knowledge.subject
    }

    /// Whether the image or one of its libraries may check the CPU.
    pub fn may_check(&self) -> bool {
        self.probes || self.may_delegate
    }

    /// The checks in a function, if it handles something that is known to depend on the CPU.
    pub fn gates(&self, id: FunctionId) -> Option<&Gates> {
        self.aware.get(&id)
    }

    /// What has been checked on the way from a function's entry to `address`, or `None` if the CPU does not get there.
    pub fn checked(&self, id: FunctionId, address: u64) -> Option<Facts> {
        self.gates(id).map_or(Some(Facts::NONE), |gates| gates.at(address))
    }

    /// What is known to have been checked once the function has returned.
    pub fn after(&self, id: FunctionId) -> Facts {
        self.knowledge.summaries.get(&id).map_or(Facts::NONE, |summary| summary.after)
    }

    /// How close to `address` there is something with the shape of a check. The first call for a function is costly.
    pub fn shape_before(&self, id: FunctionId, address: u64) -> Closeness {
        let find = || {
            let evaluation = Convention::of(self.knowledge.program.image)
                .and_then(|convention| Evaluation::new(&self.knowledge, convention, id));
            let shapes = evaluation.map(|evaluation| {
                Shapes::new(self.knowledge.program, &evaluation, &|flag| self.may_be_feature(flag, id))
            });
            Box::new(shapes.unwrap_or_else(|| Shapes::unknown(self.probes)))
        };
        self.shapes[id as usize].get_or_init(find).at(address)
    }

    fn may_be_feature(&self, flag: Flag, id: FunctionId) -> bool {
        let function = self.knowledge.program.function(id);
        // No compiler mixes the old and the new way in one function, so a person did, and chooses between them.
        let is_mixed = function.traits.contains(Traits::OLD_VECTOR | Traits::NEW_VECTOR)
            || (function.traits.contains(Traits::OLD_SCALAR) && function.features.intersects(self.subject().lacking));
        match flag.origin {
            _ if is_mixed => true,
            // A library's caller can check and pass the flag in, and a build can leave the flag always off.
            Origin::Argument => Some(id) != self.main,
            Origin::Field => true,
            Origin::Foreign | Origin::Answer | Origin::BitTest => self.may_check(),
            Origin::Global(address) => {
                self.may_delegate || (self.probes && self.writers().get(&address).is_none_or(|&aware| aware))
            }
        }
    }

    fn writers(&self) -> &FxHashMap<u64, bool> {
        self.writers.get_or_init(|| {
            let mut writers = FxHashMap::default();
            for write in self.knowledge.program.variable_uses.iter().filter(|used| used.access == Access::Write) {
                *writers.entry(write.address).or_default() |= self.aware.contains_key(&write.function);
            }
            writers
        })
    }
}
