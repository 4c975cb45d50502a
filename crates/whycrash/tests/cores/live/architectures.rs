//! Architectures that are read only in part.

use whycrash::pipeline::{Explainer, Options};

use crate::support::{self, Dumper};
use crate::{has_gap, report};

#[test]
#[ignore = "needs clang, lld and qemu-user"]
fn each_gives_its_signal_and_says_what_it_cannot_do() {
    let explainer = Explainer::new(Options::default());
    for (target, arch, cpu, name, function, limit) in [
        ("i386-linux-gnu", "i386", "max", Some("x86"), Some("load"), "x86 cores are not read"),
        ("armv7-linux-gnueabihf", "arm", "max", Some("arm"), Some("load"), "arm cores are not read"),
        ("mips-linux-gnu", "mips", "24Kf", None, None, "ELF machine 8"),
    ] {
        let flags = ["-target", target, "-fuse-ld=lld", "-nostdlib", "-static", "-fno-pic", "-Wl,-e,_start", "-O1"];
        let program = support::compile("clang", &support::test_file("support/programs/bare.c"), &flags);
        let report = report(&explainer, &support::core_of(&program, &[], Dumper::Qemu { arch, cpu }));
        assert_eq!((report.signal.as_deref(), report.arch.map(|arch| arch.name())), (Some("SIGSEGV"), name));
        assert_eq!((report.context.program.as_deref(), report.fault.function.as_deref()), (Some("bare"), function));
        assert!(has_gap(&report, limit), "{report:?}");
    }
}
