//! What the VM's signal handler recorded: the failing thread, and the text of its registers (`vm/gphandle.c`).

use whycrash_isa::{Arch, Registers};
use whycrash_model::{Address, Crash, Fact, Fault, FaultCode, Frame, Signal, Trust};

use super::SOURCE;
use super::threads::VmThread;
use crate::runtimes::pointer::Pointer;

const TEXT_SOURCE: &str = "core: OpenJ9's record of the signal";
/// The handler's buffer has 3,560 bytes.
const LONGEST_TEXT: usize = 1 << 13;

/// `record` is a `J9RASCrashInfo`.
pub(super) fn describe(record: Pointer, crash: &mut Crash) {
    let failing = record.pointer("J9RASCrashInfo.failingThread").map(VmThread);
    crash.runtime.activity = failing.and_then(VmThread::activity).map(|activity| Fact::stated(activity, SOURCE));
    let id = record.field("J9RASCrashInfo.failingThreadID").and_then(Pointer::word);
    // Where the dump has several threads it was not made by a fork, and their ids are the true ones.
    if let [only] = &mut crash.threads[..] {
        (only.id, only.name) = (id.or(only.id), failing.and_then(VmThread::name).or(only.name.take()));
    }
    let text = record.pointer("J9RASCrashInfo.gpInfo").and_then(|text| text.c_string(LONGEST_TEXT));
    let Some(fault) = text.zip(crash.arch).and_then(|(text, arch)| fault(&text, arch)) else { return };
    // A signal frame says the same and more, and the stack was unwound from it.
    let Some(pc) = fault.pc.as_ref().map(|pc| pc.value).filter(|pc| crash.pc() != Some(*pc)) else { return };
    let last_signal = crash.fault.final_signal.or(crash.fault.signal());
    crash.fault = Fault { final_signal: last_signal, ..fault };
    let module = record.process.module_at(pc);
    let symbol = record.process.symbol_at(pc);
    let frame = Frame {
        pc: Some(Address(pc)),
        module: module.map(|module| module.name().to_owned()),
        module_offset: module.map(|module| Address(pc - module.range.start)),
        function_offset: symbol.as_ref().map(|(_, offset)| Address(*offset)),
        function: symbol.map(|(symbol, _)| symbol.name),
        trust: Trust::Runtime,
        ..Frame::default()
    };
    let thread = crash.crashed_thread_mut();
    thread.handler_frames.extend(std::mem::replace(&mut thread.frames, vec![frame]));
}

/// The text is `name=value` pairs, with values in bare hex.
fn fault(text: &str, arch: Arch) -> Option<Fault> {
    let pairs = text.split_whitespace().filter_map(|pair| pair.split_once('='));
    let pairs = pairs.filter_map(|(name, value)| Some((name, u64::from_str_radix(value, 16).ok()?)));
    let value = |wanted: &str| pairs.clone().find(|(name, _)| *name == wanted).map(|(_, value)| value);
    let signal = Signal::from_linux(value("Signal_Number")? as u32);
    let code = value("Signal_Code").and_then(|code| FaultCode::from_linux(signal, code as i32));
    let mut registers = Registers::default();
    for (name, value) in pairs.clone() {
        // aarch64's are written as `x30(LR)`.
        let name = name.split('(').next().and_then(|name| arch.canonical_register(name));
        if let Some(name) = name.filter(|name| name == arch.program_counter() || arch.dwarf_number(name).is_some()) {
            registers.set(&name, value);
        }
    }
    Some(Fault {
        pc: Some(Fact::stated(registers.get(arch.program_counter())?, TEXT_SOURCE)),
        registers: Some(Fact::stated(registers, TEXT_SOURCE)),
        ..Fault::from_siginfo(signal, code, value("InaccessibleAddress").or_else(|| value("DAR")), TEXT_SOURCE)
    })
}
