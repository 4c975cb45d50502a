//! Shrinks a core to what unwinding and the diagnosis need, with nothing private left.
