//! Traps in the code of an x86-64 process. Each replaces the first byte of an instruction, in memory only.

mod identity;
mod planted;
mod pretence;
mod scan;

pub use planted::{Planted, Trap};
pub use pretence::Pretence;
pub use scan::{Kind, Scanner};
