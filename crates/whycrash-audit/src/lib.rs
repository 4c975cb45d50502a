//! Finds the instructions that a binary can reach and a CPU lacks, and the checks that guard them.
