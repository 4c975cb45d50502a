//! Code, unwind tables, symbols and line numbers of ELF, PE and Mach-O files; archives.

pub mod archive;
pub mod image;
pub mod platform;
