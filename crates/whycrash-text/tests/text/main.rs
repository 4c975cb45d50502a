//! Reads hand-made reports of every format, as they are and as logs and people change them.

mod limits;
mod merging;
mod samples;
mod transport;

use whycrash_model::{Crash, merge};

fn crashes(input: impl AsRef<[u8]>) -> Vec<Crash> {
    merge(whycrash_text::read(input.as_ref(), "log").expect("memory can be read"))
}
