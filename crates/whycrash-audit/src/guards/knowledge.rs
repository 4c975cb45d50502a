//! What is known across functions: which variables hold feature bits, and which functions pass them on.

use std::collections::BTreeMap;
use std::sync::Mutex;

use rustc_hash::FxHashMap;
use whycrash_isa::CpuidRegister;

use super::facts::{Bit, Facts, Subject};
use super::value::{Origin, Value, Way, bits_of, merge_bit};
use crate::platform::{self, Role};
use crate::program::{Callee, FunctionId, Program};

/// A write to a global variable.
#[derive(Clone, Debug)]
pub struct Store {
    pub address: u64,
    pub width: u8,
    pub value: Value,
    pub way: Way,
}

impl Store {
    /// Whether the variable says something about the CPU because of this write.
    pub fn records_cpu(&self) -> bool {
        let after_check = self.way.facts != Facts::NONE || self.way.vague;
        match self.value {
            Value::Constant(constant) => after_check && constant != 0 && (self.width <= 4 || constant < 1 << 16),
            Value::Flag(flag) => after_check && flag.origin == Origin::Global(self.address),
            ref other => other.depends_on_cpu(),
        }
    }
}

/// What a function means to its callers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    /// `Unknown` unless they depend on the CPU.
    pub results: [Value; 2],
    /// Whether it writes something about the CPU through a pointer.
    pub spills: bool,
    /// What holds once it has returned, because it exits otherwise.
    pub after: Facts,
}

/// A CPUID leaf, subleaf and register, or `None` for XCR0.
type Source = Option<(u32, u32, u8)>;

pub struct Knowledge<'a> {
    pub program: &'a Program<'a>,
    pub subject: Subject,
    /// The bytes that hold feature bits, by address: what any store may have put there.
    pub words: BTreeMap<u64, [Bit; 8]>,
    pub summaries: FxHashMap<FunctionId, Summary>,
    /// Values that depend on the CPU and that functions are given, by register.
    pub arguments: FxHashMap<FunctionId, BTreeMap<u8, Value>>,
    /// The platform's probes, when this image is the C library that defines them.
    pub own_probes: FxHashMap<FunctionId, Role>,
    probed: Mutex<FxHashMap<Source, Value>>,
}

impl<'a> Knowledge<'a> {
    pub fn new(program: &'a Program<'a>, subject: Subject) -> Self {
        let exports = program.image.exports.iter().filter(|export| {
            platform::AUXILIARY_VECTOR.iter().any(|&name| export.has_prefix(name) && export.name() == name)
        });
        let own_probes =
            exports.filter_map(|export| Some((program.starting_at(export.address)?, Role::AuxiliaryVector))).collect();
        Self {
            program,
            subject,
            words: BTreeMap::new(),
            summaries: FxHashMap::default(),
            arguments: FxHashMap::default(),
            own_probes,
            probed: Mutex::default(),
        }
    }

    pub fn role(&self, callee: Callee) -> Option<Role> {
        match callee {
            Callee::Local(id) => self.own_probes.get(&id).copied(),
            import => self.program.role(import),
        }
    }

    fn remembered(&self, key: Source, compute: impl FnOnce() -> Value) -> Value {
        self.probed.lock().expect("nothing panics under the lock").entry(key).or_insert_with(compute).clone()
    }

    pub fn cpuid(&self, leaf: u32, subleaf: u32, register: CpuidRegister) -> Value {
        self.remembered(Some((leaf, subleaf, register as u8)), || self.subject.cpuid(leaf, subleaf, register).into())
    }

    pub fn xcr0(&self) -> Value {
        self.remembered(None, || self.subject.xcr0().into())
    }

    pub fn has_word_in(&self, address: u64, length: u64) -> bool {
        self.words.range(address..address.saturating_add(length)).next().is_some()
    }

    fn initial_byte(&self, address: u64) -> [Bit; 8] {
        let bits = bits_of(self.program.image.bytes_at(address).first().copied().unwrap_or(0).into());
        std::array::from_fn(|position| bits[position])
    }

    pub fn load(&self, address: u64, width: u8) -> Value {
        if width > 8 {
            return Value::Vague;
        }
        let mut bits = [Bit::ZERO; 64];
        for (byte, address) in bits.as_chunks_mut().0.iter_mut().zip(address..address.saturating_add(width.into())) {
            *byte = self.words.get(&address).copied().unwrap_or_else(|| self.initial_byte(address));
        }
        bits.into()
    }

    /// Takes a store into account, and says whether that changed anything.
    pub fn record(&mut self, store: &Store) -> bool {
        if !store.records_cpu() && !self.has_word_in(store.address, store.width.into()) {
            return false;
        }
        let (bits, mut changed) = (store.value.bits(), false);
        for (index, address) in (store.address..).take(store.width.into()).enumerate() {
            if !store.records_cpu() && !self.words.contains_key(&address) {
                continue;
            }
            let old = self.words.get(&address).copied();
            let byte = old.unwrap_or_else(|| self.initial_byte(address));
            let stored = |position: usize| bits.get(8 * index + position).copied().unwrap_or(Bit::UNSURE);
            let new = std::array::from_fn(|position| {
                merge_bit(byte[position], stored(position), [Way::default(), store.way])
            });
            changed |= old != Some(new);
            self.words.insert(address, new);
        }
        changed
    }
}
