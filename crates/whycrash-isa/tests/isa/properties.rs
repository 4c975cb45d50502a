//! What must hold for any bytes and any text.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use whycrash_isa::{
    Access, Arch, Cpu, FeatureSet, Instruction, InstructionKind, Registers, call_before, decode, decode_before,
    disassemble_around, encoding, looks_like_data,
};

const ARCHES: [Arch; 8] =
    [Arch::X86_64, Arch::X86, Arch::Aarch64, Arch::S390x, Arch::Ppc64le, Arch::Ppc64, Arch::Arm, Arch::Riscv64];
/// Random bytes seldom start like this, and most extensions do.
const X86_STARTS: [&[u8]; 12] = [
    &[],
    &[0x48],
    &[0x0f],
    &[0x66, 0x0f],
    &[0x66, 0x0f, 0x38],
    &[0xc5, 0xf9],
    &[0xc5, 0xfd],
    &[0xc4, 0xe2, 0x7d],
    &[0xc4, 0xe3, 0x79],
    &[0x62, 0xf1, 0x7d, 0x48],
    &[0x62, 0xe2, 0xfd, 0x29],
    &[0xd5],
];

fn code() -> impl Strategy<Value = (Arch, Vec<u8>)> {
    let parts = (prop::sample::select(&ARCHES[..5]), prop::sample::select(&X86_STARTS[..]), any::<[u8; 15]>());
    parts.prop_map(|(arch, start, rest)| (arch, [if arch.is_x86() { start } else { &[] }, &rest].concat()))
}

/// Text made of the pieces of real lines.
fn near_text() -> impl Strategy<Value = String> {
    let mnemonics = "mov vpaddd vpgatherdd call push enter stos fadd int ldr ld1 casp mrs b.eq lg mvc brasl lwz ldx \
                     .inst flags: é";
    let pieces = "%rax|%ax|ah|ymm31|r17|%st(1)|k1|x1|w2|sp|v0.4s|{v31.b-v0.b}|z1.d|za|%r2|%v1|r3|0|-1|$8|#3|,|,|,| |\
                  0xffffffffffffffff|(|)|[|]|{|}|*|+|:|<|>:|fs|dword ptr |lsl #99|s3_9_c99_c4_0|é|\n| fpu cx8 ";
    let pick = |text: &'static str, separator| prop::sample::select(text.split(separator).collect::<Vec<_>>());
    (pick(mnemonics, ' '), prop::collection::vec(pick(pieces, '|'), 0..9))
        .prop_map(|(start, rest)| format!("{start} {}", rest.concat()))
}

/// Whether the text holds all that the bytes do. SVE's operands are printed in part, and some x86 ones are not read.
fn is_readable(decoded: &Instruction) -> bool {
    use InstructionKind::{Invalid, Privileged, Unrecognised};
    !matches!(decoded.kind, Invalid | Unrecognised | Privileged)
        && !["...", " far ", "bnd", ".byte"].iter().any(|part| decoded.text.contains(part))
}

fn first_access(arch: Arch, instruction: &Instruction) -> Option<(u64, Access, Option<u64>)> {
    let mut registers = Registers::default();
    for (number, name) in (1..).zip((0..32).filter_map(|number| arch.dwarf_register(number))) {
        registers.set(name, number * 0x1_0000);
    }
    let place = instruction.memory.first()?;
    Some((place.address(&registers)?, place.access, place.alignment))
}

fn assert_text_agrees(arch: Arch, from_bytes: &Instruction) {
    let text = &from_bytes.text;
    let (_, from_text) = Instruction::parse(Some(arch), text).unwrap_or_else(|| panic!("cannot read {text}"));
    let [needed, read] = [from_bytes, &from_text].map(|instruction| FeatureSet::of(arch, &instruction.features));
    // Text cannot show that an instruction took a longer encoding than it had to, so it may need less.
    assert!(needed.with_implied(arch).contains_all(read), "{text}");
    if arch.is_x86() && !needed.intersects(FeatureSet::named(arch, "avx512f")) && !text.contains("pextrw") {
        assert_eq!(from_text.features, from_bytes.features, "{text}");
    }
    if from_text.kind != InstructionKind::Unrecognised {
        assert_eq!((from_text.kind, from_text.target), (from_bytes.kind, from_bytes.target), "{text}");
    }
    let accesses = first_access(arch, &from_text).zip(first_access(arch, from_bytes));
    if let Some((read, decoded)) = accesses.filter(|_| text.contains(['[', '('])) {
        assert_eq!(read, decoded, "{text}");
    }
}

fn seeded() -> Config {
    Config { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn reading_the_text_agrees_with_decoding((arch, bytes) in code()) {
        if let Some(decoded) = decode(arch, &bytes, 0x10_0000).filter(is_readable) {
            assert_text_agrees(arch, &decoded);
        }
    }

    #[test]
    fn the_quick_path_agrees_with_decoding((arch, bytes) in code(), length in 0..16usize) {
        let quick = encoding(arch, &bytes[..length]).map(|quick| (Some(quick.length), quick.features.features(arch)));
        prop_assert!(quick.as_ref().is_none_or(|(found, _)| (1..=length).contains(&found.unwrap())));
        prop_assert_eq!(quick, decode(arch, &bytes[..length], 0).map(|decoded| (decoded.length, decoded.features)));
    }

    #[test]
    fn any_bytes_are_survived(
        arch in prop::sample::select(&ARCHES[..]),
        bytes in prop::collection::vec(any::<u8>(), 0..40),
        start in prop::sample::select(&[0, u64::MAX - 8][..]),
    ) {
        let lengths = [decode_before(arch, &bytes, start), call_before(arch, &bytes, start)].map(|found| found?.length);
        prop_assert!(lengths.iter().flatten().all(|length| *length <= bytes.len()));
        prop_assert!(disassemble_around(arch, &bytes, start, start.wrapping_add(16), 2).len() <= 5);
        prop_assert!(!looks_like_data(arch, &bytes) || !bytes.is_empty());
    }

    #[test]
    fn any_text_is_survived(arch in prop::option::of(prop::sample::select(&ARCHES[..])), text in near_text()) {
        prop_assert!(Instruction::parse(arch, &text).is_none_or(|(found, _)| arch.is_none_or(|arch| arch == found)));
        prop_assert!(Cpu::from_cpuinfo(&text).is_none_or(|cpu| cpu.present.is_disjoint(&cpu.absent)));
        prop_assert_eq!(Cpu::from_brand(&text), None);
    }
}
