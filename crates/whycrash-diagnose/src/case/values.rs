//! What a value looks like, and how it may be shown.

use whycrash_model::{Access, Arch, Fact, Mapping, MappingKind, Observation};

use super::Case;

/// The smallest page of any supported system.
pub(crate) const PAGE: u64 = 4096;
/// Linux and Windows map nothing below this address.
pub(crate) const NULL_PAGE: u64 = 0x1_0000;
/// An unrolled vector loop can land this far past a boundary.
pub(crate) const LOOP_STRIDE: u64 = 256;

/// A pattern that allocators and debug builds fill memory with.
pub(crate) struct Poison {
    pattern: u32,
    /// Whether only freed memory is filled with it.
    pub freed: bool,
    pub meaning: &'static str,
}

const fn poison(pattern: u32, freed: bool, meaning: &'static str) -> Poison {
    Poison { pattern, freed, meaning }
}

const POISONS: &[Poison] = &[
    poison(0xdddd_dddd, true, "the debug heaps of Visual C++ and Python write into freed memory"),
    poison(0xfeee_feee, true, "Windows' debug heap writes into freed memory"),
    poison(0xe5e5_e5e5, true, "Firefox's allocator writes into freed memory"),
    poison(0x5a5a_5a5a, true, "jemalloc writes into freed memory"),
    poison(0xdfdf_dfdf, true, "mimalloc and OpenBSD write into freed memory"),
    poison(0xefef_efef, true, "Chromium's allocator writes into quarantined memory"),
    poison(0xbadb_ad67, true, "OpenJ9 writes in front of a freed block"),
    poison(0xbadb_ad21, true, "OpenJ9 writes behind a freed block"),
    poison(0xcdcd_cdcd, false, "debug heaps write into new, uninitialised memory"),
    poison(0xcccc_cccc, false, "Visual C++ writes into uninitialised local variables"),
    poison(0xbaad_f00d, false, "Windows' debug heap writes into new, uninitialised memory"),
    poison(0xa5a5_a5a5, false, "jemalloc writes into new, uninitialised memory"),
    poison(0xbebe_bebe, false, "AddressSanitizer writes into new, uninitialised memory"),
    poison(0xaaaa_aaaa, false, "Clang and Zig write into uninitialised variables"),
    poison(0xfdfd_fdfd, false, "debug heaps write around each block"),
    poison(0xdead_beef, false, "programs use to mark a value that must not be used"),
];

/// The fill pattern that `value` is made of, give or take a field's offset.
pub(crate) fn poison_in(value: u64) -> Option<&'static Poison> {
    POISONS.iter().find(|poison| {
        let (high, low) = ((value >> 32) as u32, value as u32);
        // Four equal bytes can be the low half of a real address. A tag or a magic number hardly can.
        let is_fill = poison.pattern == poison.pattern.rotate_left(8);
        high == poison.pattern || low.wrapping_sub(poison.pattern) < 0x400 && (high == 0 || !is_fill)
    })
}

fn is_visible(byte: u8) -> bool {
    byte.is_ascii_graphic() || byte == b' '
}

impl<'a> Case<'a> {
    fn bytes_of(&self, value: u64) -> Vec<u8> {
        let size = self.arch.map_or(8, Arch::pointer_size);
        match self.arch.is_some_and(Arch::is_big_endian) {
            true => value.to_be_bytes()[8 - size..].to_vec(),
            false => value.to_le_bytes()[..size].to_vec(),
        }
    }

    /// The characters that `value` spells, in ASCII or UTF-16, unless it points at something.
    pub fn as_text(&self, value: u64) -> Option<String> {
        let bytes = self.bytes_of(value);
        let letters: Vec<u8> = bytes.iter().copied().filter(|byte| *byte != 0).collect();
        let is_wide = bytes.chunks(2).all(|pair| pair[0] != 0 && pair[1] == 0);
        let is_string = bytes.starts_with(&letters) || bytes.ends_with(&letters);
        // Six bytes that start with 0x55 or 0x56 are far more often an address in a program than a word.
        let is_usual_address = matches!(value >> 40, 0x55 | 0x56);
        let spells = letters.len() >= 4 && letters.iter().all(|byte| is_visible(*byte)) && (is_string || is_wide);
        (spells && !is_usual_address && !self.is_mapped(value)).then(|| letters.into_iter().map(char::from).collect())
    }

    /// Whether `value` may be a piece of a secret. An offset that was added to text can spoil its two low bytes.
    pub fn is_private(&self, value: u64) -> bool {
        let looks_like_text =
            self.as_text(value).is_some() || self.printable_bytes(value) >= 6 && !self.is_mapped(value);
        self.hides_data() && looks_like_text
    }

    fn printable_bytes(&self, value: u64) -> usize {
        whycrash_model::printable_bytes(&self.bytes_of(value))
    }

    pub fn hides_data(&self) -> bool {
        self.crash.holds_private_data && !self.show_data
    }

    /// `value` for use in a sentence.
    pub fn show(&self, value: u64) -> String {
        if self.is_private(value) {
            return format!("({} printable bytes)", self.printable_bytes(value));
        }
        format!("{value:#x}")
    }

    /// `address` with the symbol or module that covers it, for use in a sentence.
    pub fn name_address(&self, address: u64) -> String {
        let symbol = self.observed(|observation| match observation {
            Observation::Symbol { address: known, name } if *known == address => Some(format!("`{name}`")),
            _ => None,
        });
        let in_module = || {
            let module = self.crash.module_at(address)?;
            Some(format!("{}+{:#x}", module.name(), address - module.range?.start))
        };
        symbol.map(|symbol| symbol.value).or_else(in_module).unwrap_or_else(|| self.show(address))
    }

    /// The claim that a register holds what a general-protection fault may have come from, and what that looks like.
    pub fn non_canonical_register(&self) -> Option<(Fact<String>, Option<Fact<String>>)> {
        let register = self.pointer_registers().find(|register| self.is_non_canonical(register.value.1))?;
        let (name, value) = register.value;
        let claim = format!("{name} holds {}, which no pointer can be.", self.show(value));
        Some((register.with(claim), self.looks_of(&register.with(value))))
    }

    /// What is telling about a bad pointer: text, a fill pattern, or one flipped bit.
    pub fn looks_of(&self, pointer: &Fact<u64>) -> Option<Fact<String>> {
        let value = pointer.value;
        let claim = if let Some(poison) = poison_in(value) {
            format!("The value is the pattern that {}.", poison.meaning)
        } else if self.hides_data() && self.as_text(value).is_some() {
            "The value is ASCII text, so a string probably overwrote it. `--show-data` prints it.".to_owned()
        } else if let Some(text) = self.as_text(value).filter(|text| text.len() >= 6 || self.crash.all_mappings_known) {
            format!("The value is the ASCII text \"{text}\", so a string probably overwrote it.")
        } else if let Some(bit) = self.flipped_bit(value) {
            let mended = value ^ 1 << bit;
            format!("The value is one bit off the valid address {mended:#x} (bit {bit}). Faulty memory can do that.")
        } else if value == u64::MAX {
            "The value is -1, which `mmap` and other calls return when they fail.".to_owned()
        } else if matches!(value >> 32, 0xffff_ffff) && value < 0xffff_ffff_ffff_0000 {
            "The upper half is all ones, as in a pointer that went through a 32-bit signed integer.".to_owned()
        } else {
            return None;
        };
        Some(pointer.with(claim))
    }

    /// The one high bit that keeps `value` from being a mapped address. A low bit can land there by chance.
    fn flipped_bit(&self, value: u64) -> Option<u32> {
        let is_plausible = |address: u64| address >> 32 != 0 && self.is_mapped(address);
        (36..64).find(|bit| is_plausible(value ^ 1 << bit)).filter(|_| !self.is_mapped(value))
    }

    /// Whether `address` is in a gap among the shared libraries, as one that was unloaded would leave.
    pub fn is_among_libraries(&self, address: u64) -> bool {
        const REACH: u64 = 256 << 20;
        let libraries = self.crash.modules.iter().filter(|module| module.name().contains(".so") && !module.unloaded);
        let mut ranges = libraries.filter_map(|module| module.range);
        self.is_unmapped(address) && ranges.any(|range| range.start.abs_diff(address) < REACH.min(range.start >> 12))
    }

    pub fn is_mapped(&self, address: u64) -> bool {
        let in_stack = self.crash.threads.iter().filter_map(|thread| thread.stack).any(|stack| stack.contains(address));
        let in_module = self.crash.module_at(address).is_some_and(|module| !module.unloaded);
        self.crash.mapping_at(address).is_some() || in_stack || in_module
    }

    /// Whether the map of the address space is known, and leaves `address` out.
    pub fn is_unmapped(&self, address: u64) -> bool {
        self.crash.all_mappings_known && self.crash.mapping_at(self.untagged(address)).is_none()
    }

    /// Whether the mapping at `address` is known to forbid `access`.
    pub fn forbids(&self, address: u64, access: Access) -> bool {
        let Some(mapping) = self.crash.mapping_at(self.untagged(address)) else { return false };
        let denied = mapping.permissions.is_some_and(|permissions| match access {
            Access::Read => !permissions.read,
            Access::Write => !permissions.write,
            Access::Execute => !permissions.execute,
        });
        denied || mapping.kind == MappingKind::StackGuard
    }

    /// The mapping at `address`, if it is writable memory that is neither a file nor a stack.
    pub fn data_block_at(&self, address: u64) -> Option<&'a Mapping> {
        let mapping = self.crash.mapping_at(address)?;
        (mapping.is_writable() && mapping.path.is_none() && mapping.kind != MappingKind::Stack).then_some(mapping)
    }

    /// The block of data that ends where the inaccessible pages at `address` start, if a stride can reach that far.
    pub fn block_before_fence(&self, address: u64) -> Option<&'a Mapping> {
        const LONGEST_STRIDE: u64 = 64 << 10;
        let fence = self.crash.mapping_at(address).filter(|_| self.forbids(address, Access::Read))?.range;
        self.data_block_at(fence.start.checked_sub(1)?).filter(|_| address - fence.start < LONGEST_STRIDE)
    }

    /// aarch64 ignores the top byte of an address.
    fn untagged(&self, address: u64) -> u64 {
        if self.arch == Some(Arch::Aarch64) { address & u64::MAX >> 8 } else { address }
    }

    /// Whether x86-64 refuses `address` outright, because its top 17 bits differ.
    pub fn is_non_canonical(&self, address: u64) -> bool {
        self.arch == Some(Arch::X86_64) && !matches!(address >> 47, 0 | 0x1_ffff)
    }

    /// Whether the pc lies in a module or in generated code, so that the bytes there are no one's data.
    pub fn is_in_code(&self) -> bool {
        let is_text = self.code_bytes().is_some_and(|code| code.value.iter().take(8).all(|byte| is_visible(*byte)));
        let is_forbidden = self.crash.pc().is_some_and(|pc| self.forbids(pc, Access::Execute));
        !is_forbidden && (self.is_placed() || !is_text)
    }
}
