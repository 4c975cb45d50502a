//! Symbols and unwind rules outside ELF: PE and PDB, Mach-O and dSYM, and Breakpad `.sym` files.
