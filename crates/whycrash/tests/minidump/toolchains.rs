//! Modules that clang and lld build for other systems, inside dumps that are put together here.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use whycrash_binary::{Bytes, FoundFile, ObjectFile};

use crate::builder::{BASE, Builder, MACOS, Processor, STACK, WINDOWS, frames};
use crate::support::{cached, explain, run_tool, test_file};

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

/// The offset just after the first instruction of `function` whose text holds `wanted`.
fn offset_after(program: &Path, function: &str, wanted: &str) -> u64 {
    let file = ObjectFile::parse(&FoundFile { path: program.into(), bytes: Bytes::open(program).unwrap() }).remove(0);
    let listing =
        String::from_utf8(run_tool(Command::new("llvm-objdump").arg("-dr").arg(program.with_extension("o")))).unwrap();
    let lines = listing.lines().skip_while(|line| !line.ends_with(&format!("<_{function}>:"))).skip(1);
    let mut instructions = lines.filter(|line| !line.starts_with('\t')).skip_while(|line| !line.contains(wanted));
    let address = instructions.nth(1).unwrap().split(':').next().unwrap().trim();
    file.section_offsets(".text").unwrap().start + u64::from_str_radix(address, 16).unwrap()
}

fn line_of(text: &str) -> usize {
    include_str!("programs/frames.c").lines().position(|line| line.contains(text)).unwrap() + 1
}

/// The frames of a dump, with only this one of the module's files.
fn frames_with_only(dump: Builder, debug_file: &Path) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    frames(&explain(&dump.write(folder.path()), &["--symbols", debug_file.to_str().unwrap()]))
}

#[test]
#[ignore = "needs clang, lld and llvm"]
fn a_dsym_names_the_frames_of_an_arm64_dump() {
    let program = build_frames("arm64-apple-macos11", &["-O2", "-fno-omit-frame-pointer"]);
    let file = ObjectFile::parse(&FoundFile { path: program.clone(), bytes: Bytes::open(&program).unwrap() }).remove(0);
    let mut guid = hex::decode(file.build_id().unwrap()).unwrap();
    [0..4, 4..6, 6..8].into_iter().for_each(|field| guid[field].reverse());
    let record = [b"RSDS".as_slice(), &guid, &[0; 4], b"frames\0"].concat();

    // `leaf` comes first.
    let pc = BASE + file.section_offsets(".text").unwrap().start;
    let [link, outer] =
        ["one_saved_register", "large_frame"].map(|caller| BASE + offset_after(&program, caller, "\tbl\t"));
    let dump = Builder::new(MACOS, Processor::Arm64, pc).context_field(248, link).frame_pointer(STACK + 16);
    let dump = dump.module_with("/Applications/frames", BASE, (0, 0x1_0000), &record).stack(&[0, 0, 0, outer]);
    let found = frames_with_only(dump.exception(1, 1, 0, &[]), &program.with_extension("dSYM"));
    let lines =
        [("leaf", "return value + 1"), ("one_saved_register", "Number one_saved"), ("large_frame", "= one_saved")];
    assert_eq!(found, lines.map(|(function, text)| format!("{function} frames.c:{}", line_of(text))));
}

#[test]
#[ignore = "needs clang, lld and llvm"]
fn the_frame_data_of_a_pdb_unwinds_x86_without_frame_pointers() {
    let program = build_frames("i686-pc-windows-msvc", &["-O2", "-fomit-frame-pointer", "-msse2"]);
    let file = fs::read(&program).unwrap();
    let record = &file[file.windows(4).position(|bytes| bytes == b"RSDS").unwrap()..][..24];
    let pc = BASE + offset_after(&program, "leaf", "\tmov");
    let [inner, outer] =
        ["one_saved_register", "large_frame"].map(|caller| BASE + offset_after(&program, caller, "\tcall"));

    // Two words of arguments, then the two registers that the caller saved: one of them holds a stale return address.
    let stack = [inner, 5, 0, inner, 0, outer];
    let dump = Builder::new(WINDOWS, Processor::X86, pc).stack(&stack);
    let dump = dump.module_with("C:\\frames.dll", BASE, (0, 0x1_0000), &[record, b"frames.pdb\0"].concat());
    let found = frames_with_only(dump.exception(0xc000_0005, 0, pc, &[0, 0]), &program.with_extension("pdb"));
    let functions: Vec<_> = found.iter().map(|frame| frame.split(' ').next().unwrap()).collect();
    assert_eq!(functions, ["leaf", "one_saved_register", "large_frame"]);
}
