//! CPUs from the text of `/proc/cpuinfo` and `lscpu`.

use super::brand::model_of_brand;
use super::flags::known_to_kernel;
use super::{Cpu, cpuid};
use crate::catalog::{FeatureInfo, Location, Model};
use crate::table::lists;
use crate::{Arch, CpuidRegister, FeatureSet, Hwcap};

/// The first processor's fields, with lower-case keys. A value includes the lines that it wrapped onto.
struct Fields(Vec<(String, String)>);

impl Fields {
    fn read(text: &str) -> Self {
        let mut fields: Vec<(String, String)> = Vec::new();
        let mut may_continue = false;
        for line in text.lines() {
            if let Some((key, value)) = line.split_once(':') {
                let key = key.trim_matches(|letter: char| !letter.is_alphanumeric()).to_lowercase();
                may_continue = lists("flags features facilities", &key);
                fields.push((key, value.trim().to_owned()));
            } else if let Some((_, value)) = fields.last_mut().filter(|_| may_continue && is_flag_list(line)) {
                value.extend(["\n", line.trim()]);
            } else if may_continue {
                // Something other than a field follows, so nothing shows that the list was whole.
                fields.push((String::new(), String::new()));
                may_continue = false;
            }
        }
        Self(fields)
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(name, value)| name == key && !value.is_empty()).map(|(_, value)| value.as_str())
    }

    fn number(&self, key: &str) -> Option<u32> {
        let text = self.get(key)?;
        text.strip_prefix("0x").map_or_else(|| text.parse().ok(), |digits| u32::from_str_radix(digits, 16).ok())
    }

    /// The list of flags, and whether another field follows it.
    fn flags(&self) -> Option<(&str, bool)> {
        let position = self.0.iter().position(|(key, _)| matches!(key.as_str(), "flags" | "features"))?;
        let is_followed =
            self.0.get(position + 1).is_some_and(|(key, _)| !lists("flags features", key) && !key.is_empty());
        Some((&self.0[position].1, is_followed))
    }

    fn brand(&self) -> Option<&str> {
        self.get("model name").or_else(|| self.get("cpu").filter(|name| name.to_lowercase().starts_with("power")))
    }

    fn arch(&self) -> Option<Arch> {
        let has_flag =
            |names| self.flags().is_some_and(|(flags, _)| flags.split_whitespace().any(|flag| lists(names, flag)));
        if let Some(arch) = self.get("architecture").and_then(Arch::from_name) {
            Some(arch)
        } else if has_flag("asimd") {
            Some(Arch::Aarch64)
        } else if has_flag("vfp vfpv3 thumb") {
            Some(Arch::Arm)
        } else if has_flag("zarch esan3") || self.get("vendor_id") == Some("IBM/S390") {
            Some(Arch::S390x)
        } else if has_flag("fpu sse2 ssse3 sse4_1 sse4_2 avx avx2") || self.get("cpu family").is_some() {
            Some(Arch::X86_64)
        } else if self.get("cpu implementer").is_some() {
            Some(Arch::Aarch64)
        } else {
            self.brand().and_then(model_of_brand).map(|model| model.arch)
        }
    }

    /// The model, and whether cut-down parts share its numbers.
    fn model(&self, arch: Arch) -> Option<(&'static Model, bool)> {
        let numbered = match arch {
            Arch::X86_64 | Arch::X86 => {
                self.number("cpu family").zip(self.number("model")).and_then(|(family, model)| {
                    cpuid::identify(
                        self.get("vendor_id").or_else(|| self.get("vendor id")).unwrap_or(""),
                        family,
                        model,
                    )
                })
            }
            Arch::Aarch64 => {
                let numbers = self.number("cpu implementer").zip(self.number("cpu part"));
                numbers.and_then(|(implementer, part)| Model::identify(arch, implementer, part))
            }
            Arch::S390x => {
                let in_list = || Some(self.get("processor 0")?.rsplit_once("machine = ")?.1);
                let machine = self.get("machine type").or_else(|| self.get("machine")).or_else(in_list);
                machine.and_then(|digits| Model::identify(arch, 0, u32::from_str_radix(digits, 16).ok()?))
            }
            _ => None,
        };
        let branded = self.brand().and_then(model_of_brand).filter(|model| model.arch.is_x86() == arch.is_x86());
        numbered.or(branded.map(|model| (model, false)))
    }
}

impl Cpu {
    /// The CPU that `/proc/cpuinfo` or `lscpu` describes, from all or part of the output.
    ///
    /// A list of flags that may be cut off rules out only the features that Linux prints before its last flag.
    pub fn from_cpuinfo(text: &str) -> Option<Self> {
        let fields = Fields::read(text);
        let arch = fields.arch()?;
        let model = fields.model(arch);
        let mut cpu = if let Some((flags, is_followed)) = fields.flags() {
            let (mut present, mut absent) = read_flags(arch, flags, is_followed);
            if let Some(numbers) = fields.get("facilities") {
                let (listed, unlisted) = read_facilities(numbers);
                (present, absent) = (present | (listed - absent), absent | (unlisted - present));
            }
            let cpu = Self::observed(arch, present, absent, FeatureSet::EMPTY);
            model.into_iter().map(|(model, _)| model).fold(cpu, Self::identified_as)
        } else {
            let (model, has_cut_down_parts) = model?;
            let mut cpu = Self { arch: Some(arch), ..Self::from(model) };
            if has_cut_down_parts && fields.brand().and_then(model_of_brand).is_none() {
                cpu.forget_fused_off_features();
            }
            cpu
        };
        if let Some(brand) = fields.brand().filter(|brand| brand.len() > 1 && !brand.starts_with("ARMv8 Processor")) {
            cpu.name = Some(brand.split_whitespace().collect::<Vec<_>>().join(" "));
        }
        Some(cpu)
    }

    /// The host's `/proc/cpuinfo` without the flags that this CPU lacks.
    pub fn mask_cpuinfo(&self, text: &str) -> String {
        let lacks = |flag: &str| self.absent.iter().chain(&self.disabled).any(|feature| feature.name() == flag);
        let mask = |line: &str| match line.split_once(':') {
            Some((key, flags)) if matches!(key.trim(), "flags" | "Features") => {
                let kept = flags.split_whitespace().filter(|flag| !lacks(if *flag == "ospke" { "pku" } else { flag }));
                format!("{key}: {}\n", kept.collect::<Vec<_>>().join(" "))
            }
            _ => line.to_owned(),
        };
        text.split_inclusive('\n').map(mask).collect()
    }
}

fn is_flag_list(line: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"_ \t".contains(&byte);
    !line.trim().is_empty() && line.bytes().all(is_allowed)
}

/// The features that the list shows, and those that it rules out.
fn read_flags(arch: Arch, list: &str, is_followed: bool) -> (FeatureSet, FeatureSet) {
    let is_named = |flag: &str| FeatureSet::matching(arch, |info| info.name == flag);
    // A terminal wraps in the middle of a word, and lscpu at a space, so both readings count.
    let joined = list.replace('\n', "");
    let words = || list.split_whitespace().chain(joined.split_whitespace());
    let present: FeatureSet = words().map(|word| is_named(word.trim_matches(['`', '*', ',', '"', '\'']))).collect();

    let is_edited = !list.lines().all(|line| is_flag_list(line.trim_end_matches(['`', '"', '\''])));
    let starts_as_printed = list.split_whitespace().next().is_some_and(|first| lists("fpu fp esan3", first));
    let has_baseline = !arch.is_x86() || present.contains_all(FeatureSet::named(arch, "cx8 cmov mmx"));
    if is_edited || !starts_as_printed || !has_baseline {
        return (present, FeatureSet::EMPTY);
    }
    let mut covered = known_to_kernel(arch, present, list);
    // No terminal or pager cuts a line this short.
    let is_short = !arch.is_x86() && list.len() < 55;
    if !is_short && (!is_followed || seems_cut(arch, present, list)) {
        let last = list.split_whitespace().rev().find_map(|flag| position_of_flag(arch, flag, is_named(flag)));
        covered = covered & FeatureSet::matching(arch, |info| position(info).is_some_and(|its| Some(its) < last));
    }
    (present, covered - present)
}

/// Whether a line that has fields after it was cut at a terminal's edge all the same.
fn seems_cut(arch: Arch, present: FeatureSet, list: &str) -> bool {
    let has = |name| present.intersects(FeatureSet::named(arch, name));
    // Nearly every CPU has `lahf_lm`, half-way along. Those with `movbe` and AVX have `xsaveopt` further on.
    arch.is_x86()
        && (!has("lahf_lm") && !list.ends_with("hypervisor") || has("avx") && has("movbe") && !has("xsaveopt"))
}

/// Where Linux prints a feature: its word of capability bits, and its bit.
fn position(info: &FeatureInfo) -> Option<(u32, u32)> {
    use CpuidRegister::{Eax, Ebx, Ecx, Edx};
    Some(match *info.locations.first()? {
        Location::Hwcap(word, bit) => (u32::from(word == Hwcap::Second), bit),
        Location::Facility(_) => return None,
        Location::Cpuid { leaf, subleaf, register, bit } => {
            let word = match (leaf, subleaf, register) {
                (1, _, Edx) => 0,
                (0x8000_0001, _, Edx) => 1,
                (1, _, Ecx) => 4,
                (0xc000_0001, ..) => 5,
                (0x8000_0001, _, Ecx) => 6,
                (7, 0, Ebx) => 9,
                (0xd, ..) => 10,
                (7, 1, Eax) => 12,
                (0x8000_0008, ..) => 13,
                (7, 0, Ecx) => 16,
                (7, 0, Edx) => 18,
                _ => return None,
            };
            (word, bit)
        }
    })
}

fn position_of_flag(arch: Arch, flag: &str, feature: FeatureSet) -> Option<(u32, u32)> {
    match flag {
        _ if !arch.is_x86() => feature.infos(arch).find_map(position),
        "hypervisor" => Some((4, 31)),
        "pti" | "ssbd" | "ibrs" | "ibpb" | "tpr_shadow" | "vmmcall" => Some((7, 0)),
        "dtherm" | "ida" | "arat" | "pln" | "pts" => Some((14, 0)),
        "umip" => Some((16, 2)),
        "md_clear" => Some((18, 10)),
        "flush_l1d" | "arch_capabilities" => Some((18, 28)),
        _ => feature.infos(arch).find_map(position),
    }
}

/// The s390x facilities that a list of numbers shows, and those that it skips.
fn read_facilities(list: &str) -> (FeatureSet, FeatureSet) {
    let numbers: Vec<u32> = list.split_whitespace().map_while(|word| word.parse().ok()).collect();
    let facilities = |test: &dyn Fn(u32) -> bool| {
        FeatureSet::located(Arch::S390x, |location| matches!(location, Location::Facility(number) if test(number)))
    };
    let listed = facilities(&|number| numbers.contains(&number));
    (listed, facilities(&|number| numbers.last().is_some_and(|last| number < *last)) - listed)
}
