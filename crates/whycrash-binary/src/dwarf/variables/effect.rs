//! What an instruction does to the general registers, for the few instructions of which that is certain.

use whycrash_isa::{Arch, Instruction, InstructionKind, MemoryOperand, Operand};

/// What an instruction does to the general registers. Registers have their canonical names.
pub(super) enum Effect {
    /// It changes none.
    Nothing,
    /// It loads `target` from memory.
    Load { target: String, from: MemoryOperand },
    /// It sets `target` to `source` plus `amount`.
    Offset { target: String, source: String, amount: i64 },
    /// It sets `target` to an address in the module.
    Address { target: String, address: u64 },
    /// It changes only `target`, in some other way.
    Overwrite { target: String },
    /// It calls a function.
    Call { callee: Option<u64> },
    /// It may change any.
    Unknown,
}

/// The mnemonics of one architecture, by what they do.
struct Mnemonics {
    load: &'static [&'static str],
    copy: &'static [&'static str],
    add: &'static [&'static str],
    /// These put the address of their operand in a register.
    address: &'static [&'static str],
    /// These change their first operand alone.
    overwrite: &'static [&'static str],
    /// These change no general register.
    inert: &'static [&'static str],
}

const X86: Mnemonics = Mnemonics {
    load: &["mov", "movzx", "movsx", "movsxd"],
    copy: &["mov", "movsxd"],
    add: &["add"],
    address: &["lea"],
    overwrite: &["sub", "and", "or", "xor", "shl", "shr", "sar", "inc", "dec", "neg", "not", "movd", "movq"],
    inert: &[
        "cmp", "test", "nop", "endbr64", "endbr32", "pxor", "xorps", "movss", "movaps", "movups", "movdqa", "movdqu",
    ],
};

const AARCH64: Mnemonics = Mnemonics {
    load: &["ldr", "ldur", "ldrb", "ldrh", "ldrsw", "ldar"],
    copy: &["mov"],
    add: &["add"],
    address: &["adr", "adrp"],
    overwrite: &[
        "sub", "and", "orr", "eor", "lsl", "lsr", "asr", "mul", "movz", "movk", "sxtw", "csel", "cset", "movi",
    ],
    inert: &["cmp", "cmn", "tst", "nop", "bti", "str", "stur", "strb", "strh", "stp"],
};

const S390X: Mnemonics = Mnemonics {
    load: &["lg", "ltg", "lgrl", "l", "lgf", "llgf", "llgc"],
    copy: &["lgr", "ltgr", "lgfr"],
    add: &["aghi", "aghik"],
    address: &["la", "lay", "larl"],
    overwrite: &["lr", "lhi", "lghi", "ar", "agr", "sr", "sgr", "a", "ag", "sllg", "ahi", "lgdr"],
    inert: &["stg", "st", "stc", "sth", "stmg", "mvi", "mvhi", "mvghi", "cghi", "chi", "cgr", "cr", "nopr", "ldgr"],
};

const POWER: Mnemonics = Mnemonics {
    load: &["ld", "lwz", "lwa", "lhz", "lbz"],
    copy: &["mr", "extsw"],
    add: &["addi"],
    address: &[],
    overwrite: &["li", "lis", "addis", "add", "subf", "sldi", "rldicl", "rldicr", "mflr", "ori"],
    inert: &["std", "stw", "sth", "stb", "cmpdi", "cmpwi", "cmpd", "cmpw", "cmpldi", "cmplwi", "nop", "mtctr", "mtlr"],
};

/// The register in which a function returns a pointer.
pub(super) fn result_register(arch: Arch) -> Option<&'static str> {
    match arch {
        Arch::X86_64 => Some("rax"),
        Arch::X86 => Some("eax"),
        Arch::Aarch64 => Some("x0"),
        Arch::S390x => Some("r2"),
        Arch::Ppc64le | Arch::Ppc64 => Some("r3"),
        Arch::Arm | Arch::Riscv64 => None,
    }
}

impl Effect {
    pub(super) fn of(instruction: &Instruction, arch: Arch) -> Self {
        let mnemonics = match arch {
            Arch::X86_64 | Arch::X86 => &X86,
            Arch::Aarch64 => &AARCH64,
            Arch::S390x => &S390X,
            Arch::Ppc64le | Arch::Ppc64 => &POWER,
            Arch::Arm | Arch::Riscv64 => return Self::Unknown,
        };
        let mnemonic = instruction.mnemonic.as_str();
        let changes_its_base =
            arch == Arch::Aarch64 && instruction.text.contains(']') && !instruction.text.ends_with(']');
        // These branches count a register down or up as they go.
        let counts = ["loop", "bct", "brct", "brx", "bx"].iter().any(|prefix| mnemonic.starts_with(prefix));
        match instruction.kind {
            _ if changes_its_base || counts => Self::Unknown,
            InstructionKind::Call => Self::Call { callee: instruction.target },
            InstructionKind::Jump | InstructionKind::Return => Self::Nothing,
            _ if mnemonics.inert.contains(&mnemonic) => Self::Nothing,
            _ => mnemonics.effect(instruction, arch),
        }
    }
}

impl Mnemonics {
    fn effect(&self, instruction: &Instruction, arch: Arch) -> Effect {
        let is = |mnemonics: &[&str]| mnemonics.contains(&instruction.mnemonic.as_str());
        if ![self.load, self.copy, self.add, self.address, self.overwrite].into_iter().any(is) {
            return Effect::Unknown;
        }
        let (target, size, rest) = match instruction.operands.as_slice() {
            [Operand::Register { name, size }, rest @ ..] => (name.clone(), *size, rest),
            [Operand::Memory, ..] if arch.is_x86() => return Effect::Nothing,
            _ => return Effect::Unknown,
        };
        // A narrower write leaves part of the old value in place.
        if size < 4 {
            return Effect::Overwrite { target };
        }
        let is_shifted = instruction.text.contains("lsl");
        match (rest, instruction.memory.as_slice()) {
            ([_], [from]) if is(self.load) => Effect::Load { target, from: from.clone() },
            ([Operand::Register { name, .. }], []) if is(self.copy) => {
                Effect::Offset { target, source: name.clone(), amount: 0 }
            }
            ([Operand::Immediate(amount)], []) if is(self.add) => {
                Effect::Offset { source: target.clone(), target, amount: *amount as i64 }
            }
            ([Operand::Register { name, .. }, Operand::Immediate(amount)], []) if is(self.add) && !is_shifted => {
                Effect::Offset { target, source: name.clone(), amount: *amount as i64 }
            }
            ([Operand::Immediate(address)], []) if is(self.address) => Effect::Address { target, address: *address },
            _ => Effect::Overwrite { target },
        }
    }
}
