//! Reads minidumps from Windows, Breakpad and Crashpad.
