//! The tables that map a code object's instructions to lines.

/// The line of the instruction at byte `offset`, in 3.10's table of pairs (`Objects/lnotab_notes.txt`).
pub(super) fn in_pairs(table: &[u8], first_line: i64, offset: u64) -> Option<u32> {
    const NO_LINE: i8 = -128;
    let (mut end, mut line) = (0, first_line);
    for pair in table.chunks_exact(2) {
        let step = Some(pair[1] as i8).filter(|step| *step != NO_LINE);
        end += u64::from(pair[0]);
        line += i64::from(step.unwrap_or(0));
        if offset < end {
            return step.and(u32::try_from(line).ok());
        }
    }
    None
}

/// The line of the instruction at byte `offset`, in the location table of later releases (`InternalDocs/code_objects.md`).
pub(super) fn in_locations(table: &[u8], first_line: i64, offset: u64) -> Option<u32> {
    const NO_LOCATION: u8 = 15;
    let (mut end, mut line) = (0, first_line);
    // Only the first byte of an entry has its top bit set.
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        end += (u64::from(entry[0] & 7) + 1) * 2;
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_varint(&entry[1..])?,
            _ => 0,
        };
        if offset < end {
            return u32::try_from(line).ok().filter(|_| form != NO_LOCATION);
        }
    }
    None
}

fn signed_varint(bytes: &[u8]) -> Option<i64> {
    let last = bytes.iter().take(6).position(|byte| byte & 0x40 == 0)?;
    let code = bytes[..=last].iter().rev().fold(0, |code, byte| code << 6 | i64::from(byte & 0x3f));
    Some(if code & 1 == 0 { code >> 1 } else { -(code >> 1) })
}

#[cfg(test)]
mod tests {
    use super::{in_locations, in_pairs};

    #[test]
    fn pairs_step_both_ways_and_may_have_no_line() {
        let table = [4, 1, 2, 0x80, 0, 127, 2, 3, 2, 0xfe];
        let lines = [0, 2, 4, 6, 8, 10].map(|offset| in_pairs(&table, 10, offset));
        assert_eq!(lines, [Some(11), Some(11), None, Some(141), Some(139), None]);
    }

    #[test]
    fn locations_come_in_every_form() {
        let entry = |form: u8, instructions: u8| 0x80 | form << 3 | (instructions - 1);
        let table = [
            &[entry(0, 2), 0x11][..],
            &[entry(12, 1), 4, 9],
            &[entry(15, 1)],
            &[entry(14, 1), 0x40 | 8, 3, 0, 1, 1],
            &[entry(13, 1), 7],
        ];
        let lines = [0, 2, 4, 6, 8, 10, 12].map(|offset| in_locations(&table.concat(), 10, offset));
        assert_eq!(lines, [Some(10), Some(10), Some(12), None, Some(112), Some(109), None]);
    }
}
