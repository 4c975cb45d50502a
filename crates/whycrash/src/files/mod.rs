//! Finds the binaries and debug files that a dump names.
