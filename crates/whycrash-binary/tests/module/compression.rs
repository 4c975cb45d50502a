use std::io::{ErrorKind, Read, Write};

use whycrash_binary::compression::Compression;

use crate::workshop::Workshop;

fn sample() -> Vec<u8> {
    (0..100_000_u32).flat_map(|number| (number.wrapping_mul(number) % 1000).to_le_bytes()).collect()
}

fn check(format: Compression, compressed: &[u8]) {
    let plain = sample();
    assert_eq!(Compression::sniff(compressed), Some(format));
    assert!(format.decompress(&compressed.repeat(2), 2 * plain.len() as u64).unwrap() == plain.repeat(2), "{format}");
    assert_eq!(format.decompress(compressed, plain.len() as u64 - 1).unwrap_err().kind(), ErrorKind::FileTooLarge);

    let mut survived = Vec::new();
    let cut = format.decoder(&compressed[..compressed.len() - 20], u64::MAX).unwrap().read_to_end(&mut survived);
    assert!(cut.is_err() && plain.starts_with(&survived), "{format}");
}

#[test]
fn joined_members_are_read_and_a_limit_or_cut_is_an_error() {
    check(Compression::Zstd, &zstd::encode_all(&*sample(), 1).unwrap());
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&sample()).unwrap();
    check(Compression::Gzip, &gzip.finish().unwrap());
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    lz4.write_all(&sample()).unwrap();
    check(Compression::Lz4, &lz4.finish().unwrap());
    assert_eq!(Compression::sniff(b"\x7fELF\x02\x01"), None);
}

#[test]
#[ignore = "needs xz"]
fn xz_is_read_at_its_highest_preset_and_refused_with_a_huge_window() {
    let workshop = Workshop::new();
    std::fs::write(workshop.path("plain"), sample()).unwrap();
    workshop.run("xz -9 <plain >usual; xz --lzma2=preset=0,dict=192MiB <plain >huge");
    check(Compression::Xz, &std::fs::read(workshop.path("usual")).unwrap());
    assert!(Compression::Xz.decompress(&std::fs::read(workshop.path("huge")).unwrap(), u64::MAX).is_err());
}
