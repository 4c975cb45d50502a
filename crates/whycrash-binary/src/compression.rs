//! Recognises and streams zstd, lz4, xz and gzip, within limits that a crafted file cannot lift.

use std::fmt;
use std::io::{self, BufRead, Read};

/// The most memory that a stream may ask for its window: that of `zstd --long` and `zstd --ultra -22`.
pub const LARGEST_WINDOW: u32 = 128 << 20;

/// The bytes that [`Compression::sniff`] needs to see.
pub const MAGIC_LENGTH: usize = 6;

/// A compression format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// Zstandard frames.
    Zstd,
    /// LZ4 frames.
    Lz4,
    /// xz streams.
    Xz,
    /// gzip members.
    Gzip,
}

impl Compression {
    /// The format of the data that starts with `head`, if it is compressed.
    pub fn sniff(head: &[u8]) -> Option<Self> {
        match head {
            // pzstd starts with a skippable frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [0x04, 0x22, 0x4d, 0x18, ..] | [0x02, 0x21, 0x4c, 0x18, ..] => Some(Self::Lz4),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            [0x1f, 0x8b, 0x08, ..] => Some(Self::Gzip),
            _ => None,
        }
    }

    /// Streams what `input` decompresses to, through all its frames or members.
    ///
    /// Reading fails with [`io::ErrorKind::FileTooLarge`] once there is more than `limit` bytes. A stream that is cut
    /// short or damaged gives what precedes the damage, and then an error.
    pub fn decoder<'a, R: BufRead + 'a>(self, input: R, limit: u64) -> io::Result<Decoder<'a, R>> {
        let stream = match self {
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input)?;
                decoder.window_log_max(LARGEST_WINDOW.ilog2())?;
                Stream::Zstd(decoder)
            }
            Self::Lz4 => Stream::Lz4(Box::new(lz4_flex::frame::FrameDecoder::new(input))),
            Self::Xz => Stream::Xz(Box::new(lzma_rust2::XzReader::new_mem_limit(input, true, LARGEST_WINDOW >> 10))),
            Self::Gzip => Stream::Gzip(Box::new(flate2::bufread::MultiGzDecoder::new(input))),
        };
        Ok(Decoder { stream, limit, produced: 0 })
    }

    /// All that `input` decompresses to, if that is at most `limit` bytes.
    pub fn decompress(self, input: &[u8], limit: u64) -> io::Result<Vec<u8>> {
        let mut output = Vec::new();
        self.decoder(input, limit)?.read_to_end(&mut output)?;
        Ok(output)
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Zstd => "zstd",
            Self::Lz4 => "lz4",
            Self::Xz => "xz",
            Self::Gzip => "gzip",
        })
    }
}

/// A stream of decompressed bytes, from [`Compression::decoder`].
pub struct Decoder<'a, R: BufRead> {
    stream: Stream<'a, R>,
    limit: u64,
    produced: u64,
}

enum Stream<'a, R: BufRead> {
    Zstd(zstd::Decoder<'a, R>),
    Lz4(Box<lz4_flex::frame::FrameDecoder<R>>),
    Xz(Box<lzma_rust2::XzReader<R>>),
    Gzip(Box<flate2::bufread::MultiGzDecoder<R>>),
}

impl<R: BufRead> Read for Decoder<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match &mut self.stream {
            Stream::Zstd(decoder) => decoder.read(buffer)?,
            Stream::Lz4(decoder) => read_across_frames(decoder, buffer)?,
            Stream::Xz(decoder) => decoder.read(buffer)?,
            Stream::Gzip(decoder) => decoder.read(buffer)?,
        };
        self.produced = self.produced.saturating_add(count as u64);
        if self.produced > self.limit {
            let message = format!("it decompresses to more than the limit of {} bytes", self.limit);
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        Ok(count)
    }
}

/// The lz4 decoder reports the end of each frame as the end of the data.
fn read_across_frames<R: BufRead>(
    decoder: &mut lz4_flex::frame::FrameDecoder<R>,
    buffer: &mut [u8],
) -> io::Result<usize> {
    loop {
        let count = decoder.read(buffer)?;
        if count > 0 || buffer.is_empty() || decoder.get_mut().fill_buf()?.is_empty() {
            return Ok(count);
        }
    }
}
