//! Lays out an OpenJ9 process after the VM's own source, with no code or table in common with the reader.
//!
//! Its structures have OpenJ9's names but offsets of their own, so only a reader that follows the blob can pass.

use super::core_file::{CoreFile, integers};

/// Each structure, its parent and its fields. Every field takes 16 bytes, in this order.
const STRUCTURES: &[(&str, Option<&str>, &str)] = &[
    ("J9RAS", None, "eyecatcher version pid vm crashInfo"),
    ("J9RASCrashInfo", None, "gpInfo failingThreadID failingThread"),
    ("J9JavaVM", None, "omrVM systemProperties mainThread gcExtensions"),
    ("OMR_VM", None, "_objectAlignmentInBytes _compressObjectReferences"),
    ("J9Pool", None, "puddleList elementsPerPuddle elementSize"),
    ("J9PoolPuddleList", None, "numElements nextPuddle"),
    ("J9PoolPuddle", None, "nextPuddle firstElementAddress"),
    ("J9VMSystemProperty", None, "value name"),
    ("J9VMThread", None, "linkNext omrVMThread osThread heapTop heapAlloc allocateThreadLocalHeap"),
    ("J9ModronThreadLocalHeap", None, "realHeapTop"),
    ("OMR_VMThread", None, "threadName vmState"),
    ("J9AbstractThread", None, "flags tid"),
    ("MM_GCExtensionsBase", None, "objectModel heapRegionManager"),
    ("MM_HeapRegionManager", None, "_regionTable _tableRegionCount _tableDescriptorSize _auxRegionDescriptorList"),
    ("MM_HeapRegionDescriptor", None, "_regionType _highAddress _lowAddress _regionsInSpan _nextRegion"),
    ("J9Class", None, "eyecatcher backfillOffset totalInstanceSize classDepthAndFlags romClass"),
    ("J9ArrayClass", Some("J9Class"), "arity leafComponentType"),
    ("J9ROMClass", None, "romSize className"),
    ("J9ROMArrayClass", Some("J9ROMClass"), "arrayShape"),
    ("J9UTF8", None, "length data"),
];
const FIELD_SIZE: u64 = 16;
const ADDRESS_ORDERED: u64 = 3;
const ARRAY_CLASS: u64 = 1 << 20;

pub const FAILING_THREAD: u64 = 70_659;
pub const PROCESS: u64 = 70_573;
pub const COLLECTOR_BASE: u64 = 0x7f4f_a9b8_a000;

/// How a release and its options lay out objects.
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    pub compressed: bool,
    /// Whether an array's header ends with the address of its elements.
    pub data_address: bool,
    /// Whether regions are in a table, as under the balanced collector, or in a list.
    pub region_table: bool,
}

pub struct Vm {
    pub core: CoreFile,
    variant: Variant,
    free: u64,
    anchor: u64,
    vm: u64,
    failing_thread: u64,
    /// Where the next object goes.
    pub heap_end: u64,
}

fn fields(structure: &str) -> Vec<&'static str> {
    let (_, parent, own) = STRUCTURES.iter().find(|row| row.0 == structure).unwrap();
    parent.map_or(Vec::new(), fields).into_iter().chain(own.split(' ')).collect()
}

fn offset(structure: &str, field: &str) -> u64 {
    fields(structure).iter().position(|name| *name == field).unwrap() as u64 * FIELD_SIZE
}

impl Vm {
    /// A VM of two threads, whose heap has one region.
    pub fn new(variant: Variant, heap: std::ops::Range<u64>) -> Self {
        let mut core = CoreFile::default();
        // The VM dumps core from a forked child, which aborts.
        (core.thread, core.signal, core.pc, core.sp) = (70_700, 6, 0x7f4f_b100_1000, 0x7f4f_2fff_c000);
        for (base, path) in [(COLLECTOR_BASE, "/jdk/lib/libj9gc29.so"), (0x7f4f_b0ab_3000, "/jdk/lib/libj9vm29.so")] {
            core.files.extend([(base, base + 0x1000, 0, path), (base + 0x1000, base + 0x24_0000, 1, path)]);
        }
        core.write(core.sp, &[0; 0x3000]);
        let mut vm = Self { core, variant, free: 0x1_0000, anchor: 0, vm: 0, failing_thread: 0, heap_end: heap.start };
        let (extensions, properties) = (vm.collector(heap), vm.properties());
        let omr = vm.make(
            "OMR_VM",
            &[("_objectAlignmentInBytes", 8), ("_compressObjectReferences", variant.compressed.into())],
        );
        let main = vm.thread("main", PROCESS + 1);
        vm.failing_thread = vm.thread("request-handler-7", FAILING_THREAD);
        vm.set(main, "J9VMThread", "linkNext", vm.failing_thread);
        vm.set(vm.failing_thread, "J9VMThread", "linkNext", main);
        let members =
            [("omrVM", omr), ("mainThread", main), ("gcExtensions", extensions), ("systemProperties", properties)];
        vm.vm = vm.make("J9JavaVM", &members);
        let blob = vm.store(&blob(variant));
        vm.anchor = vm.make("J9RAS", &[("pid", PROCESS), ("vm", vm.vm)]);
        let pattern = integers(&[(0xaa55_aa55, 4), (0xaa55_aa55, 4), (0x5_0000, 4), (80, 4), (blob, 8)]);
        vm.core.write(vm.anchor, &[b"J9VMRAS\0", &pattern[..]].concat());
        vm
    }

    /// What the VM's signal handler records.
    pub fn crash(&mut self, state: u64, registers: &str) {
        let text = self.store(registers.as_bytes());
        let members = [("gpInfo", text), ("failingThreadID", FAILING_THREAD), ("failingThread", self.failing_thread)];
        let record = self.make("J9RASCrashInfo", &members);
        self.set(self.anchor, "J9RAS", "crashInfo", record);
        let name = self.store(b"request-handler-7");
        let omr = self.make("OMR_VMThread", &[("threadName", name), ("vmState", state)]);
        self.set(self.failing_thread, "J9VMThread", "omrVMThread", omr);
    }

    pub fn forget_layouts(&mut self) {
        self.core.write(self.anchor + 0x18, &[0; 8]);
    }

    pub fn class(&mut self, name: &str, fields_size: u64) -> u64 {
        let rom = self.rom_class(name, 0);
        let hash_offset = self.reference_size() + fields_size;
        let members = [("romClass", rom), ("totalInstanceSize", fields_size), ("backfillOffset", hash_offset)];
        self.make("J9Class", &[&members[..], &[("eyecatcher", 0x9966_9966)]].concat())
    }

    pub fn array_class(&mut self, leaf: &str, dimensions: u64, element_size: u64) -> u64 {
        let (leaf, rom) = (self.class(leaf, 0), self.rom_class("[L", element_size.ilog2().into()));
        let members = [("romClass", rom), ("classDepthAndFlags", ARRAY_CLASS | 1), ("eyecatcher", 0x9966_9966)];
        self.make("J9ArrayClass", &[&members[..], &[("arity", dimensions), ("leafComponentType", leaf)]].concat())
    }

    /// Adds an object to the heap. `class_word` may carry flags.
    pub fn object(&mut self, class_word: u64, fields: &[u8]) -> u64 {
        let header = integers(&[(class_word, self.reference_size() as usize)]);
        self.append(&[&header, fields].concat(), 16)
    }

    pub fn array(&mut self, class_word: u64, length: u64, elements: &[u8]) -> u64 {
        let size = array_header_size(self.variant, length == 0);
        let mut header = integers(&[(class_word, self.reference_size() as usize), (length, 4)]);
        header.resize(size as usize, 0);
        if self.variant.data_address {
            header[size as usize - 8..].copy_from_slice(&(self.heap_end + size).to_le_bytes());
        }
        self.append(&[&header, elements].concat(), 16)
    }

    /// Free memory that holds stale bytes.
    pub fn hole(&mut self, size: u64) -> u64 {
        let mut hole = integers(&[(if size == 8 { 3 } else { 1 }, 8), (size, 8)]);
        hole.resize(size as usize, 0xdd);
        self.append(&hole, 8)
    }

    /// Gives the failing thread all from `start` on as the unused part of its buffer, made to look full.
    pub fn allocation_buffer(&mut self, start: u64) {
        for (field, value) in [("heapAlloc", start), ("heapTop", start), ("allocateThreadLocalHeap", self.heap_end)] {
            self.set(self.failing_thread, "J9VMThread", field, value);
        }
    }

    fn reference_size(&self) -> u64 {
        if self.variant.compressed { 4 } else { 8 }
    }

    fn append(&mut self, bytes: &[u8], smallest: u64) -> u64 {
        let start = self.heap_end;
        self.heap_end += (bytes.len() as u64).next_multiple_of(8).max(smallest);
        self.core.write(start, bytes);
        start
    }

    fn collector(&mut self, heap: std::ops::Range<u64>) -> u64 {
        let region = [("_regionType", ADDRESS_ORDERED), ("_lowAddress", heap.start), ("_highAddress", heap.end)];
        let free =
            self.make("MM_HeapRegionDescriptor", &[("_lowAddress", heap.end), ("_highAddress", heap.end + 4096)]);
        let used = self.make("MM_HeapRegionDescriptor", &region);
        let members = if self.variant.region_table {
            vec![("_regionTable", free), ("_tableRegionCount", 2), ("_tableDescriptorSize", used - free)]
        } else {
            self.set(free, "MM_HeapRegionDescriptor", "_nextRegion", used);
            vec![("_auxRegionDescriptorList", free)]
        };
        let manager = self.make("MM_HeapRegionManager", &members);
        self.make("MM_GCExtensionsBase", &[("heapRegionManager", manager)])
    }

    fn properties(&mut self) -> u64 {
        let texts =
            ["java.version", "18.0.1", "java.vm.version", "openj9-0.32.0"].map(|text| self.store(text.as_bytes()));
        let [first, second] =
            [0, 2].map(|at| self.make("J9VMSystemProperty", &[("name", texts[at]), ("value", texts[at + 1])]));
        let [puddle, list] = ["J9PoolPuddle", "J9PoolPuddleList"].map(|structure| self.make(structure, &[]));
        let pool = self.make("J9Pool", &[("elementsPerPuddle", 2), ("elementSize", second - first)]);
        self.link(puddle + offset("J9PoolPuddle", "firstElementAddress"), first, 4);
        self.link(list + offset("J9PoolPuddleList", "nextPuddle"), puddle, 8);
        self.link(pool + offset("J9Pool", "puddleList"), list, 8);
        pool
    }

    fn thread(&mut self, name: &str, id: u64) -> u64 {
        let name = self.store(name.as_bytes());
        let omr = self.make("OMR_VMThread", &[("threadName", name)]);
        let os = self.make("J9AbstractThread", &[("tid", id)]);
        self.make("J9VMThread", &[("omrVMThread", omr), ("osThread", os)])
    }

    fn rom_class(&mut self, name: &str, shape: u64) -> u64 {
        let text = self.make("J9UTF8", &[("length", name.len() as u64)]);
        self.core.write(text + offset("J9UTF8", "data"), name.as_bytes());
        let rom = self.make("J9ROMArrayClass", &[("arrayShape", shape)]);
        self.link(rom + offset("J9ROMClass", "className"), text, 4);
        rom
    }

    /// Writes a self-relative pointer.
    fn link(&mut self, place: u64, target: u64, size: usize) {
        self.core.write(place, &integers(&[(target.wrapping_sub(place), size)]));
    }

    fn make(&mut self, structure: &str, members: &[(&str, u64)]) -> u64 {
        let address = self.store(&vec![0; fields(structure).len() * FIELD_SIZE as usize]);
        members.iter().for_each(|(field, value)| self.set(address, structure, field, *value));
        address
    }

    fn set(&mut self, address: u64, structure: &str, field: &str, value: u64) {
        self.core.write(address + offset(structure, field), &value.to_le_bytes());
    }

    /// Everything is aligned as a class must be, and followed by a zero byte.
    fn store(&mut self, bytes: &[u8]) -> u64 {
        let address = self.free;
        self.free = (address + bytes.len() as u64 + 1).next_multiple_of(256);
        self.core.write(address, &[bytes, &[0]].concat());
        address
    }
}

fn array_header_size(variant: Variant, is_empty: bool) -> u64 {
    (if variant.compressed && !is_empty { 8 } else { 16 }) + if variant.data_address { 8 } else { 0 }
}

/// The contents of `j9ddr.dat`.
fn blob(variant: Variant) -> Vec<u8> {
    let (mut records, mut strings, mut count) = (Vec::new(), Vec::new(), 0);
    let mut describe = |name: &str, parent: Option<&str>, size: u64, own: &[(&str, u64)], constants: &[(&str, u64)]| {
        let mut text = |text: &str| {
            strings.extend([&integers(&[(text.len() as u64, 2)]), text.as_bytes()].concat());
            ((strings.len() - text.len() - 2) as u64, 4)
        };
        let parent = parent.map_or((u32::MAX.into(), 4), &mut text);
        records.extend(integers(&[text(name), parent, (size, 4), (own.len() as u64, 4), (constants.len() as u64, 4)]));
        records.extend(own.iter().flat_map(|(name, offset)| integers(&[text(name), text("UDATA"), (*offset, 4)])));
        records.extend(constants.iter().flat_map(|(name, value)| integers(&[text(name), (*value, 8)])));
        count += 1;
    };
    let states = [("J9VMSTATE_MAJOR", 0xffff_0000), ("J9VMSTATE_GC", 0x2_0000), ("J9VMSTATE_JIT", 0x5_0000)];
    for (name, parent, own) in STRUCTURES {
        let own: Vec<_> = own.split(' ').map(|field| (field, offset(name, field))).collect();
        let constants = if *name == "J9VMThread" { &states[..] } else { &[] };
        describe(name, *parent, fields(name).len() as u64 * FIELD_SIZE, &own, constants);
    }
    for (suffix, compressed) in [("Compressed", true), ("Full", false)] {
        for (kind, is_empty) in [("Contiguous", false), ("Discontiguous", true)] {
            let size = array_header_size(Variant { compressed, ..variant }, is_empty);
            describe(&format!("J9IndexableObject{kind}{suffix}"), None, size, &[], &[]);
        }
    }
    describe("MM_HeapLinkedFreeHeader", None, 16, &[("_next", 0), ("_size", 8)], &[]);
    describe("MM_HeapRegionDescriptor__RegionType", None, 4, &[], &[("FREE", 0), ("ADDRESS_ORDERED", ADDRESS_ORDERED)]);
    describe("J9JavaAccessFlags", None, 0, &[], &[("J9AccClassRAMArray", ARRAY_CLASS)]);
    let header = integers(&[(1, 4), (0x01_08_01, 4), (records.len() as u64, 4), (strings.len() as u64, 4), (count, 4)]);
    [header, records, strings].concat()
}
