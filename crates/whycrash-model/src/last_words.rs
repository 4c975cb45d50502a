//! The messages with which C and C++ libraries abort. They reach us in logs, and in the memory of a dump.

use crate::Observation;

/// How the messages of glibc's `malloc_printerr`, and of other allocators, begin.
const ALLOCATOR_OPENINGS: &[&str] = &[
    "free(): ",
    "malloc(): ",
    "realloc(): ",
    "malloc_consolidate(): ",
    "munmap_chunk(): ",
    "mremap_chunk(): ",
    "int_mallinfo(): ",
    "tcache_thread_shutdown(): ",
    "malloc_check_get_size: ",
    "double free or corruption",
    "corrupted size vs. prev_size",
    "corrupted double-linked list",
    "invalid fastbin entry (free)",
    "break adjusted to free malloc space",
    "Attempt to free invalid pointer",
    "Scudo ERROR: ",
    "pointer being freed was not allocated",
    "pointer being realloc'd was not allocated",
    "Incorrect checksum for freed object",
    "incorrect checksum for freed object",
    "Heap corruption detected",
    "BUG IN CLIENT OF LIBMALLOC",
];

impl Observation {
    /// Types a message of a C or C++ library, wherever in `line` it starts. `None` if it is no such message.
    pub fn from_abort_message(line: &str) -> Option<Self> {
        let line = line.trim();
        let message = |text: &str| text.to_owned();
        if let Some(start) = ALLOCATOR_OPENINGS.iter().filter_map(|opening| line.find(opening)).min() {
            Some(Self::AllocatorComplaint { message: message(&line[start..]) })
        } else if line.contains("stack smashing detected") || line.contains("stack corruption detected") {
            Some(Self::StackCookieDamaged { message: message(line) })
        } else if line.contains("buffer overflow detected") || line.contains("FORTIFY: ") && line.contains("prevented")
        {
            Some(Self::BufferCheckFailed { message: message(line) })
        } else if let Some(type_name) = thrown_type(line) {
            Some(Self::UncaughtException { type_name: Some(message(type_name)), message: None })
        } else if is_assertion(line) && line.contains("malloc.c:") || line.contains("malloc assertion failure") {
            Some(Self::AllocatorComplaint { message: message(line) })
        } else if is_assertion(line) {
            Some(Self::CheckFailed { message: message(line), location: source_location(line) })
        } else {
            None
        }
    }
}

/// The type in libstdc++'s or libc++abi's terminate message.
fn thrown_type(line: &str) -> Option<&str> {
    if let Some((_, quoted)) = line.split_once("terminate called after throwing an instance of ") {
        return Some(quoted.trim_matches(['\'', '"', '`', ' ']));
    }
    let (_, rest) = line.split_once("terminating ")?.1.split_once("uncaught exception of type ")?;
    Some(rest.split(": ").next().unwrap_or(rest))
}

/// glibc, libstdc++ and bionic write `Assertion 'x' failed`; musl, macOS and Windows write `Assertion failed: x`.
fn is_assertion(line: &str) -> bool {
    let quoted = ["Assertion `", "Assertion '", "Assertion \"", "assertion \""];
    quoted.iter().any(|opening| line.split_once(opening).is_some_and(|(_, rest)| rest.contains(" failed")))
        || line.contains("Assertion failed: ")
        || line.contains("Fatal glibc error: ")
}

/// The first `file.ext:123` in a message.
fn source_location(line: &str) -> Option<String> {
    line.split_whitespace().map(|word| word.trim_end_matches([':', ','])).find_map(|word| {
        let (file, number) = word.rsplit_once(':')?;
        (file.contains('.') && number.parse::<u32>().is_ok()).then(|| word.to_owned())
    })
}
