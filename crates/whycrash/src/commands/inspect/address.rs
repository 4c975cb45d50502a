//! Addresses as people write them.

use anyhow::Context;
use whycrash_dump::{Dump, Threads};

/// Reads a number, register, module or symbol, and an optional `+OFFSET`. Numbers are hex, as debuggers print them.
pub(super) fn parse(dump: &Dump, text: &str) -> anyhow::Result<u64> {
    let text = text.trim();
    let with_offset = || {
        let (base, offset) = text.rsplit_once('+')?;
        let offset = number(offset.trim())?;
        value_of(dump, base.trim())?.checked_add(offset)
    };
    value_of(dump, text).or_else(with_offset).with_context(|| {
        let name = &dump.process().dumped().source().name;
        format!("`{text}` is neither an address in hex, nor a register, module or symbol of {name}")
    })
}

fn value_of(dump: &Dump, word: &str) -> Option<u64> {
    let process = dump.process();
    let register = || {
        let name = process.arch()?.canonical_register(word)?;
        dump.crash(Threads::Crashed).fault.register(&name)
    };
    let module = || process.modules().iter().find(|module| module.name() == word).map(|module| module.range.start);
    let symbol = || process.modules().iter().find_map(|module| process.symbol_address(module, word));
    let is_plainly_number = word.starts_with(|first: char| first.is_ascii_digit());
    // A name such as `add` is a number too.
    number(word)
        .filter(|_| is_plainly_number)
        .or_else(register)
        .or_else(module)
        .or_else(symbol)
        .or_else(|| number(word))
}

/// WinDbg puts a backtick between the halves.
fn number(word: &str) -> Option<u64> {
    let digits = word.to_ascii_lowercase().replace(['`', '_'], "");
    let digits = digits.strip_prefix("0x").unwrap_or(&digits);
    u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}
