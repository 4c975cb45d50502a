//! Runs a command under watch, to catch its crash or give it an older CPU.
