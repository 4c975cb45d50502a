use crate::workshop::Workshop;

/// Each case of the program, and the expression that is null in it.
const CASES: [(&str, &str); 7] = [
    ("parameter", "config"),
    ("field", "conn->config"),
    ("chain", "conn->peer->config"),
    ("nested", "conn->limits.fallback"),
    ("element", "conn->history[2]"),
    ("global", "defaults"),
    ("result", "look_up()"),
];

/// `may_be_silent` lists the cases in which no answer is acceptable. A wrong one never is.
fn check(compiler: &str, launcher: &str, may_be_silent: &[&str]) {
    for level in ["-O0", "-O2"] {
        let workshop = Workshop::new();
        workshop.run(&format!("{compiler} -g {level} null_pointers.c -o program"));
        let module = workshop.open("program");
        let file = module.executable().unwrap();
        let null_in = |case: &str| {
            let offset = workshop.numbers(&format!("{launcher} ./program {case}"))[0];
            let fault = whycrash_isa::decode(file.arch().unwrap(), module.bytes_at(offset), offset).unwrap();
            module.variable_in(fault.memory[0].base.as_ref().unwrap(), offset)
        };
        for (case, expected) in CASES {
            let found = null_in(case);
            if found.is_some() || !may_be_silent.contains(&case) {
                assert_eq!(found.as_deref(), Some(expected), "{compiler} {level}");
            }
        }
        assert_eq!(null_in("overlaid"), None, "{compiler} {level}: a member of a union");
        // Unless the compiler copied the load into each branch, two paths meet at it.
        assert!(matches!(null_in("either").as_deref(), None | Some("conn->config")), "{compiler} {level}");
    }
}

#[test]
fn the_null_variable_or_field_is_named() {
    check("cc", "", &[]);
}

#[test]
#[ignore = "needs clang"]
fn the_null_variable_or_field_is_named_in_code_from_clang() {
    check("clang", "", &[]);
}

#[test]
#[ignore = "needs qemu-user and cross compilers"]
fn the_null_variable_or_field_is_named_on_other_architectures() {
    check("aarch64-linux-gnu-gcc -static -fno-pie -fno-section-anchors", "qemu-aarch64", &[]);
    // Optimised code restores several registers at once between the call and the load.
    check("s390x-linux-gnu-gcc -static", "qemu-s390x", &["result"]);
    // A global is reached through the table of contents there.
    check("powerpc64le-linux-gnu-gcc -static", "qemu-ppc64le", &["global"]);
}
