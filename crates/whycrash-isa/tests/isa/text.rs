//! Instructions from text.

use whycrash_isa::Arch::{Aarch64, Arm, Ppc64le, S390x, X86, X86_64};
use whycrash_isa::InstructionKind::*;
use whycrash_isa::{Arch, Instruction, Registers};

use crate::feature_names;

fn parsed(text: &str) -> (Arch, Instruction) {
    Instruction::parse(None, text).unwrap_or_else(|| panic!("cannot read {text}"))
}

#[test]
fn operands_decide_the_architecture_and_the_features() {
    let cases = [
        ("vpxor %xmm0,%xmm0,%xmm0", X86_64, "avx"),
        ("vmovdqa ymm0, ymmword ptr [rax]", X86_64, "avx"),
        ("vpsubd %ymm1,%ymm2,%ymm3", X86_64, "avx2"),
        ("vbroadcastss (%rax),%xmm1", X86_64, "avx"),
        ("vpbroadcastq %xmm1,%xmm0", X86_64, "avx2"),
        ("vpbroadcastq %rax,%xmm0", X86_64, "avx512vl avx512f"),
        ("vaddsd xmm16, xmm1, xmm2", X86_64, "avx512f"),
        ("vaddps %ymm0,%ymm1,%ymm2{%k1}{z}", X86_64, "avx512vl avx512f"),
        ("vaddps zmm0, zmm1, dword bcst [rax]", X86_64, "avx512f"),
        ("vaddps {rn-sae}, %zmm0, %zmm1, %zmm2", X86_64, "avx512f"),
        ("vpcmpnequb (%rdi),%ymm16,%k0", X86_64, "avx512bw avx512vl avx512f"),
        ("vpdpbusd %ymm0,%ymm1,%ymm2", X86_64, "avx512_vnni avx512vl avx512f"),
        ("vcvtsi2sdq %rax, %xmm0, %xmm0", X86_64, "avx"),
        ("pextrw $1,%xmm0,%eax", X86_64, ""),
        ("pextrw $1,%xmm0,(%rax)", X86_64, "sse4_1"),
        ("shlxl %eax, %ebx, %ecx", X86_64, "bmi2"),
        ("lock cmpxchg16b (%rsi)", X86_64, "cx16"),
        ("movsd 0x8(%esp),%xmm0", X86, "sse2"),
        ("vpaddd", X86_64, "avx"),
        ("vpternlogd", X86_64, "avx512f"),
        ("add %r16,%rax", X86_64, "apx"),
        ("casal x0, x1, [x2]", Aarch64, "atomics"),
        ("ldaddal w0, w0, [x1]", Aarch64, "atomics"),
        ("udot.4s v0, v1, v2", Aarch64, "asimddp"),
        ("udot z0.s, z1.b, z2.b", Aarch64, "sve"),
        ("cntb x5", Aarch64, "sve"),
        ("ptrue p0.b", Aarch64, "sve"),
        ("add x0, sp, #0x10", Aarch64, ""),
        ("pmull v0.8h, v1.8b, v2.8b", Aarch64, ""),
        ("fcvt h0, s1", Aarch64, ""),
        ("mrs x0, ID_AA64ISAR0_EL1", Aarch64, "cpuid"),
        ("mrs x0, s3_3_c2_c4_0", Aarch64, "rng"),
        (".inst 0xb820003f ; undefined", Aarch64, "atomics"),
        ("vl %v0,0(%r2),3", S390x, "vx"),
        ("lg %r8,0(%r9)", S390x, ""),
        ("lxv vs32,16(r4)", Ppc64le, "arch_3_00"),
        ("mtfprd f0,r9", Ppc64le, "arch_2_07"),
        ("add r8,r9,r10", Ppc64le, ""),
    ];
    for (text, arch, features) in cases {
        let (found, instruction) = parsed(text);
        assert_eq!((found, feature_names(&instruction).as_str()), (arch, features), "{text}");
    }
}

#[test]
fn decoration_does_not_change_the_answer() {
    let mut registers = Registers::default();
    registers.set("rcx", 0x100);
    let lines = [
        "=> 0x00007ffff7a01234 <std::less<a<int>::b>::operator<<(int)+12>:\tmov    0x18(%rcx),%eax",
        "   0x1234 <+4>:\t8b 41 18\tmov    eax,DWORD PTR [rcx+0x18]",
        "│  >0x1234 <main+4>     mov    0x18(%rcx),%eax        │",
        "->  0x100003f50 <+16>: movl   0x18(%rcx), %eax ; count",
        "libsort.so[0x3f50] <+16>: mov eax, dword ptr [rcx + 0x18]",
        "  4005d0:\t8b 41 18             \tmov    0x18(%rcx),%eax\r\n",
        "00007ff6`12345678 8b4118          mov     eax,dword ptr [rcx+18h] ds:00000000`00000118=????????",
        "00007FF612345678  mov         eax,dword ptr [rcx+18h]  ",
        "0x00007f12a4001234:   mov    0x18(%rcx),%eax   ;*getfield count",
        "`mov 0x18(%rcx),%eax`",
    ];
    for line in lines {
        let (_, instruction) = parsed(line);
        let place = &instruction.memory[0];
        assert_eq!(
            (instruction.mnemonic.as_str(), place.address(&registers), place.size),
            ("mov", Some(0x118), Some(4)),
            "{line}"
        );
    }
}

#[test]
fn a_pc_relative_address_is_known_only_if_the_line_gives_it() {
    let address = |text| parsed(text).1.memory[0].address(&Registers::default());
    assert_eq!(address("mov 0x2ed5(%rip),%eax        # 0x404030 <count>"), Some(0x404030));
    assert_eq!(address("mov eax,dword ptr [app!count (00007ff6`12340030)]"), Some(0x7ff6_1234_0030));
    assert_eq!(address("mov 0x2ed5(%rip),%eax"), None);
    assert_eq!(address("mov eax, dword ptr [count]"), None);
}

#[test]
fn kinds_come_from_text_too() {
    let cases = [
        (
            Trap,
            "ud2; ud2a; int3; int 3; int 29h; int $0x29; ud1 0x2(%eax),%eax; brk #0x3e8; udf #0xdead; trap; tweqi r3,0; crte %r1,%r2; bkpt 0x0000",
        ),
        (Invalid, "(bad); udf #0; udf #0x0; .inst 0x00000000"),
        (Privileged, "hlt; in (%dx),%al; mrs x0, pmccntr_el0"),
        (IntegerDivide, "idivl -0x4(%rbp); div rcx; idiv eax,dword ptr [rsp+8]; dsgr %r2,%r4"),
        (FloatingPoint, "divsd %xmm7,%xmm6; fdivrp %st,%st(1); fstpt (%rsp); fdiv d0, d1, d2; cmpltsd %xmm0,%xmm1"),
        (Other, "cmpsb %es:(%rdi),%ds:(%rsi); rep movsq; movzbl (%rax),%eax; cltq"),
        (Call, "callq *0x10(%rax); call app!work+0x10 (00007ff6`12345678); blr x8; basr %r14,%r1"),
        (Unrecognised, "vnewthing %zmm0,%zmm1; newthing z0.s, z1.s"),
    ];
    for (kind, texts) in cases {
        for text in texts.split("; ") {
            assert_eq!(parsed(text).1.kind, kind, "{text}");
        }
    }
    assert_eq!(Instruction::parse(Some(Arm), "udf #254").unwrap().1.kind, Trap);
}

#[test]
fn prose_is_no_instruction() {
    let lines = [
        "",
        "and then it crashed",
        "call me",
        "test failed",
        "add more memory",
        "in main ()",
        "not found",
        "Cannot access memory at address 0x0",
        "rax 0x0 0",
        "x0 0x10 16",
        "0x1234: 0x00 0x01",
    ];
    for line in lines {
        assert_eq!(Instruction::parse(None, line), None, "{line}");
    }
    assert_eq!(Instruction::parse(Some(Aarch64), "mov %eax,%ebx"), None);
}

#[test]
fn register_names_are_canonical_and_whole() {
    let cases = [
        (X86_64, "RAX", "rax"),
        (X86_64, "%r08", "r8"),
        (X86_64, "pc", "rip"),
        (X86, "EFL", "eflags"),
        (Aarch64, "lr", "x30"),
        (Aarch64, "R7", "x7"),
        (S390x, "gpr14", "r14"),
        (Ppc64le, "NIP", "pc"),
    ];
    for (arch, spelling, name) in cases {
        assert_eq!(arch.canonical_register(spelling).as_deref(), Some(name));
    }
    assert_eq!(X86_64.canonical_register("eax"), None);
    assert_eq!(S390x.canonical_register("r16"), None);
    assert_eq!(
        (X86_64.dwarf_register(7), Aarch64.dwarf_number("sp"), Ppc64le.dwarf_number("lr")),
        (Some("rsp"), Some(31), Some(65))
    );
}
