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
