//! Steps over ordinary instructions without decoding them, which is several times as fast.

use std::ops::Range;

use super::Numbers;
use super::lessons::{Doubts, Lesson, Window, recall};
use crate::machine::{Access, Passage, Step};

/// The passage that has all of `lessons`, and ends with `latest` and perhaps some `nop`s.
#[inline(always)]
pub fn passage(end: u64, instructions: u32, lessons: Lesson, latest: Option<Lesson>) -> Option<Passage> {
    (instructions > 0).then(|| Passage {
        end,
        instructions,
        traits: lessons.traits_of_function(),
        flow: latest.map(|latest| latest.flow(0)),
    })
}

/// [`Decoder::pass_plain`](crate::machine::Decoder::pass_plain), for code that starts `bytes`.
#[inline(always)]
pub fn pass_plain(bytes: &[u8], addresses: Range<u64>, numbers: &Numbers) -> Option<Passage> {
    let (size, doubts) = ((addresses.end - addresses.start) as usize, Doubts::new(numbers));
    let (mut offset, mut instructions, mut lessons) = (0, 0, Lesson::NONE);
    while let Some(window) = bytes.get(offset..).and_then(<[u8]>::first_chunk)
        && let Some(lesson) = recall(window, &doubts)
        && lesson.is_plain()
        && offset + lesson.length() <= size
    {
        (offset, instructions, lessons) = (offset + lesson.length(), instructions + 1, lessons | lesson);
    }
    passage(addresses.start + offset as u64, instructions, lessons, Some(Lesson::NONE))
}

/// `None` if the decoder is needed.
#[inline(always)]
pub fn step(window: &Window, address: u64, numbers: &Numbers) -> Option<Step> {
    let Some(lesson) = recall(window, &Doubts::new(numbers)) else { return common_reference(window, address, numbers) };
    let (flow, traits) = (lesson.flow(lesson.target(window, address)), lesson.traits());
    Some(Step { address, length: lesson.length() as u8, flow, traits, ..Step::default() })
}

/// The plain moves and the `lea` that make most mentions of data.
#[inline(always)]
fn common_reference(window: &Window, address: u64, numbers: &Numbers) -> Option<Step> {
    let rex = usize::from(window[0] & 0xf0 == 0x40);
    let (length, reference) = match window[rex..] {
        [0xb8..=0xbf, a, b, c, d, ..] if window[0] & 0xf8 != 0x48 => {
            let number = u32::from_le_bytes([a, b, c, d]).into();
            (rex + 5, numbers.absolute.contains(&number).then_some((Access::Address, number))?)
        }
        [opcode @ (0x89 | 0x8b | 0x8d), modrm, a, b, c, d, ..] if modrm & 0xc7 == 5 => {
            let access = [Access::Write, Access::Read, Access::Address][usize::from(opcode - 0x89) / 2];
            let end = address + rex as u64 + 6;
            (rex + 6, (access, end.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into())))
        }
        _ => return None,
    };
    Some(Step { address, length: length as u8, reference: Some(reference), ..Step::default() })
}
