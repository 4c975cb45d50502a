//! Finds the javacore that OpenJ9 wrote with a core.

use std::path::{Path, PathBuf};

/// The dumps that one event makes by default: core, javacore, snap trace and jitdump, and perhaps a heap dump.
const MOST_DUMPS_OF_AN_EVENT: u32 = 8;

/// The javacore of the same event as the OpenJ9 core at `core`, which has its Java frames.
///
/// By default the VM names them `core.DATE.TIME.PID.0001.dmp` and `javacore.DATE.TIME.PID.0002.txt`.
pub fn javacore_beside(core: &Path) -> Option<PathBuf> {
    let (stem, _) = core.file_name()?.to_str()?.strip_prefix("core.")?.split_once(".dmp")?;
    let (event, number) = stem.rsplit_once('.')?;
    let number: u32 = number.parse().ok()?;
    let later = number..number.saturating_add(MOST_DUMPS_OF_AN_EVENT);
    later.map(|number| core.with_file_name(format!("javacore.{event}.{number:04}.txt"))).find(|path| path.is_file())
}
