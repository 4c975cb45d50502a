//! Which modules can unmask floating-point exceptions.

use rayon::prelude::*;
use whycrash_model::{Fact, Observation};

use crate::{LoadedModule, Process};

/// Functions that unmask exceptions, those that exist to do so first.
const FUNCTIONS: &[&str] = &[
    "feenableexcept",
    "_gfortran_set_fpe",
    "for_set_fpe_",
    "__setfpucw",
    "gsl_ieee_env_setup",
    "gsl_ieee_set_mode",
    "fpsetmask",
    "_controlfp",
    "_controlfp_s",
    "_control87",
    "fesetmode",
];

/// The libraries that provide those functions, and the loader. They change the mask only on behalf of others.
const PROVIDERS: &[&str] = &[
    "libm.so",
    "libm-2.",
    "libc.so",
    "libc-2.",
    "ld-",
    "ld64.",
    "libgfortran",
    "libgcc_s",
    "libquadmath",
    "linux-vdso",
];

/// The most code of one module that is searched for instructions.
const MOST_SEARCHED: usize = 64 << 20;

pub(super) fn changers(process: &Process) -> Vec<Fact<Observation>> {
    let is_provider = |module: &LoadedModule| PROVIDERS.iter().any(|prefix| module.name().starts_with(prefix));
    let modules: Vec<&LoadedModule> = process.modules().iter().filter(|module| !is_provider(module)).collect();
    let report = |find: fn(&Process, &LoadedModule) -> Option<(String, String)>| -> Vec<_> {
        let fact = |module: &&LoadedModule| {
            let (by, source) = find(process, module)?;
            Some(Fact::stated(Observation::CanChangeFloatMask { module: module.name().to_owned(), by }, source))
        };
        modules.par_iter().filter_map(fact).collect()
    };
    // Much numeric code sets the rounding mode with the same instructions, so they count only if no call is found.
    let callers = report(by_call);
    if callers.is_empty() { report(by_instruction) } else { callers }
}

fn by_call(process: &Process, module: &LoadedModule) -> Option<(String, String)> {
    let file = process.file(module);
    let imports = file.imports();
    // A static program holds the function only if something calls it.
    let is_used = |name: &&&str| match imports.is_empty() {
        true => file.symbol_named(name).is_some(),
        false => imports.iter().any(|import| import == *name),
    };
    FUNCTIONS.iter().find(is_used).map(|name| ((*name).to_owned(), format!("symbols of {}", module.name())))
}

fn by_instruction(process: &Process, module: &LoadedModule) -> Option<(String, String)> {
    let (arch, file) = (process.arch()?, process.file(module));
    let mut code = file.executable()?.segments().iter().filter(|segment| segment.executable);
    code.find_map(|segment| {
        let start = segment.offsets.start;
        let bytes = file.bytes_at(start);
        let candidates = candidates(arch, &bytes[..bytes.len().min(MOST_SEARCHED)]);
        candidates.into_iter().map(|at| start + at as u64).find_map(|offset| {
            let instruction =
                whycrash_isa::decode(arch, file.bytes_at(offset), offset).filter(|found| found.sets_float_mode)?;
            let is_real = !arch.is_x86() || starts_instruction(process, module, offset);
            is_real.then(|| (instruction.mnemonic, format!("{}+{offset:#x}", module.name())))
        })
    })
}

/// The offsets at which an instruction that sets the mask may start. Decoding all the code would take too long.
fn candidates(arch: whycrash_isa::Arch, code: &[u8]) -> Vec<usize> {
    use whycrash_isa::Arch;
    const MOST_CANDIDATES: usize = 256;
    let is_memory_form =
        |modrm: Option<&u8>, operation| modrm.is_some_and(|modrm| modrm >> 6 != 3 && modrm >> 3 & 7 == operation);
    let ending = |needle: &'static [u8]| memchr::memmem::find_iter(code, needle);
    match arch {
        // `ldmxcsr` and `vldmxcsr`.
        Arch::X86_64 | Arch::X86 => {
            let legacy = ending(&[0x0f, 0xae]).filter(|at| is_memory_form(code.get(at + 2), 2));
            let vex = ending(&[0xc5, 0xf8, 0xae]).filter(|at| is_memory_form(code.get(at + 3), 2));
            legacy.chain(vex).take(MOST_CANDIDATES).collect()
        }
        // `msr fpcr`.
        Arch::Aarch64 => {
            ending(&[0x44, 0x1b, 0xd5]).filter(|at| at % 4 == 1).map(|at| at - 1).take(MOST_CANDIDATES).collect()
        }
        // `sfpc`.
        Arch::S390x => ending(&[0xb3, 0x84, 0x00]).filter(|at| at % 2 == 0).take(MOST_CANDIDATES).collect(),
        _ => Vec::new(),
    }
}

/// Whether decoding from the start of its function arrives at `offset`, or just before it at a prefix.
fn starts_instruction(process: &Process, module: &LoadedModule, offset: u64) -> bool {
    const LONGEST_FUNCTION: u64 = 256 << 10;
    let file = process.file(module);
    let (Some(arch), Some(function)) = (process.arch(), file.function_at(offset)) else { return false };
    let next = |&at: &u64| Some(at + whycrash_isa::encoding(arch, file.bytes_at(at))?.length.max(1) as u64);
    let start = Some(function.start).filter(|start| offset.saturating_sub(*start) <= LONGEST_FUNCTION);
    let has_rex = |at: u64| matches!(file.bytes_at(at), [0x40..=0x4f, ..]);
    std::iter::successors(start, next).find(|&at| at + u64::from(has_rex(at)) >= offset).is_some_and(|at| at <= offset)
}
