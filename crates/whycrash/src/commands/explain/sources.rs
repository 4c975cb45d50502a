//! The options that every command which reads a crash shares.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use whycrash_diagnose::KnownIssues;

use crate::files::LocalFiles;
use crate::pipeline::{Explainer, Options};
use crate::servers::{self, Settings};

#[derive(clap::Args)]
pub struct SourceArguments {
    /// A copy of the crashed machine's files: a folder, or a saved container image
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
    /// A folder of binaries or debug files, or one such file (repeatable)
    #[arg(long, value_name = "DIR")]
    symbols: Vec<PathBuf>,
    /// A file of your own known issues (repeatable)
    #[arg(long, value_name = "FILE")]
    known_issues: Vec<PathBuf>,
    /// Show values from a dump that look like text. They may be pieces of secrets
    #[arg(long)]
    pub show_data: bool,
    #[command(flatten)]
    servers: servers::Arguments,
}

impl SourceArguments {
    /// An explainer with these arguments and no others.
    pub fn explainer(&self) -> anyhow::Result<Explainer> {
        Ok(Explainer::new(self.options(Vec::new())?))
    }

    /// The options that these arguments stand for, with `binaries` as further places to look.
    pub fn options(&self, binaries: Vec<PathBuf>) -> anyhow::Result<Options> {
        let mut known_issues = KnownIssues::built_in();
        for path in &self.known_issues {
            let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let issues = KnownIssues::parse(&encoding_rs::UTF_8.decode(&bytes).0);
            known_issues.prepend(issues.with_context(|| format!("cannot use the known issues in {}", path.display()))?);
        }
        let files = LocalFiles::new(self.sysroot.as_deref(), &self.symbols, &binaries)?;
        let single_files = self.symbols.iter().filter(|path| !path.is_dir()).cloned();
        Ok(Options {
            files: Arc::new(files),
            servers: Some(Settings::from_environment(&self.servers)),
            binaries: binaries.into_iter().chain(single_files).collect(),
            cpu: None,
            known_issues,
            all_threads: false,
            show_data: self.show_data,
        })
    }
}
