//! Programs that gain privileges when they start. The kernel withholds those from a traced process.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, Gid, Uid, access};

use crate::Error;
use crate::kernel::{Pid, procfs};

const CAP_SYS_PTRACE: u32 = 19;

/// Refuses a command that would run without its privileges.
pub fn check_command(program: &OsStr) -> Result<(), Error> {
    let Some(path) = locate(program).filter(|_| !may_trace_anyone()) else { return Ok(()) };
    match withheld(&path, Uid::effective().as_raw(), Gid::effective().as_raw()) {
        Some(privilege) => Err(Error::Privileged { program: path.display().to_string(), privilege }),
        None => Ok(()),
    }
}

/// Explains it if the program that `process` has just started runs without its privileges.
pub fn check_process(process: Pid) -> Option<String> {
    let program = procfs::path(process, "exe");
    if fs::metadata(&program).ok()?.mode() & (libc::S_ISUID | libc::S_ISGID) == 0 {
        return None;
    }
    let effective = |field| procfs::status(process, field)?.split_whitespace().nth(1)?.parse().ok();
    let privilege = withheld(&program, effective("Uid")?, effective("Gid")?)?;
    Some(explanation(&fs::read_link(&program).ok()?.display().to_string(), privilege))
}

pub fn explanation(program: &str, privilege: &str) -> String {
    format!(
        "{program} is {privilege}, and the kernel does not grant that to a watched program. Run whycrash as root, \
         or watch a copy of the program without the {privilege} bit"
    )
}

/// What `program` would give to a process with these ids.
fn withheld(program: &Path, user: u32, group: u32) -> Option<&'static str> {
    let metadata = fs::metadata(program).ok()?;
    let has = |bits| metadata.mode() & bits == bits;
    if has(libc::S_ISUID) && metadata.uid() != user {
        Some("setuid")
    } else {
        (has(libc::S_ISGID | libc::S_IXGRP) && metadata.gid() != group && user != 0).then_some("setgid")
    }
}

fn may_trace_anyone() -> bool {
    procfs::bit_set(std::process::id() as Pid, "CapEff") >> CAP_SYS_PTRACE & 1 == 1
}

fn locate(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(program.into());
    }
    let is_program = |path: &PathBuf| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(program)).find(is_program)
}
