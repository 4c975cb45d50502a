//! Each rule fires on the facts that it is for, and not on a near miss.

mod builder;
mod fences;
mod instructions;
mod look_alikes;
mod memory;
mod privacy;
mod robustness;
mod runtimes;
mod self_inflicted;
mod siginfo;
mod signatures;
mod stray_control;
mod thin_evidence;
