//! x86 of both widths, on top of `iced_x86`.

mod describe;
mod needs;
mod text;
mod undecoded;

use iced_x86::{Decoder, DecoderError, DecoderOptions, Formatter, IntelFormatter, MemorySizeOptions};

pub use self::describe::sets_float_mode;
pub use self::needs::{misread_without, required_features};
pub(crate) use self::text::parse;
use crate::{Arch, Encoding, Instruction, Validity};

/// The decoder's reading, which may be its invalid instruction, unless there are too few bytes.
fn decode_raw(arch: Arch, bytes: &[u8], address: u64) -> Option<iced_x86::Instruction> {
    let mut decoder = Decoder::with_ip(arch.pointer_size() as u32 * 8, bytes, address, DecoderOptions::NONE);
    let raw = decoder.decode();
    let is_short = decoder.last_error() == DecoderError::NoMoreBytes && !undecoded::is_never_an_opcode(arch, bytes);
    (!is_short).then_some(raw)
}

pub(crate) fn encoding(arch: Arch, bytes: &[u8]) -> Option<Encoding> {
    match decode_raw(arch, bytes, 0)? {
        raw if raw.is_invalid() => undecoded::classify(arch, bytes),
        raw => Some(Encoding { length: raw.len(), features: required_features(&raw), validity: Validity::Valid }),
    }
}

pub(crate) fn decode(arch: Arch, bytes: &[u8], address: u64) -> Option<Instruction> {
    let raw = decode_raw(arch, bytes, address)?;
    if raw.is_invalid() {
        return Some(undecoded::classify(arch, bytes)?.opaque(arch, bytes));
    }
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_space_after_operand_separator(true);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_memory_size_options(MemorySizeOptions::Always);
    let mut text = String::from(if needs::is_later_vex_form(&raw) { "{vex} " } else { "" });
    formatter.format(&raw, &mut text);
    Some(Instruction { text, length: Some(raw.len()), ..describe::describe(arch, &raw) })
}

/// The lower-case name of one of the decoder's enum values.
fn name_of(value: impl std::fmt::Debug) -> String {
    format!("{value:?}").to_ascii_lowercase()
}
