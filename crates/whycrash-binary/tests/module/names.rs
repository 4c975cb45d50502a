use std::sync::Arc;

use whycrash_binary::{Bytes, ModuleFile, ModuleId, SymbolKind};

use crate::workshop::{Workshop, modules};

const SPLIT_OFF: &str = "objcopy --only-keep-debug calls calls.debug; objcopy -S --add-gnu-debuglink=calls.debug calls";

fn functions(module: &ModuleFile, offset: u64) -> Vec<String> {
    module.calls_at(offset).into_iter().filter_map(|call| call.function).collect()
}

fn assert_full_calls(build: &str) {
    let workshop = Workshop::new();
    let printed = workshop.numbers(&format!("{build}; ./calls"));
    let calls = workshop.open("calls").calls_at(printed[0] - 1);
    let found: Vec<_> =
        calls.iter().map(|call| (call.function.as_deref(), call.file.as_deref(), call.line, call.inlined)).collect();
    let expected = |name, index: usize| (Some(name), Some("calls.c"), Some(printed[index] as u32), index < 3);
    assert_eq!(found, [expected("inner", 1), expected("middle", 2), expected("outer", 3)], "{build}");
    assert!(calls[2].function_start.is_some_and(|start| (1..200).contains(&(printed[0] - start))), "{build}");
}

#[test]
fn inlined_calls_and_lines_come_from_every_form_of_dwarf() {
    for options in [
        "-O0",
        "-O2",
        "-O2 -gdwarf-2",
        "-O2 -gdwarf-4 -no-pie",
        "-O2 -gz=zlib",
        "-O2 -flto",
        "-O2 -gsplit-dwarf",
        "-O2 -gsplit-dwarf -gdwarf-4",
        "-O2 -ffunction-sections -Wl,--gc-sections",
    ] {
        assert_full_calls(&format!("cc -g {options} calls.c -o calls"));
    }
    assert_full_calls("cc -g -O2 calls.c -o calls; objcopy --compress-debug-sections=zlib-gnu calls");
    assert_full_calls("cc -g -O2 calls.c -o calls; objcopy -R .debug_aranges calls");
}

#[test]
#[ignore = "needs clang, lld, llvm and dwz"]
fn inlined_calls_and_lines_come_from_the_output_of_other_tools() {
    assert_full_calls("clang -g -O2 -fuse-ld=lld -ffunction-sections -Wl,--gc-sections calls.c -o calls");
    assert_full_calls("clang -gline-tables-only -O2 calls.c -o calls");
    assert_full_calls("cc -g -O2 calls.c -o calls; objcopy --compress-debug-sections=zstd calls");
    assert_full_calls("cc -g -O2 calls.c -o calls; cp calls twin; dwz -m shared.debug calls twin");
    for version in [4, 5] {
        let build = format!("clang -gdwarf-{version} -gsplit-dwarf -O2 -c calls.c; clang calls.o -o calls");
        assert_full_calls(&format!("{build}; llvm-dwp -e calls -o calls.dwp; rm calls.dwo"));
    }
}

#[test]
fn a_section_too_large_for_memory_is_read_through_a_file() {
    // Strings that compress moderately go first, so that the program's own lie beyond the limit for memory.
    let padding = r#"{ echo '.section .debug_str,"",@progbits'; seq -f '.fill 400,1,%g&63|64' 50000 | awk '{ print; print ".long " NR * 40503 }'; } >padding.s"#;
    assert_full_calls(&format!(
        "{padding}; cc -g -O2 -c calls.c; cc -gz=zlib -Wl,-z,noexecstack padding.s calls.o -o calls"
    ));
}

#[test]
fn a_separate_debug_file_is_matched_by_build_id_or_checksum() {
    assert_full_calls(&format!("cc -g -O2 -Wl,--build-id calls.c -o calls; {SPLIT_OFF}"));
    assert_full_calls(&format!("cc -g -O2 -Wl,--build-id=none calls.c -o calls; {SPLIT_OFF}"));
}

#[test]
fn a_debug_file_of_another_build_gives_no_name() {
    for id in ["sha1", "none"] {
        let workshop = Workshop::new();
        let build = format!("cc -g -Wl,--build-id={id} calls.c");
        let printed =
            workshop.numbers(&format!("{build} -O2 -o calls; {SPLIT_OFF}; {build} -O0 -o calls.debug; ./calls"));
        let module = workshop.open("calls");
        assert_eq!(module.calls_at(printed[0] - 1), []);
        assert_eq!(
            module.mismatches().iter().map(|wrong| wrong.path.clone()).collect::<Vec<_>>(),
            [workshop.path("calls.debug")]
        );
    }
}

#[test]
fn a_rebuilt_program_gives_no_name_and_no_code() {
    for build_id in ["sha1", "none"] {
        let workshop = Workshop::new();
        let printed = workshop.numbers(&format!("cc -g -O2 -Wl,--build-id={build_id} calls.c -o calls; ./calls"));
        let id = workshop.id("calls");
        workshop.run(&format!("cc -g -O0 -Wl,--build-id={build_id} calls.c -o calls"));
        let module = modules().get(&id);
        assert!(module.calls_at(printed[0]).is_empty() && module.bytes_at(printed[0]).is_empty());
        assert!(matches!(&module.mismatches()[..], [wrong] if wrong.is_executable));
    }
}

#[test]
fn a_debug_file_gives_names_but_never_passes_for_the_code() {
    let workshop = Workshop::new();
    let printed = workshop.numbers("cc -g -O2 -Wl,--build-id calls.c -o calls; ./calls");
    let id = workshop.id("calls");
    workshop.run("objcopy --only-keep-debug calls");
    let module = modules().get(&id);
    assert!(module.executable().is_none() && module.bytes_at(printed[0]).is_empty());
}

#[test]
fn symbols_name_functions_and_data_and_stripped_code_gets_no_neighbours_name() {
    let workshop = Workshop::new();
    let printed = workshop.numbers("cc -O2 -rdynamic calls.c -o calls; strip calls -o stripped; ./calls");
    let module = workshop.open("calls");
    assert_eq!(functions(&module, printed[0] - 1), ["outer"]);
    let counters = module.symbol_named("counters").unwrap();
    assert_eq!((counters.kind, counters.size), (SymbolKind::Data, Some(32)));
    assert_eq!(module.symbol_at(counters.offset + 31), Some(counters));
    assert_eq!((module.symbol_named("counter"), module.symbol_named("printf")), (None, None));
    assert!(module.imports().iter().any(|name| name.contains("printf")));

    let stripped = workshop.open("stripped");
    assert_eq!(stripped.calls_at(printed[0] - 1), []);
    assert_eq!(stripped.export_named("mark"), module.symbol_named("mark"));
    assert_eq!(
        stripped.function_at(printed[0]).map(|code| code.start),
        module.symbol_named("outer").map(|outer| outer.offset)
    );
}

#[test]
#[ignore = "needs xz"]
fn mini_debug_info_names_a_stripped_program() {
    let workshop = Workshop::new();
    let printed = workshop.numbers(
        "cc -O2 calls.c -o calls; objcopy --only-keep-debug calls mini; xz mini
         objcopy -S --add-section .gnu_debugdata=mini.xz calls; ./calls",
    );
    assert_eq!(functions(&workshop.open("calls"), printed[0] - 1), ["outer"]);
}

#[test]
#[ignore = "needs a C++ compiler"]
fn cpp_functions_have_their_scopes() {
    let workshop = Workshop::new();
    let printed = workshop.numbers("c++ -g -O2 scopes.cc -o scopes; ./scopes");
    let found = functions(&workshop.open("scopes"), printed[0] - 1);
    assert_eq!(found, ["store::(anonymous namespace)::Shelf::fill", "store::stock<long>"]);
}

#[test]
fn a_module_in_memory_gives_its_exports_and_unwind_rules() {
    let workshop = Workshop::new();
    let printed = workshop.numbers("cc -O2 -rdynamic calls.c -o calls; ./calls");
    let file = workshop.open("calls");
    let mut image = Vec::new();
    for segment in file.executable().unwrap().segments() {
        image.resize(segment.offsets.start as usize, 0);
        image.extend(file.bytes_at(segment.offsets.start));
    }
    let loaded = modules().from_memory(&ModuleId::default(), 0x5555_0000, Bytes::new(image));
    assert_eq!(loaded.id().build_id, file.id().build_id);
    assert_eq!(loaded.symbol_named("mark").unwrap(), file.symbol_named("mark").unwrap());
    assert_eq!(loaded.function_at(printed[0]).unwrap(), file.function_at(printed[0]).unwrap());
}

#[test]
fn dumps_in_different_folders_share_a_module() {
    let workshop = Workshop::new();
    workshop.run("cc -Wl,--build-id calls.c -o calls");
    let (modules, id) = (modules(), workshop.id("calls"));
    let [one, other] =
        ["one", "other"].map(|folder| modules.get(&ModuleId { dump_folder: Some(folder.into()), ..id.clone() }));
    assert!(Arc::ptr_eq(&one, &other));
}

#[test]
#[ignore = "needs llvm and libc6-dbg"]
fn lines_of_the_c_library_agree_with_llvm() {
    let workshop = Workshop::new();
    workshop.run("cp \"$(cc -print-file-name=libc.so.6)\" libc.so.6");
    let module = workshop.open("libc.so.6");
    let offsets: Vec<u64> = module.executable().unwrap().section_offsets(".text").unwrap().step_by(1999).collect();
    let listed: Vec<String> = offsets.iter().map(|offset| format!("{offset:#x}")).collect();
    let answers = workshop.run(&format!("llvm-symbolizer --output-style=JSON --obj=libc.so.6 {}", listed.join(" ")));
    let mut compared = 0;
    for (offset, answer) in offsets.iter().zip(serde_json::from_str::<Vec<serde_json::Value>>(&answers).unwrap()) {
        let expected: Vec<_> =
            answer["Symbol"].as_array().unwrap().iter().map(|call| call["Line"].as_u64().unwrap()).collect();
        if expected[0] > 0 {
            let found: Vec<_> = module.calls_at(*offset).iter().map(|call| u64::from(call.line.unwrap_or(0))).collect();
            assert_eq!(found, expected, "{offset:#x}");
            compared += 1;
        }
    }
    assert!(compared > 300, "only {compared} places have lines");
}
