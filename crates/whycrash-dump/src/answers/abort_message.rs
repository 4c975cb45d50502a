//! The message with which glibc aborted.
//!
//! `__abort_msg` points at a mapping of its own that holds its size and then the text. It is found by that shape,
//! so neither the library's file nor a static program's symbols are needed.

use whycrash_model::{Crash, Fact, FaultCode, Observation};

use super::glibc;
use crate::Process;

const PAGE_SIZE: u64 = 4096;
const LARGEST_RECORD: u64 = 64 << 10;
const MOST_RECORDS: usize = 64;
const LONGEST_MESSAGE: usize = 1024;

pub(super) fn find(process: &Process, crash: &Crash) -> Option<Fact<Observation>> {
    let module = glibc::module(process).or_else(|| process.program())?;
    let words = glibc::variables(process, module).filter(|&word| word != 0 && word % PAGE_SIZE == 0);
    let message =
        words.filter_map(|word| record_at(process, word)).take(MOST_RECORDS).find_map(|record| text_of(&record))?;
    let observation = Observation::from_abort_message(&message).unwrap_or(Observation::LastWords { message });
    Some(Fact { value: observation, source: "core: glibc's abort message".into(), inferred: may_be_stale(crash) })
}

/// A program can survive an abort by jumping out of its handler, as test frameworks do, and the message stays.
/// After a fresh one, it is the C library that calls `abort`.
fn may_be_stale(crash: &Crash) -> bool {
    let is_from_outside = crash
        .fault
        .code
        .as_ref()
        .is_some_and(|code| matches!(code.value, FaultCode::Sent { sender } if sender != crash.process.id));
    let call = crash.frames().windows(2).rfind(|call| call[0].function.as_deref() == Some("abort"));
    is_from_outside || call.is_some_and(|call| call[0].module != call[1].module)
}

/// What follows the size, if `address` starts anonymous memory with a size in whole pages.
fn record_at(process: &Process, address: u64) -> Option<Vec<u8>> {
    process.mapping_at(address).filter(|mapping| mapping.path.is_none())?;
    let size =
        process.unsigned(address, 4).filter(|size| size % PAGE_SIZE == 0 && (1..=LARGEST_RECORD).contains(size))?;
    Some(process.dumped().bytes(address.checked_add(4)?, size as usize - 4))
}

fn text_of(record: &[u8]) -> Option<String> {
    let (text, padding) = record.split_at(memchr::memchr(0, record)?);
    // Every message of glibc's ends its line.
    let text = std::str::from_utf8(text).ok()?.strip_suffix('\n')?;
    let is_text = text.chars().all(|letter| !letter.is_control() || letter.is_whitespace());
    (is_text && padding.iter().all(|&byte| byte == 0)).then(|| text.trim().chars().take(LONGEST_MESSAGE).collect())
}
