//! Architectures of which only the general registers are read.

use super::{Chain, Machine};

pub(super) static ARM: Machine = Machine {
    status_registers: &[
        "r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "r12", "sp", "lr", "pc",
    ],
    syscall_arguments: ["r1", "r2"],
    ..RISCV64
};

pub(super) static RISCV64: Machine = Machine {
    status_registers: &["pc", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1", "a0", "a1", "a2"],
    read_float_note: |_, _, _, _| {},
    chain: Chain::None,
    syscall_arguments: ["a1", "a2"],
    ends_in_syscall: |_, _| false,
    is_trampoline: |_, _| false,
    signal_frame: |_, _, _| None,
};
