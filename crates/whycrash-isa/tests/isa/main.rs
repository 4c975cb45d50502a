//! Tests of decoding, text, CPUs and floating-point state.

mod assembler;
mod cpuid;
mod cpuinfo;
mod decoding;
mod float;
mod models;
mod properties;
mod surroundings;
mod text;

use whycrash_isa::{Arch, Cpu, Feature, Instruction, Support, decode};

/// Where decoded instructions lie.
const ADDRESS: u64 = 0x1000;

/// Bytes in memory order. On aarch64 and little-endian POWER each group is a word, as disassemblers print it.
fn bytes(arch: Arch, groups: &str) -> Vec<u8> {
    let group = |digits: &str| {
        let mut bytes = hex::decode(digits).unwrap();
        if matches!(arch, Arch::Aarch64 | Arch::Ppc64le) {
            bytes.reverse();
        }
        bytes
    };
    groups.split_whitespace().flat_map(group).collect()
}

fn decoded(arch: Arch, groups: &str) -> Instruction {
    decode(arch, &bytes(arch, groups), ADDRESS).unwrap_or_else(|| panic!("{groups} is too short"))
}

fn feature_names(instruction: &Instruction) -> String {
    instruction.features.iter().map(Feature::name).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_support(cpu: &Cpu, names: &'static str, expected: Support) {
    for name in names.split(' ') {
        assert_eq!(cpu.support(&Feature::new(name)), expected, "{name} on {:?}", cpu.name);
    }
}
