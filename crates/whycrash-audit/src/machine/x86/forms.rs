//! What all instructions of one form share, in a table, so that the sweep has little left to work out for each.

use std::sync::{LazyLock, OnceLock};

use iced_x86::{Code, CodeSize, EncodingKind, FlowControl, Instruction, Mnemonic, Register};
use whycrash_isa::{FeatureSet, x86};

use crate::machine::{Flow, Traits};

/// How the mnemonics start that compilers scatter through ordinary code when they may, without their `v`.
static ROUTINE: LazyLock<Vec<&str>> = LazyLock::new(|| {
    "mov pxor xorp andp andn orp zeroupper pinsr pextr insert extract broadcast pbroadcast punpcklq \
    unpcklp cvts cvtts cvtus ptest pcmpeq blendv shlx shrx sarx rorx mulx bzhi bls bextr popcnt lzcnt cmpxchg fisttp \
    lahf sahf"
        .split_whitespace()
        .collect()
});

/// By [`Code`]. A program uses few of the thousands.
static FORMS: LazyLock<Vec<OnceLock<Box<Form>>>> = LazyLock::new(|| Code::values().map(|_| OnceLock::new()).collect());

pub struct Form {
    pub features: FeatureSet,
    /// Without its target.
    flow: Flow,
    /// Without a vector register among its first two operands, and with one.
    traits: [Traits; 2],
    shifts: bool,
}

/// Whether it is kernel work.
fn is_deliberate(mnemonic: Mnemonic) -> bool {
    let name = format!("{mnemonic:?}").to_ascii_lowercase();
    let name = name.strip_prefix('v').unwrap_or(&name);
    let scalar = !name.starts_with('p') && (name.ends_with("ss") || name.ends_with("sd"));
    !scalar && !ROUTINE.iter().any(|routine| name.starts_with(routine) || name[1..] == **routine)
}

fn flow_of(code: Code) -> Flow {
    match code.flow_control() {
        FlowControl::Next if code == Code::Hlt => Flow::Trap,
        FlowControl::Next | FlowControl::XbeginXabortXend => Flow::Next,
        FlowControl::ConditionalBranch => Flow::Branch(0),
        FlowControl::UnconditionalBranch => Flow::Jump(0),
        FlowControl::Call if code.is_call_near() => Flow::Call(0),
        FlowControl::Call => Flow::Next,
        FlowControl::IndirectBranch => Flow::JumpIndirect,
        FlowControl::IndirectCall => Flow::CallIndirect,
        FlowControl::Return => Flow::Return,
        FlowControl::Interrupt | FlowControl::Exception => Flow::Trap,
    }
}

fn traits_of(mnemonic: Mnemonic) -> Traits {
    match mnemonic {
        Mnemonic::Nop | Mnemonic::Int3 => Traits::PADDING,
        Mnemonic::Cpuid => Traits::PROBE | Traits::CPUID,
        Mnemonic::Xgetbv => Traits::PROBE | Traits::XGETBV,
        Mnemonic::Rdsspq | Mnemonic::Rdsspd => Traits::PROBE,
        Mnemonic::Syscall => Traits::SYSTEM_CALL,
        Mnemonic::Ldmxcsr | Mnemonic::Vldmxcsr => Traits::FLOAT_MODE,
        Mnemonic::Fldcw | Mnemonic::Fldenv => Traits::FLOAT_MODE | Traits::X87_MODE,
        _ => Traits::empty(),
    }
}

impl Form {
    pub fn of(code: Code) -> &'static Self {
        FORMS[code as usize].get_or_init(|| Box::new(Self::new(code)))
    }

    fn new(code: Code) -> Self {
        let mut instruction = Instruction::default();
        instruction.set_code(code);
        instruction.set_code_size(CodeSize::Code64);
        let features = x86::required_features(&instruction) | x86::misread_without(&instruction);
        let work =
            if !features.is_empty() && is_deliberate(code.mnemonic()) { Traits::DELIBERATE } else { Traits::empty() };
        let vector = if code.encoding() == EncodingKind::Legacy { Traits::OLD_VECTOR } else { Traits::NEW_VECTOR };
        Self {
            features,
            flow: flow_of(code),
            traits: [traits_of(code.mnemonic()) | work, vector | work],
            shifts: matches!(code.mnemonic(), Mnemonic::Shl | Mnemonic::Shr | Mnemonic::Sar),
        }
    }

    pub fn flow(&self, instruction: &Instruction) -> Flow {
        let target = instruction.near_branch64();
        match self.flow {
            Flow::Branch(_) => Flow::Branch(target),
            Flow::Jump(_) => Flow::Jump(target),
            Flow::Call(_) => Flow::Call(target),
            flow => flow,
        }
    }

    pub fn traits(&self, instruction: &Instruction) -> Traits {
        let (first, second) = (instruction.op0_register(), instruction.op1_register());
        let is_vector = |register: Register| (Register::XMM0..=Register::ZMM31).contains(&register);
        let shifts_by_cl = self.shifts & (second == Register::CL) & (first >= Register::EAX);
        self.traits[usize::from(is_vector(first) | is_vector(second))]
            | if shifts_by_cl { Traits::OLD_SCALAR } else { Traits::empty() }
    }
}
