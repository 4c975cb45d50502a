//! The layout of PE and Mach-O files.

use object::read::macho::{FatArch, MachOFatFile32, MachOFatFile64};
use object::read::pe::{ImageNtHeaders, ImageOptionalHeader};
use object::{Architecture, File, LittleEndian, Object, ObjectSection, ObjectSegment};
use whycrash_isa::Arch;

use super::{Format, Layout, Section, Segment, sized};
use crate::Bytes;

/// No universal file holds more architectures.
const MOST_SLICES: usize = 16;

pub(super) fn layouts(bytes: &Bytes) -> Vec<(Bytes, Layout)> {
    let slices = if let Ok(universal) = MachOFatFile32::parse(&**bytes) {
        slices(bytes, universal.arches())
    } else if let Ok(universal) = MachOFatFile64::parse(&**bytes) {
        slices(bytes, universal.arches())
    } else {
        vec![bytes.clone()]
    };
    slices.into_iter().filter_map(|slice| layout(&slice).map(|layout| (slice, layout))).collect()
}

fn slices(bytes: &Bytes, arches: &[impl FatArch]) -> Vec<Bytes> {
    arches.iter().take(MOST_SLICES).map(FatArch::file_range).map(|(start, size)| bytes.part(start, size)).collect()
}

fn layout(bytes: &[u8]) -> Option<Layout> {
    let file = File::parse(bytes).ok()?;
    let (format, build_id, link_base) = match &file {
        File::Pe32(pe) => (Format::Pe, Some(code_id(pe.nt_headers())), file.relative_address_base()),
        File::Pe64(pe) => (Format::Pe, Some(code_id(pe.nt_headers())), file.relative_address_base()),
        File::MachO32(_) | File::MachO64(_) => {
            let text = file.segments().find(|segment| segment.name() == Ok(Some("__TEXT")));
            (Format::MachO, file.mach_uuid().ok().flatten().map(hex::encode), text.map_or(0, |text| text.address()))
        }
        _ => return None,
    };
    let segments = file.segments().filter_map(|segment| {
        let (start, size) = segment.file_range();
        Some(Segment {
            offsets: sized(segment.address().checked_sub(link_base)?, segment.size()),
            file_range: sized(start, size),
            writable: segment.permissions().writable(),
            executable: segment.permissions().executable(),
        })
    });
    let sections = file.sections().filter_map(|section| {
        Some(Section::new(section.name_bytes().ok()?, section.address(), section.compressed_file_range().ok()?))
    });
    Some(Layout {
        format,
        arch: arch(file.architecture()),
        is_big_endian: !file.is_little_endian(),
        is_64_bit: file.is_64(),
        build_id,
        link_base,
        entry_address: file.entry(),
        segments: segments.collect(),
        sections: sections.collect(),
        header_size: 0,
    })
}

/// The key under which symbol stores keep an image.
fn code_id(headers: &impl ImageNtHeaders) -> String {
    let time = headers.file_header().time_date_stamp.get(LittleEndian);
    format!("{time:08x}{:x}", headers.optional_header().size_of_image())
}

fn arch(architecture: Architecture) -> Option<Arch> {
    match architecture {
        Architecture::X86_64 => Some(Arch::X86_64),
        Architecture::I386 => Some(Arch::X86),
        Architecture::Aarch64 => Some(Arch::Aarch64),
        Architecture::Arm => Some(Arch::Arm),
        _ => None,
    }
}
