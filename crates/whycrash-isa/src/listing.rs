//! A line of disassembly, as debuggers and objdump print it.

use crate::table::lists;
use crate::{Arch, Instruction, InstructionKind, Operand, aarch64, decode, ppc64, s390x, x86};

/// Longer lines are not disassembly. C++ names in the decoration make some very long.
const LONGEST_LINE: usize = 16 * 1024;
/// The longest instruction, printed a byte at a time, after an address.
const MOST_HEX_WORDS: usize = 16;

/// An instruction's text without decoration, in lower case.
pub(crate) struct Statement<'a> {
    pub mnemonic: &'a str,
    /// Everything after the mnemonic.
    pub rest: &'a str,
    /// The address that the comment gives for a pc-relative operand.
    pub noted_address: Option<u64>,
}

impl<'a> Statement<'a> {
    pub fn new(text: &'a str, noted_address: Option<u64>) -> Self {
        let (mnemonic, rest) = text.split_once(' ').unwrap_or((text, ""));
        Self { mnemonic, rest: rest.trim(), noted_address }
    }

    pub fn operands(&self) -> Vec<&'a str> {
        split_operands(self.rest)
    }
}

/// Splits at the commas that are outside brackets.
pub(crate) fn split_operands(text: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_separator = |letter| {
        depth += i32::from("([{".contains(letter)) - i32::from(")]}".contains(letter));
        letter == ',' && depth == 0
    };
    text.split(is_separator).map(str::trim).filter(|operand| !operand.is_empty()).collect()
}

/// The operands of POWER and s390x, which write memory as `displacement(base)` and a branch's `target` last.
pub(crate) fn plain_operands(
    written: &[&str],
    target: Option<u64>,
    register: fn(&str) -> Option<Operand>,
) -> Vec<Operand> {
    let operand = |text: &&str| {
        let constant = target.filter(|_| Some(text) == written.last()).or(number(text).map(|value| value as u64));
        register(text).or(constant.map(Operand::Immediate)).or(text.ends_with(')').then_some(Operand::Memory))
    };
    written.iter().filter_map(operand).collect()
}

/// Reads a signed number: decimal, `0x` hex, or hex that ends in `h`.
pub(crate) fn number(text: &str) -> Option<i64> {
    let text = text.trim().trim_start_matches(['#', '$', '+']);
    let digits = text.trim_start_matches('-');
    let magnitude = match digits.strip_prefix("0x") {
        _ if !digits.starts_with(|letter: char| letter.is_ascii_digit()) => None,
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => digits.strip_suffix('h').map_or_else(|| digits.parse().ok(), |hex| u64::from_str_radix(hex, 16).ok()),
    }? as i64;
    Some(if text.starts_with('-') { magnitude.wrapping_neg() } else { magnitude })
}

/// Reads an address, which is hex with or without `0x`.
pub(crate) fn address(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches('#').trim_start_matches("0x").trim_end_matches('h'), 16).ok()
}

impl Instruction {
    /// Reads an instruction in AT&T, Intel or LLVM syntax, or that of another architecture, with or without the
    /// address, bytes, symbols and comments that debuggers and objdump print around it.
    ///
    /// Without `arch`, the registers and the mnemonic decide it. `(bad)` is `Invalid` on the disassembler's word
    /// alone, and an old one says that of new instructions too.
    pub fn parse(arch: Option<Arch>, text: &str) -> Option<(Arch, Self)> {
        let (line, noted_address) = undecorated(text)?;
        let mut rest = line.as_str();
        for _ in 0..=MOST_HEX_WORDS {
            // Raw bytes can spell a mnemonic (`fadd`), so each word gets its chance before it is skipped.
            if let Some((arch, mut instruction)) = parse_statement(arch, &Statement::new(rest, noted_address)) {
                if instruction.text.is_empty() {
                    instruction.text = rest.to_owned();
                }
                return Some((arch, instruction));
            }
            let (word, after) = rest.split_once(' ')?;
            address(word.trim_end_matches(':'))?;
            rest = after;
        }
        None
    }
}

fn parse_statement(arch: Option<Arch>, statement: &Statement<'_>) -> Option<(Arch, Instruction)> {
    if matches!(statement.mnemonic, "(bad)" | "???") {
        let mnemonic = statement.mnemonic.to_owned();
        let invalid = Instruction { mnemonic, kind: InstructionKind::Invalid, ..Instruction::default() };
        return Some((arch.unwrap_or(Arch::X86_64), invalid));
    }
    if lists(".inst .long .word", statement.mnemonic) {
        return raw_word(arch, statement);
    }
    let is_certain = arch.is_some();
    let parse_as = |candidate: Arch| {
        let instruction = match candidate {
            Arch::X86_64 | Arch::X86 => return x86::parse(arch, statement),
            Arch::Aarch64 => aarch64::parse(statement, is_certain),
            Arch::S390x => s390x::parse(statement, is_certain),
            Arch::Ppc64le | Arch::Ppc64 => ppc64::parse(statement, is_certain),
            Arch::Arm => bare_trap(statement, "udf udf.w bkpt trap"),
            Arch::Riscv64 => bare_trap(statement, "unimp c.unimp ebreak c.ebreak"),
        };
        Some((candidate, instruction?))
    };
    let guesses = [Arch::X86_64, Arch::Aarch64, Arch::S390x, Arch::Ppc64le, Arch::Arm, Arch::Riscv64];
    arch.map_or_else(|| guesses.into_iter().find_map(parse_as), parse_as)
}

/// A word that the disassembler did not know, which may be known here.
fn raw_word(arch: Option<Arch>, statement: &Statement<'_>) -> Option<(Arch, Instruction)> {
    let arch = arch.or((statement.mnemonic == ".inst").then_some(Arch::Aarch64)).filter(|arch| !arch.is_x86())?;
    let word = u32::try_from(number(statement.rest)?).ok()?;
    let bytes = if arch.is_big_endian() { word.to_be_bytes() } else { word.to_le_bytes() };
    Some((arch, Instruction { target: None, ..decode(arch, &bytes, 0)? }))
}

/// All that is known of the architectures that have no decoder.
fn bare_trap(statement: &Statement<'_>, traps: &str) -> Option<Instruction> {
    let trap =
        Instruction { mnemonic: statement.mnemonic.to_owned(), kind: InstructionKind::Trap, ..Instruction::default() };
    lists(traps, statement.mnemonic).then_some(trap)
}

/// The line in lower case with single spaces, without its marker, symbols and comment; and the comment's address.
fn undecorated(text: &str) -> Option<(String, Option<u64>)> {
    let line = text.trim().lines().next().filter(|line| line.len() <= LONGEST_LINE)?;
    let line = line.to_ascii_lowercase().replace('`', "");
    let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
    let line = after_location(&line);
    let line = line.trim_start_matches(|letter: char| !letter.is_ascii_alphanumeric() && !"({.?".contains(letter));

    let comment = [" # ", " ## ", ";", "//", " <"].iter().filter_map(|mark| line.find(mark)).min();
    let (code, comment) = line.split_at(comment.unwrap_or(line.len()));
    let noted_address = comment.strip_prefix(" # ").and_then(|note| address(note.split(' ').next()?));
    // WinDbg ends the line with what the memory operand holds, and gdb's TUI with its frame.
    let is_value = |word: &&str| word.contains('=') && word.contains("s:") || word.starts_with("[br=");
    let words: Vec<_> = code.trim_end_matches([' ', '│', '|']).split(' ').take_while(|word| !is_value(word)).collect();
    Some((words.join(" "), noted_address))
}

/// What follows `0x1234 <function+12>:`. The name may hold any punctuation, and so may a target's further on.
fn after_location(line: &str) -> &str {
    let mut after_colons = line.match_indices(">:").map(|(at, _)| &line[at + 2..]);
    let without_colon = || {
        let (before, rest) = line.split_once(" <")?;
        address(before.trim_start_matches(|letter: char| !letter.is_ascii_alphanumeric()))?;
        Some(rest.split_once("> ")?.1)
    };
    // gdb's TUI leaves the colon out.
    after_colons.find(|rest| !rest.starts_with(':')).or_else(without_colon).unwrap_or(line)
}
