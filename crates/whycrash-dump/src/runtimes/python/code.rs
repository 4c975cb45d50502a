//! What a Python frame is running: its function, file and line.

use whycrash_model::{Frame, FrameKind, Trust};

use super::{Build, lines};
use crate::runtimes::pointer::Pointer;

/// In bytes. Each frame of a recursion has its own copy until the stack is folded.
const LONGEST_NAME: u64 = 1024;
const LONGEST_LINE_TABLE: u64 = 1 << 22;
/// An instruction and its argument.
const CODE_UNIT: u64 = 2;

/// A code object, and the byte offset of an instruction in it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Position {
    code: u64,
    offset: Option<u64>,
}

impl Position {
    pub fn of(frame: Pointer, build: Build) -> Option<Self> {
        // From 3.14 on, the low bits of a reference are flags.
        let code = frame.at(frame.pointer("Frame.code")?.address & !3);
        Some(Self { code: code.address, offset: instruction_offset(frame, code, build) })
    }

    pub fn frame(self, runtime: Pointer, build: Build) -> Frame {
        let code = runtime.at(self.code);
        let text = |field| string(code.pointer(field)?, build);
        Frame {
            function: text("Code.name"),
            file: text("Code.file"),
            line: self.offset.and_then(|offset| line(code, offset, build)),
            kind: FrameKind::Interpreted,
            trust: Trust::Runtime,
            ..Frame::default()
        }
    }
}

fn instruction_offset(frame: Pointer, code: Pointer, build: Build) -> Option<u64> {
    if let Some(index) = frame.field("Frame.last_index") {
        return Some(index.signed(4)?.max(0) as u64 * CODE_UNIT);
    }
    // Without the global lock, each thread specializes a copy of its own. The copies follow their count.
    let first = match code.field("Code.copies").filter(|_| build.free_threaded) {
        Some(copies) => copies.follow()?.slot(1 + frame.field("Frame.copy_index")?.signed(4)?).follow()?,
        None => code.field("Code.instructions")?,
    };
    // A frame that has not started points just before its first instruction.
    Some(frame.pointer("Frame.instruction")?.address.saturating_sub(first.address))
}

fn line(code: Pointer, offset: u64, build: Build) -> Option<u32> {
    let table = code.pointer("Code.lines")?;
    let size = table.field("Bytes.size")?.word()?.min(LONGEST_LINE_TABLE);
    let table = table.field("Bytes.data")?.bytes(size as usize)?;
    let decode = if build.minor == 10 { lines::in_pairs } else { lines::in_locations };
    decode(&table, code.field("Code.first_line")?.signed(4)?, offset)
}

fn string(string: Pointer, build: Build) -> Option<String> {
    let interning_bits = if build.free_threaded && build.minor >= 14 { 8 } else { 2 };
    let state = string.field("String.state")?.unsigned(4)? >> interning_bits;
    let (width, is_compact, is_ascii) = (state & 7, state & 8 != 0, state & 16 != 0);
    let length =
        string.field("String.length")?.word().filter(|length| length.saturating_mul(width.max(1)) <= LONGEST_NAME)?;
    let ascii_data = string.field("String.ascii_data")?;
    // Other strings cache their UTF-8 form, and before 3.12 the length of their wide form too.
    let after_caches = ascii_data.slot(if build.minor < 12 { 3 } else { 2 });
    let data = match (is_compact, is_ascii) {
        (true, true) => ascii_data,
        (true, false) => after_caches,
        (false, _) => after_caches.follow()?,
    };
    data.wide_string(length, width as usize)
}
