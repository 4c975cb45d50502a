//! Bytes into instructions.

use whycrash_isa::Access::{Read, Write};
use whycrash_isa::Arch::{Aarch64, Ppc64, Ppc64le, S390x, X86, X86_64};
use whycrash_isa::InstructionKind::*;
use whycrash_isa::{Feature, Operand, Registers, decode};

use crate::{ADDRESS, bytes, decoded, feature_names};

#[test]
fn kinds_tell_the_look_alikes_apart() {
    let cases = [
        (X86_64, Trap, "0f0b, 0fb94001, cc, cd29"),
        (X86_64, Invalid, "06, ffff, f090, 0f04c0, 62000000 0000"),
        (X86_64, Unrecognised, "d51089c0, 62f47c0c 01c3, c4e27afe c0"),
        (X86_64, Privileged, "f4, fa, ec, 0f32, cd21"),
        (X86_64, IntegerDivide, "f7f9, 48f730"),
        (X86_64, FloatingPoint, "f20f5ef7, c5fb5ec1, f20f2cc0, 660f2fc1, db3c24, 9b"),
        (X86_64, Other, "0f28c1, 660f57c0, a7, 0000, d93c24"),
        (X86_64, Syscall, "0f05"),
        (X86, Other, "06"),
        (Aarch64, Trap, "d4207d00, 0000dead, d4400000"),
        (Aarch64, Invalid, "00000000, ffffffff, 02345678"),
        (Aarch64, Unrecognised, "00201220"),
        (Aarch64, Privileged, "d5381000, d53b9d00, d69f03e0"),
        (Aarch64, Other, "d5380000, d53bd040, 1e604020"),
        (Aarch64, FloatingPoint, "1e621820"),
        (Aarch64, Call, "94000008, d63f0020"),
        (Aarch64, Jump, "d61f0020, b4000080, 54000041"),
        (Aarch64, Return, "d65f03c0, d65f0bff"),
        (S390x, Trap, "0001, b9728012, ec1000008072"),
        (S390x, Invalid, "0000"),
        (S390x, IntegerDivide, "b90d0024"),
        (S390x, FloatingPoint, "b31d0002"),
        (S390x, Call, "c0e500000010, 0de1"),
        (S390x, Other, "0dd0, 07e0, 0700"),
        (S390x, Return, "07fe"),
        (Ppc64le, Trap, "7fe00008, 0c830000"),
        (Ppc64le, Invalid, "00000000"),
        (Ppc64le, Call, "48000011, 4e800421"),
        (Ppc64le, Jump, "41820010, 4e800420"),
        (Ppc64le, Return, "4e800020"),
        (Ppc64, FloatingPoint, "fc211024"),
    ];
    for (arch, kind, encodings) in cases {
        for encoding in encodings.split(", ") {
            assert_eq!(decoded(arch, encoding).kind, kind, "{arch} {encoding}");
        }
    }
}

#[test]
fn what_older_cpus_run_harmlessly_needs_no_feature() {
    let cases = [
        (X86_64, "f30f1efa, f3480f1ec8, f30fbcc1, 0f0d08, 0f1c00, f2f0ff00, f2c3, f390, 660f58c1"),
        (Aarch64, "d503233f, d50323bf, d503245f, d50320ff, d503229f, 0e22e020, 1e23c020"),
        (Ppc64le, "7fe1fda5"),
    ];
    for (arch, encodings) in cases {
        for encoding in encodings.split(", ") {
            assert_eq!(feature_names(&decoded(arch, encoding)), "", "{encoding}");
        }
    }
}

#[test]
fn features_come_most_specific_first() {
    assert_eq!(feature_names(&decoded(X86_64, "62f17528fcc2")), "avx512bw avx512vl avx512f");
    assert_eq!(feature_names(&decoded(X86_64, "d51089c0")), "apx");
    assert_eq!(feature_names(&decoded(X86, "660f58c1")), "sse2");
    assert_eq!(feature_names(&decoded(Aarch64, "d5380000")), "cpuid");
    // One opcode adds doubles on a z13 and singles only from the z14.
    assert_eq!(feature_names(&decoded(S390x, "e701200030e3")), "vx");
    assert_eq!(feature_names(&decoded(S390x, "e701200020e3")), "vxe");
}

#[test]
fn fixed_point_conversions_need_a_feature_only_in_half_precision() {
    for encoding in ["5f3de7ff", "5f7de7ff", "0f30fc44", "6f70e444"] {
        assert_eq!(feature_names(&decoded(Aarch64, encoding)), "", "{encoding}");
    }
    for encoding in ["5f1de7ff", "0f18fc44"] {
        assert_eq!(feature_names(&decoded(Aarch64, encoding)), "asimdhp", "{encoding}");
    }
}

#[test]
fn lzcnt_is_misread_and_does_not_fault() {
    let lzcnt = decoded(X86_64, "f30fbdc1");
    assert_eq!((lzcnt.features, lzcnt.misread_without), (vec![], Some(Feature::new("abm"))));
    assert_eq!(decoded(X86_64, "0fbdc1").misread_without, None);
}

#[test]
fn too_few_bytes_give_nothing() {
    let cases = [
        (X86_64, ""),
        (X86_64, "62f2fd48"),
        (X86_64, "488b"),
        (X86_64, "d510"),
        (S390x, "e3102008"),
        (Ppc64le, "04000000"),
        (Aarch64, "d420"),
    ];
    for (arch, encoding) in cases {
        assert_eq!(decode(arch, &bytes(arch, encoding), ADDRESS), None, "{encoding}");
    }
}

#[test]
fn memory_operands_give_address_access_size_and_alignment() {
    let mut registers = Registers::default();
    for name in ["rax", "eax", "rsp", "rdi", "x1", "sp", "r2", "r4"] {
        registers.set(name, 0x5000);
    }
    for (name, value) in [("rcx", 3), ("rsi", 0x70), ("fs_base", 0x9000), ("x2", 0x1_ffff_ffff), ("r3", 3), ("r5", 3)] {
        registers.set(name, value);
    }
    let cases = [
        (X86_64, "8b44c8f0", 0x5008, Read, 4, None),
        (X86_64, "0f2900", 0x5000, Write, 16, Some(16)),
        (X86_64, "0f1100", 0x5000, Write, 16, None),
        (X86_64, "660ffe00", 0x5000, Read, 16, Some(16)),
        (X86_64, "c5f9fe00", 0x5000, Read, 16, None),
        (X86_64, "c5fd6f00", 0x5000, Read, 32, Some(32)),
        (X86_64, "f0480fc708", 0x5000, Write, 16, Some(16)),
        (X86_64, "50", 0x4ff8, Write, 8, None),
        (X86_64, "c3", 0x5000, Read, 8, None),
        (X86_64, "f348ab", 0x5000, Write, 8, None),
        (X86_64, "64488b042528000000", 0x9028, Read, 8, None),
        (X86_64, "8b0510000000", ADDRESS + 0x16, Read, 4, None),
        (X86, "8b8000a0ffff", 0xffff_f000, Read, 4, None),
        (Aarch64, "b862d820", 0x4ffc, Read, 4, None),
        (Aarch64, "a9be7bfd", 0x4fe0, Write, 16, None),
        (Aarch64, "acc10420", 0x5000, Read, 32, None),
        (Aarch64, "4cdf2020", 0x5000, Read, 64, None),
        (Aarch64, "b820003f", 0x5000, Write, 4, Some(4)),
        (Aarch64, "c800fc23", 0x5000, Write, 8, Some(8)),
        (Aarch64, "58000080", ADDRESS + 0x10, Read, 8, None),
        (S390x, "e31320080004", 0x500b, Read, 8, None),
        (S390x, "d20f20081000", 0x5008, Write, 16, None),
        (S390x, "eb1120000030", 0x5000, Write, 8, Some(8)),
        (S390x, "c41800000010", ADDRESS + 0x20, Read, 8, Some(8)),
        (Ppc64le, "f864fff8", 0x4ff8, Write, 8, None),
        (Ppc64le, "7c64282a", 0x5003, Read, 8, None),
        (Ppc64le, "7c602828", 3, Read, 4, Some(4)),
        (Ppc64le, "0403ffff e464fff8", 0x4ff8, Read, 8, None),
    ];
    for (arch, encoding, address, access, size, alignment) in cases {
        let instruction = decoded(arch, encoding);
        let place = &instruction.memory[0];
        let found = (place.address(&registers), place.access, place.size, place.alignment);
        assert_eq!(found, (Some(address), access, Some(size), alignment), "{}", instruction.text);
    }
}

#[test]
fn an_address_that_is_only_computed_is_not_touched() {
    let cases = [
        (X86_64, "488d00"),
        (X86_64, "0f1808"),
        (X86_64, "0f1f00"),
        (Aarch64, "f9800020"),
        (S390x, "41102008"),
        (Ppc64le, "38640008"),
    ];
    for (arch, encoding) in cases {
        assert_eq!(decoded(arch, encoding).memory, [], "{encoding}");
    }
}

#[test]
fn a_gather_or_an_unknown_register_gives_no_address() {
    let mut registers = Registers::default();
    registers.set("rax", 0x5000);
    registers.set("x0", 0x5000);
    for (arch, encoding) in [(X86_64, "c4e26d900488"), (X86_64, "8b03"), (Aarch64, "a5e1a000")] {
        assert_eq!(decoded(arch, encoding).memory[0].address(&registers), None, "{encoding}");
    }
}

#[test]
fn operands_have_canonical_names() {
    let register = |name: &str, size| Operand::Register { name: name.to_owned(), size };
    assert_eq!(decoded(X86_64, "f7fe").operands, [register("rsi", 4)]);
    assert_eq!(decoded(X86_64, "c5fc58c1").operands[2], register("xmm1", 32));
    assert_eq!(decoded(Aarch64, "1e621820").operands[2], register("v2", 8));
    assert_eq!(decoded(X86_64, "62f2fd487cc0").text, "vpbroadcastq zmm0, rax");
    assert_eq!(decoded(Aarch64, "4cdf2000").mnemonic, "ld1");
}

#[test]
fn direct_branches_have_targets() {
    for (arch, encoding) in
        [(X86_64, "e81b000000"), (Aarch64, "94000008"), (S390x, "c0e500000010"), (Ppc64le, "48000021")]
    {
        assert_eq!(decoded(arch, encoding).target, Some(ADDRESS + 0x20), "{arch}");
    }
    assert_eq!(decoded(X86_64, "ffd0").target, None);
}

#[test]
fn writing_the_control_register_sets_the_float_mode() {
    let cases = [
        (X86_64, "0fae10", "0fae18"),
        (X86_64, "d928", "d938"),
        (Aarch64, "d51b4400", "d53b4400"),
        (S390x, "b3840010", "b38c0010"),
        (Ppc64le, "fdfe058e", "fc00048e"),
    ];
    for (arch, write, read) in cases {
        assert!(decoded(arch, write).sets_float_mode && !decoded(arch, read).sets_float_mode, "{write}");
    }
}
