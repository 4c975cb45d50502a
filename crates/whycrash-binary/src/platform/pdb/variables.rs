//! Which local variable a register holds, by the `S_DEFRANGE_REGISTER` records of `cvinfo.h`.

use pdb_addr2line::pdb::{FallibleIterator, PdbInternalSectionOffset, Rva};

use crate::Bytes;

const S_LOCAL: u16 = 0x113e;
const S_DEFRANGE_REGISTER: u16 = 0x1141;

/// The variable that lives in `register` at `offset`. Where there are several, that of the innermost inlined call.
pub(super) fn in_register(bytes: &Bytes, register: &str, offset: u64) -> Option<String> {
    let mut file = super::open(bytes)?;
    let place = Rva(offset.try_into().ok()?).to_internal_offset(&file.address_map().ok()?)?;
    let streams = file.debug_information().ok()?;
    let mut contributions = streams.section_contributions().ok()?;
    let part = contributions
        .find(|part| Ok(distance(part.offset, place).is_some_and(|distance| distance < part.size)))
        .ok()??;
    let unit = file.module_info(&streams.modules().ok()?.nth(part.module).ok()??).ok()??;

    let (mut local, mut found) = (None, None);
    for symbol in unit.symbols().ok()?.iterator().map_while(Result::ok) {
        match symbol.raw_kind() {
            // The name follows the record's kind, the type and the flags.
            S_LOCAL => local = symbol.raw_bytes().get(8..),
            S_DEFRANGE_REGISTER if holds(symbol.raw_bytes(), register, place) == Some(true) => found = local,
            _ => {}
        }
    }
    let name = std::ffi::CStr::from_bytes_until_nul(found?).ok()?.to_str().ok()?;
    // Compilers name their own temporaries `$T1` or `<begin>$L0`.
    Some(name.to_owned()).filter(|name| !name.is_empty() && !name.contains('$'))
}

fn distance(start: PdbInternalSectionOffset, place: PdbInternalSectionOffset) -> Option<u32> {
    place.offset.checked_sub(start.offset).filter(|_| start.section == place.section)
}

fn holds(record: &[u8], register: &str, place: PdbInternalSectionOffset) -> Option<bool> {
    let halves: Vec<u16> = record.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect();
    let (&[_kind, number, _attributes, low, high, section, length], gaps) = halves.split_first_chunk()?;
    let distance = distance(PdbInternalSectionOffset::new(section, u32::from(high) << 16 | u32::from(low)), place)?;
    let covers = |start: u16, length: u16| distance.checked_sub(start.into()).is_some_and(|rest| rest < length.into());
    let is_in_gap = gaps.as_chunks().0.iter().any(|&[start, length]| covers(start, length));
    Some(codeview_number(register)? == number && covers(0, length) && !is_in_gap)
}

/// The number in `cvconst.h` of a register that is as wide as a pointer.
fn codeview_number(register: &str) -> Option<u16> {
    const X86: [&str; 8] = ["eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi"];
    const X64: [&str; 8] = ["rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp"];
    let listed = |names: [&str; 8], first: u16| (first..).zip(names).find(|row| row.1 == register).map(|row| row.0);
    let numbered = |prefix: char, first: u16| register.strip_prefix(prefix)?.parse::<u16>().ok()?.checked_add(first);
    listed(X86, 17).or_else(|| listed(X64, 328)).or_else(|| numbered('r', 328)).or_else(|| numbered('x', 50))
}
