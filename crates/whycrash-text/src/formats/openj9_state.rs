//! OpenJ9's `vmState`: what a thread declared that it was doing. The values are those of `j9nonbuilder.h`,
//! `omrmodroncore.h` and the compiler's enumerations.

use whycrash_model::{Activity, Fact, Frame};

use crate::draft::Draft;
use crate::parse::scan::Scan;

const COLLECTOR_PHASES: &[(u64, &str)] = &[
    (0x02, "mark"),
    (0x03, "sweep"),
    (0x04, "compact"),
    (0x07, "heap fix-up"),
    (0x0f, "scavenge"),
    (0x11, "metadata cleaning"),
    (0x12, "concurrent mark"),
    (0x13, "concurrent sweep"),
    (0x16, "concurrent mark"),
    (0x19, "object allocation"),
    (0x1a, "array allocation"),
    (0x26, "concurrent scavenge"),
];

/// Later phases are numbered differently in each release.
const CODE_GENERATION_PHASES: &[(u64, &str)] = &[
    (0x01, "tree lowering"),
    (0x04, "instruction selection"),
    (0x06, "register assignment"),
    (0x09, "binary encoding"),
];

/// These kept their numbers in the releases of [`STABLE_RELEASES`].
const OPTIMIZATIONS: &[(u64, &str)] = &[
    (0x01, "inlining"),
    (0x07, "tree simplification"),
    (0x0b, "local common subexpressions"),
    (0x0f, "loop versioning"),
    (0x14, "global value propagation"),
    (0x1a, "escape analysis"),
    (0x22, "global register allocation"),
];
const STABLE_RELEASES: std::ops::RangeInclusive<u32> = 15..=59;

fn named(table: &[(u64, &str)], number: u64) -> Option<String> {
    table.iter().find(|row| row.0 == number).map(|row| row.1.to_owned())
}

pub(super) fn read(draft: &mut Draft, state: &Fact<u64>) {
    let (low, high) = (state.value & 0xffff, state.value >> 16);
    let is_third_party =
        |site: &Frame| site.module.as_deref().is_some_and(|name| !name.contains_any(&["j9", "omr", "jcl", "jvm"]));
    let (activity, phase) = match high {
        0x1 => (Activity::Interpreter, None),
        0x2 => (Activity::Gc, named(COLLECTOR_PHASES, low)),
        // Compiled Java code also runs in this state.
        0x4 if is_third_party(&draft.site) => (Activity::NativeLibrary, None),
        0x5 => (Activity::JitCompiler, compiler_phase(draft, low)),
        0x6 | 0x7 => (Activity::Runtime, Some("bytecode verification".to_owned())),
        0x8 => (Activity::Runtime, Some("shared class cache".to_owned())),
        _ => return,
    };
    let runtime = &mut draft.crash.runtime;
    if runtime.activity.as_ref().is_none_or(|known| known.inferred || known.value == activity) {
        (runtime.activity, runtime.phase) = (Some(state.with(activity)), phase);
    }
}

fn compiler_phase(draft: &Draft, state: u64) -> Option<String> {
    let release = draft
        .stream
        .finished
        .iter()
        .rev()
        .find_map(|(_, piece)| piece.runtime.version.as_ref()?.value.decimal_after("0."));
    match (state >> 8, state & 0xff) {
        (0xff, 0xff) => None,
        (0xff, phase) => named(CODE_GENERATION_PHASES, phase).or(Some("code generation".to_owned())),
        (0, _) => Some("IL generation".to_owned()),
        (number, _) => {
            let is_stable = release.is_some_and(|release| STABLE_RELEASES.contains(&release));
            named(OPTIMIZATIONS, number).filter(|_| is_stable).or(Some(format!("optimization {number:#04x}")))
        }
    }
}
