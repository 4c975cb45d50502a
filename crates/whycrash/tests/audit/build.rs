//! Builds programs and libraries from a few lines of C.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::support::{cached, run_tool, test_file};

pub const LIBRARY: &str = "-shared -fPIC";

/// Compiles each part with its own flags, after `programs/parts.h`, and links them with `flags`.
pub fn build_with(compiler: &str, flags: &str, parts: &[(&str, &str)]) -> PathBuf {
    let header = fs::read_to_string(test_file("audit/programs/parts.h")).unwrap();
    let folder = cached("audit", (compiler, flags, parts, &header), |folder| {
        let mut link = Command::new(compiler);
        for (index, (source, own_flags)) in parts.iter().enumerate() {
            let (path, object) = (folder.join(format!("part{index}.c")), folder.join(format!("part{index}.o")));
            fs::write(&path, format!("{header}\n#line 1\n{source}\n")).unwrap();
            let flags = flags.split_whitespace().chain(own_flags.split_whitespace());
            run_tool(Command::new(compiler).args(["-O2", "-w", "-c"]).args(flags).arg(path).arg("-o").arg(&object));
            link.arg(object);
        }
        run_tool(link.args(flags.split_whitespace()).arg("-o").arg(folder.join("built.exe")));
    });
    folder.join("built.exe")
}

/// Builds one part for the oldest x86-64, whatever the compiler's default is.
pub fn build(flags: &str, source: &str) -> PathBuf {
    build_with("cc", &format!("-march=x86-64 {flags}"), &[(source, "")])
}

/// A library whose constructor needs AVX2.
pub fn crashing_library() -> PathBuf {
    build(&format!("{LIBRARY} -g"), "CONSTRUCTOR set_up(void) { kernel(); word = 1; }")
}

/// A library that needs nothing.
pub fn plain_library() -> PathBuf {
    build(LIBRARY, "void api(void) { plain(); }")
}
