//! Writes ELF cores.
