//! Fuzz targets. Each gives any bytes to one family of parsers, and then to everything that uses their result.

mod binaries;
mod edited;
mod evidence;

/// Must return soon, without a panic, whatever the input.
pub type Target = fn(&[u8]);

/// The target of this name. Those that share a function differ in the inputs that they start from.
pub fn target(name: &str) -> Option<Target> {
    Some(match name {
        "text" | "records" => evidence::stream,
        "known-issues" => evidence::known_issues,
        "core" | "minidump" | "packed" => evidence::dump,
        "memory" | "hotspot" | "python" | "dotnet" | "openj9" => edited::dump,
        "module" => binaries::module,
        "instruction" => binaries::instruction,
        "audit" | "archive" => binaries::audit,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    /// Each file is named `TARGET.what-failed.zst`.
    #[test]
    fn inputs_that_once_failed_pass() {
        let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/regressions")).unwrap().map(Result::unwrap);
        let failing: Vec<String> = files
            .filter_map(|file| {
                let name = file.file_name().into_string().unwrap();
                let target = super::target(name.split('.').next().unwrap()).unwrap();
                let input = zstd::decode_all(&fs::read(file.path()).unwrap()[..]).unwrap();
                std::panic::catch_unwind(|| target(&input)).is_err().then_some(name)
            })
            .collect();
        assert!(failing.is_empty(), "{failing:#?}");
    }
}
