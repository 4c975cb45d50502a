//! Several files about one crash.

use whycrash_model::{Crash, Feature, Signal, merge};

const KERNEL: &str =
    "app[7]: segfault at 8 ip 00007f0000001104 sp 00007ffd00001000 error 4 in liba.so[7f0000001000+2000]";
const FLAGS: &str = "vendor_id : GenuineIntel\nflags : fpu vme de pse tsc msr pae cx8 cmov clflush mmx fxsr sse sse2 syscall nx lm \
    pni ssse3 cx16 sse4_1 sse4_2 popcnt MORE lahf_lm\nbugs :\n";

fn merged(files: &[&str]) -> Vec<Crash> {
    let read = |(index, text): (usize, &&str)| whycrash_text::read(text.as_bytes(), &format!("file{index}")).unwrap();
    merge(files.iter().enumerate().flat_map(read).collect())
}

fn backtrace(pc: &str) -> String {
    format!("Program terminated with signal SIGSEGV, Segmentation fault.\n#0  0x{pc} in find () from /opt/liba.so\n")
}

#[test]
fn the_same_pc_is_one_death() {
    let found = merged(&[KERNEL, "Killed", &backtrace("00007f0000001104")]);
    assert_eq!(
        (found.len(), found[0].repeats, &found[0].inputs[..]),
        (2, 0, &["file0".to_owned(), "file2".to_owned()][..])
    );
    assert_eq!(found[0].frames()[0].function.as_deref(), Some("find"));
}

#[test]
fn another_run_lends_names_and_no_addresses() {
    let found = merged(&[KERNEL, &backtrace("00007f5500001104")]);
    assert_eq!((found.len(), found[0].repeats, found[0].pc()), (1, 1, Some(0x7f00_0000_1104)));
    assert_eq!(found[0].frames()[0].function.as_deref(), Some("find"));
    assert_eq!(found[0].frames()[0].pc.map(|pc| pc.0), found[0].pc());
}

#[test]
fn another_place_is_another_crash() {
    assert_eq!(merged(&[KERNEL, &backtrace("00007f0000001999")]).len(), 2);
}

#[test]
fn a_dump_goes_before_text_and_a_disagreement_is_noted() {
    let mut dump = merged(&[&KERNEL.replace("at 8", "at 10")]).remove(0);
    dump.holds_private_data = true;
    let found = merge(vec![merged(&[KERNEL]).remove(0), dump]);
    assert_eq!((found.len(), found[0].fault.address.as_ref().unwrap().value), (1, 0x10));
    assert!(found[0].gaps[0].problem.contains("fault address is 0x10"));
}

#[test]
fn a_handlers_abort_does_not_hide_the_fault() {
    let found = merged(&["Aborted (core dumped)", KERNEL]);
    let fault = &found[0].fault;
    assert_eq!((fault.signal.as_ref().unwrap().value, fault.final_signal), (Signal::Segv, Some(Signal::Abrt)));
}

#[test]
fn a_cpu_belongs_to_every_crash_and_is_none_itself() {
    let cpu = FLAGS.replace("MORE", "");
    assert_eq!(merged(&[&cpu]), []);
    let found = merged(&[&cpu, KERNEL, "Killed"]);
    assert_eq!(found.iter().filter(|crash| crash.cpu.as_ref().is_some_and(|cpu| !cpu.inferred)).count(), 2);
}

#[test]
fn of_two_cpus_the_poorer_is_a_guess() {
    let found = merged(&[&FLAGS.replace("MORE", "xsave avx"), KERNEL, &FLAGS.replace("MORE", "")]);
    let cpu = found[0].cpu.as_ref().unwrap();
    assert!(cpu.inferred && cpu.value.absent.contains(&Feature::new("avx")), "{cpu:?}");
    assert!(found[0].gaps[0].problem.contains("different CPUs"));
}
