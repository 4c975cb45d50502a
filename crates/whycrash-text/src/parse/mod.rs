//! The values and blocks that recur in every format.

pub(crate) mod disassembly;
pub(crate) mod exceptions;
pub(crate) mod hex_dump;
pub(crate) mod json;
pub(crate) mod labelled;
pub(crate) mod mapping;
pub(crate) mod platform;
pub(crate) mod registers;
pub(crate) mod scan;
pub(crate) mod signals;
pub(crate) mod time;
