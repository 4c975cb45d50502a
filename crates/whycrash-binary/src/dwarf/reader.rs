//! A gimli reader that inflates a compressed section only as far as it reads.

use std::borrow::Cow;
use std::fmt;

use gimli::{Error, ReaderOffsetId, Result, RunTimeEndian};

use crate::section::SectionData;

#[derive(Clone, Copy)]
pub(super) struct SectionReader<'a> {
    section: &'a SectionData,
    /// The bytes from `position` on that are known to be inflated. They never reach past `end`.
    ready: &'a [u8],
    position: usize,
    end: usize,
    endian: RunTimeEndian,
}

impl<'a> SectionReader<'a> {
    pub(super) fn new(section: &'a SectionData, endian: RunTimeEndian) -> Self {
        Self { section, ready: section.prefix(0), position: 0, end: section.len(), endian }
    }

    /// At least `wanted` bytes from the position on.
    #[cold]
    fn inflate(&self, wanted: usize) -> Result<&'a [u8]> {
        let prefix = self.section.prefix(self.position + wanted.min(self.end - self.position));
        let ready = prefix.get(self.position..self.end.min(prefix.len()));
        ready.filter(|ready| ready.len() >= wanted).ok_or(self.exhausted())
    }

    fn rest(&self) -> Result<&'a [u8]> {
        let length = self.end - self.position;
        if self.ready.len() == length { Ok(self.ready) } else { self.inflate(length) }
    }

    fn exhausted(&self) -> Error {
        Error::UnexpectedEof(ReaderOffsetId(self.position as u64))
    }
}

impl fmt::Debug for SectionReader<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.position..self.end).fmt(formatter)
    }
}

impl gimli::Reader for SectionReader<'_> {
    type Endian = RunTimeEndian;
    type Offset = usize;

    #[inline]
    fn endian(&self) -> RunTimeEndian {
        self.endian
    }

    #[inline]
    fn len(&self) -> usize {
        self.end - self.position
    }

    fn empty(&mut self) {
        (self.end, self.ready) = (self.position, &[]);
    }

    #[inline]
    fn truncate(&mut self, length: usize) -> Result<()> {
        if length > self.len() {
            return Err(self.exhausted());
        }
        self.end = self.position + length;
        self.ready = self.ready.get(..length).unwrap_or(self.ready);
        Ok(())
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.position.saturating_sub(base.position)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.position as u64)
    }

    fn lookup_offset_id(&self, id: ReaderOffsetId) -> Option<usize> {
        usize::try_from(id.0).ok().filter(|position| *position <= self.end)?.checked_sub(self.position)
    }

    #[inline]
    fn find(&self, byte: u8) -> Result<usize> {
        let (mut ready, mut searched) = (self.ready, 0);
        loop {
            if let Some(found) = memchr::memchr(byte, &ready[searched..]) {
                return Ok(searched + found);
            }
            searched = ready.len();
            ready = self.inflate(searched + 1)?;
        }
    }

    #[inline]
    fn skip(&mut self, length: usize) -> Result<()> {
        if length > self.len() {
            return Err(self.exhausted());
        }
        self.position += length;
        self.ready = self.ready.get(length..).unwrap_or_default();
        Ok(())
    }

    #[inline]
    fn split(&mut self, length: usize) -> Result<Self> {
        let mut head = *self;
        head.truncate(length)?;
        self.skip(length)?;
        Ok(head)
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        self.rest().map(Cow::Borrowed)
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        str::from_utf8(self.rest()?).map(Cow::Borrowed).map_err(|_| Error::BadUtf8)
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        self.rest().map(String::from_utf8_lossy)
    }

    #[inline(always)]
    fn read_slice(&mut self, buffer: &mut [u8]) -> Result<()> {
        if self.ready.len() < buffer.len() {
            self.ready = self.inflate(buffer.len())?;
        }
        let (head, rest) = self.ready.split_at(buffer.len());
        buffer.copy_from_slice(head);
        self.ready = rest;
        self.position += buffer.len();
        Ok(())
    }
}
