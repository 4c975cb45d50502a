//! The names of functions and modules.

use crate::draft::message;
use crate::parse::scan::Scan;

/// A function's demangled name, without its parameters or arguments. `None` for a tool's word for "unknown".
pub(crate) fn function(text: &str) -> Option<String> {
    let name = without_parameters(text.trim()).trim();
    let is_unknown = name.bytes().all(|byte| byte == b'?')
        || name.hex_digits().is_some_and(|digits| digits >= 8 || name.starts_with("0x"))
        || ["n/a", "unknown", "Unknown", "<redacted>", "<null>"].contains(&name)
        || name.starts_with_any(&["___lldb_unnamed", "<unknown", "unknown function"]);
    (!is_unknown).then(|| message(&whycrash_binary::demangle(without_rust_hash(name))))
}

fn without_rust_hash(name: &str) -> &str {
    name.rsplit_once("::h").filter(|(_, hash)| hash.hex_digits() == Some(16)).map_or(name, |(name, _)| name)
}

/// Cuts at the first parenthesis that is no part of the name.
pub(crate) fn without_parameters(text: &str) -> &str {
    let mut depth = 0_usize;
    for (index, byte) in text.bytes().enumerate() {
        let is_operator = || ["operator", "operator<"].iter().any(|name| text[..index].ends_with(name));
        match byte {
            b'<' | b'{' | b'[' if !is_operator() => depth += 1,
            b'>' | b'}' | b']' => depth = depth.saturating_sub(1),
            b'(' if depth == 0 => {
                let (before, rest) = text.split_at(index);
                let is_name = rest.starts_with_any(&["(anonymous namespace)", "(below main)"])
                    || rest.starts_with("(*") && before.ends_with('.')
                    || rest.starts_with("()") && is_operator();
                if !is_name {
                    return before;
                }
            }
            _ => {}
        }
    }
    text
}

/// `java/lang/String.charAt(I)C` as `java.lang.String.charAt`.
pub(crate) fn java_method(text: &str) -> String {
    message(&text.split_word().0.until("(").replace('/', ".").replace("::", "."))
}

/// What tools agree on in a module's name.
pub(crate) fn module_stem(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    name.trim_end_matches(".dll").trim_end_matches(".exe").replace(['.', '-'], "_")
}
