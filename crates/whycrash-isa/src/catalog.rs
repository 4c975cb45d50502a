//! The features and CPU models of each architecture, read from its tables on first use.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use crate::table::{is_spelling_of, rows};
use crate::{Arch, CpuidRegister, FeatureSet, Hwcap};

/// What is known about a feature.
#[derive(Debug)]
pub struct FeatureInfo {
    /// Its `/proc/cpuinfo` name.
    pub name: &'static str,
    /// What people call it, such as `AVX-512`.
    pub title: &'static str,
    /// The GCC or Clang flag that lets the compiler emit it.
    pub compiler_flag: Option<&'static str>,
    pub(crate) spellings: &'static str,
    pub(crate) locations: Vec<Location>,
    /// The first Linux release that reports it.
    pub(crate) since: Option<(u32, u32)>,
    /// Itself, and every feature that a CPU with it also has.
    pub(crate) implied: FeatureSet,
}

/// A bit that tells whether a feature is there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Location {
    Cpuid { leaf: u32, subleaf: u32, register: CpuidRegister, bit: u32 },
    Hwcap(Hwcap, u32),
    Facility(u32),
}

impl Location {
    fn parse(text: &str) -> Option<Self> {
        let (word, bit) = text.rsplit_once('.')?;
        let bit = bit.parse().ok()?;
        Some(match word {
            "hwcap" => Self::Hwcap(Hwcap::First, bit),
            "hwcap2" => Self::Hwcap(Hwcap::Second, bit),
            "facility" => Self::Facility(bit),
            _ => {
                let mut parts = word.split('.');
                let leaf = u32::from_str_radix(parts.next()?, 16).ok()?;
                let subleaf = parts.next()?.parse().ok()?;
                let register = match parts.next()? {
                    "eax" => CpuidRegister::Eax,
                    "ebx" => CpuidRegister::Ebx,
                    "ecx" => CpuidRegister::Ecx,
                    _ => CpuidRegister::Edx,
                };
                Self::Cpuid { leaf, subleaf, register, bit }
            }
        })
    }
}

/// A CPU model, or a level that many models meet.
#[derive(Debug)]
pub struct Model {
    /// The name that `--cpu` takes.
    pub name: &'static str,
    /// Its architecture.
    pub arch: Arch,
    /// Who makes it. A level has no maker.
    pub maker: Option<&'static str>,
    /// The year in which it appeared.
    pub year: u32,
    /// Other names for it, and models with the same features, separated by spaces.
    pub spellings: &'static str,
    /// The features that every part of this model has.
    pub features: FeatureSet,
    /// The features that only some parts have.
    pub optional: FeatureSet,
    short_title: &'static str,
    identifiers: &'static str,
}

impl Model {
    /// Every known model, by architecture, levels first.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        [Arch::X86_64, Arch::Aarch64, Arch::S390x, Arch::Ppc64le].into_iter().flat_map(models)
    }

    /// What people call it, such as `Intel Sandy Bridge`.
    pub fn title(&self) -> String {
        self.maker.map_or_else(|| self.short_title.to_owned(), |maker| format!("{maker} {}", self.short_title))
    }

    /// The family and model number of a typical part, or of its nearest relative that has numbers of its own.
    pub(crate) fn numbers(&self) -> Option<(u32, u32)> {
        let relatives =
            models(self.arch).iter().filter(|other| self.maker.is_none_or(|maker| other.maker == Some(maker)));
        let older =
            relatives.filter(|other| !other.identifiers.is_empty() && self.features.contains_all(other.features));
        let nearest = if self.identifiers.is_empty() {
            older.max_by_key(|other| other.features.infos(self.arch).count())?
        } else {
            self
        };
        let (family, numbers) = identifier(nearest.identifiers.split(' ').next()?)?;
        Some((family, *numbers.start()))
    }

    pub(crate) fn named(spelling: &str) -> Option<&'static Self> {
        Self::all().find(|model| is_spelling_of(spelling, model.name, model.spellings))
    }

    /// The model with this family and model number (or implementer and part), and whether cut-down parts share it.
    pub(crate) fn identify(arch: Arch, family: u32, number: u32) -> Option<(&'static Self, bool)> {
        models(arch).iter().find_map(|model| {
            let covers = |text: &&str| identifier(text).is_some_and(|id| id.0 == family && id.1.contains(&number));
            model.identifiers.split_ascii_whitespace().find(covers).map(|text| (model, text.starts_with('~')))
        })
    }
}

fn identifier(text: &str) -> Option<(u32, RangeInclusive<u32>)> {
    let hex = |digits| u32::from_str_radix(digits, 16).ok();
    let (family, numbers) = text.trim_start_matches('~').split_once('.')?;
    let (low, high) = if numbers == "*" { ("0", "ff") } else { numbers.split_once('-').unwrap_or((numbers, numbers)) };
    Some((hex(family)?, hex(low)?..=hex(high)?))
}

/// Picks the architecture's copy of a table, which `$read` parses once.
macro_rules! table_of {
    ($arch:expr, $file:literal, $row:ty, $read:ident) => {{
        static TABLES: [LazyLock<Vec<$row>>; 4] = [
            LazyLock::new(|| $read(Arch::X86_64, include_str!(concat!("x86/", $file)))),
            LazyLock::new(|| $read(Arch::Aarch64, include_str!(concat!("aarch64/", $file)))),
            LazyLock::new(|| $read(Arch::S390x, include_str!(concat!("s390x/", $file)))),
            LazyLock::new(|| $read(Arch::Ppc64le, include_str!(concat!("ppc64/", $file)))),
        ];
        match $arch {
            Arch::X86_64 | Arch::X86 => &TABLES[0],
            Arch::Aarch64 => &TABLES[1],
            Arch::S390x => &TABLES[2],
            Arch::Ppc64le | Arch::Ppc64 => &TABLES[3],
            Arch::Arm | Arch::Riscv64 => &[],
        }
    }};
}

/// The architecture's features. A feature's position is its bit in a [`FeatureSet`].
pub(crate) fn features(arch: Arch) -> &'static [FeatureInfo] {
    table_of!(arch, "features.txt", FeatureInfo, read_features)
}

/// The architecture's levels, oldest first, and then its models.
pub(crate) fn models(arch: Arch) -> &'static [Model] {
    table_of!(arch, "models.txt", Model, read_models)
}

fn read_features(_: Arch, table: &'static str) -> Vec<FeatureInfo> {
    let mut features: Vec<FeatureInfo> = Vec::new();
    for [name, locations, implies, flag, since, title, spellings] in rows(table) {
        let implied = implies.split_ascii_whitespace().fold(FeatureSet::single(features.len()), |set, name| {
            set | features.iter().find(|earlier| earlier.name == name).expect("implied features come first").implied
        });
        features.push(FeatureInfo {
            name,
            title,
            compiler_flag: (!flag.is_empty()).then_some(flag),
            spellings,
            locations: locations.split_ascii_whitespace().filter_map(Location::parse).collect(),
            since: since.split_once('.').and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok())),
            implied,
        });
    }
    features
}

fn read_models(arch: Arch, table: &'static str) -> Vec<Model> {
    let mut models: Vec<Model> = Vec::new();
    for [name, maker, short_title, year, parent, changes, spellings, identifiers] in rows(table) {
        let parent = models.iter().find(|earlier| earlier.name == parent);
        let (mut features, mut optional) =
            parent.map_or_else(Default::default, |model| (model.features, model.optional));
        for change in changes.split_ascii_whitespace() {
            let feature = FeatureSet::named(arch, change.trim_start_matches(['-', '?']));
            assert!(!feature.is_empty(), "{name} names the unknown feature {change}");
            (features, optional) = match change.as_bytes()[0] {
                b'-' => (features - feature, optional - feature),
                b'?' => (features - feature, optional | feature),
                _ => (features | feature.with_implied(arch), optional - feature.with_implied(arch)),
            };
        }
        let maker = (maker != "level").then_some(maker);
        let year = year.parse().expect("the table gives a year");
        models.push(Model { name, arch, maker, year, spellings, features, optional, short_title, identifiers });
    }
    models
}
