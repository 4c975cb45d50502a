mod architectures;
mod causes;
mod facts;
mod files;
mod gdb;
mod scale;
mod strays;

use std::path::PathBuf;
use std::sync::Arc;

use whycrash::files::LocalFiles;
use whycrash::pipeline::{Explainer, Options};

use crate::support::Dumper;
use crate::support::corpus::Variant;

/// An explainer that finds the files of `variant`. One for many cores is much quicker than a process for each.
fn explainer_for(variant: Variant) -> Explainer {
    let sysroot = variant.guest().map(|arch| PathBuf::from(Dumper::guest_root(arch)));
    let files = LocalFiles::new(sysroot.as_deref(), &[], &[]).unwrap();
    Explainer::new(Options { files: Arc::new(files), all_threads: true, ..Options::default() })
}
