//! The names and DWARF numbers of each architecture's registers.

use crate::Arch;

/// General registers in the order of their DWARF numbers.
const X86_64: &[&str] = &[
    "rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "rip",
];
const X86: &[&str] = &["eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi", "eip"];
const AARCH64: &[&str] = &[
    "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15", "x16", "x17",
    "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28", "x29", "x30", "sp", "pc",
];
const ARM: &[&str] =
    &["r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "r12", "sp", "lr", "pc"];
const S390X: &[&str] = &[
    "r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "f0", "f2",
    "f4", "f6", "f1", "f3", "f5", "f7", "f8", "f10", "f12", "f14", "f9", "f11", "f13", "f15",
];
const POWER: &[&str] = &[
    "r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "r16", "r17",
    "r18", "r19", "r20", "r21", "r22", "r23", "r24", "r25", "r26", "r27", "r28", "r29", "r30", "r31",
];

/// The number after `prefix` in a name such as `x17`, if it is below `count`.
pub(crate) fn numbered(name: &str, prefix: &str, count: u8) -> Option<u8> {
    let digits = name.strip_prefix(prefix).filter(|digits| !digits.starts_with('+'))?;
    digits.parse().ok().filter(|number| *number < count)
}

impl Arch {
    /// The canonical name of the program counter.
    pub fn program_counter(self) -> &'static str {
        match self {
            Self::X86_64 => "rip",
            Self::X86 => "eip",
            _ => "pc",
        }
    }

    /// The canonical name of the register that heads the chain of frames. POWER and s390x chain through the stack.
    pub fn frame_pointer(self) -> Option<&'static str> {
        match self {
            Self::X86_64 => Some("rbp"),
            Self::X86 => Some("ebp"),
            Self::Aarch64 => Some("x29"),
            _ => None,
        }
    }

    /// The canonical name of the register in which a call leaves its return address.
    pub fn link_register(self) -> Option<&'static str> {
        match self {
            Self::X86_64 | Self::X86 => None,
            Self::Aarch64 => Some("x30"),
            Self::Arm | Self::Ppc64le | Self::Ppc64 => Some("lr"),
            Self::S390x => Some("r14"),
            Self::Riscv64 => Some("ra"),
        }
    }

    /// The number that every instruction's address is a multiple of.
    pub fn instruction_alignment(self) -> u64 {
        match self {
            Self::X86_64 | Self::X86 => 1,
            Self::Arm | Self::S390x | Self::Riscv64 => 2,
            Self::Aarch64 | Self::Ppc64le | Self::Ppc64 => 4,
        }
    }

    /// The canonical name of the register with this DWARF number.
    pub fn dwarf_register(self, number: u16) -> Option<&'static str> {
        self.dwarf_registers().find(|register| register.0 == number).map(|register| register.1)
    }

    /// The DWARF number of the register with this canonical name.
    pub fn dwarf_number(self, name: &str) -> Option<u16> {
        // The names are so short that a call to compare them costs more than the comparison.
        self.dwarf_registers().find(|register| register.1.bytes().eq(name.bytes())).map(|register| register.0)
    }

    fn dwarf_registers(self) -> impl Iterator<Item = (u16, &'static str)> {
        let (first, from_65): (&[&str], &[&str]) = match self {
            Self::X86_64 => (X86_64, &[]),
            Self::X86 => (X86, &[]),
            Self::Aarch64 => (AARCH64, &[]),
            Self::Arm => (ARM, &[]),
            Self::S390x => (S390X, &["pc"]),
            Self::Ppc64le | Self::Ppc64 => (POWER, &["lr", "ctr"]),
            Self::Riscv64 => (&["zero", "ra", "sp"], &[]),
        };
        (0..).zip(first.iter().copied()).chain((65..).zip(from_65.iter().copied()))
    }

    /// The canonical name of a whole register, from any spelling in a register dump: `RAX`, `%r08`, `lr`, `gpr14`.
    ///
    /// A part of a register, such as `eax` on x86-64, has none.
    pub fn canonical_register(self, name: &str) -> Option<String> {
        let name = name.trim_start_matches(['%', '$', '@']).to_ascii_lowercase();
        if self.dwarf_number(&name).is_some() {
            return Some(name);
        }
        let name = name.as_str();
        let (banks, aliases): (&[(&str, &str, u8)], &[&str]) = match self {
            Self::X86_64 | Self::X86 => (&[("xmm", "xmm", 32), ("st", "st", 8)], X86_ALIASES),
            Self::Aarch64 => (&[("x r", "x", 31), ("v q", "v", 32)], AARCH64_ALIASES),
            Self::Arm => (&[("r", "r", 13)], &["sp r13", "lr r14", "pc r15", "r11 fp", "r12 ip", "fpscr"]),
            Self::S390x => (&[("r gpr gr", "r", 16), ("f fpr", "f", 16)], &["pc psw pswa", "bea last_break", "fpc"]),
            Self::Ppc64le | Self::Ppc64 => (&[("r gpr", "r", 32), ("f fpr", "f", 32)], POWER_ALIASES),
            Self::Riscv64 => (&[], &["pc epc", "ra", "sp"]),
        };
        let in_bank = banks.iter().find_map(|(prefixes, canonical, count)| {
            let number = prefixes.split(' ').find_map(|prefix| numbered(name, prefix, *count))?;
            Some(format!("{canonical}{number}"))
        });
        let known = match (self, name) {
            (_, "pc") | (Self::X86_64 | Self::X86, "ip") => Some(self.program_counter()),
            (_, "sp") => Some(self.stack_pointer()),
            (Self::X86_64, "r08") => Some("r8"),
            (Self::X86_64, "r09") => Some("r9"),
            _ => None,
        };
        let aliased = || aliases.iter().find(|names| crate::table::lists(names, name))?.split(' ').next();
        in_bank.or_else(|| known.or_else(aliased).map(str::to_owned))
    }
}

/// Each entry is a canonical name and its other spellings.
const X86_ALIASES: &[&str] = &[
    "eflags rflags efl rfl flags",
    "fs_base fsbase",
    "gs_base gsbase",
    "mxcsr",
    "fcw fctrl fpcw",
    "fsw fstat fpsw",
    "fip fioff",
];
const AARCH64_ALIASES: &[&str] = &["x29 fp", "x30 lr", "sp r31", "pstate cpsr pst psr", "fpcr", "fpsr"];
const POWER_ALIASES: &[&str] = &["pc nip iar", "lr link lnk", "ctr", "msr", "fpscr"];
