//! Operands in AT&T and Intel syntax.

use iced_x86::Register;

use crate::Arch;
use crate::listing::{Statement, address, number};
use crate::register_names::numbered;
use crate::table::{lists, starts_with_any};

const SIZES: [(&str, usize); 13] = [
    ("byte", 1),
    ("word", 2),
    ("dword", 4),
    ("fword", 6),
    ("qword", 8),
    ("mmword", 8),
    ("tbyte", 10),
    ("xword", 10),
    ("tword", 10),
    ("oword", 16),
    ("xmmword", 16),
    ("ymmword", 32),
    ("zmmword", 64),
];

/// An operand as the text gives it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Written {
    Register(Register),
    Number(i64),
    Memory(Address),
    /// A branch target that is given only by name.
    Symbol,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Address {
    pub segment: Register,
    pub base: Register,
    pub index: Register,
    pub scale: u32,
    pub displacement: i64,
    /// Whether it depends on a symbol or on the pc, whose value the text does not give.
    pub is_unresolved: bool,
}

/// An instruction's operands, destination first, and what their decoration shows.
#[derive(Default)]
pub(super) struct Operands {
    pub list: Vec<Written>,
    pub memory_size: Option<usize>,
    pub broadcasts: bool,
    /// A mask, a broadcast, a rounding mode, or a register that only EVEX can name.
    pub needs_evex: bool,
    /// One of `r16` to `r31`, which then stands in the list as `r8` to `r15`.
    pub needs_apx: bool,
    /// The text is marked `{vex}`.
    pub wants_vex: bool,
    is_att: bool,
    noted_address: Option<u64>,
}

impl Operands {
    pub fn read(statement: &Statement<'_>) -> Option<Self> {
        let is_att = statement.rest.contains('%') || statement.rest.starts_with(['$', '*']);
        let mut operands = Self { is_att, noted_address: statement.noted_address, ..Self::default() };
        let is_branch = starts_with_any(statement.mnemonic, "j call loop xbegin");
        for text in statement.operands() {
            let text = operands.take_decoration(text);
            if text.is_empty() {
                continue;
            }
            let written = if is_branch { operands.branch_operand(&text) } else { operands.operand(&text) };
            operands.list.push(written?);
        }
        if is_att && statement.mnemonic != "enter" {
            operands.list.reverse();
        }
        let is_upper =
            |register: Register| register.is_zmm() || register.is_vector_register() && register.number() >= 16;
        let index = operands.address().map(|address| address.index);
        let names_upper = operands.registers().chain(index).any(is_upper);
        operands.needs_evex |= names_upper;
        Some(operands)
    }

    pub fn registers(&self) -> impl Iterator<Item = Register> {
        self.list
            .iter()
            .filter_map(|written| if let Written::Register(register) = written { Some(*register) } else { None })
    }

    pub fn address(&self) -> Option<&Address> {
        self.list.iter().find_map(|written| if let Written::Memory(address) = written { Some(address) } else { None })
    }

    /// Whether no other architecture could have these operands.
    pub fn are_distinctive(&self) -> bool {
        let is_shared = |register: Register| register.is_gpr64() && register.number() >= 8 || register == Register::SP;
        let base = self.address().map(|address| address.base).filter(|base| *base != Register::None);
        self.memory_size.is_some() || !self.registers().chain(base).all(is_shared)
    }

    /// 32-bit x86 if a 32-bit register holds an address, and otherwise x86-64.
    pub fn arch(&self, mnemonic: &str) -> Arch {
        let base = self.address().filter(|_| !mnemonic.starts_with("lea")).map(|address| address.base);
        let takes_pointer = lists("push pushl pop popl call calll jmp jmpl", mnemonic);
        let mut pointers = base.into_iter().chain(self.registers().filter(|_| takes_pointer));
        let is_64_bit = self.registers().any(|register| register.is_gpr64() || register.number() >= 8);
        if !is_64_bit && pointers.any(|register| register.is_gpr32() && register.number() < 8) {
            Arch::X86
        } else {
            Arch::X86_64
        }
    }

    /// Notes and removes `{k1}`, `{z}`, `{1to8}`, `{rn-sae}` and `dword ptr`.
    fn take_decoration(&mut self, text: &str) -> String {
        let mut plain = String::new();
        for (position, piece) in text.split(['{', '}']).enumerate() {
            if position % 2 == 0 {
                plain.push_str(piece);
            } else if !piece.starts_with("dfv") {
                self.needs_evex = true;
                self.broadcasts |= piece.starts_with("1to");
            }
        }
        let is_kept = |word: &&str| {
            let size = SIZES.iter().find(|(name, _)| name == word).map(|(_, size)| *size);
            self.memory_size = self.memory_size.or(size);
            self.broadcasts |= *word == "bcst";
            size.is_none() && !lists("ptr bcst short near far offset rel", word)
        };
        let plain: String = plain.replace('[', " [").split(' ').filter(is_kept).collect::<Vec<_>>().join(" ");
        self.needs_evex |= self.broadcasts;
        plain.trim().replace(" [", "[")
    }

    fn register(&mut self, text: &str) -> Option<Register> {
        let name = text.trim().trim_start_matches('%');
        let stem = name.trim_end_matches(['d', 'w', 'b']);
        if let Some(number @ 16..) = numbered(stem, "r", 32) {
            self.needs_apx = true;
            return register_named(&format!("r{}{}", 8 + number % 8, &name[stem.len()..]));
        }
        register_named(name)
    }

    fn branch_operand(&mut self, text: &str) -> Option<Written> {
        if let Some(indirect) = text.strip_prefix('*') {
            return self.operand(indirect);
        }
        if text.ends_with(']') || self.is_att || self.register(text).is_some() {
            return self.operand(text);
        }
        // Windows debuggers print `module!function+0x10 (00007ff612345678)`.
        let target = text.strip_suffix(')').and_then(|named| named.rsplit_once('(')).map_or(text, |(_, digits)| digits);
        Some(address(target).map_or(Written::Symbol, |target| Written::Number(target as i64)))
    }

    fn operand(&mut self, text: &str) -> Option<Written> {
        if let Some(register) = self.register(text) {
            return Some(Written::Register(register));
        }
        if text.starts_with('$') || !self.is_att && !text.contains(['[', ':', '#']) {
            return number(text).map(Written::Number);
        }
        let mut address = Address { scale: 1, ..Address::default() };
        let mut text = text;
        if let Some((name, rest)) = text.split_once(':').filter(|(_, rest)| !rest.starts_with(':')) {
            address.segment = self.register(name).filter(|register| register.is_segment_register())?;
            text = rest;
        }
        if self.is_att { self.att_address(text, &mut address) } else { self.intel_address(text, &mut address) }?;
        if matches!(address.base, Register::RIP | Register::EIP) {
            address.base = Register::None;
            address.is_unresolved = self.noted_address.is_none();
            address.displacement = self.noted_address.unwrap_or(0) as i64;
        }
        let is_pointer = |register: Register| register == Register::None || register.is_gpr() && register.size() > 1;
        let is_index = is_pointer(address.index) || address.index.is_vector_register();
        (is_pointer(address.base) && is_index && matches!(address.scale, 1 | 2 | 4 | 8))
            .then_some(Written::Memory(address))
    }

    /// `displacement(base,index,scale)`
    fn att_address(&mut self, text: &str, address: &mut Address) -> Option<()> {
        let (displacement, inside) =
            text.strip_suffix(')').and_then(|text| text.rsplit_once('(')).unwrap_or((text, ""));
        if displacement.contains([' ', '%']) {
            return None;
        }
        address.displacement = number(displacement).unwrap_or(0);
        address.is_unresolved = !displacement.is_empty() && number(displacement).is_none();
        let mut parts = inside.split(',').map(str::trim);
        for slot in [&mut address.base, &mut address.index] {
            if let Some(name) = parts.next().filter(|name| !lists("%riz %eiz", name) && !name.is_empty()) {
                *slot = self.register(name)?;
            }
        }
        address.scale = parts.next().map_or(Some(1), |scale| scale.parse().ok())?;
        Some(())
    }

    /// `[base+index*scale+displacement]`, in any order.
    fn intel_address(&mut self, text: &str, address: &mut Address) -> Option<()> {
        if let Some((_, digits)) = text.strip_suffix(")]").and_then(|named| named.rsplit_once('(')) {
            address.displacement = crate::listing::address(digits)? as i64;
            return Some(());
        }
        if text.split('[').next().is_some_and(|before| before.contains(' ')) {
            return None;
        }
        let sum = text.replace([']', ' '], "").replace('[', "+").replace('-', "+-");
        for term in sum.split('+').filter(|term| !term.is_empty()) {
            if let Some((left, right)) = term.split_once('*') {
                let (name, scale) = if number(left).is_some() { (right, left) } else { (left, right) };
                address.index = if lists("riz eiz", name) { Register::None } else { self.register(name)? };
                address.scale = scale.parse().ok()?;
            } else if let Some(register) = self.register(term) {
                let is_base = address.base == Register::None && !register.is_vector_register();
                *(if is_base { &mut address.base } else { &mut address.index }) = register;
            } else if let Some(value) = number(term) {
                address.displacement = address.displacement.wrapping_add(value);
            } else if term.contains([',', '#']) || numbered(term, "x", 31).or(numbered(term, "r", 8)).is_some() {
                // An Arm address.
                return None;
            } else {
                address.is_unresolved = true;
            }
        }
        (text.contains('[') || address.segment != Register::None).then_some(())
    }
}

pub(super) fn register_named(name: &str) -> Option<Register> {
    const GENERAL: [(&str, Register); 6] = [
        ("al cl dl bl ah ch dh bh spl bpl sil dil", Register::AL),
        ("ax cx dx bx sp bp si di", Register::AX),
        ("eax ecx edx ebx esp ebp esi edi", Register::EAX),
        ("rax rcx rdx rbx rsp rbp rsi rdi", Register::RAX),
        ("es cs ss ds fs gs", Register::ES),
        ("eip rip", Register::EIP),
    ];
    const BANKS: [(&str, u8, Register); 9] = [
        ("xmm", 32, Register::XMM0),
        ("ymm", 32, Register::YMM0),
        ("zmm", 32, Register::ZMM0),
        ("k", 8, Register::K0),
        ("mm", 8, Register::MM0),
        ("tmm", 8, Register::TMM0),
        ("st", 8, Register::ST0),
        ("cr", 16, Register::CR0),
        ("dr", 16, Register::DR0),
    ];
    const UPPER: [(&str, Register); 5] =
        [("", Register::R8), ("d", Register::R8D), ("w", Register::R8W), ("b", Register::R8L), ("l", Register::R8L)];
    if name == "st" {
        return Some(Register::ST0);
    }
    let stacked = name.strip_prefix("st(").and_then(|rest| numbered(rest.strip_suffix(')')?, "", 8));
    let general =
        |(names, first): &(&str, Register)| Some(*first + names.split(' ').position(|known| known == name)? as u32);
    let banked =
        |(prefix, count, first): &(&str, u8, Register)| Some(*first + u32::from(numbered(name, prefix, *count)?));
    let upper = |(suffix, first): &(&str, Register)| {
        Some(*first + u32::from(numbered(name.strip_suffix(suffix)?, "r", 16)?.checked_sub(8)?))
    };
    (stacked.map(|number| Register::ST0 + u32::from(number)))
        .or_else(|| GENERAL.iter().find_map(general))
        .or_else(|| BANKS.iter().find_map(banked))
        .or_else(|| UPPER.iter().find_map(upper))
}
