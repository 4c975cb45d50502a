use object::Endianness;
use object::read::elf::{FileHeader, ProgramHeader};

use super::*;

/// Reads the head back with an independent parser.
fn check_round_trip<Elf: FileHeader<Endian = Endianness>>(arch: Arch, count: u64) {
    let permissions = Permissions { read: true, write: false, execute: true };
    let load =
        |index: u64| Load { range: AddressRange::sized(index << 13, 8192), permissions, dumped_size: index % 2 * 100 };
    let loads: Vec<Load> = (0..count).map(load).collect();
    let target = Target::from(arch);
    let notes = [
        Note { owner: "LINUX".into(), kind: 7, bytes: vec![1, 2, 3] },
        target.file_note(&[(loads[0].range, 8192, b"/a")]),
    ];
    let head = target.head(&notes, &loads);

    let header = Elf::parse(&*head.bytes).unwrap();
    let endian = header.endian().unwrap();
    assert_eq!((header.e_type(endian), header.is_big_endian()), (elf::ET_CORE, arch.is_big_endian()));
    let segments = header.program_headers(endian, &*head.bytes).unwrap();
    assert_eq!(segments.len(), loads.len() + 1);
    let read: Vec<_> = segments[0].notes(endian, &*head.bytes).unwrap().unwrap().map(Result::unwrap).collect();
    assert_eq!((read[0].name(), read[0].desc()), (&b"LINUX"[..], &[1, 2, 3][..]));
    assert_eq!(read[1].desc().len(), 5 * arch.pointer_size() + 3);
    let mut end = head.bytes.len() as u64;
    for ((segment, load), offset) in segments[1..].iter().zip(&loads).zip(head.offsets) {
        assert_eq!(offset, end.next_multiple_of(PAGE_SIZE));
        assert_eq!(segment.file_range(endian), (offset, load.dumped_size));
        assert_eq!(
            (segment.p_vaddr(endian).into(), segment.p_flags(endian)),
            (load.range.start, elf::PF_R | elf::PF_X)
        );
        end = offset + load.dumped_size;
    }
}

#[test]
fn every_class_and_byte_order_reads_back() {
    for arch in [Arch::X86_64, Arch::Aarch64, Arch::S390x, Arch::Ppc64le] {
        check_round_trip::<elf::FileHeader64<Endianness>>(arch, 5);
    }
    check_round_trip::<elf::FileHeader32<Endianness>>(Arch::X86, 5);
}

#[test]
fn more_mappings_than_the_header_can_count_read_back() {
    for count in [0xfffd, 0xfffe, 70_000] {
        check_round_trip::<elf::FileHeader64<Endianness>>(Arch::X86_64, count);
    }
}
