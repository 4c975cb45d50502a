//! Builds a crash from a few facts.

use whycrash_diagnose::Diagnoser;
use whycrash_model::*;

pub const PC: u64 = 0x40_1000;
pub const SP: u64 = 0x7ffc_0010_0800;

#[derive(Clone)]
pub struct Facts(pub Crash);

fn fact<T>(value: T) -> Option<Fact<T>> {
    Some(Fact::stated(value, "test"))
}

/// An x86-64 crash with nothing but a signal.
pub fn signal(signal: Signal) -> Facts {
    Facts(Crash {
        arch: Some(Arch::X86_64),
        fault: Fault::from_siginfo(signal, None, None, "test"),
        ..Crash::default()
    })
}

/// A fault at `address`, with the pc and the stack pointer known.
pub fn fault(kind: Signal, code: FaultCode, address: u64) -> Facts {
    signal(kind).code(code).address(address).pc(PC).register("rsp", SP)
}

pub fn exception(code: u32, parameters: &[u64]) -> Facts {
    Facts(Crash { fault: Fault::from_windows(code, parameters, "test"), os: Some(Os::Windows), ..Crash::default() })
}

impl Facts {
    pub fn with(mut self, change: impl FnOnce(&mut Crash)) -> Self {
        change(&mut self.0);
        self
    }

    pub fn arch(self, arch: Arch) -> Self {
        self.with(|crash| crash.arch = Some(arch))
    }

    pub fn on_linux(self) -> Self {
        self.with(|crash| crash.os = Some(Os::Linux))
    }

    pub fn code(self, code: FaultCode) -> Self {
        self.with(|crash| crash.fault.code = fact(code))
    }

    pub fn address(self, address: u64) -> Self {
        self.with(|crash| crash.fault.address = fact(address))
    }

    pub fn pc(self, pc: u64) -> Self {
        self.with(|crash| crash.fault.pc = fact(pc))
    }

    pub fn register(self, name: &str, value: u64) -> Self {
        self.with(|crash| {
            crash.fault.registers.get_or_insert(Fact::stated(Registers::default(), "test")).value.set(name, value)
        })
    }

    pub fn instruction(self, text: &str) -> Self {
        self.with(|crash| crash.instruction = fact(ListedInstruction::Text(text.to_owned())))
    }

    pub fn memory(self, address: u64, bytes: &[u8]) -> Self {
        self.with(|crash| crash.memory.insert(address, bytes, "test"))
    }

    pub fn cpu(self, name: &str) -> Self {
        self.with(|crash| crash.cpu = fact(Cpu::named(name).unwrap()))
    }

    pub fn observed(self, observation: Observation) -> Self {
        self.with(|crash| crash.observe(observation, "test"))
    }

    pub fn said(self, message: &str) -> Self {
        self.observed(Observation::from_abort_message(message).unwrap())
    }

    /// Adds a mapping to a complete map. `permissions` is like `rw`.
    pub fn mapping(self, start: u64, size: u64, permissions: &str, kind: MappingKind) -> Self {
        let permissions = Permissions {
            read: permissions.contains('r'),
            write: permissions.contains('w'),
            execute: permissions.contains('x'),
        };
        let path = (kind == MappingKind::File).then(|| "/data/index.db".to_owned());
        let mapping = Mapping {
            range: AddressRange::sized(start, size),
            permissions: Some(permissions),
            kind,
            path,
            file_offset: Some(0),
        };
        self.with(|crash| {
            crash.mappings.push(mapping);
            crash.all_mappings_known = true;
        })
    }

    /// The code at [`PC`] and the stack around [`SP`].
    pub fn usual_mappings(self) -> Self {
        self.mapping(PC, 0x1000, "rx", MappingKind::Other).mapping(
            0x7ffc_0000_0000,
            0x20_0000,
            "rw",
            MappingKind::Stack,
        )
    }

    /// Frames that were unwound, innermost first, each as `function` or `module!function`.
    pub fn stack(self, frames: &[&str]) -> Self {
        let frame = |text: &&str| {
            let (module, function) = text.split_once('!').unwrap_or(("app", text));
            let function = Some(function.to_owned()).filter(|name| !name.is_empty());
            Frame { module: Some(module.to_owned()), function, trust: Trust::Cfi, ..Frame::default() }
        };
        self.with(|crash| crash.crashed_thread_mut().frames = fold_recursion(frames.iter().map(frame).collect()))
    }

    pub fn report(&self) -> Report {
        Diagnoser::default().report(&self.0)
    }

    /// The report, as the JSON that users get.
    pub fn text(&self) -> String {
        serde_json::to_string(&self.report()).unwrap()
    }

    #[track_caller]
    fn is(self, cause: Cause, certainty: Certainty) -> Self {
        let diagnosis = self.report().diagnosis;
        assert_eq!((diagnosis.cause, diagnosis.certainty), (cause, certainty), "{diagnosis:#?}");
        assert!(!diagnosis.evidence.is_empty() && !diagnosis.next_steps.is_empty(), "{diagnosis:#?}");
        self
    }

    #[track_caller]
    pub fn proves(self, cause: Cause) -> Self {
        self.is(cause, Certainty::Proven)
    }

    #[track_caller]
    pub fn suggests(self, cause: Cause) -> Self {
        self.is(cause, Certainty::Likely)
    }

    #[track_caller]
    pub fn leaves_open(self) -> Self {
        self.is(Cause::Unknown, Certainty::Undetermined)
    }

    #[track_caller]
    pub fn mentions(self, words: &str) -> Self {
        assert!(self.text().contains(words), "no {words:?} in {:#?}", self.report().diagnosis);
        self
    }
}
