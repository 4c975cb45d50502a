//! Finds the row of `.eh_frame` or `.debug_frame` for an offset.

use std::ops::Range;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    RunTimeEndian, UnwindContext, UnwindSection, Vendor,
};
use rustc_hash::FxHashMap;
use whycrash_isa::Arch;

use super::rule::{Application, Row};
use super::{Step, UnwindFrame, Unwinder};
use crate::section::SectionData;
use crate::{Bytes, ObjectFile};

type Slice<'a> = EndianSlice<'a, RunTimeEndian>;

/// One section of DWARF call frame information, in a file of any format.
pub(crate) struct CallFrameTable {
    file: Arc<ObjectFile>,
    is_debug_frame: bool,
    data: SectionData,
    header: Option<Bytes>,
    bases: BaseAddresses,
    /// Each entry's first address and position, sorted. Only made if the linker left no search table.
    entries: OnceLock<Vec<(u64, usize)>>,
    /// Recursion and thread pools pass through the same few places many times.
    rows: RwLock<FxHashMap<u64, Option<Arc<Row>>>>,
}

impl CallFrameTable {
    /// The file's `.eh_frame`, which is found through its header if there are no section headers.
    pub(crate) fn eh_frame(file: &Arc<ObjectFile>) -> Option<Self> {
        let header = file.section_bytes(".eh_frame_hdr");
        let bases = BaseAddresses::default()
            .set_eh_frame_hdr(file.section_address(".eh_frame_hdr").unwrap_or(0))
            .set_text(file.section_address(".text").unwrap_or(0))
            .set_got(file.section_address(".got").unwrap_or(0));
        let through_header = || {
            let header = EhFrameHdr::new(header.as_ref()?, file.endian()).parse(&bases, file.address_size()).ok()?;
            let address = header.eh_frame_ptr().direct().ok()?;
            Some((address, SectionData::Plain(file.shared_bytes_at(address.checked_sub(file.link_base())?)?)))
        };
        let (address, data) =
            file.section_address(".eh_frame").zip(file.section_data(".eh_frame")).or_else(through_header)?;
        Some(Self { header, bases: bases.set_eh_frame(address), ..Self::new(file, false, data) })
    }

    /// The file's `.debug_frame`.
    pub(crate) fn debug_frame(file: &Arc<ObjectFile>) -> Option<Self> {
        Some(Self::new(file, true, file.section_data(".debug_frame")?))
    }

    fn new(file: &Arc<ObjectFile>, is_debug_frame: bool, data: SectionData) -> Self {
        let (bases, entries, rows) = Default::default();
        Self { file: Arc::clone(file), is_debug_frame, data, header: None, bases, entries, rows }
    }

    fn slice(&self) -> Slice<'_> {
        EndianSlice::new(self.data.whole(), self.file.endian())
    }

    fn vendor(&self) -> Vendor {
        if self.file.arch() == Some(Arch::Aarch64) { Vendor::AArch64 } else { Vendor::Default }
    }

    fn as_eh_frame(&self) -> EhFrame<Slice<'_>> {
        let mut section = EhFrame::from(self.slice());
        section.set_address_size(self.file.address_size());
        section.set_vendor(self.vendor());
        section
    }

    fn as_debug_frame(&self) -> DebugFrame<Slice<'_>> {
        let mut section = DebugFrame::from(self.slice());
        section.set_address_size(self.file.address_size());
        section.set_vendor(self.vendor());
        section
    }

    fn row(&self, offset: u64) -> Option<Arc<Row>> {
        if let Some(row) = self.rows.read().unwrap_or_else(PoisonError::into_inner).get(&offset) {
            return row.clone();
        }
        let address = self.file.link_base().checked_add(offset)?;
        let row = if self.is_debug_frame {
            self.row_in(&self.as_debug_frame(), address)
        } else {
            self.row_in(&self.as_eh_frame(), address)
        };
        self.rows.write().unwrap_or_else(PoisonError::into_inner).entry(offset).or_insert(row.map(Arc::new)).clone()
    }

    fn row_in<'a, S: UnwindSection<Slice<'a>>>(&self, section: &S, address: u64) -> Option<Row> {
        let entry = self.entry(section, address)?;
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(section, &self.bases, &mut context, address).ok()?;
        Some(Row {
            frame_address: row.cfa().clone(),
            registers: row.registers().cloned().collect(),
            return_address: entry.cie().return_address_register(),
            is_signal_trampoline: entry.is_signal_trampoline(),
            encoding: entry.cie().encoding(),
        })
    }

    fn entry<'a, S: UnwindSection<Slice<'a>>>(
        &self,
        section: &S,
        address: u64,
    ) -> Option<FrameDescriptionEntry<Slice<'a>>> {
        let position = self.position_by_header(address).or_else(|| {
            let entries = self.entries.get_or_init(|| self.list_entries(section));
            Some(entries[..entries.partition_point(|(start, _)| *start <= address)].last()?.1)
        })?;
        let entry = section.fde_from_offset(&self.bases, position.into(), S::cie_from_offset).ok()?;
        entry.contains(address).then_some(entry)
    }

    fn position_by_header(&self, address: u64) -> Option<usize> {
        let header = EhFrameHdr::new(self.header.as_ref()?, self.file.endian());
        let header = header.parse(&self.bases, self.file.address_size()).ok()?;
        let entry = header.table()?.lookup(address, &self.bases).ok()?.direct().ok()?;
        usize::try_from(entry.checked_sub(self.bases.eh_frame.section?)?).ok()
    }

    fn list_entries<'a, S: UnwindSection<Slice<'a>>>(&self, section: &S) -> Vec<(u64, usize)> {
        let mut listed = Vec::new();
        let mut entries = section.entries(&self.bases);
        while let Ok(Some(entry)) = entries.next() {
            // The linker leaves the entries of discarded functions at address zero.
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(S::cie_from_offset)
                && entry.len() > 0
                && entry.initial_address() > 0
            {
                listed.push((entry.initial_address(), entry.offset()));
            }
        }
        listed.sort_unstable();
        listed
    }
}

impl Unwinder for CallFrameTable {
    fn step(&self, frame: &UnwindFrame<'_>) -> Option<Step> {
        let row = self.row(frame.offset)?;
        Application { row: &row, section: self.slice(), frame, bias: frame.base.wrapping_sub(self.file.link_base()) }
            .step()
    }

    fn function_at(&self, offset: u64) -> Option<Range<u64>> {
        let address = self.file.link_base().checked_add(offset)?;
        let entry = if self.is_debug_frame {
            self.entry(&self.as_debug_frame(), address)
        } else {
            self.entry(&self.as_eh_frame(), address)
        }?;
        Some(entry.initial_address().checked_sub(self.file.link_base())?..entry.end_address() - self.file.link_base())
    }

    fn frame_address_at(&self, offset: u64) -> Option<(u16, i64)> {
        match self.row(offset)?.frame_address {
            CfaRule::RegisterAndOffset { register, offset } => Some((register.0, offset)),
            CfaRule::Expression(_) => None,
        }
    }
}
