use whycrash_model::Cause::*;
use whycrash_model::*;

use crate::builder::{Facts, exception, fault, signal};

fn aborted(callers: &[&str]) -> Facts {
    signal(Signal::Abrt).stack(&[&["libc.so.6!raise", "libc.so.6!abort"], callers].concat())
}

fn checker(finding: CheckerFinding) -> Observation {
    Observation::Checker {
        tool: "AddressSanitizer".into(),
        finding,
        message: "error".into(),
        freed_by: vec![],
        allocated_by: vec![],
    }
}

#[test]
fn the_caller_of_abort_decides() {
    aborted(&["libc.so.6!malloc_printerr", "libc.so.6!free", "drop"]).proves(HeapCorruption);
    aborted(&["libc.so.6!__fortify_fail", "libc.so.6!__stack_chk_fail", "parse"]).proves(StackSmash);
    aborted(&["libc.so.6!__fortify_fail", "libc.so.6!__chk_fail", "parse"]).proves(OutOfBounds);
    aborted(&["libc.so.6!__assert_fail", "parse"]).proves(Assertion);
    aborted(&["std::terminate()", "__cxa_throw", "parse"]).proves(UncaughtException);
    aborted(&["std::terminate()", "parse"]).suggests(UncaughtException);
    aborted(&["std::terminate()", "std::thread::~thread()", "serve"]).suggests(Abort).mentions("without being joined");
    let in_catch = aborted(&["std::terminate()", "std::thread::~thread()", "serve"]);
    in_catch.said("terminate called after throwing an instance of 'Caught'").suggests(Abort);
    aborted(&["std::terminate()", "__cxa_pure_virtual", "Base::Base()"]).suggests(Assertion).mentions("pure virtual");
    aborted(&["log_assert_failed", "parse"]).suggests(Assertion);
    aborted(&["panicky::parse"]).proves(Abort);
}

#[test]
fn abort_is_not_proven_where_its_reason_may_be_hidden() {
    aborted(&["libc.so.6!__fortify_fail", "parse"]).suggests(Abort);
    aborted(&["libc.so.6!", "parse"]).suggests(Abort);
    aborted(&["parse"]).with(|crash| crash.threads[0].frames[2].trust = Trust::Reported).suggests(Abort);
}

#[test]
fn the_last_message_decides() {
    aborted(&[]).said("free(): double free detected in tcache 2").proves(HeapCorruption);
    aborted(&[]).said("*** stack smashing detected ***: terminated").proves(StackSmash);
    aborted(&[]).said("*** buffer overflow detected ***: terminated").proves(OutOfBounds);
    aborted(&[]).said("shop: cart.c:4: add: Assertion `n' failed.").proves(Assertion).mentions("at cart.c:4");
    aborted(&[]).said("terminate called after throwing an instance of 'std::out_of_range'").proves(UncaughtException);
    aborted(&[]).said("terminate called after throwing an instance of 'std::bad_alloc'").suggests(OutOfMemory);
}

#[test]
fn a_check_that_stops_by_a_trap_is_an_assertion_and_one_before_a_fault_is_not() {
    let check = Observation::CheckFailed { message: "Check failed: ok".into(), location: None };
    signal(Signal::Ill).observed(check.clone()).proves(Assertion);
    signal(Signal::Ill)
        .instruction("vpxor xmm0, xmm0, xmm0")
        .cpu("nehalem")
        .observed(check.clone())
        .proves(UnsupportedInstruction);
    fault(Signal::Segv, FaultCode::Unmapped, 0x18).observed(check).proves(NullDereference);
}

#[test]
fn a_checker_names_its_cause() {
    aborted(&[]).observed(checker(CheckerFinding::UseAfterFree)).proves(UseAfterFree);
    aborted(&[]).observed(checker(CheckerFinding::OutOfBounds)).proves(OutOfBounds);
    aborted(&[]).observed(checker(CheckerFinding::BadFree)).proves(HeapCorruption);
    signal(Signal::Segv).observed(checker(CheckerFinding::UseAfterFree)).suggests(UseAfterFree);
}

#[test]
fn windows_codes_name_their_cause() {
    exception(0xC000_00FD, &[]).proves(StackOverflow);
    exception(0xC000_0374, &[]).proves(HeapCorruption);
    exception(0xE06D_7363, &[]).proves(UncaughtException);
    exception(0xC000_0094, &[]).proves(IntegerDivide);
    exception(0xC000_0005, &[]).leaves_open().mentions("procdump");
}

#[test]
fn a_signal_is_a_kill_only_from_another_process() {
    let sent = |sender| {
        signal(Signal::Segv).code(FaultCode::Sent { sender: Some(sender) }).with(|crash| crash.process.id = Some(40))
    };
    sent(1).proves(Killed);
    sent(40).leaves_open();
    signal(Signal::Sys).code(FaultCode::Seccomp { syscall: Some(435) }).proves(Killed).mentions("435");
}

#[test]
fn sigkill_is_out_of_memory_only_when_the_system_says_so() {
    signal(Signal::Kill)
        .observed(Observation::KilledForMemory { message: "Out of memory: Killed process 7".into() })
        .proves(OutOfMemory);
    signal(Signal::Kill).suggests(Killed);
}

#[test]
fn a_requested_dump_is_no_crash() {
    Facts(Crash::default())
        .observed(Observation::DumpRequested { reason: "gcore wrote it.".into() })
        .leaves_open()
        .mentions("on request");
}

#[test]
fn a_check_of_the_cpu_is_about_the_cpu() {
    let check =
        |message: &str| aborted(&[]).observed(Observation::CheckFailed { message: message.into(), location: None });
    check("this build requires AVX2").suggests(UnsupportedInstruction);
    check("this build requires a licence").proves(Assertion);
}

#[test]
fn hlt_is_abort_only_in_glibc() {
    let halted = |place| signal(Signal::Segv).code(FaultCode::GeneralProtection).instruction("hlt").stack(&[place]);
    halted("libc.so.6!").suggests(Abort);
    halted("ld-musl-x86_64.so.1!").suggests(DeliberateTrap);
}

#[test]
fn sigtrap_from_the_process_itself_is_a_trap() {
    signal(Signal::Trap).code(FaultCode::Raised { sender: None }).suggests(DeliberateTrap);
    signal(Signal::Trap).code(FaultCode::Sent { sender: Some(1) }).suggests(Killed);
}
