//! WinDbg and cdb: the stop, `.exr`, `.ecxr` and `!analyze -v`.

use whycrash_model::{Address, AddressRange, Arch, Fact, Fault, Frame, Observation, Os, RuntimeKind, Signal};

use crate::cue::{Cue, Hit, detail, opening};
use crate::draft::{Draft, Producer, Role, Step, message};
use crate::frames::{names, windows};
use crate::parse::disassembly;
use crate::parse::exceptions;
use crate::parse::scan::Scan;

pub(super) const CUES: &[Cue] = &[
    opening(" - code c00", stop),
    opening("ExceptionAddress: ", address),
    opening("ExceptionCode: ", |draft, hit| field(draft, "code", hit.after)),
    opening("\".exr -1\" ExceptionCode(", |draft, hit| field(draft, "code", hit.after)),
    detail(" - code ", stop),
    detail("EXCEPTION_CODE: (NTSTATUS) ", |draft, hit| field(draft, "code", hit.after)),
    detail("ERROR_CODE: (NTSTATUS) ", |draft, hit| field(draft, "code", hit.after)),
    detail("EXCEPTION_CODE_STR: ", |draft, hit| field(draft, "code", hit.after)),
    detail("Subcode: 0x", |draft, hit| field(draft, "first", hit.after)),
    detail("Parameter[0]: ", |draft, hit| field(draft, "first", hit.after)),
    detail("Parameter[1]: ", |draft, hit| field(draft, "second", hit.after)),
    detail("EXCEPTION_PARAMETER1: ", |draft, hit| field(draft, "first", hit.after)),
    detail("EXCEPTION_PARAMETER2: ", |draft, hit| field(draft, "second", hit.after)),
    detail("Attempt to read from address ", |draft, hit| access(draft, 0, hit.after)),
    detail("Attempt to write to address ", |draft, hit| access(draft, 1, hit.after)),
    detail("Attempt to execute non-executable address ", |draft, hit| access(draft, 8, hit.after)),
    detail("READ_ADDRESS: ", |draft, hit| access(draft, 0, hit.after)),
    detail("WRITE_ADDRESS: ", |draft, hit| access(draft, 1, hit.after)),
    detail("PROCESS_NAME: ", |draft, hit| draft.within(Producer::Debugger).map(|()| draft.set_program(hit.after))),
    detail("IMAGE_NAME: ", |draft, hit| {
        draft.within(Producer::Debugger).and_then(|()| draft.module(hit.after).map(drop))
    }),
    detail("IMAGE_VERSION: ", image_version),
    detail("STACK_TEXT:", |draft, _| draft.within(Producer::Debugger).map(|()| _ = draft.stacks.start(Role::Crashed))),
    // These repeat the name of a frame that the analysis blames.
    detail("SYMBOL_NAME: ", |_, _| Some(())),
    detail("BUCKET_ID", |_, _| Some(())),
    detail("FAILURE_BUCKET_ID: ", |draft, hit| bucket(draft, hit.after).or(Some(()))),
    detail("FAULTING_IP:", |draft, _| field(draft, "faulting ip", "0")),
    detail("ModLoad: ", loaded),
    opening("Key  : AV.D", key),
    opening("Key  : Failure.", key),
    detail("Key  : ", key),
    detail("+", label),
    detail("!", label),
];

/// The analysis starts with a list of keys, each with its value on the same line or the next.
fn key(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let (name, rest) = hit.onward.after(": ")?.split_word();
    let name = name.to_owned();
    let read = move |draft: &mut Draft, line: &str| {
        let value = line.after("Value: ")?;
        match name.as_str() {
            "Failure.Exception.Code" => return field(draft, "code", value),
            "Failure.Bucket" => return bucket(draft, value),
            "Failure.Exception.IP.Address" => {
                join(draft);
                draft.set_pc(value.hex());
            }
            "Failure.Exception.IP.Module" => draft.site.module = Some(message(value)),
            "Failure.Exception.IP.Offset" => draft.site.module_offset = value.hex().map(Address),
            "AV.Dereference" if value.starts_with("Null") => return field(draft, "near null", "0"),
            "CLR.Engine" => draft.aside(|piece, _| piece.runtime.kind = Some(RuntimeKind::Dotnet)),
            _ => {}
        }
        Some(())
    };
    if read(draft, rest).is_none() {
        draft.follow_once(read);
    }
    Some(())
}

/// `NULL_POINTER_READ_c0000005_module.dll!function`.
fn bucket(draft: &mut Draft, text: &str) -> Option<()> {
    let code = text.until("!").split('_').find(|part| part.hex_digits() == Some(8))?;
    field(draft, "bucket's code", code)?;
    if let Some(subcode) = exceptions::fast_fail_named(text) {
        draft.set_field("first", subcode);
    }
    let blamed = windows::symbol(text.after(code)?.trim_start_matches('_').trim());
    draft.blamed = blamed
        .map(|listed| listed.frame)
        .filter(|frame| frame.module.as_deref().is_some_and(|name| name.contains('.')));
    Some(())
}

/// Names the place of the fault after the blamed frame, if nothing else does and nothing says that it is elsewhere.
fn fall_back_on_blame(draft: &mut Draft) {
    let stem = |frame: &Frame| frame.module.as_deref().map(names::module_stem);
    let is_needed = draft.site.function.is_none() && draft.stacks.is_empty();
    let may_be_site = |blamed: &Frame| stem(&draft.site).is_none_or(|site| Some(site) == stem(blamed));
    if let Some(blamed) = draft.blamed.take().filter(|blamed| is_needed && may_be_site(blamed)) {
        draft.site.module = blamed.module;
        draft.site.function = blamed.function.filter(|name| name != "unknown_function");
    }
}

fn join(draft: &mut Draft) {
    if draft.is_harmless {
        draft.begin(Producer::Debugger);
    }
    draft.join(Producer::Debugger);
    draft.epilogue = Some(epilogue);
}

fn field(draft: &mut Draft, name: &'static str, value: &str) -> Option<()> {
    let value = value.hex()?;
    join(draft);
    draft.set_field(name, value);
    Some(())
}

fn access(draft: &mut Draft, kind: u64, address: &str) -> Option<()> {
    field(draft, "second", address).map(|()| draft.set_field("first", kind))
}

/// `(288.4370): Access violation - code c0000005 (first chance)`.
fn stop(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let code = hit.onward.after("code ")?.split_word().0;
    let code = code.hex().filter(|_| code.len() == 8 && hit.after.contains("chance"))?;
    let is_first_chance = hit.after.contains("(first chance)");
    let is_fault = code >> 16 == 0xc000;
    if draft.lines_since("stop") == Some(0) {
        return Some(());
    }
    draft.begin(Producer::Debugger);
    draft.mark_seen("stop");
    join(draft);
    draft.set_field("code", code);
    draft.is_harmless = is_first_chance && !is_fault;
    let ids = hit.before.between("(", ")").and_then(|ids| ids.split_once('.'));
    draft.crash.process.id = ids.and_then(|ids| ids.0.hex()?.try_into().ok());
    draft.set_thread(ids.and_then(|ids| ids.1.hex()), None);
    Some(())
}

/// `ExceptionAddress: 00007ffdc1fab5fc (module!function+0x11c)`.
fn address(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let (pc, place) = (hit.after.hex()?, hit.after.split_word().1.trim());
    if draft.field("address").is_some_and(|known| known.value != pc) {
        draft.begin(Producer::Debugger);
    }
    field(draft, "address", hit.after)?;
    if draft.crash.pc() != Some(pc) {
        draft.site = Frame::default();
    }
    draft.set_pc(Some(pc));
    draft.crash.arch = (hit.after.split_word().0.len() == 8).then_some(Arch::X86);
    let symbol = place.strip_prefix('(').and_then(|place| windows::symbol(place.trim_end_matches(')')));
    symbol.into_iter().for_each(|symbol| draft.set_site(symbol));
    Some(())
}

/// `module!function+0x1c:` stands above the current instruction. Later ones head listings of other places.
fn label(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let place = hit
        .body
        .strip_suffix(':')
        .map(|place| place.until(" [inlined in "))
        .or_else(|| Some(hit.body).filter(|_| draft.has_seen("faulting ip") && draft.listing.is_empty()))?;
    let is_place = !hit.before.contains(' ')
        && !place.starts_with("0x")
        && (hit.cue == "!" || hit.after.starts_with("0x") || draft.has_seen("faulting ip"));
    let symbol = windows::symbol(place).filter(|symbol| symbol.frame.module.is_some() && is_place)?;
    let mut symbol = Some(symbol).filter(|_| draft.listing.is_empty());
    draft.follow(move |draft: &mut Draft, line: &str| {
        let operand = [" ds:", " ss:"].iter().find_map(|segment| line.rsplit_once(segment));
        if disassembly::read(draft, line).is_none() {
            return Step::Ended;
        }
        let pc = draft.listing.last().map(|row| row.address);
        if let Some(mut symbol) = symbol.take().filter(|_| draft.crash.pc().is_none() || draft.crash.pc() == pc) {
            symbol.frame.pc = pc.map(Address);
            draft.set_site(symbol);
            // The debugger shows the operand's address, and question marks if it cannot read there.
            let unreadable = operand
                .filter(|(_, value)| value.contains("=??"))
                .and_then(|(_, value)| value.until("=").rsplit(':').next()?.hex());
            if let Some(address) = unreadable {
                join(draft);
                draft.set_field("operand", address);
            }
        }
        Step::TookLast
    });
    Some(())
}

fn image_version(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    draft.within(Producer::Debugger)?;
    draft.crash.modules.last_mut().map(|module| module.version = hit.after.version().map(message))
}

fn loaded(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let (start, rest) = hit.after.split_word();
    let (end, path) = rest.split_word();
    let range = AddressRange { start: start.hex()?, end: end.hex()? };
    super::dotnet_info::version_in_path(draft, path);
    draft.module(path).map(|module| module.range = Some(range))
}

fn epilogue(draft: &mut Draft) {
    // A thread that stands at an access to unreadable memory has most likely just faulted there.
    let implied =
        || draft.field("operand").map(|operand| Fact::inferred(exceptions::ACCESS_VIOLATION.into(), operand.source));
    let Some(code) = draft.field("code").or(draft.field("bucket's code")).or_else(implied) else { return };
    // The analysis makes up this record for a dump that has none.
    if code.value == 0x8000_0003 && draft.field("address").is_some_and(|address| address.value == 0) {
        (draft.crash.fault.pc, draft.site) = (None, Frame::default());
        return draft.observe(Observation::DumpRequested { reason: "The dump holds no exception".to_owned() });
    }
    fall_back_on_blame(draft);
    let parameters: Vec<u64> =
        ["first", "second"].iter().map_while(|name| draft.field(name)).map(|field| field.value).collect();
    let Fault { signal, code: reason, address, access, registers, .. } =
        Fault::from_windows(code.value as u32, &parameters, &code.source);
    let is_access = signal.as_ref().is_some_and(|signal| signal.value.posix() == Some(Signal::Segv));
    let near_null = draft.field("near null").map(|null| Fact::inferred(0, null.source));
    let address = address.or(draft.field("operand").or(near_null).filter(|_| is_access && reason.is_none()));
    let signal = signal.map(|signal| Fact { inferred: code.inferred, ..signal });
    let fault = &mut draft.crash.fault;
    (fault.signal, fault.code, fault.address, fault.access, fault.registers) =
        (signal, reason, address, access, registers);
    draft.crash.os = Some(Os::Windows);
    let is_wide = draft.crash.pc().is_some_and(|pc| pc > u32::MAX.into());
    // Without registers or a listing, Windows on Arm looks the same, and is far rarer.
    if is_wide && draft.registers.is_empty() && draft.listing.is_empty() {
        draft.crash.arch = Some(Arch::X86_64);
    }
}
