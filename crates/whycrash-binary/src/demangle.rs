//! Turns C++, Rust and MSVC symbols into the names that their programmers wrote.

use std::fmt::{self, Write};

/// Longer symbols are left as they are.
const LONGEST_SYMBOL: usize = 4096;

/// The MSVC demangler has no limits of its own: it recurses as deep as a symbol is long, and copies a type for each
/// digit that refers back to one.
const LONGEST_MSVC_SYMBOL: usize = 512;
const MOST_MSVC_DIGITS: usize = 30;

/// Back references let a short symbol expand exponentially, so a name is cut after this many bytes.
const LONGEST_NAME: usize = 2048;

/// The qualified name that `symbol` stands for, without parameters, return type, hash or symbol version.
///
/// A symbol that is not mangled comes back unchanged, but for its version.
pub fn demangle(symbol: &str) -> String {
    let unversioned = if symbol.starts_with(['?', '@']) { symbol } else { symbol.split('@').next().unwrap_or(symbol) };
    try_demangle(unversioned).unwrap_or_else(|| {
        let mut name = BoundedName::default();
        let written = name.write_str(unversioned);
        name.finish(written).unwrap_or_default()
    })
}

/// The demangled name, if `symbol` is mangled.
pub(crate) fn try_demangle(symbol: &str) -> Option<String> {
    if symbol.len() > LONGEST_SYMBOL {
        return None;
    }
    let mut name = BoundedName::default();
    let written = if symbol.starts_with('?') {
        if symbol.len() > LONGEST_MSVC_SYMBOL || symbol.bytes().filter(u8::is_ascii_digit).count() > MOST_MSVC_DIGITS {
            return None;
        }
        name.write_str(&msvc_demangler::demangle(symbol, msvc_demangler::DemangleFlags::NAME_ONLY).ok()?)
    } else if !symbol.starts_with('_') {
        return None;
    } else if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        write!(name, "{rust:#}")
    } else if symbol.trim_start_matches('_').starts_with('Z') {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        cpp_demangle::Symbol::new(symbol).ok()?.structured_demangle(&mut name, &options)
    } else {
        return None;
    };
    name.finish(written)
}

#[derive(Default)]
struct BoundedName {
    text: String,
    is_cut: bool,
}

impl BoundedName {
    fn finish(self, written: fmt::Result) -> Option<String> {
        if self.is_cut { Some(self.text + "...") } else { written.ok().map(|()| self.text) }
    }
}

impl Write for BoundedName {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let room = LONGEST_NAME.saturating_sub(self.text.len());
        if piece.len() <= room {
            self.text.push_str(piece);
            return Ok(());
        }
        self.text.extend(piece.char_indices().take_while(|(index, _)| *index < room).map(|(_, letter)| letter));
        self.is_cut = true;
        Err(fmt::Error)
    }
}
