use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use whycrash_model::*;

use crate::builder::signal;

fn value() -> impl Strategy<Value = u64> {
    prop_oneof![any::<u64>(), 0..0x2000_u64, u64::MAX - 0x2000..=u64::MAX, 0x7ffc_0000_0000..0x7ffc_0000_3000_u64]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_facts_give_a_consistent_report(
        number in prop::sample::select(vec![4, 5, 6, 7, 8, 11]),
        si_code in prop::sample::select(vec![0, 1, 2, 3, 0x80, 99]),
        arch in prop::sample::select(vec![Arch::X86_64, Arch::X86, Arch::Aarch64, Arch::S390x, Arch::Ppc64le]),
        values in prop::collection::vec(value(), 6),
        code in prop::collection::vec(any::<u8>(), 0..24),
        function in "[a-z_:<>() \\[\\]é@.]{0,20}",
    ) {
        let kind = Signal::from_linux(number);
        let mut facts = signal(kind).arch(arch).with(|crash| crash.fault = Fault::from_siginfo(kind, FaultCode::from_linux(kind, si_code), Some(values[0]), "test"));
        for name in ["rax", "rdi", "x0", "x30", "r1", "r14", "bea", "fpc", "mxcsr"] {
            facts = facts.register(name, values[1]);
        }
        let facts = facts.pc(values[2]).memory(values[2].wrapping_sub(6), &code).register(arch.stack_pointer(), values[3]);
        let report = facts.mapping(values[4], values[5], "rw", MappingKind::Stack).stack(&[&function]).report();
        prop_assert_eq!(report.diagnosis.cause == Cause::Unknown, report.diagnosis.certainty == Certainty::Undetermined);
        prop_assert!(!report.diagnosis.next_steps.is_empty() || report.diagnosis.cause == Cause::Unknown);
    }
}
