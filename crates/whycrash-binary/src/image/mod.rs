//! A binary as the loader sees it: code, relocations, imports, exports and constructors.
