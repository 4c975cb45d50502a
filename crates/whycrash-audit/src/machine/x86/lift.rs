//! x86-64 data flow. The general registers are 0 to 15, and the first vector registers follow them.

use iced_x86::{ConditionCode, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use crate::machine::{Arithmetic, Condition, Operand, Operation, SCRATCH, mask_of};

const TEMPORARY: Operand = Operand::Register(SCRATCH);
const STACK_POINTER: Operand = Operand::Register(4);
const FRAME_POINTER: Operand = Operand::Register(5);
const STACK_TOP: Operand = Operand::Memory { base: Some(4), offset: 0, indexed: false };

fn number(register: Register) -> Option<u8> {
    let full = register.full_register();
    match full.number() as u8 {
        number if full.is_gpr() => Some(number),
        number if full.is_vector_register() && number < 16 => Some(16 + number),
        _ => None,
    }
}

fn is_high_byte(register: Register) -> bool {
    matches!(register, Register::AH | Register::BH | Register::CH | Register::DH)
}

fn memory(instruction: &Instruction) -> Operand {
    let (base, indexed) = (number(instruction.memory_base()), instruction.memory_index() != Register::None);
    match instruction.memory_segment() {
        // Thread-local storage is like a field of an unknown object.
        Register::FS | Register::GS => Operand::Memory { base: None, offset: 0, indexed: true },
        _ => Operand::Memory { base, offset: instruction.memory_displacement64(), indexed },
    }
}

fn operand(instruction: &Instruction, index: u32) -> Operand {
    match instruction.op_kind(index) {
        OpKind::Register => number(instruction.op_register(index)).map_or(Operand::Unknown, Operand::Register),
        OpKind::Memory => memory(instruction),
        _ => instruction.try_immediate(index).map_or(Operand::Unknown, Operand::Constant),
    }
}

fn width_of(instruction: &Instruction, index: u32) -> u8 {
    match instruction.op_kind(index) {
        OpKind::Register => instruction.op_register(index).size() as u8,
        OpKind::Memory => width_in_memory(instruction),
        _ => width_of_destination(instruction),
    }
}

fn width_in_memory(instruction: &Instruction) -> u8 {
    instruction.memory_size().size().clamp(1, 64) as u8
}

fn width_of_destination(instruction: &Instruction) -> u8 {
    if matches!(instruction.op0_kind(), OpKind::Register | OpKind::Memory) { width_of(instruction, 0) } else { 8 }
}

fn condition(instruction: &Instruction) -> Condition {
    match instruction.condition_code() {
        code @ (ConditionCode::e | ConditionCode::ne) => Condition::Zero(code == ConditionCode::e),
        code @ (ConditionCode::s | ConditionCode::ns) => Condition::Negative(code == ConditionCode::s),
        code @ (ConditionCode::b | ConditionCode::ae) => Condition::Carry(code == ConditionCode::b),
        _ => Condition::Other,
    }
}

fn compute(to: Operand, arithmetic: Arithmetic, left: Operand, right: Operand, width: u8) -> Operation {
    Operation::Compute { to, arithmetic, left, right, width }
}

fn move_stack(by: i64) -> Operation {
    compute(STACK_POINTER, Arithmetic::Add, STACK_POINTER, Operand::Constant(by as u64), 8)
}

pub fn lift(instruction: &Instruction, information: &mut InstructionInfoFactory, out: &mut Vec<Operation>) {
    let (first, second, width) = (operand(instruction, 0), operand(instruction, 1), width_of_destination(instruction));
    let high_byte = is_high_byte(instruction.op0_register()) || is_high_byte(instruction.op1_register());
    match instruction.flow_control() {
        FlowControl::ConditionalBranch => return out.push(Operation::Branch(condition(instruction))),
        FlowControl::IndirectBranch | FlowControl::IndirectCall => return out.push(Operation::Transfer(first)),
        FlowControl::Next => {}
        _ => return,
    }
    match (instruction.mnemonic(), second) {
        (Mnemonic::Nop | Mnemonic::Endbr64, _) => {}
        (Mnemonic::Cpuid, _) => out.push(Operation::Cpuid),
        (Mnemonic::Xgetbv, _) => out.push(Operation::Xgetbv),
        (Mnemonic::Rdsspq | Mnemonic::Rdsspd, _) => out.push(Operation::Probe(first)),
        (Mnemonic::Push, _) => out.extend([move_stack(-8), Operation::Move { to: STACK_TOP, from: first, width: 8 }]),
        (Mnemonic::Pop, _) => out.extend([Operation::Move { to: first, from: STACK_TOP, width: 8 }, move_stack(8)]),
        (Mnemonic::Leave, _) => {
            out.push(compute(STACK_POINTER, Arithmetic::Add, FRAME_POINTER, Operand::Constant(8), 8))
        }
        (Mnemonic::And | Mnemonic::Or | Mnemonic::Xor | Mnemonic::Test, Operand::Constant(mask))
            if width < 4 && instruction.op0_kind() == OpKind::Register =>
        {
            lift_partial_logic(instruction, mask, out);
        }
        (Mnemonic::Movzx, _) if high_byte => out.extend([
            compute(first, Arithmetic::ShiftRight, second, Operand::Constant(8), 4),
            Operation::Move { to: first, from: first, width: 1 },
        ]),
        _ if high_byte => lift_other(instruction, information, out),
        (Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Movsxd, _) => {
            out.push(Operation::Move { to: first, from: second, width: width_of(instruction, 1) });
        }
        (Mnemonic::Cdqe, _) => {}
        (Mnemonic::Lea, Operand::Memory { base, offset, indexed: false }) => {
            let base = base.map_or(Operand::Constant(0), Operand::Register);
            out.push(compute(first, Arithmetic::Add, base, Operand::Constant(offset), width));
        }
        (Mnemonic::Xchg, _) => {
            out.extend([(TEMPORARY, first), (first, second), (second, TEMPORARY)].map(|(to, from)| Operation::Move {
                to,
                from,
                width,
            }))
        }
        (Mnemonic::Cmp, _) => out.push(Operation::Compare { left: first, right: second, width }),
        (Mnemonic::Not, _) => out.push(compute(first, Arithmetic::Xor, first, Operand::Constant(u64::MAX), width)),
        _ if instruction.condition_code() != ConditionCode::None => {
            let sets = instruction.op_count() == 1;
            let (then, otherwise) = if sets { (Operand::Constant(1), Operand::Constant(0)) } else { (second, first) };
            out.push(Operation::Select { to: first, condition: condition(instruction), then, otherwise, width });
        }
        (mnemonic, _) => match arithmetic(mnemonic, first, second) {
            Some((to, arithmetic, right)) => out.extend([
                compute(to, arithmetic, first, right, width),
                Operation::Test { value: to, width, carries: mnemonic == Mnemonic::Bt },
            ]),
            None => lift_other(instruction, information, out),
        },
    }
}

/// Where the result of a two-operand instruction goes, what it computes, and from which right-hand operand.
fn arithmetic(mnemonic: Mnemonic, first: Operand, second: Operand) -> Option<(Operand, Arithmetic, Operand)> {
    let bit = |position: u64| Operand::Constant(1 << (position & 63));
    Some(match (mnemonic, second) {
        (Mnemonic::Xor | Mnemonic::Sub, _) if first == second => (first, Arithmetic::And, Operand::Constant(0)),
        (Mnemonic::Test, _) if first == second => (TEMPORARY, Arithmetic::Add, Operand::Constant(0)),
        (Mnemonic::Test, _) => (TEMPORARY, Arithmetic::And, second),
        (Mnemonic::Bt, Operand::Constant(position)) => (TEMPORARY, Arithmetic::And, bit(position)),
        (Mnemonic::Bts, Operand::Constant(position)) => (first, Arithmetic::Or, bit(position)),
        (Mnemonic::And, _) => (first, Arithmetic::And, second),
        (Mnemonic::Or, _) => (first, Arithmetic::Or, second),
        (Mnemonic::Xor, _) => (first, Arithmetic::Xor, second),
        (Mnemonic::Add, _) => (first, Arithmetic::Add, second),
        (Mnemonic::Sub, Operand::Constant(amount)) => {
            (first, Arithmetic::Add, Operand::Constant(amount.wrapping_neg()))
        }
        (Mnemonic::Shl, _) => (first, Arithmetic::ShiftLeft, second),
        (Mnemonic::Shr, _) => (first, Arithmetic::ShiftRight, second),
        _ => return None,
    })
}

/// Logic on part of a register, such as `or ah, 4`, which leaves the rest as it is.
fn lift_partial_logic(instruction: &Instruction, mask: u64, out: &mut Vec<Operation>) {
    let (register, width) = (operand(instruction, 0), width_of_destination(instruction));
    let shift = if is_high_byte(instruction.op0_register()) { 8 } else { 0 };
    let part = mask_of(width) << shift;
    let mask = mask << shift & part;
    let (to, arithmetic, mask) = match instruction.mnemonic() {
        Mnemonic::Test => (TEMPORARY, Arithmetic::And, mask),
        Mnemonic::And => (register, Arithmetic::And, mask | !part),
        Mnemonic::Or => (register, Arithmetic::Or, mask),
        _ => (register, Arithmetic::Xor, mask),
    };
    out.extend([
        compute(to, arithmetic, register, Operand::Constant(mask), 8),
        compute(TEMPORARY, Arithmetic::ShiftRight, to, Operand::Constant(shift), 8),
        Operation::Test { value: TEMPORARY, width, carries: false },
    ]);
}

/// Everything that the instruction writes depends on everything that it reads.
fn lift_other(instruction: &Instruction, information: &mut InstructionInfoFactory, out: &mut Vec<Operation>) {
    let information = information.info(instruction);
    let registers = information
        .used_registers()
        .iter()
        .filter_map(|used| Some((Operand::Register(number(used.register())?), used.access())));
    let explicit = (0..instruction.op_count()).filter(|&index| instruction.op_kind(index) == OpKind::Memory);
    let places = registers.chain(explicit.map(|index| (memory(instruction), information.op_access(index))));
    let width = |place| if matches!(place, Operand::Memory { .. }) { width_in_memory(instruction) } else { 8 };
    let (then, otherwise) = (Operand::Unknown, Operand::Unknown);
    out.push(match instruction.rflags_read() {
        0 => Operation::Move { to: TEMPORARY, from: Operand::Unknown, width: 8 },
        _ => Operation::Select { to: TEMPORARY, condition: Condition::Other, then, otherwise, width: 8 },
    });
    for (place, access) in places.clone() {
        if matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite) {
            out.push(compute(TEMPORARY, Arithmetic::Other, TEMPORARY, place, width(place)));
        }
    }
    for (place, access) in places {
        if matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite) {
            out.push(Operation::Move { to: place, from: TEMPORARY, width: width(place) });
        }
    }
    if instruction.rflags_modified() != 0 {
        out.push(Operation::Test { value: TEMPORARY, width: 8, carries: false });
    }
}
