//! What `/proc` tells of a process. The id of any of its threads serves, also once the first has ended.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io::IoSliceMut;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use whycrash_model::{AddressRange, Permissions};

use super::{PAGE_SIZE, Pid};

/// One line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Area {
    pub range: AddressRange,
    pub permissions: Permissions,
    /// Whether stores reach the file.
    pub shared: bool,
    pub file_offset: u64,
    /// 0 if no file backs it.
    pub inode: u64,
    /// A path, a label such as `[stack]`, or nothing.
    pub name: PathBuf,
}

impl Area {
    /// Whether it is code that no file holds. A JIT may map its code twice, from a file in memory.
    pub fn is_generated_code(&self) -> bool {
        self.permissions.execute
            && (self.shared || self.inode == 0 && !self.name.as_os_str().as_bytes().starts_with(b"[v"))
    }

    /// Whether it is readable memory, and not a device's registers, which reading may change.
    pub fn is_plain(&self) -> bool {
        let name = self.name.as_os_str().as_bytes();
        let is_device =
            name.starts_with(b"/dev/") && !name.starts_with(b"/dev/shm/") && !name.starts_with(b"/dev/zero");
        let is_readable = self.permissions.read || self.permissions.execute && self.inode != 0;
        is_readable && !is_device && !name.starts_with(b"/sys/") && !name.starts_with(b"[vvar")
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = text()?.split_once('-')?;
        let (flags, offset, _device, inode) = (text()?, text()?, text()?, text()?);
        let [read, write, execute, shared] = ['r', 'w', 'x', 's'].map(|flag| flags.contains(flag));
        Some(Self {
            range: AddressRange { start: hex(start)?, end: hex(end)? },
            permissions: Permissions { read, write, execute },
            shared,
            file_offset: hex(offset)?,
            inode: inode.parse().ok()?,
            name: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
        })
    }
}

pub fn path(id: Pid, entry: &str) -> PathBuf {
    format!("/proc/{id}/{entry}").into()
}

/// Whether `/proc` is mounted, and numbers processes as our PID namespace does.
pub fn is_ours() -> bool {
    fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == std::process::id().to_string().as_str())
}

/// The mappings in the order of addresses. Empty if the process is gone, or has made itself undumpable.
pub fn areas(id: Pid) -> Vec<Area> {
    let listing = fs::read(path(id, "maps")).unwrap_or_default();
    listing.split(|byte| *byte == b'\n').filter_map(Area::parse).collect()
}

pub fn threads(process: Pid) -> Vec<Pid> {
    let entries = fs::read_dir(path(process, "task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// The name of a thread, or of the program for the first one.
pub fn name(id: Pid) -> Option<String> {
    Some(String::from_utf8_lossy(fs::read(path(id, "comm")).ok()?.trim_ascii_end()).into_owned())
}

/// A field of `/proc/ID/status`.
pub fn status(id: Pid, field: &str) -> Option<String> {
    let listing = fs::read(path(id, "status")).ok()?;
    let value = |line: &str| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned());
    String::from_utf8_lossy(&listing).lines().find_map(value)
}

/// Its id in its own PID namespace.
pub fn own_id(id: Pid) -> Option<Pid> {
    status(id, "NSpid")?.split_whitespace().last()?.parse().ok()
}

/// A set of signals or capabilities in `/proc/ID/status`, such as `SigPnd`.
pub fn bit_set(id: Pid, field: &str) -> u64 {
    status(id, field).and_then(|digits| u64::from_str_radix(&digits, 16).ok()).unwrap_or(0)
}

/// Whether it exists, and is more than an exit status that waits to be collected.
pub fn is_alive(id: Pid) -> bool {
    status(id, "State").is_some_and(|state| !state.starts_with(['Z', 'X'])) || threads(id).len() > 1
}

/// A path by which we reach the file that `thread` opens. `address` is that of its own path, in its memory.
pub fn opened_path(thread: Pid, folder: RawFd, address: u64) -> Option<PathBuf> {
    let mut bytes = [0; libc::PATH_MAX as usize];
    // A read that crosses into unmapped memory fails as a whole, but each piece is read on its own.
    let to_page_end = (PAGE_SIZE - address % PAGE_SIZE) as usize;
    let first = RemoteIoVec { base: address as usize, len: to_page_end };
    let second = RemoteIoVec { base: first.base.checked_add(to_page_end)?, len: bytes.len() - to_page_end };
    process_vm_readv(nix::unistd::Pid::from_raw(thread), &mut [IoSliceMut::new(&mut bytes)], &[first, second]).ok()?;
    let given = Path::new(OsStr::from_bytes(CStr::from_bytes_until_nul(&bytes).ok()?.to_bytes()));
    Some(match (given.strip_prefix("/"), folder) {
        (Ok(from_root), _) => path(thread, "root").join(from_root),
        (_, libc::AT_FDCWD) => path(thread, "cwd").join(given),
        _ => path(thread, &format!("fd/{folder}")).join(given),
    })
}

/// The memory of a process. It can be written where the process may only execute.
pub struct Memory(File);

impl Memory {
    pub fn open(id: Pid) -> Option<Self> {
        File::options().read(true).write(true).open(path(id, "mem")).ok().map(Self)
    }

    /// Fills `buffer` up to the first byte that is not mapped, and returns the number of bytes read.
    pub fn read_into(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.0.read_at(buffer, address).unwrap_or(0)
    }

    /// Up to `size` bytes, ending at the first that is not mapped.
    pub fn read(&self, address: u64, size: usize) -> Vec<u8> {
        let mut bytes = vec![0; size];
        let filled = self.read_into(address, &mut bytes);
        bytes.truncate(filled);
        bytes
    }

    pub fn array<const SIZE: usize>(&self, address: u64) -> Option<[u8; SIZE]> {
        let mut bytes = [0; SIZE];
        self.0.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_ne_bytes)
    }

    /// Whether all of `bytes` were written.
    pub fn write(&self, address: u64, bytes: &[u8]) -> bool {
        self.0.write_all_at(bytes, address).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_odd_bytes() {
        let area = Area::parse(b"7f00-8f00 r-xp 00002000 fe:01 77      /opt/my app/lib\xff.so").unwrap();
        assert_eq!(area.name.as_os_str().as_bytes(), b"/opt/my app/lib\xff.so");
        assert_eq!((area.range.size(), area.file_offset, area.inode), (0x1000, 0x2000, 77));
        assert!(area.permissions.execute && !area.permissions.write && !area.shared);
    }

    #[test]
    fn anonymous_memory_has_no_name() {
        let area = Area::parse(b"1000-2000 rw-s 00000000 00:00 0 ").unwrap();
        assert!(area.shared && area.name.as_os_str().is_empty());
    }
}
