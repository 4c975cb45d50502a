//! What paths, banners and addresses say about the architecture and the operating system.

use whycrash_model::{Access, Arch, Os};

use super::scan::Scan;

const ARCH_NAMES: [&str; 11] =
    ["x86_64", "x86-64", "amd64", "aarch64", "arm64", "ppc64le", "powerpc64le", "riscv64", "s390x", "x64", "AArch64"];

/// The architecture that a path or banner names.
pub(crate) fn arch_in(text: &str) -> Option<Arch> {
    if text.contains("-linux-") {
        let triples =
            [("arm-linux-", Arch::Arm), ("armv7l-", Arch::Arm), ("i386-linux-", Arch::X86), ("i686-", Arch::X86)];
        if let Some((_, arch)) = triples.into_iter().find(|(start, _)| text.contains(start)) {
            return Some(arch);
        }
    }
    if !text.contains("64") && !text.contains("s390x") {
        return None;
    }
    let is_word = |start: usize, name: &str| {
        let is_part = |next: char| next.is_ascii_alphanumeric();
        !text[..start].ends_with(is_part) && !text[start + name.len()..].starts_with(is_part)
    };
    let mut names = ARCH_NAMES.into_iter().filter(|name| text.contains(name));
    names.find(|name| text.match_indices(name).any(|(start, _)| is_word(start, name))).and_then(Arch::from_name)
}

/// The operating system that a name or banner starts with.
pub(crate) fn os_named(name: &str) -> Option<Os> {
    const NAMES: [(&str, Os); 11] = [
        ("linux", Os::Linux),
        ("android", Os::Android),
        ("win", Os::Windows),
        ("mac", Os::Macos),
        ("osx", Os::Macos),
        ("darwin", Os::Macos),
        ("bsd", Os::Macos),
        ("freebsd", Os::Freebsd),
        ("aix", Os::Aix),
        ("z/os", Os::Zos),
        ("zos", Os::Zos),
    ];
    let name = name.split_word().0.to_ascii_lowercase();
    NAMES.iter().find(|(known, _)| name.starts_with(known)).map(|row| row.1)
}

/// The operating system whose libraries are named like this.
pub(crate) fn os_of_module(name: &str) -> Option<Os> {
    let name = name.to_ascii_lowercase();
    if name.ends_with(".dll") || name.ends_with(".exe") {
        Some(Os::Windows)
    } else if name.ends_with(".dylib") {
        Some(Os::Macos)
    } else {
        name.starts_with_any(&["libc.so.6", "libc-2.", "ld-linux", "ld-musl", "libpthread.so.0"]).then_some(Os::Linux)
    }
}

/// The architecture on which Linux loads programs and libraries at this address, where only one does.
pub(crate) fn arch_of_address(address: u64) -> Option<Arch> {
    match address >> 32 {
        // POWER and RISC-V share the top of this range, but have no instructions at odd addresses.
        0x7f00..=0x7ffb | 0x5556..=0x56ff => Some(Arch::X86_64),
        0x5555..=0x7fff if address % 2 == 1 => Some(Arch::X86_64),
        0xaaaa | 0xffff if address.is_multiple_of(4) => Some(Arch::Aarch64),
        _ => None,
    }
}

/// The access that an x86 page fault's error code describes.
pub(crate) fn x86_access(error: u64) -> Access {
    match (error & 0x10, error & 0x2) {
        (0, 0) => Access::Read,
        (0, _) => Access::Write,
        _ => Access::Execute,
    }
}

/// The access that an aarch64 exception syndrome describes, if it is that of an abort.
pub(crate) fn arm_access(syndrome: u64) -> Option<Access> {
    match ((syndrome >> 26) & 0x3f, syndrome & 0x40) {
        // The second is a pc that is not aligned.
        (0x20 | 0x22, _) => Some(Access::Execute),
        (0x24, 0) => Some(Access::Read),
        (0x24, _) => Some(Access::Write),
        _ => None,
    }
}
