//! `whycrash cpu`: lists the known models, shows one CPU, or compares two.

use std::process::ExitCode;

use anyhow::{Context, ensure};
use serde::Serialize;
use whycrash_isa::{Arch, Cpu, CpuBasis, FeatureSet, Model};

use crate::output::{self, Block, Document, Format, Printable};
use crate::pipeline::read_cpu;

#[derive(clap::Args)]
pub struct Arguments {
    /// A model or level, `native`, or a file of /proc/cpuinfo or lscpu output. Without it, every model is listed
    #[arg(value_parser = read_cpu)]
    cpu: Option<Cpu>,
    /// A second CPU, to show what each has that the other lacks
    #[arg(value_parser = read_cpu, value_name = "OTHER")]
    other: Option<Cpu>,
    /// The form of the output
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let format = arguments.format;
    match (arguments.cpu, arguments.other) {
        (None, _) => output::print(format, &Catalog { models: Model::all().map(Entry::new).collect() })?,
        (Some(cpu), None) => output::print(format, &Description::new(&cpu)?)?,
        (Some(first), Some(second)) => output::print(format, &Comparison::new(&first, &second)?)?,
    }
    Ok(ExitCode::SUCCESS)
}

#[derive(Serialize)]
struct Catalog {
    models: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    name: &'static str,
    arch: Arch,
    title: String,
    year: u32,
    level: Option<&'static str>,
    spellings: Vec<&'static str>,
}

impl Entry {
    fn new(model: &Model) -> Self {
        Self {
            name: model.name,
            arch: model.arch,
            title: model.title(),
            year: model.year,
            level: Cpu::from(model).level().filter(|_| model.maker.is_some()),
            spellings: model.spellings.split_whitespace().collect(),
        }
    }
}

impl Printable for Catalog {
    fn records(&self) -> impl Iterator<Item = impl Serialize> {
        self.models.iter()
    }

    fn document(&self) -> Document {
        let row = |entry: &Entry| {
            let level = entry.level.unwrap_or_default().to_owned();
            vec![entry.name.to_owned(), entry.title.clone(), entry.year.to_string(), level, entry.spellings.join(" ")]
        };
        let section = |entries: &[Entry]| {
            Block::table(&["Name", "CPU", "Year", "Level", "Also"], entries.iter().map(row).collect())
                .section(entries[0].arch.name())
        };
        let blocks = self.models.chunk_by(|one, next| one.arch == next.arch).flat_map(section).collect();
        Document { title: "Known CPUs".to_owned(), blocks }
    }
}

#[derive(Serialize)]
struct Description {
    name: String,
    arch: Arch,
    model: Option<String>,
    level: Option<&'static str>,
    basis: CpuBasis,
    present: Vec<String>,
    absent: Vec<String>,
    disabled: Vec<String>,
    unknown: Vec<String>,
}

/// The names of the features, roughly oldest first.
fn names(arch: Arch, features: FeatureSet) -> Vec<String> {
    features.features(arch).iter().rev().map(ToString::to_string).collect()
}

impl Description {
    fn new(cpu: &Cpu) -> anyhow::Result<Self> {
        let arch = cpu.arch.context("the description does not show the CPU's architecture")?;
        Ok(Self {
            name: cpu.name.clone().unwrap_or_else(|| format!("an unnamed {arch} CPU")),
            arch,
            model: cpu.model.clone(),
            level: cpu.level(),
            basis: cpu.basis,
            present: names(arch, cpu.usable()),
            absent: names(arch, FeatureSet::of(arch, &cpu.absent)),
            disabled: names(arch, FeatureSet::of(arch, &cpu.disabled)),
            unknown: names(arch, FeatureSet::all(arch) - cpu.usable() - cpu.lacking()),
        })
    }
}

impl Printable for Description {
    fn document(&self) -> Document {
        let level = self.level.map(|level| format!(", level {level}")).unwrap_or_default();
        let mut blocks = vec![Block::Title(format!("{} ({}{level})", self.name, self.arch))];
        let unknown = if self.basis == CpuBasis::Model { "Varies from part to part" } else { "Not known" };
        let groups = [
            ("Has", &self.present),
            ("Switched off by the operating system", &self.disabled),
            ("Lacks", &self.absent),
            (unknown, &self.unknown),
        ];
        for (heading, features) in groups.into_iter().filter(|(_, features)| !features.is_empty()) {
            blocks.extend([Block::Heading(heading.to_owned()), Block::Paragraph(features.join(" "))]);
        }
        Document { title: self.name.clone(), blocks }
    }
}

#[derive(Serialize)]
struct Comparison {
    first: Description,
    second: Description,
    only_first: Vec<Difference>,
    only_second: Vec<Difference>,
    /// One has them, and whether the other does is not known.
    unsettled: Vec<String>,
}

#[derive(Serialize)]
struct Difference {
    feature: &'static str,
    title: &'static str,
    compiler_flag: Option<&'static str>,
}

impl Comparison {
    fn new(one: &Cpu, other: &Cpu) -> anyhow::Result<Self> {
        let (first, second) = (Description::new(one)?, Description::new(other)?);
        let arch = first.arch;
        ensure!(arch.shares_features_with(second.arch), "cannot compare a CPU for {arch} with one for {}", second.arch);
        let differences = |has: &Cpu, lacks: &Cpu| {
            let features = (has.usable() & lacks.lacking()).features(arch);
            let infos = features.iter().rev().filter_map(|feature| feature.info(arch));
            infos
                .map(|info| Difference { feature: info.name, title: info.title, compiler_flag: info.compiler_flag })
                .collect()
        };
        let open = |has: &Cpu, may: &Cpu| has.usable() - may.usable() - may.lacking();
        let unsettled = names(arch, open(one, other) | open(other, one));
        Ok(Self { first, second, only_first: differences(one, other), only_second: differences(other, one), unsettled })
    }
}

impl Printable for Comparison {
    fn document(&self) -> Document {
        let (first, second) = (&self.first.name, &self.second.name);
        let row = |difference: &Difference| {
            [difference.feature, difference.title, difference.compiler_flag.unwrap_or_default()]
                .map(str::to_owned)
                .to_vec()
        };
        let mut blocks = Vec::new();
        for (has, lacks, differences) in [(first, second, &self.only_first), (second, first, &self.only_second)] {
            if differences.is_empty() {
                blocks.push(Block::Paragraph(format!("{has} has nothing that {lacks} is known to lack.")));
            } else {
                blocks.push(Block::Heading(format!("{has} has these, and {lacks} does not")));
                blocks.push(Block::rows(differences.iter().map(row).collect()));
            }
        }
        if !self.unsettled.is_empty() {
            blocks.push(Block::Heading("One has these, and the other may or may not".to_owned()));
            blocks.push(Block::Paragraph(self.unsettled.join(" ")));
        }
        Document { title: format!("{first} and {second}"), blocks }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(one: &str, other: &str) -> anyhow::Result<Comparison> {
        Comparison::new(&Cpu::named(one)?, &Cpu::named(other)?)
    }

    #[test]
    fn a_comparison_lists_each_side_and_what_is_unsettled() {
        let features = |side: &[Difference]| side.iter().map(|difference| difference.feature).collect::<Vec<_>>();
        let comparison = compare("x86-64-v3", "ivybridge").unwrap();
        assert_eq!(features(&comparison.only_first), ["abm", "movbe", "fma", "bmi1", "bmi2", "avx2"]);
        assert!(features(&comparison.only_second).contains(&"aes"));
        assert_eq!(compare("cortex-a72", "armv8-a+aes").unwrap().unsettled, ["aes", "pmull"]);
    }

    #[test]
    fn cpus_of_different_architectures_are_not_compared() {
        let error = compare("haswell", "z13").err().unwrap();
        assert_eq!(error.to_string(), "cannot compare a CPU for x86_64 with one for s390x");
    }
}
