//! Methods that the JIT compiled. The word before each points to its `RealCodeHeader`.

use crate::runtimes::pointer::Pointer;

/// How far back a method's start is looked for where no map of the code is described.
const LONGEST_METHOD: u64 = 1 << 18;
const MOST_FRAGMENTS: usize = 1024;
const MOST_FUNCTIONS: u64 = 4096;
/// A nibble of the map of method starts covers 32 bytes of code, and a 32-bit unit has 8.
const BYTES_PER_NIBBLE: u64 = 32;
const BYTES_PER_UNIT: u64 = 8 * BYTES_PER_NIBBLE;

pub(super) struct GeneratedMethod<'a> {
    pub start: u64,
    /// Its `MethodDesc`.
    pub description: Option<Pointer<'a>>,
    /// On x86-64, the start and `UNWIND_INFO` of the body or exception handler that was asked for.
    pub function: Option<(u64, Pointer<'a>)>,
}

/// The method around `code`.
pub(super) fn method_at(code: Pointer, is_x86_64: bool) -> Option<GeneratedMethod> {
    let read = |start: u64| {
        let header = code.at(start).slot(-1).follow()?;
        let function = is_x86_64.then(|| function_at(header, start, code.address));
        let description = header.pointer("RealCodeHeader.MethodDesc");
        (!matches!(function, Some(None))).then(|| GeneratedMethod { start, description, function: function.flatten() })
    };
    if code.layouts.value("contract.ExecutionManager") == Some(2) {
        return read(mapped_start(code)?);
    }
    // Only the unwind records of x86-64 can confirm that a word is a header's address.
    let lowest = code.address.saturating_sub(LONGEST_METHOD);
    let may_search = is_x86_64 && code.layouts.allow_read(LONGEST_METHOD as usize);
    may_search.then(|| code.search_back(lowest, |word| read(word.slot(1).address)))?
}

/// Records give offsets from the base of the code heap, and the first is the method's own.
fn function_at(header: Pointer, start: u64, pc: u64) -> Option<(u64, Pointer)> {
    let count = header.field("RealCodeHeader.NumUnwindInfos")?.unsigned(4).filter(|count| *count <= MOST_FUNCTIONS)?;
    let records = header.field("RealCodeHeader.UnwindInfos")?;
    let cell = |record: u64, column: u64| records.element(record * 3 + column, 4).unsigned(4);
    let base = start.checked_sub(cell(0, 0)?).filter(|base| base % 4096 == 0)?;
    let offset = pc.checked_sub(base)?;
    let record = (0..count).find(|record| cell(*record, 0) <= Some(offset) && Some(offset) < cell(*record, 1))?;
    Some((base + cell(record, 0)?, header.at(base).plus(cell(record, 2)?)))
}

/// Follows the `ExecutionManager` contract: a map of ranges, then the code heap's map of method starts.
fn mapped_start(code: Pointer) -> Option<u64> {
    const LEVELS: u32 = 5;
    const LOWEST_BIT: u32 = 17;
    // The lowest bit of a link marks code that can be unloaded.
    let follow = |link: Pointer| Some(code.at(link.word()? & !1)).filter(|target| target.address != 0);
    let mut node = code.global("ExecutionManagerCodeRangeMapAddress")?.field("RangeSectionMap.TopLevelData")?;
    for level in (0..LEVELS).rev() {
        node = follow(node.slot((code.address >> (LOWEST_BIT + 8 * level) & 0xff) as i64))?;
    }
    let fragments = std::iter::successors(Some(node), |fragment| follow(fragment.field("RangeSectionFragment.Next")?));
    let fragment = fragments.take(MOST_FRAGMENTS).find(|fragment| {
        let bound = |field| fragment.pointer(field).map(|bound| bound.address);
        (bound("RangeSectionFragment.RangeBegin")..bound("RangeSectionFragment.RangeEndOpen"))
            .contains(&Some(code.address))
    })?;
    let heap = fragment.pointer("RangeSectionFragment.RangeSection")?.pointer("RangeSection.HeapList")?;
    let (base, map) = (heap.pointer("CodeHeapListNode.MapBase")?, heap.pointer("CodeHeapListNode.HeaderMap")?);
    let unit = |index: u64| map.element(index, 4).unsigned(4);
    Some(base.plus(start_in_nibble_map(&unit, code.address.checked_sub(base.address)?)?).address)
}

/// A unit that one method covers whole holds that method's offset instead of nibbles, so two units always do.
fn start_in_nibble_map(unit_at: &dyn Fn(u64) -> Option<u64>, offset: u64) -> Option<u64> {
    let own = offset / BYTES_PER_UNIT;
    [Some(own), own.checked_sub(1)].into_iter().flatten().find_map(|index| {
        let unit = unit_at(index)?;
        if unit & 15 > 8 {
            return Some((unit & !15) + ((unit & 15) - 9) * 4);
        }
        let start = |nibble: u64| {
            let quarter = (unit >> (28 - 4 * nibble) & 15).checked_sub(1)?;
            Some(index * BYTES_PER_UNIT + nibble * BYTES_PER_NIBBLE + quarter * 4)
        };
        (0..8).rev().filter_map(start).find(|start| *start <= offset)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_nibble_map_gives_the_nearest_start_before_an_offset() {
        // Methods at 0x30 and 0xe4. The second covers the next unit, and ends in the one after.
        let units = [0x0500_0002, 0xe0 + 9 + 1, 0, 0];
        let start = |offset| super::start_in_nibble_map(&|index| units.get(index as usize).copied(), offset);
        let starts = [0x2f, 0x30, 0xe3, 0xe4, 0x180, 0x210, 0x310].map(start);
        assert_eq!(starts, [None, Some(0x30), Some(0x30), Some(0xe4), Some(0xe4), Some(0xe4), None]);
    }
}
