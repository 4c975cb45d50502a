//! Frames of HotSpot and OpenJ9.

use whycrash_model::{Address, FrameKind, Os};

use super::{Listed, names, set_source, unix, windows};
use crate::draft::message;
use crate::parse::platform;
use crate::parse::scan::Scan;

/// A letter for the kind of code, and the place: `V  [libjvm.so+0x5d]  function+0x1c`, `j  Main.run()V+0`.
pub(crate) fn hotspot(line: &str) -> Option<Listed> {
    let (letter, rest) = line.trim_start_matches('#').split_word();
    let rest = rest.trim();
    match letter {
        // On some architectures this address is not quite the pc.
        "C" | "V" if rest.starts_with("0x") && rest.hex_digits().is_some() => Some(Listed::default()),
        "C" | "V" => {
            let (module, call) = rest.strip_prefix('[')?.split_once(']')?;
            let mut listed = Listed::default();
            listed.set_module(module);
            listed.frame.module_offset?;
            let source = call.strip_suffix(')').and_then(|call| call.rsplit_once(" ("));
            let located = source.filter(|(_, source)| set_source(&mut listed.frame, source).is_some());
            listed.set_function(located.map_or(call, |(call, _)| call));
            Some(listed)
        }
        "v" => Some(Listed::of_method(message(rest.strip_prefix('~')?.until(" 0x")), FrameKind::Stub)),
        "j" | "J" | "A" => {
            let method = rest.split_whitespace().take(4).find(|word| word.contains('(') && word.contains('.'))?;
            let kind = if letter == "j" { FrameKind::Interpreted } else { FrameKind::Compiled };
            let mut listed = Listed::of_method(names::java_method(method), kind);
            listed.frame.pc = rest.hex_after(" @ ").map(Address);
            listed.frame.function_offset = rest.after(" [0x").and_then(|start| start.hex_after("+")).map(Address);
            Some(listed)
        }
        _ => None,
    }
}

/// OpenJ9's compiler prints `function name+0x1c [0x7f00]`, or glibc's form where it cannot demangle the name.
pub(crate) fn openj9_compiler(text: &str) -> Option<Listed> {
    let Some(call) = text.strip_prefix("function ") else { return unix::backtrace_symbols(text) };
    let (function, address) = call.rsplit_once(" [")?;
    let mut listed = Listed::at(Some(address.hex()?));
    listed.set_function(function);
    Some(listed)
}

/// `function+0x1c (0x00007F4F [libj9gc29.so+0x199])`, with `file:line, ` before the address if it is known.
pub(crate) fn openj9(line: &str) -> Option<Listed> {
    let (call, place) = line.rsplit_once('(').filter(|(call, _)| call.is_empty() || call.ends_with(' '))?;
    let call = call.trim();
    let (address, module) = match place.split_once(" [") {
        Some((address, module)) => (address, module.until("]")),
        None if place.starts_with("0x") => ("", ""),
        None => ("", place.strip_suffix(')').filter(|module| module.starts_with_any(&["libj9", "j9", "libomr"]))?),
    };
    if !module.contains("+0x") && (!call.contains("+0x") || call.contains([' ', '!'])) {
        return None;
    }
    let (source, address) = address.rsplit_once(", ").unwrap_or(("", address));
    let mut listed = Listed::at(address.hex());
    set_source(&mut listed.frame, source);
    listed.set_module(module);
    listed.set_function(if call.contains("::") || call.contains('(') { call } else { call.last_word() });
    let module = listed.frame.module.as_deref().unwrap_or("");
    if !module.is_empty() && !module.contains('.') || platform::os_of_module(module) == Some(Os::Windows) {
        windows::drop_nearest_export(&mut listed);
    }
    Some(listed)
}
