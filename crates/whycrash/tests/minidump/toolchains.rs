//! Modules that clang and lld build for other systems, inside dumps that are put together here.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use whycrash_binary::ObjectFile;

use crate::support::{cached, run_tool, test_file};

/// Builds `frames.c`, with its PDB or dSYM beside it.
pub fn build_frames(target: &str, flags: &[&str]) -> PathBuf {
    let source = test_file("minidump/programs/frames.c");
    let is_windows = target.contains("windows");
    let name = if is_windows { "frames.dll" } else { "frames" };
    let folder = cached("frames", (target, flags, fs::read(&source).unwrap()), |folder| {
        let clang = || {
            let mut command = Command::new("clang");
            command.current_dir(folder).arg(format!("--target={target}")).args(["-g", "-fno-stack-protector"]);
            command
        };
        let own: &[&str] =
            if is_windows { &["-gcodeview", "-mno-stack-arg-probe"] } else { &["-mno-red-zone", "-fno-stack-check"] };
        run_tool(clang().args(flags).args(own).args(["-funwind-tables", "-c", "-o", "frames.o"]).arg(&source));
        let link: &[&str] = if is_windows {
            &["-shared", "-Wl,/noentry,/export:start"]
        } else {
            &["-Wl,-e,_start,-platform_version,macos,11.0,11.0"]
        };
        run_tool(clang().args(["-fuse-ld=lld", "-nostdlib", "frames.o", "-o", name]).args(link));
        if !is_windows {
            run_tool(Command::new("dsymutil").arg(folder.join(name)));
        }
    });
    folder.join(name)
}

/// The module as a loader would map it.
pub fn memory_image(file: &ObjectFile) -> Vec<u8> {
    let mut image = Vec::new();
    for segment in file.segments().iter().filter(|segment| segment.executable) {
        image.resize(segment.offsets.start as usize, 0);
        image.extend_from_slice(file.bytes_at(segment.offsets.start));
    }
    image
}
