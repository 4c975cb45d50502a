//! The vendor, family, model and name of the imitated CPU. OpenBLAS, MKL and `gcc -march=native` choose by them.

use whycrash_isa::{Cpu, CpuidLeaf};

use crate::kernel::host;

const INTEL: &str = "GenuineIntel";
const INTEL_CACHES: u32 = 4;
/// It has the layout of Intel's leaf.
const AMD_CACHES: u32 = 0x8000_001d;
/// Leaf 2's way of saying that leaf 4 describes the caches.
const SEE_CACHE_LEAF: u32 = 0xff01;
const FIRST_BRAND_LEAF: u32 = 0x8000_0002;

pub struct Identity {
    vendor: &'static str,
    /// Leaf 1's EAX.
    signature: u32,
    brand: String,
    /// Whether an AMD processor poses as an Intel one.
    translates_caches: bool,
}

impl Identity {
    /// `None` for a level such as x86-64-v2, and where this machine's caches cannot be put in that vendor's terms.
    pub fn of(cpu: &Cpu) -> Option<Self> {
        let (vendor, signature) = cpu.cpuid_identity()?;
        let host = host::cpuid(0, 0);
        let translates_caches = [host.ebx, host.edx, host.ecx] != words(vendor, 0)[..3];
        let can_translate = || vendor == INTEL && host::cpuid(0x8000_0000, 0).eax >= AMD_CACHES;
        let brand = cpu.name.clone()?;
        (!translates_caches || can_translate()).then_some(Self { vendor, signature, brand, translates_caches })
    }

    /// The host's answer for `leaf`, with this identity in it.
    pub fn answer(&self, leaf: u32, ask_host: impl Fn(u32) -> CpuidLeaf) -> CpuidLeaf {
        let mut answer = ask_host(if leaf == INTEL_CACHES && self.translates_caches { AMD_CACHES } else { leaf });
        match leaf {
            0 => [answer.ebx, answer.edx, answer.ecx, _] = words(self.vendor, 0),
            1 => answer.eax = self.signature,
            2 if self.translates_caches => answer.eax = SEE_CACHE_LEAF,
            FIRST_BRAND_LEAF..=0x8000_0004 => {
                let start = 16 * (leaf - FIRST_BRAND_LEAF) as usize;
                [answer.eax, answer.ebx, answer.ecx, answer.edx] = words(&self.brand, start);
            }
            _ => {}
        }
        CpuidLeaf { leaf, ..answer }
    }

    pub fn rewrite_cpuinfo(&self, listing: &str) -> String {
        let field = |shift: u32, mask: u32| self.signature >> shift & mask;
        let (family, model) = (field(8, 0xf) + field(20, 0xff), field(4, 0xf) | field(12, 0xf0));
        let rewrite = |line: &str| {
            let (key, _) = line.split_once(':')?;
            let value = match key.trim_end() {
                "vendor_id" => self.vendor.to_owned(),
                "cpu family" => family.to_string(),
                "model" => model.to_string(),
                "model name" => self.brand.clone(),
                "stepping" => field(0, 0xf).to_string(),
                _ => return None,
            };
            Some(format!("{key}: {value}\n"))
        };
        listing.split_inclusive('\n').map(|line| rewrite(line).unwrap_or_else(|| line.to_owned())).collect()
    }
}

/// Sixteen bytes of `text` from `start`, as registers hold them. A brand has at most 47, and then zeros.
fn words(text: &str, start: usize) -> [u32; 4] {
    let byte = |index: usize| text.as_bytes().get(index).copied().filter(|_| index < 47).unwrap_or(0);
    std::array::from_fn(|word| u32::from_le_bytes(std::array::from_fn(|index| byte(start + 4 * word + index))))
}
