//! Frames that start with `#N`: gdb, lldb, the sanitizers, coredumpctl, gfortran, LLVM and Android.

use whycrash_model::{Address, FrameKind, Observation, Signal};

use super::{Listed, names, roles, set_source};
use crate::draft::Style;
use crate::parse::scan::Scan;

/// The frame's number, and what follows it. Anything may precede the `#`.
pub(super) fn split_number(line: &str) -> Option<(u32, &str)> {
    line.match_indices('#').take(3).find_map(|(start, _)| {
        let digits = &line[start + 1..];
        let rest = digits.trim_start_matches(|digit: char| digit.is_ascii_digit());
        let is_frame = rest.starts_with([' ', '\t', ':']) && !line[..start].ends_with("thread ");
        Some((digits[..digits.len() - rest.len()].parse().ok()?, rest)).filter(|_| is_frame)
    })
}

/// Reads what follows a frame's number.
pub(crate) fn parse(text: &str) -> Option<Listed> {
    let is_lldb = text.starts_with(':');
    let text = text.trim_start_matches(':').trim();
    if text.starts_with("<signal handler called>") {
        let mut listed = Listed { style: Style::Debugger, ..Listed::default() };
        listed.frame.kind = FrameKind::SignalTrampoline;
        return Some(listed);
    }
    let (text, build_id) =
        text.split_once("(BuildId: ").map_or((text, None), |(text, id)| (text.trim_end(), Some(id.until(")"))));
    let (word, rest) = text.split_word();
    let mut listed = match word.hex().filter(|_| word.starts_with("0x")) {
        _ if word == "pc" => android(rest)?,
        Some(pc) => {
            let listed = with_address(pc, rest.trim());
            Listed { is_narrow: listed.style == Style::Debugger && word.len() == 10, ..listed }
        }
        None => debugger(text).filter(|listed| is_placed(listed, text)).or_else(|| thread_sanitizer(text))?,
    };
    if is_lldb {
        listed.style = Style::Debugger;
    }
    listed.build_id = build_id.filter(|id| id.hex_digits().is_some()).map(str::to_ascii_lowercase);
    Some(listed)
}

/// gdb leaves out the address only where it knows the line. Prose about `#12 something (x=1)` has neither.
fn is_placed(listed: &Listed, text: &str) -> bool {
    listed.frame.file.is_some() || !names::without_parameters(text).trim().contains(' ')
}

fn with_address(pc: u64, text: &str) -> Listed {
    let named = text.strip_prefix("in ");
    let mut listed = named.map_or_else(|| lldb(text), debugger).unwrap_or_else(|| {
        // Only systemd puts spaces in `module + offset`.
        let is_systemd = text.contains(" + 0x") && text.ends_with(')') || text.starts_with("n/a");
        Listed { style: if is_systemd { Style::Debugger } else { Style::Own }, ..symbolized(named.unwrap_or(text)) }
    });
    listed.frame.pc = Some(Address(pc));
    listed
}

/// gdb's `function (arguments) at file:line` or `from library`.
fn debugger(text: &str) -> Option<Listed> {
    let mut listed = Listed { style: Style::Debugger, ..Listed::default() };
    let name = names::without_parameters(text);
    let mut arguments = &text[name.len()..];
    // C++ names from a symbol table have their parameter types before the arguments.
    if !name.ends_with(' ') {
        arguments = &arguments[arguments.find(" ()").or_else(|| arguments.find(" (this="))?..];
    }
    let first = arguments.trim_start().strip_prefix('(')?.trim_start();
    let is_argument = first.split_once('=').is_some_and(|(name, _)| !name.contains([' ', '/', ')']));
    if !(first.starts_with(')') || is_argument || first.is_empty() || first.starts_with("...")) {
        return None;
    }
    listed.set_function(name);
    if let Some((_, library)) = arguments.rsplit_once(" from ").filter(|(before, _)| before.trim_end().ends_with(')')) {
        listed.set_module(library);
    } else if let Some((_, source)) = arguments.rsplit_once(" at ") {
        set_source(&mut listed.frame, source);
    }
    if !roles::is_raising(&listed.frame) {
        listed.signal = signal_argument(name, arguments);
    }
    listed.hint = listed.frame.function.as_ref().and_then(|function| argument_hint(function, arguments));
    Some(listed)
}

fn argument_hint(function: &str, arguments: &str) -> Option<Observation> {
    const LARGEST_MEMBER_OFFSET: u64 = 0xfff;
    let object = arguments.after("(this=").map(|value| value.trim_start_matches("this@entry="));
    if let Some(address) = object.and_then(Scan::hex).filter(|&address| address <= LARGEST_MEMBER_OFFSET) {
        return Some(Observation::NullObject { function: function.to_owned(), address });
    }
    let address = arguments.hex_after("=<error reading variable: Cannot access memory at address ")?;
    Some(Observation::FrameUnreadable { function: function.to_owned(), address })
}

/// A handler's first argument is the signal, whatever it is called.
fn signal_argument(function: &str, arguments: &str) -> Option<Signal> {
    let is_handler = function.to_ascii_lowercase().contains_any(&["handler", "signal", "crash"]);
    const NAMES: [&str; 8] = ["sig", "signo", "signum", "signal", "sig_num", "signal_number", "sig_no", "_dummy"];
    let number = arguments.split(['(', ',', ')']).skip(1).take(8).enumerate().find_map(|(index, argument)| {
        let (name, value) = argument.trim().split_once('=')?;
        value.rsplit('=').next()?.parse().ok().filter(|_| NAMES.contains(&name) || is_handler && index == 0)
    });
    number.map(Signal::from_linux).filter(|&signal| signal.is_hardware() || signal == Signal::Abrt)
}

/// lldb's ``module`function(arguments) + 12 at file:line``.
fn lldb(text: &str) -> Option<Listed> {
    let mut listed = Listed { style: Style::Debugger, ..Listed::default() };
    let Some((module, rest)) = text.split_once('`') else {
        let is_module = text.contains('.') && !text.contains([' ', '(', '+']);
        listed.set_module(text);
        return is_module.then_some(listed);
    };
    listed.set_module(module);
    let rest = rest.trim_end_matches(" [opt]").trim_end_matches(" [inlined]").trim_end_matches(" [artificial]");
    let located = rest.rsplit_once(" at ").filter(|(_, source)| set_source(&mut listed.frame, source).is_some());
    let rest = located.map_or(rest, |(rest, _)| rest);
    // The inlined function comes last, and is the one that runs.
    listed.frame.inlined = text.contains("[inlined]");
    let call = rest.after("[inlined] ").unwrap_or(rest);
    listed.set_function(call);
    listed.hint = listed.frame.function.as_ref().and_then(|function| argument_hint(function, call));
    Some(listed)
}

/// `function file:line:column (module+0x1c)`, any part of which may be missing.
fn symbolized(mut text: &str) -> Listed {
    let mut listed = Listed::default();
    let module = text.strip_suffix(')').and_then(|text| text.rsplit_once('('));
    let is_module = |(before, module): &(&str, &str)| {
        (before.is_empty() || before.ends_with(' '))
            && (module.contains_any(&["0x", "/", ".so"]) || module.starts_with('<'))
    };
    if let Some((before, module)) = module.filter(is_module) {
        // Apple's sanitizers put the architecture between the path and the offset.
        let parts =
            [":x86_64", ":arm64"].iter().find_map(|arch| Some((module.until(arch), module.after(arch)?.after("+")?)));
        listed.set_module(&parts.map_or(module.to_owned(), |(path, offset)| format!("{path}+{offset}")));
        text = before.trim_end();
    }
    let (before, last) = text.rsplit_once(' ').unwrap_or(("", text));
    if set_source(&mut listed.frame, last).is_some() || last.starts_with_any(&["/", "../", "<null>"]) {
        text = before.trim_end().trim_end_matches(" at");
    }
    listed.set_function(text);
    listed
}

/// ThreadSanitizer prints no address.
fn thread_sanitizer(text: &str) -> Option<Listed> {
    text.contains("+0x").then(|| symbolized(text)).filter(|listed| listed.frame.module_offset.is_some())
}

/// `0006170  /path (function+272)`. The number is the offset in the module.
fn android(text: &str) -> Option<Listed> {
    let (offset, rest) = text.split_word();
    let (offset, rest) = (Address(offset.hex()?), rest.trim());
    let mut listed = Listed::default();
    let path = rest.until(" (");
    listed.set_module(path.rsplit('!').next()?);
    listed.frame.module_offset = Some(offset).filter(|_| listed.frame.module.is_some());
    listed.frame.pc = Some(offset).filter(|_| path.starts_with("<unknown"));
    let mut details = rest[path.len()..].trim();
    while let Some(note) = ["(offset ", "(deleted"].iter().find_map(|note| details.strip_prefix(note)) {
        details = note.after(")")?.trim();
    }
    if let Some(function) = details.strip_prefix('(') {
        listed.set_function(function.strip_suffix(')').unwrap_or(function));
    }
    if path.ends_with(".oat") || path.ends_with(".odex") || path.contains("jit-cache") {
        listed.frame.kind = FrameKind::Compiled;
    }
    Some(listed)
}

/// A debugger's frame whose number was lost, or that a front end prints as `function(types) at file:line`.
pub(super) fn without_number(line: &str) -> Option<Listed> {
    let (first, rest) = line.split_word();
    // Boost puts the `#` after the number.
    let index = first.trim_end_matches('#').parse().ok();
    let (address, named) = if index.is_some() { rest.split_word() } else { (first, rest) };
    if address.starts_with("0x") && named.starts_with(" in ") {
        return Some(Listed { index, ..with_address(address.hex()?, named.trim()) });
    }
    let (call, source) = (if index.is_some() { rest.trim() } else { line }).rsplit_once(" at ")?;
    let is_native = source.contains_any(&[".c:", ".cc:", ".cpp:", ".cxx:", ".h:", ".hpp:", ".S:", ".rs:"]);
    let name = names::without_parameters(call).trim_end();
    let is_call = call.trim_end_matches(" const").ends_with(')') && (!name.contains(' ') || name.contains("::"));
    if !is_native || !is_call {
        return None;
    }
    let mut listed = Listed { index, ..Listed::default() };
    listed.set_function(name);
    set_source(&mut listed.frame, source)?;
    Some(listed)
}
