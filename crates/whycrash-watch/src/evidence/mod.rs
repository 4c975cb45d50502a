//! What is kept of a process for its report, and how that is read.

mod faults;
mod float;
mod live_core;
mod save;
mod scene;
mod snapshot;

pub use faults::Faults;
pub use float::{FloatHistory, FloatMasks};
pub use live_core::{ARCH, LiveCore};
pub use scene::Scene;
pub use snapshot::{Snapshot, ThreadState};
