//! The feature tables against the assemblers, on a probe for every feature.

use std::io::Write;
use std::process::{Command, Stdio};

use whycrash_isa::{Arch, Feature, FeatureSet, Instruction, Model, decode, encoding};

use crate::bytes;

const PROBES: &str = include_str!("probes.txt");
const NEWEST_PROBES: &str = include_str!("newest-probes.txt");

struct Probe {
    arch: Arch,
    feature: Feature,
    extension: &'static str,
    source: &'static str,
}

fn probes(table: &'static str) -> impl Iterator<Item = Probe> {
    table.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let cells: Vec<_> = line.split(" | ").collect();
        let (arch, feature) = (Arch::from_name(cells[0]).unwrap(), Feature::new(cells[1]));
        Probe { arch, feature, extension: cells[2], source: cells[3] }
    })
}

/// The command's output, if it accepts `source`.
fn feed(command: &mut Command, source: &str) -> Option<String> {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap_or_else(|error| panic!("cannot start {piped:?}: {error}"));
    writeln!(child.stdin.take().unwrap(), "{source}").unwrap();
    let output = child.wait_with_output().unwrap();
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

/// objdump's line for the instruction, if GNU as accepts it with these options.
fn binutils(arch: Arch, options: &str, source: &str) -> Option<String> {
    let target = match arch {
        Arch::Aarch64 => "aarch64",
        Arch::S390x => "s390x",
        Arch::Ppc64le => "powerpc64le",
        _ => "x86_64",
    };
    let object = tempfile::NamedTempFile::new().unwrap();
    feed(Command::new(format!("{target}-linux-gnu-as")).args(options.split(' ')).arg("-o").arg(object.path()), source)?;
    let listing = Command::new(format!("{target}-linux-gnu-objdump")).arg("-dw").arg(object.path()).output().unwrap();
    let listing = String::from_utf8(listing.stdout).unwrap();
    Some(listing.lines().find(|line| line.trim_start().starts_with("0:")).unwrap().to_owned())
}

impl Probe {
    /// Options under which GNU as must accept the probe, and options under which it must refuse it.
    fn options(&self) -> (String, Option<String>) {
        let needed = FeatureSet::of(self.arch, [&self.feature]);
        let mut levels =
            Model::all().filter(|model| model.maker.is_none() && model.arch.shares_features_with(self.arch));
        let level = levels.find(|level| level.features.contains_all(needed)).map_or("power8", |level| level.name);
        let older = Model::all().take_while(|model| model.name != level).last().filter(|model| model.arch == self.arch);
        match (self.arch, self.extension) {
            (Arch::Aarch64, _) => {
                let flag = self.feature.info(self.arch).unwrap().compiler_flag.unwrap();
                (flag.to_owned(), Some("-march=armv8-a".to_owned()))
            }
            (Arch::S390x, _) => (format!("-march={level}"), older.map(|model| format!("-march={}", model.name))),
            (Arch::Ppc64le, _) => {
                (format!("-m{level}"), Some(format!("-m{}", older.map_or("power5", |model| model.name))))
            }
            (Arch::X86, "-") => ("--32 -march=i586".to_owned(), Some("--32 -march=i486".to_owned())),
            (Arch::X86, extension) => (format!("--32 -march=i586+{extension}"), Some("--32 -march=i586".to_owned())),
            // GNU as allows `lahf` everywhere.
            (_, "-") => ("-march=generic64".to_owned(), None),
            (_, extension) => {
                let implied = FeatureSet::of(self.arch, [&self.feature]).with_implied(self.arch);
                let weaker = probes(PROBES).filter(|other| other.arch == self.arch && other.feature != self.feature);
                let weaker = weaker.filter(|other| implied.intersects(FeatureSet::of(self.arch, [&other.feature])));
                let without =
                    weaker.fold("-march=generic64".to_owned(), |options, other| options + "+" + other.extension);
                (format!("{without}+{extension}"), Some(without))
            }
        }
    }

    /// Checks the bytes, and the text.
    fn check(&self, code: &[u8], text: &str) {
        let needs = |instruction: &Instruction| {
            FeatureSet::of(self.arch, instruction.features.iter().chain(&instruction.misread_without))
        };
        let from_bytes = decode(self.arch, code, 0).unwrap();
        let (_, from_text) = Instruction::parse(Some(self.arch), text).unwrap_or_else(|| panic!("cannot read {text}"));
        let own = FeatureSet::of(self.arch, [&self.feature]);
        // Only the sizes of their registers set these apart from other instructions, and text is not read so closely.
        let text_tells = !["fprcvt", "svef32mm"].contains(&self.feature.name());
        for instruction in [&from_bytes].into_iter().chain(text_tells.then_some(&from_text)) {
            let beyond = (needs(instruction) - own.with_implied(self.arch)).features(self.arch);
            let is_extra_allowed = self.feature.name() == "apx";
            assert!(
                needs(instruction).contains_all(own) && (beyond.is_empty() || is_extra_allowed),
                "{text}: {instruction:?}"
            );
        }
        let quick = encoding(self.arch, code).unwrap();
        assert_eq!((quick.length, quick.features.features(self.arch)), (code.len(), from_bytes.features), "{text}");
    }
}

#[test]
#[ignore = "needs binutils 2.40 or later for x86-64, aarch64, s390x and ppc64le"]
fn features_agree_with_binutils() {
    for probe in probes(PROBES) {
        let (with, without) = probe.options();
        let line =
            binutils(probe.arch, &with, probe.source).unwrap_or_else(|| panic!("{with} refuses {}", probe.source));
        let accepted = without.as_ref().and_then(|without| binutils(probe.arch, without, probe.source));
        assert_eq!(accepted, None, "{without:?} accepts it");
        let printed = line.split('\t').nth(1).unwrap();
        // Only for aarch64 does objdump print words.
        probe.check(&bytes(if probe.arch == Arch::Aarch64 { probe.arch } else { Arch::X86 }, printed), &line);
    }
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn heavy_newest_features_agree_with_llvm() {
    for probe in probes(NEWEST_PROBES) {
        let assemble = |attributes: &str| {
            let options =
                [format!("-triple={}", probe.arch), format!("-mattr={attributes}"), "-show-encoding".to_owned()];
            feed(Command::new("llvm-mc-22").args(options), probe.source)
        };
        // LLVM's x86 assembler accepts every extension.
        let output = if probe.arch.is_x86() {
            assemble("")
        } else {
            assert_eq!(assemble(""), None);
            assemble(&format!("+{}", probe.extension))
        };
        let output = output.unwrap_or_else(|| panic!("llvm-mc refuses {}", probe.source));
        let listed = output.split_once("encoding: [").unwrap().1.split(']').next().unwrap();
        probe.check(&hex::decode(listed.replace("0x", "").replace(',', "")).unwrap(), probe.source);
    }
}

#[test]
fn every_feature_with_instructions_of_its_own_has_a_probe() {
    let without_own_instructions =
        [(Arch::X86_64, "avx10"), (Arch::Aarch64, "fp asimd cpuid uscat"), (Arch::S390x, "vxp"), (Arch::Ppc64le, "")];
    for (arch, exempt) in without_own_instructions {
        let all = probes(PROBES).chain(probes(NEWEST_PROBES));
        let of_arch = all.filter(|probe| probe.arch == arch || probe.arch.is_x86() && arch.is_x86());
        let probed: FeatureSet = of_arch.map(|probe| FeatureSet::of(arch, [&probe.feature])).collect();
        assert_eq!(FeatureSet::all(arch) - probed, FeatureSet::named(arch, exempt), "{arch}");
    }
}
