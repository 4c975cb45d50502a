//! Breakpad's text symbol files. They reach gigabytes, so only the records that a question touches are parsed.

mod index;
mod stack;

use self::index::{Fields, Index, Record};
use super::labels::LONGEST_UNSIZED_FUNCTION;
use crate::{Bytes, Call, Names, Symbol, SymbolKind, demangle};

/// Mach-O has a public symbol for its header.
const HEADER: u64 = 0;

/// A `.sym` file.
pub(super) struct Breakpad {
    text: Bytes,
    is_windows: bool,
    files: Index,
    inline_origins: Index,
    functions: Index,
    publics: Index,
    call_frames: Index,
    frame_programs: Index,
    frame_sizes: Index,
}

/// The `INLINE` record of a call that covers the offset in question.
struct InlinedCall {
    depth: u64,
    line: u64,
    /// The file of the call. The first version of the record has none, and gives its origin a file instead.
    file: Option<u64>,
    origin: u64,
}

/// The system and the debug id in a file's `MODULE` record.
pub(super) fn header(text: &[u8]) -> Option<(&[u8], &str)> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let mut fields = Fields(text.strip_prefix(b"MODULE ")?);
    let [system, _arch, id] = [(); 3].map(|()| fields.word());
    Some((system, str::from_utf8(id).ok()?))
}

impl Breakpad {
    pub fn new(text: Bytes) -> Self {
        Self {
            is_windows: header(&text).is_some_and(|(system, _)| system.eq_ignore_ascii_case(b"windows")),
            text,
            files: Index::by_number("\nFILE "),
            inline_origins: Index::by_number("\nINLINE_ORIGIN "),
            functions: Index::by_address("\nFUNC "),
            publics: Index::by_address("\nPUBLIC "),
            call_frames: Index::by_address("\nSTACK CFI INIT "),
            frame_programs: Index::by_address("\nSTACK WIN 4 "),
            frame_sizes: Index::by_address("\nSTACK WIN 0 "),
        }
    }

    /// A `PUBLIC` record has no size. It reaches no further than the next function that any record tells of.
    fn public_at(&self, offset: u64) -> Option<Record<'_>> {
        let public = self.publics.up_to(&self.text, offset).next().filter(|public| public.key != HEADER)?;
        let starts_between =
            |index: &Index| index.up_to(&self.text, offset).next().is_some_and(|record| record.key > public.key);
        // On Windows one function may have several ranges of unwind rules.
        let is_cut_off = starts_between(&self.functions) || !self.is_windows && starts_between(&self.call_frames);
        (!is_cut_off && offset - public.key < LONGEST_UNSIZED_FUNCTION).then_some(public)
    }

    fn place(&self, file: Option<u64>, line: u64) -> Call {
        let file = file.and_then(|file| self.files.exactly(&self.text, file)).map(|record| record.fields.text());
        Call { file, line: u32::try_from(line).ok().filter(|&line| line > 0), ..Call::default() }
    }

    fn origin_name(&self, call: &InlinedCall) -> Option<String> {
        let mut fields = self.inline_origins.exactly(&self.text, call.origin)?.fields;
        if call.file.is_none() {
            fields.word();
        }
        Some(function_name(&fields.text()))
    }
}

impl Names for Breakpad {
    fn symbol_at(&self, offset: u64) -> Option<Symbol> {
        self.covering(&self.functions, offset).or_else(|| self.public_at(offset)).map(|record| symbol(&record))
    }

    fn calls_at(&self, offset: u64) -> Vec<Call> {
        let Some(function) = self.covering(&self.functions, offset) else { return Vec::new() };
        let mut inlined = Vec::new();
        let mut place = None;
        let others: [&[u8]; 3] = [b"FUNC ", b"PUBLIC ", b"STACK "];
        for line in function.following().take_while(|line| !others.iter().any(|keyword| line.starts_with(keyword))) {
            match line.strip_prefix(b"INLINE ") {
                Some(fields) => inlined.extend(InlinedCall::covering(Fields(fields), offset)),
                None => place = place.or_else(|| line_covering(Fields(line), offset)),
            }
        }
        inlined.sort_by_key(|call| std::cmp::Reverse(call.depth));
        inlined.dedup_by_key(|call| call.depth);

        let mut calls = Vec::new();
        let mut place = place.map_or_else(Call::default, |(file, line)| self.place(Some(file), line));
        for call in inlined {
            calls.push(Call { function: self.origin_name(&call), inlined: true, ..place });
            place = self.place(call.file, call.line);
        }
        calls.push(Call { function: Some(symbol(&function).name), function_start: Some(function.key), ..place });
        calls
    }
}

impl InlinedCall {
    fn covering(mut fields: Fields, offset: u64) -> Option<Self> {
        let has_file = fields.0.trim_ascii().split(|&byte| byte == b' ').count() % 2 == 0;
        let (depth, line) = (fields.decimal()?, fields.decimal()?);
        let file = if has_file { Some(fields.decimal()?) } else { None };
        let origin = fields.decimal()?;
        while !range_covers(&mut fields, offset)? {}
        Some(Self { depth, line, file, origin })
    }
}

/// The file and line of a line record that covers `offset`.
fn line_covering(mut fields: Fields, offset: u64) -> Option<(u64, u64)> {
    range_covers(&mut fields, offset).filter(|&covers| covers)?;
    let line = fields.decimal()?;
    Some((fields.decimal()?, line))
}

fn range_covers(fields: &mut Fields, offset: u64) -> Option<bool> {
    let (start, size) = (fields.hex()?, fields.hex()?);
    Some(offset.checked_sub(start).is_some_and(|distance| distance < size))
}

/// The function of a record that has been read up to the size of its parameters.
fn symbol(record: &Record) -> Symbol {
    let mut fields = record.fields;
    fields.word();
    Symbol { name: function_name(&fields.text()), offset: record.key, size: None, kind: SymbolKind::Function }
}

/// A function is called the same whichever file names it, so the parameter list goes.
fn function_name(signature: &str) -> String {
    let end = signature.rfind(')').filter(|&end| {
        signature[end + 1..].split_whitespace().all(|word| ["const", "volatile", "&", "&&", "const&"].contains(&word))
    });
    let mut depth = 0;
    let opening = signature[..end.map_or(0, |end| end + 1)].rfind(|letter| {
        depth += i64::from(letter == ')') - i64::from(letter == '(');
        depth == 0
    });
    let name =
        opening.map(|opening| &signature[..opening]).filter(|name| !name.is_empty() && !name.ends_with("operator"));
    demangle(name.unwrap_or(signature))
}
