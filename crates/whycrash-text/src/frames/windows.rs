//! Frames of WinDbg and Visual Studio: `module!function+0x1c`.

use whycrash_model::Address;

use super::Listed;
use crate::draft::{Style, message};
use crate::parse::scan::Scan;

/// Without symbols a debugger names the nearest export. An offset this large shows that it is not the function.
const NOISE_OFFSET: u64 = 0x2000;

/// Reads a row of a call stack, with the columns of numbers before it.
pub(super) fn parse(line: &str) -> Option<Listed> {
    if !line.contains_any(&["!", "0x", "()"]) {
        return None;
    }
    let inlined = ["[Inline Frame]", "(Inline Function)", "(Inline)"].iter().find_map(|mark| line.after(mark));
    let mut rest = inlined.unwrap_or(line.trim_start_matches('>'));
    // The stack window numbers its rows as `[0x1c]`.
    let numbered = rest.strip_prefix("[0x").and_then(|row| row.after("] "));
    let mut addresses = usize::from(inlined.is_some()) + 2 * usize::from(numbered.is_some());
    rest = numbered.unwrap_or(rest);
    loop {
        let (word, after) = rest.split_word();
        let is_filler = !word.is_empty() && word.bytes().all(|byte| b"-:`".contains(&byte));
        if after.is_empty() || !is_filler && word.hex_digits().is_none() {
            break;
        }
        addresses += usize::from(word.len() >= 8 && !word.starts_with("0x"));
        rest = after;
    }
    let rest = rest.trim();
    let has_extension = rest.until("!").to_ascii_lowercase().contains_any(&[".dll", ".exe", ".so", ".pyd", ".node"]);
    let is_unnamed = addresses >= 2
        && (rest.starts_with("0x") || rest.contains_any(&["+0x", " + 0x"]))
        && (numbered.is_some() || !rest.contains(' '))
        || rest.until("()").hex_digits() == Some(16) && rest.contains("()");
    let is_named = rest.contains('!') && (has_extension || addresses > 0 || rest.contains("+0x"));
    let mut listed = (is_named || is_unnamed).then(|| symbol(&rest.replace(" + 0x", "+0x")))??;
    listed.frame.inlined = inlined.is_some();
    Some(listed)
}

/// Reads `module!function+0x1c [file @ 7]`, `module.dll!function(types) Line 7`, `module+0x1c` or an address.
pub(crate) fn symbol(text: &str) -> Option<Listed> {
    let mut listed = Listed { style: Style::Debugger, ..Listed::default() };
    let address = |text: &str| {
        text.until("(").hex_digits().filter(|&digits| digits >= 8 || text.starts_with("0x")).and(text.hex())
    };
    let (module, call) = text.split_once('!').unwrap_or((text, ""));
    if let Some(pc) = address(module) {
        listed.frame.pc = Some(Address(pc));
        return Some(listed);
    }
    if module.is_empty() || module.contains([' ', '\t', '"', '(', '=', ',']) || call.starts_with([' ', '!', '=']) {
        return None;
    }
    listed.set_module(&module.trim_start_matches("<Unloaded_").replace('>', ""));
    if let Some((file, line)) = call.between(" [", "]").and_then(|source| source.split_once(" @ ")) {
        (listed.frame.file, listed.frame.line) = (Some(message(file)), line.decimal());
    } else {
        listed.frame.line = call.decimal_after(" Line ");
    }
    let call = [" [", " Line ", "\t", " (FPO", " (CONV", "  "].iter().fold(call, |call, mark| call.until(mark));
    listed.frame.pc = address(call).map(Address);
    listed.set_function(call.trim_end_matches(" bytes"));
    drop_nearest_export(&mut listed);
    Some(listed)
}

/// Forgets a name that only belongs to the nearest export.
pub(crate) fn drop_nearest_export(listed: &mut Listed) {
    let frame = &mut listed.frame;
    if frame.line.is_none() && frame.function_offset.is_some_and(|offset| offset.0 >= NOISE_OFFSET) {
        (frame.function, frame.function_offset) = (None, None);
    }
}
