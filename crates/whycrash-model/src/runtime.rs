//! Language runtimes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Fact;

/// What the evidence says about the language runtime of the process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Runtime {
    /// Which runtime it is. Readers may leave this to be told from module names.
    pub kind: Option<RuntimeKind>,
    /// The release of the runtime itself: `9.0.2`, `17.0.15`, or `0.32.0` for OpenJ9.
    pub version: Option<Fact<String>>,
    /// What the runtime said that the crashed thread was doing. Frames and thread names need not be repeated here.
    pub activity: Option<Fact<Activity>>,
    /// The step of that activity, such as `scavenge` or `register assignment`.
    pub phase: Option<String>,
    /// The method that the crashed thread was compiling.
    pub compiling: Option<Fact<String>>,
}

/// A language runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the variants are the runtimes' names")]
pub enum RuntimeKind {
    Dotnet,
    Mono,
    Hotspot,
    Openj9,
    Art,
    Go,
    Python,
    Node,
    Julia,
    Ruby,
}

impl RuntimeKind {
    /// The name that its makers use.
    pub fn title(self) -> &'static str {
        match self {
            Self::Dotnet => ".NET",
            Self::Mono => "Mono",
            Self::Hotspot => "HotSpot",
            Self::Openj9 => "OpenJ9",
            Self::Art => "ART",
            Self::Go => "Go",
            Self::Python => "Python",
            Self::Node => "Node.js",
            Self::Julia => "Julia",
            Self::Ruby => "Ruby",
        }
    }
}

/// What the crashed thread was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Activity {
    /// Collecting garbage.
    Gc,
    /// Compiling a method.
    JitCompiler,
    /// Running a compiled method.
    JitCode,
    /// Interpreting a method.
    Interpreter,
    /// Other work of the runtime itself.
    Runtime,
    /// Running native code that managed code called.
    NativeLibrary,
    /// Running a library's constructors.
    LibraryInit,
}
