use whycrash_binary::demangle;

#[test]
fn names_lose_their_parameters_hash_and_version() {
    for (symbol, name) in [
        ("_ZN5store5Shelf4fillEPKci", "store::Shelf::fill"),
        ("__ZN5store5Shelf4fillEv", "store::Shelf::fill"),
        ("_ZN5store5stockIlEET_S1_", "store::stock<long>"),
        ("_ZNK5store5Shelf4sizeEv", "store::Shelf::size"),
        ("_ZN5store4fillEv.cold", "store::fill"),
        ("_ZN5store4fillEi.isra.0", "store::fill"),
        ("_ZSt9terminatev@@GLIBCXX_3.4", "std::terminate"),
        ("_ZN5store4fill17h0123456789abcdefE", "store::fill"),
        ("_ZN5store4fill17h0123456789abcdefE.llvm.123", "store::fill"),
        ("_RNvCs1234_5store4fill", "store::fill"),
        ("?fill@Shelf@store@@QEAAXH@Z", "store::Shelf::fill"),
        ("memcpy@GLIBC_2.2.5", "memcpy"),
        ("_Zebra", "_Zebra"),
        ("i", "i"),
    ] {
        assert_eq!(demangle(symbol), name, "{symbol}");
    }
}

#[test]
fn a_symbol_that_expands_exponentially_or_nests_deeply_stays_short() {
    let doubling: String =
        ('0'..='9').chain('A'..='Z').map(|previous| format!("S0_IS{previous}_S{previous}_E")).collect();
    let symbols = [
        format!("_Z1fI1pIiiE{doubling}Evv"),
        format!("_Z1fI{}iEvv", "P".repeat(4000)),
        format!("?f@@YAX{}H@Z", "PEA".repeat(1300)),
        format!("?{}", "?$a@V".repeat(800)),
        format!("?f@@YAX{}H@Z", "PA".repeat(250)),
        format!(
            "?f@@YAXPAH{}@Z",
            ('0'..='9').map(|earlier| format!("P6AX{}@Z", earlier.to_string().repeat(30))).collect::<String>()
        ),
        "x".repeat(1 << 20),
    ];
    for symbol in symbols {
        assert!(demangle(&symbol).len() < 2100);
    }
}
