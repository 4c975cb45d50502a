//! Frames that programs print of themselves on Unix, and those of Apple's reports.

use whycrash_model::Address;

use super::{Listed, set_source};
use crate::parse::scan::Scan;

/// glibc's `path(function+0x1c) [0x7f00]`, which Ruby follows with `file:line`. A number may precede it.
pub(crate) fn backtrace_symbols(line: &str) -> Option<Listed> {
    let (call, rest) = line.rsplit_once("[0x")?;
    let (address, source) = rest.split_once(']')?;
    let mut listed = Listed::at(Some(address.hex_digits().and(address.hex())?));
    let source = source.trim();
    if !source.is_empty() && set_source(&mut listed.frame, source).is_none() && !source.starts_with('/') {
        return None;
    }
    let call = call.trim_end();
    let (path, symbol) = match call.strip_suffix(')') {
        Some(call) => call.split_once('(')?,
        None => (call, ""),
    };
    // A server may have put its state after its path: `/bin/server *:80 [worker]`.
    let has_title = |(first, title): &(&str, &str)| first.starts_with('/') && !title.contains('/');
    let path = path.split_once(' ').filter(has_title).map_or(path, |(first, _)| first);
    let (lead, path) = path.trim_end().rsplit_once([' ', '\t', ']']).unwrap_or(("", path));
    let is_path =
        path.starts_with(['/', '.']) || !lead.contains(char::is_alphabetic) && !path.contains_any(&["::", "#"]);
    if !is_path && !symbol.contains("+0x") {
        return None;
    }
    listed.set_module(path);
    match symbol.strip_prefix('+') {
        Some(offset) => listed.frame.module_offset = offset.hex().map(Address),
        None => listed.set_function(symbol),
    }
    Some(listed)
}

/// Node's ` 2: 0x19f5a75 function [path]`. On Windows it has no path.
pub(super) fn node(line: &str) -> Option<Listed> {
    let (number, rest) = line.split_word();
    let index = number.strip_suffix(':')?.parse().ok()?;
    let (address, named) = rest.split_word();
    let pc = address.hex().filter(|_| address.starts_with("0x") || address.len() == 16);
    let named = if pc.is_some() { named.trim() } else { rest.trim() };
    let mut listed = Listed { index: Some(index), ..Listed::at(pc) };
    match named.strip_suffix(']').and_then(|named| named.rsplit_once('[')) {
        Some((function, path)) if pc.is_some() || path.contains("node") => {
            listed.set_module(path);
            listed.set_function(function);
        }
        _ if pc.is_some() && !named.starts_with('-') => {
            listed.set_function(named);
            super::windows::drop_nearest_export(&mut listed);
        }
        _ => return None,
    }
    Some(listed)
}

/// `3   libfoo.dylib   0x0000000102f4a1b4 function + 12 (file.c:7)`, or the load address in place of the function.
pub(super) fn apple(line: &str) -> Option<Listed> {
    apple_frame(line).filter(|(_, has_pc)| *has_pc).map(|(listed, _)| listed)
}

/// The same, where the number may also be the offset in the module.
pub(crate) fn apple_with_offset(line: &str) -> Option<Listed> {
    let (mut listed, has_pc) = apple_frame(line)?;
    if !has_pc {
        listed.frame.module_offset = listed.frame.pc.take();
    }
    Some(listed)
}

/// Also returns whether the number is long enough for a pc.
fn apple_frame(line: &str) -> Option<(Listed, bool)> {
    let (index, rest) = line.split_word();
    let index = index.parse().ok()?;
    let (module, rest) = rest.split_at(rest.find("\t0x").into_iter().chain(rest.find(" 0x")).min()?);
    let (address, named) = rest.split_word();
    let is_frame = (1..=4).contains(&module.split_whitespace().count()) && named.contains_any(&[" + ", "("]);
    let has_pc = address.hex_digits().filter(|_| is_frame)? >= 8 || module.contains('?');
    let mut listed = Listed { index: Some(index), ..Listed::at(address.hex()) };
    listed.set_module(module);
    listed.frame.inlined = named.ends_with("[inlined]");
    let named = named.trim_end_matches("[inlined]").trim();
    let source = named.strip_suffix(')').and_then(|named| named.rsplit_once(" ("));
    let named =
        source.filter(|(_, source)| set_source(&mut listed.frame, source).is_some()).map_or(named, |(call, _)| call);
    match named.split_once(" + ") {
        Some((base, offset)) if base.starts_with('0') || base == module.trim() => {
            listed.frame.module_offset = offset.decimal().map(Address).filter(|_| listed.frame.module.is_some());
        }
        _ => listed.set_function(named),
    }
    Some((listed, has_pc))
}

/// glog's `@ 0x7f00 function`. Abseil puts the frame's size before the function.
pub(crate) fn glog(line: &str) -> Option<Listed> {
    let (address, named) = line.strip_prefix("@ ")?.split_word();
    let mut listed = Listed::at(Some(address.strip_prefix("0x")?.hex()?));
    let (size, function) = named.split_word();
    listed.set_function(if size.parse::<u32>().is_ok() || size == "(unknown)" { function } else { named });
    Some(listed)
}

/// UCX's `1 0x0000000000401150 function()  file:line`. The number is an offset in an unnamed module.
pub(super) fn ucx(line: &str) -> Option<Listed> {
    let (index, rest) = line.split_word();
    let (offset, named) = rest.split_word();
    let (function, source) = named.rsplit_once("()  ").filter(|_| offset.hex_digits() == Some(16))?;
    let mut listed = Listed { index: Some(index.parse().ok()?), ..Listed::default() };
    listed.set_function(function);
    set_source(&mut listed.frame, source.trim_start_matches('?'))?;
    // It leaves out its own handler, so it starts at the trampoline.
    if listed.index == Some(0) && function.contains_any(&["sigaction", "killpg", "funlockfile", "_L_unlock"]) {
        listed.frame.kind = whycrash_model::FrameKind::SignalTrampoline;
    }
    Some(listed)
}

/// Dart's `pc 0x55d0 fp 0x7ffc function+0x1c`.
pub(super) fn dart(line: &str) -> Option<Listed> {
    let (pc, rest) = line.strip_prefix("pc 0x")?.split_once(" fp 0x")?;
    let mut listed = Listed::at(Some(pc.hex()?));
    match rest.split_word().1.trim() {
        "" => return None,
        "Unknown symbol" => {}
        path if path.starts_with('/') => listed.set_module(path),
        call => listed.set_function(call),
    }
    super::windows::drop_nearest_export(&mut listed);
    Some(listed)
}

/// Mono's `0x55d0 - /path : function`.
pub(super) fn mono(line: &str) -> Option<Listed> {
    let (address, rest) = line.strip_prefix("0x")?.split_once(" - ")?;
    let (path, function) = rest.split_once(" :").or((rest == "Unknown").then_some(("", "")))?;
    let mut listed = Listed::at(Some(address.hex()?));
    listed.set_module(path);
    listed.set_function(function);
    Some(listed)
}
