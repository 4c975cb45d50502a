//! Names the cause of a crash, shows the proof and says what to do.
