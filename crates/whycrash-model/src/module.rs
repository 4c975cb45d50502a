//! Executables and shared libraries.

use serde::{Deserialize, Serialize};

use crate::AddressRange;

/// An executable or shared library of the crashed process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Module {
    /// Its path on the crashed machine, or only its file name.
    pub path: String,
    /// Its addresses, from its load base on. The range is empty if only the base is known.
    pub range: Option<AddressRange>,
    /// Its build id, in lower-case hex.
    pub build_id: Option<String>,
    /// Its version.
    pub version: Option<String>,
    /// Whether it was unloaded before the crash.
    pub unloaded: bool,
    /// Whether the runtime loaded it as an agent or profiler.
    pub agent: bool,
    /// Whether its code and names come from a file that may have been rebuilt since the crash.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_be_rebuilt: bool,
}

impl Module {
    /// Its file name.
    pub fn name(&self) -> &str {
        file_name(&self.path)
    }
}

/// The last part of a path from any operating system.
pub fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}
