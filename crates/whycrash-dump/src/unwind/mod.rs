//! From a thread's registers to its frames: walk the stack, fold recursion, and then name what is left.

mod cursor;
mod fold;
mod guess;
mod naming;
mod plausible;
mod walk;

use whycrash_model::{Frame, Trust};

pub use cursor::Cursor;
pub(crate) use fold::Listing;
pub use fold::MOST_LISTED_FRAMES;
pub use naming::frames_of_calls;
pub(crate) use naming::{load_names, name, native_frames};
pub use walk::MOST_FRAMES;
pub(crate) use walk::{Unwinder, Walk, signal_frame_at};

/// A frame that has not been named yet.
#[derive(Clone, Debug)]
pub(crate) enum Entry {
    Native(Site),
    /// A runtime has named it.
    Managed(Box<Frame>),
}

/// A place in native code, and how the walk came to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Site {
    pub pc: u64,
    /// The address by which it is named.
    pub lookup_pc: u64,
    pub trust: Trust,
    pub is_trampoline: bool,
}
