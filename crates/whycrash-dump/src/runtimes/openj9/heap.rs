//! Which object covers an address (`GCHeapRegionIterator.java`, `GCObjectHeapIteratorAddressOrderedList_V1.java`).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;
use whycrash_model::{Activity, AddressRange, Fact};

use super::objects::{ObjectModel, Shape};
use super::threads::VmThread;
use crate::runtimes::ManagedPlace;
use crate::runtimes::pointer::Pointer;

const MOST_REGIONS: usize = 1 << 17;
/// Objects and holes that are walked in all. Past that, the nearest header is searched for.
const MOST_STEPS: usize = 1 << 22;
/// How far apart a walk leaves the boundaries from which later walks start.
const BOUNDARY_SPACING: u64 = 1 << 16;

pub(super) struct Heap {
    model: ObjectModel,
    /// Those in which objects lie end to end.
    regions: Vec<AddressRange>,
    /// The end of each unused allocation buffer, by its start.
    unused: BTreeMap<u64, u64>,
    /// A collector leaves stale objects in places that only it knows of.
    is_collecting: bool,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    boundaries: BTreeSet<u64>,
    shapes: FxHashMap<u64, Option<Shape>>,
    steps: usize,
}

impl Heap {
    pub fn read(vm: Pointer) -> Option<Self> {
        let buffers = VmThread::all(vm).flat_map(VmThread::unused_buffers);
        Some(Self {
            model: ObjectModel::read(vm)?,
            regions: regions(vm)?,
            unused: buffers.map(|buffer| (buffer.start, buffer.end)).collect(),
            is_collecting: VmThread::all(vm).any(|thread| thread.activity() == Some(Activity::Gc)),
            progress: Mutex::default(),
        })
    }

    /// An object is stated if a walk from the start of its region reached it, and inferred if only its header was found.
    pub fn locate(&self, place: Pointer) -> Option<ManagedPlace> {
        let region = *self.regions.iter().find(|region| region.contains(place.address))?;
        let (object, source, inferred) = match self.walk(place, region) {
            Some((_, false)) => return Some(ManagedPlace::Region("free space on the Java heap".into())),
            Some((start, true)) => (self.model.describe(start), "core: a walk of the Java heap", self.is_collecting),
            None => {
                let object = place.enclosing_object(region, |header| self.model.describe(header));
                (object, "core: the nearest object header on the Java heap", true)
            }
        };
        let object = object.map(|value| ManagedPlace::Object(Fact { value, source: source.into(), inferred }));
        Some(object.unwrap_or_else(|| ManagedPlace::Region("the Java heap".into())))
    }

    /// The start of the entry that covers `place`, and whether it is an object. Nothing if the walk breaks down.
    fn walk<'a>(&self, place: Pointer<'a>, region: AddressRange) -> Option<(Pointer<'a>, bool)> {
        let mut progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        let Progress { boundaries, shapes, steps } = &mut *progress;
        let mut entry = place.at(*boundaries.range(region.start..=place.address).next_back().unwrap_or(&region.start));
        while *steps < MOST_STEPS {
            *steps += 1;
            let (size, is_object) = match self.unused.get(&entry.address) {
                Some(end) => (end - entry.address, false),
                None => self
                    .model
                    .extent(entry, |class| *shapes.entry(class.address).or_insert_with(|| Shape::of(class)))?,
            };
            let end = entry.address.checked_add(size).filter(|end| *end <= region.end)?;
            if place.address < end {
                return Some((entry, is_object));
            }
            if end / BOUNDARY_SPACING != entry.address / BOUNDARY_SPACING {
                boundaries.insert(end);
            }
            entry = entry.at(end);
        }
        None
    }
}

/// The standard collectors keep their few regions in a list, and the others theirs in a table.
fn regions(vm: Pointer) -> Option<Vec<AddressRange>> {
    let manager = vm.pointer("J9JavaVM.gcExtensions")?.pointer("MM_GCExtensionsBase.heapRegionManager")?;
    let first = manager.pointer("MM_HeapRegionManager._auxRegionDescriptorList");
    let listed = std::iter::successors(first, |region| region.pointer("MM_HeapRegionDescriptor._nextRegion"));
    let table = manager.pointer("MM_HeapRegionManager._regionTable");
    let count = manager.field("MM_HeapRegionManager._tableRegionCount")?.word()?;
    let size = manager.field("MM_HeapRegionManager._tableDescriptorSize")?.word()?;
    let tabled = (0..count).map_while(|index| Some(table?.element(index, size)));
    let walkable = ["ADDRESS_ORDERED", "ADDRESS_ORDERED_MARKED", "BUMP_ALLOCATED", "BUMP_ALLOCATED_MARKED"];
    let walkable = walkable.map(|name| vm.layouts.value(&format!("MM_HeapRegionDescriptor$RegionType.{name}")));
    let range = |region: Pointer| {
        let kind = region.field("MM_HeapRegionDescriptor._regionType")?.unsigned(4)?;
        let start = region.pointer("MM_HeapRegionDescriptor._lowAddress").filter(|_| walkable.contains(&Some(kind)))?;
        let size = region.pointer("MM_HeapRegionDescriptor._highAddress")?.address.checked_sub(start.address)?;
        let span = region.field("MM_HeapRegionDescriptor._regionsInSpan")?.word()?.max(1);
        Some(AddressRange::sized(start.address, size.checked_mul(span)?))
    };
    Some(listed.take(MOST_REGIONS).chain(tabled.take(MOST_REGIONS)).filter_map(range).collect())
}
