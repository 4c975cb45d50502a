//! OpenJ9 cores. No registry serves that VM, so all are synthetic.

mod builder;
mod core_file;

use std::path::PathBuf;

use tempfile::TempDir;
use whycrash_dump::runtimes::{ManagedPlace, javacore_beside};
use whycrash_model::{Activity, RuntimeKind, Signal};

use self::builder::{COLLECTOR_BASE, FAILING_THREAD, PROCESS, Variant, Vm};
use crate::{damage, object_at, open, read, signal, support};

const HEAP: std::ops::Range<u64> = 0xf000_0000..0xf070_0000;
/// Release 0.32, with compressed references and the default collector.
const RELEASE_0_32: Variant = Variant { compressed: true, data_address: true, region_table: false };
const MOVED_AFTER_HASHING: u64 = 0x2 | 0x8;
const OLD: u64 = 0xe0;
const JAVACORE: &str = r#"0SECTION       TITLE subcomponent dump routine
1TISIGINFO     Dump Event "gpf" (00002000) received
0SECTION       GPINFO subcomponent dump routine
1XHEXCPCODE    Signal_Number: 0000000B
1XHREGISTERS   Registers:
2XHREGISTER      RIP: 00007F4FA9D23BBD
0SECTION       ENVINFO subcomponent dump routine
1CIPROCESSID   Process ID: 70573 (0x113AD)
0SECTION       THREADS subcomponent dump routine
1XMCURTHDINFO  Current thread
3XMTHREADINFO      "request-handler-7" J9VMThread:0x0000000000396C00, state:R, prio=5
3XMTHREADINFO1            (native thread ID:0x11403, native priority:0x5, native policy:UNKNOWN)
3XMTHREADINFO3           Java callstack:
4XESTACKTRACE                at shop/Till.ring(Till.java:12(Compiled Code))
4XESTACKTRACE                at shop/Shop.main(Shop.java:5)
"#;

fn variants() -> impl Iterator<Item = Variant> {
    (0..8).map(|bits| Variant { compressed: bits & 1 != 0, data_address: bits & 2 != 0, region_table: bits & 4 != 0 })
}

fn save(vm: &Vm) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("core.20220505.093317.70573.0001.dmp");
    std::fs::write(&path, vm.core.to_bytes()).unwrap();
    (folder, path)
}

/// The addresses and registers of eclipse-openj9/openj9#15017: the collector is handed a pointer to an array's data.
fn collector_crash(suspect: u64) -> Vm {
    let mut vm = Vm::new(RELEASE_0_32, HEAP);
    let (bytes, string) = (vm.array_class("byte", 1, 1), vm.class("java/lang/String", 20));
    vm.hole(0xd_1e80 - 24);
    vm.object(string, &[0; 20]);
    assert_eq!(vm.array(bytes, 2, &[0x3e, 0]), 0xf00d_1e80);
    assert_eq!(vm.object(string, &[0; 20]), 0xf00d_1e98);
    let signal =
        "Signal_Number=0000000b Error_Value=00000000 Signal_Code=00000001\nInaccessibleAddress=0000000000000000";
    let pc = COLLECTOR_BASE + 0x19_9bbd;
    let registers = format!(
        "RAX={0:016X} RBX={suspect:016X} RCX={0:016X} RDX=0000000099669966\nRIP={pc:016X} RSP=00007F4F2FFFE030",
        0
    );
    vm.crash(
        0,
        &format!(
            "{signal}\n{registers}\nxmm0 0000003000000020 (f: 32.000000, d: 1.018558e-312)\nModule=/jdk/libj9gc29.so\n"
        ),
    );
    vm
}

#[test]
fn the_failing_thread_and_its_registers_come_from_the_vm() {
    let (_folder, core) = save(&collector_crash(0xf00d_1e90));
    let crash = read(&core);
    assert_eq!(
        (crash.runtime.kind, crash.runtime.version.as_ref().unwrap().value.as_str()),
        (Some(RuntimeKind::Openj9), "0.32.0")
    );
    assert_eq!((signal(&crash), crash.fault.final_signal), (Signal::Segv, Some(Signal::Abrt)));
    assert_eq!((crash.fault.address.as_ref().unwrap().value, crash.fault.register("rbx")), (0, Some(0xf00d_1e90)));
    assert_eq!((crash.threads[0].id, crash.process.id), (Some(FAILING_THREAD), Some(PROCESS as u32)));
    assert_eq!(crash.threads[0].name.as_deref(), Some("request-handler-7"));
    assert_eq!((crash.frames()[0].module.as_deref(), &crash.runtime.activity), (Some("libj9gc29.so"), &None));
}

#[test]
fn a_suspect_register_is_checked_against_the_heap() {
    let evidence = |suspect| {
        let (_folder, core) = save(&collector_crash(suspect));
        let report = support::explain(&core, &[]);
        assert_eq!([&report["diagnosis"]["cause"], &report["activity"]], ["gc-bad-reference", "gc"]);
        report["diagnosis"]["evidence"].to_string()
    };
    let interior = evidence(0xf00d_1e90);
    assert!(interior.contains("points 16 bytes inside a byte[2], at its data"), "{interior}");
    assert!(!evidence(0xf00d_1e98).contains("inside"));
}

#[test]
fn java_frames_come_from_the_javacore_of_the_same_event() {
    let (folder, core) = save(&collector_crash(0xf00d_1e90));
    std::fs::write(folder.path().join("javacore.20220505.080000.70573.0002.txt"), "").unwrap();
    assert_eq!(javacore_beside(&core), None);
    let javacore = folder.path().join("javacore.20220505.093317.70573.0002.txt");
    std::fs::write(&javacore, JAVACORE).unwrap();
    assert_eq!(javacore_beside(&core).as_ref(), Some(&javacore));

    let report = support::explain(&core, &[]);
    assert!(support::functions(&report["threads"][0]).ends_with(&["shop.Till.ring", "shop.Shop.main"]), "{report}");
    assert!(report["diagnosis"]["evidence"].to_string().contains("inside a byte[2]"), "{report}");
}

#[test]
fn a_declared_state_is_the_activity() {
    for (state, activity) in [(0x2_000f, Some(Activity::Gc)), (0x5_ff06, Some(Activity::JitCompiler)), (0x3_0000, None)]
    {
        let mut vm = Vm::new(RELEASE_0_32, HEAP);
        vm.crash(state, "");
        let (_folder, core) = save(&vm);
        assert_eq!(read(&core).runtime.activity.map(|fact| fact.value), activity);
    }
}

#[test]
fn a_walk_passes_every_kind_of_entry_in_every_layout() {
    for variant in variants() {
        let mut vm = Vm::new(variant, HEAP);
        let fields_size = if variant.compressed { 20 } else { 16 };
        let (empty, point) = (vm.class("java/lang/Object", 0), vm.class("geo/Point", fields_size));
        let (chars, grid) =
            (vm.array_class("char", 1, 2), vm.array_class("geo/Point", 2, if variant.compressed { 4 } else { 8 }));
        let mut expected = vec![(vm.object(empty | OLD, &[]), Some("java.lang.Object")), (vm.hole(8), None)];
        expected.push((vm.array(chars, 0, &[]), Some("char[0]")));
        // Neither has padding for its hash, so each has grown. The third has, and has not.
        expected.push((vm.object(point | MOVED_AFTER_HASHING, &vec![7; fields_size as usize + 8]), Some("geo.Point")));
        expected.push((vm.array(chars | MOVED_AFTER_HASHING, 4, &[7; 16]), Some("char[4]")));
        expected.push((vm.array(chars | MOVED_AFTER_HASHING, 5, &[7; 16]), Some("char[5]")));
        expected.push((vm.hole(70_000), None));
        // What a thread has not used of its buffer may hold stale objects.
        let stale = vm.object(point, &[0; 100]);
        vm.allocation_buffer(stale);
        expected.push((stale, None));
        // Nor is a copy of a header in an array's data an object.
        expected.push((vm.array(chars, 32, &point.to_le_bytes().repeat(8)), Some("char[32]")));
        expected.push((vm.array(grid, 2, &vec![0; if variant.compressed { 8 } else { 16 }]), Some("geo.Point[2][]")));

        let (_folder, core) = save(&vm);
        let dump = open(&core);
        let ends = expected.iter().skip(1).map(|entry| entry.0).chain([vm.heap_end]);
        for ((start, name), end) in expected.iter().zip(ends) {
            for address in [*start, end - 1] {
                let found = object_at(&dump, address)
                    .map(|fact| (fact.value.range.start, fact.value.range.end, fact.value.type_name, fact.inferred));
                assert_eq!(found, name.map(|name| (*start, end, name.to_owned(), false)), "{variant:?} {address:#x}");
            }
        }
        assert_eq!(dump.place(stale).managed, Some(ManagedPlace::Region("free space on the Java heap".into())));
        assert_eq!(dump.place(HEAP.end).managed, None);
    }
}

#[test]
fn an_object_beyond_damage_is_only_inferred() {
    let mut vm = collector_crash(0);
    vm.core.write(HEAP.start, &[0x40; 16]);
    let (_folder, core) = save(&vm);
    let found = object_at(&open(&core), 0xf00d_1e90).unwrap();
    assert_eq!(
        (found.value.type_name.as_str(), found.value.data, found.inferred),
        ("byte[2]", Some(0xf00d_1e90), true)
    );
}

#[test]
fn a_vm_without_layouts_gives_a_gap() {
    let mut vm = collector_crash(0);
    vm.forget_layouts();
    let (_folder, core) = save(&vm);
    let crash = read(&core);
    assert_eq!((crash.runtime.kind, signal(&crash)), (Some(RuntimeKind::Openj9), Signal::Abrt));
    assert!(crash.gaps.iter().any(|gap| gap.problem.contains("j9ddr.dat")));
}

#[test]
fn a_damaged_openj9_core_is_survived() {
    let bytes = collector_crash(0xf00d_1e90).core.to_bytes();
    // It is kept, since fuzzing starts from it.
    let folder = support::cached("openj9", &bytes, |folder| std::fs::write(folder.join("core"), &bytes).unwrap());
    damage::survives(&folder.join("core"), 200, &[0xf00d_1e90, 0xf00d_1e98]);
}
