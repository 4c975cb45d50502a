//! The answers of the CPU that is imitated.

use std::fs::{self, File};
use std::io::{self, Seek, Write};

use nix::sys::memfd::{MFdFlags, memfd_create};
use whycrash_isa::{Arch, Cpu, Feature, Support};

use super::identity::Identity;
use crate::Error;
use crate::kernel::registers::{GeneralRegisters, x86};
use crate::kernel::{IS_X86_64, Pid, host};

const XSAVE_LEAF: u32 = 0xd;
const CPUID_LENGTH: u64 = 2;
const XGETBV_LENGTH: u64 = 3;

/// The CPU that the command is to see.
pub struct Pretence {
    pub cpu: Cpu,
    /// Its features that this machine lacks.
    pub out_of_reach: Vec<Feature>,
    identity: Option<Identity>,
}

impl Pretence {
    pub fn new(wanted: &Cpu) -> Result<Self, Error> {
        let host = Cpu::named("native").ok().filter(|_| IS_X86_64 && wanted.arch == Some(Arch::X86_64));
        let host = host.ok_or(Error::UnsupportedCpu)?;
        let is_out_of_reach = |feature: &&Feature| matches!(host.support(feature), Support::Absent | Support::Disabled);
        let out_of_reach: Vec<Feature> = wanted.present.iter().filter(is_out_of_reach).cloned().collect();
        let mut cpu = wanted.clone();
        cpu.present.retain(|feature| !out_of_reach.contains(feature));
        cpu.absent.extend(out_of_reach.iter().cloned());
        Ok(Self { identity: Identity::of(&cpu), cpu, out_of_reach })
    }

    /// Carries out the CPUID at the pc.
    pub fn run_cpuid(&self, thread: Pid, registers: &mut GeneralRegisters) {
        let (leaf, subleaf) = (registers.get(x86::RAX) as u32, registers.get(x86::RCX) as u32);
        let ask_host = |leaf| host::cpuid_for(thread, leaf, subleaf);
        let answer = self.identity.as_ref().map_or_else(|| ask_host(leaf), |identity| identity.answer(leaf, ask_host));
        // Signal frames keep the real processor's layout, and .NET asks this leaf where their parts are.
        let locates_state = leaf == XSAVE_LEAF && subleaf >= 2;
        let answer = if locates_state { answer } else { self.cpu.mask_cpuid(answer) };
        let results = [(x86::RAX, answer.eax), (x86::RBX, answer.ebx), (x86::RCX, answer.ecx), (x86::RDX, answer.edx)];
        for (register, value) in results {
            registers.set(register, value.into());
        }
        registers.set(x86::RIP, registers.pc() + CPUID_LENGTH);
    }

    /// Carries out the XGETBV at the pc. Asked which state is in use, it answers that all may be.
    pub fn run_xgetbv(&self, registers: &mut GeneralRegisters) {
        let enabled = self.cpu.mask_xcr0(host::xcr0().unwrap_or(0));
        registers.set(x86::RAX, enabled & u64::from(u32::MAX));
        registers.set(x86::RDX, enabled >> 32);
        registers.set(x86::RIP, registers.pc() + XGETBV_LENGTH);
    }

    /// A file that reads as its `/proc/cpuinfo`.
    pub fn cpuinfo(&self) -> io::Result<File> {
        let mut file = File::from(memfd_create("cpuinfo", MFdFlags::MFD_CLOEXEC)?);
        let masked = self.cpu.mask_cpuinfo(&fs::read_to_string("/proc/cpuinfo")?);
        let listing = self.identity.as_ref().map(|identity| identity.rewrite_cpuinfo(&masked)).unwrap_or(masked);
        file.write_all(listing.as_bytes())?;
        file.rewind()?;
        Ok(file)
    }
}
