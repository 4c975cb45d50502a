//! HotSpot cores, against the JVM's own error log and `jhsdb jstack`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use whycrash_dump::runtimes::ManagedPlace;
use whycrash_model::{Crash, Frame, FrameKind, Observation, RuntimeKind, Signal};

use crate::support::{self, Dumper, run_tool};
use crate::{
    UNMAPPED, addresses, damage, environment, installed, managed, name, object_at, open, program, read,
    read_without_files, signal, written,
};

/// The log's name hides it from whycrash. Without mapped files, a core is a tenth of the size.
const OPTIONS: &str = "-Xmx64m -Xbatch -XX:ErrorFile=reference.txt -XX:+IgnoreUnrecognizedVMOptions
    -XX:+UnlockDiagnosticVMOptions -XX:-DumpPrivateMappingsInCore -XX:-DumpSharedMappingsInCore -XX:CompileCommand=quiet
    -XX:CompileCommand=dontinline,Crasher::hot -XX:CompileCommand=dontinline,Crasher::copy
    -XX:CompileCommand=dontinline,Crasher::middle -XX:CompileCommand=exclude,Crasher::outOfLine";

struct Jdk {
    home: PathBuf,
}

impl Jdk {
    fn system() -> Self {
        Self { home: installed("javac").parent().unwrap().parent().unwrap().to_owned() }
    }

    fn named(name: &str) -> Self {
        Self { home: environment(name).join("lib/jvm") }
    }

    fn tool(&self, name: &str) -> PathBuf {
        self.home.join("bin").join(name)
    }

    fn core(&self, way: &str, options: &str) -> PathBuf {
        let sources = [program("Crasher.java"), program("crasher_jni.c")];
        let key = (&self.home, sources.each_ref().map(|source| std::fs::read(source).unwrap()));
        let built = support::cached("crasher-java", key, |folder| {
            run_tool(Command::new(self.tool("javac")).args(["-encoding", "UTF-8", "-d"]).arg(folder).arg(&sources[0]));
            let headers =
                ["include", "include/linux"].map(|headers| format!("-I{}", self.home.join(headers).display()));
            let flags = ["-O2", "-g", "-shared", "-fPIC", "-o"];
            run_tool(Command::new("cc").args(headers).arg(&sources[1]).args(flags).arg(folder.join("libcrasher.so")));
        });
        let (classes, libraries) = (built.to_str().unwrap(), format!("-Djava.library.path={}", built.display()));
        let options = OPTIONS.split_whitespace().chain(options.split_whitespace());
        let arguments: Vec<&str> = options.chain([&libraries, "-cp", classes, "Crasher", way, "3"]).collect();
        support::core_of(&self.tool("java"), &arguments, Dumper::native())
    }

    fn check_frames(&self) {
        for way in ["interpreted", "compiled", "native", "compiled-native", "thread"] {
            let core = self.core(way, "");
            let crash = read(&core);
            assert_eq!((signal(&crash), crash.fault.final_signal), (Signal::Segv, Some(Signal::Abrt)), "{way}");
            assert_eq!(crash.fault.address.as_ref().unwrap().value, UNMAPPED);
            assert_eq!(crash.runtime.kind, Some(RuntimeKind::Hotspot));
            let log = written(&core, "reference.txt");
            assert!(log.contains(&format!("({}", crash.runtime.version.as_ref().unwrap().value)));
            assert!(log.contains(&format!("JavaThread \"{}\"", crash.threads[0].name.as_ref().unwrap())), "{way}");
            assert_eq!(physical_frames(&crash), logged_frames(&log), "{}", core.display());
            assert_eq!(crash.runtime.compiling, None);
        }
        // Native and Java frames take turns.
        let crash = read(&self.core("native", ""));
        let ours = crash.frames().iter().map(name).filter(|name| name.contains("Crasher"));
        let expected = "Java_Crasher_storeNatively Crasher.storeNatively Crasher.calledBack Java_Crasher_callBack \
                        Crasher.callBack Crasher.throughNativeCode Crasher.main";
        assert_eq!(ours.collect::<Vec<_>>().join(" "), expected);
    }

    fn check_inlining(&self) {
        // The compiler records calls, and not the instructions between them.
        assert_eq!(read(&self.core("compiled", "")).frames()[0].line, None);

        let frames = read(&self.core("deoptimized", "")).frames().to_vec();
        assert_calls(
            &frames,
            &[("paint", "outOfLine(shape, rounds);", true), ("middle", "paint(shape, rounds);", false)],
        );
        assert_eq!(managed(&frames).last(), Some(&"Crasher.main"));
    }

    fn check_stub(&self) {
        let crash = read(&self.core("stub", ""));
        assert_eq!(crash.frames()[0].kind, FrameKind::Stub);
        assert!(managed(crash.frames()).ends_with(&["Crasher.copy", "Crasher.warmThenCopy", "Crasher.main"]));
    }

    fn check_compiler_thread(&self) {
        let options = "-XX:+AbortVMOnCompilationFailure -XX:-TieredCompilation -XX:MaxNodeLimit=1000 -XX:NodeLimitFudgeFactor=400";
        let core = self.core("compiled", options);
        let (crash, log) = (read(&core), written(&core, "reference.txt"));
        let task = log.split_once("Current CompileTask:\n").unwrap().1.lines().next().unwrap().replace("::", ".");
        assert!(task.contains(&format!(" {} ", crash.runtime.compiling.as_ref().unwrap().value)), "{task}");
        assert_eq!(crash.threads[0].name.as_deref(), Some("C2 CompilerThread0"));
        let is_logged = |observation: &Observation| matches!(observation, Observation::CheckFailed { message, location: Some(place) } if log.contains(message) && log.contains(place));
        assert!(crash.observations.iter().any(|fact| is_logged(&fact.value)), "{:?}", crash.observations);
    }

    /// conda-forge's `libjvm` lacks a symbol that its `jhsdb` needs, so there the program itself is the witness.
    fn check_idle_thread(&self) {
        let core = self.core("deoptimized", "");
        let (crash, written) = (read(&core), written(&core, "idle-stack.txt"));
        let (thread, expected) = written.split_once('\n').unwrap();
        let frames = &crash.threads.iter().find(|ours| ours.name.as_deref() == Some(thread)).unwrap().frames;
        let calls = frames
            .iter()
            .filter(|frame| frame.is_managed())
            .map(|frame| format!("{} {}", name(frame), frame.line.unwrap_or(0)));
        // Some releases hide these from the program.
        let is_shown = |call: &String| !call.contains("$$Lambda") && !call.contains("Thread.runWith");
        let expected: Vec<String> = expected.lines().map(str::to_owned).filter(is_shown).collect();
        assert_eq!(calls.filter(is_shown).collect::<Vec<_>>(), expected);
    }

    fn check_against_jstack(&self) {
        let core = self.core("deoptimized", "");
        let listing = run_tool(
            Command::new(self.tool("jhsdb")).arg("jstack").arg("--exe").arg(self.tool("java")).arg("--core").arg(&core),
        );
        let expected = jstack_threads(&String::from_utf8(listing).unwrap());
        assert!(expected.len() > 5 && expected.contains_key("main"));
        let crash = read(&core);
        for (thread, expected) in expected {
            let frames = &crash.threads.iter().find(|ours| ours.name.as_ref() == Some(&thread)).expect(&thread).frames;
            let found: Vec<_> = frames
                .iter()
                .filter(|frame| frame.is_managed())
                .map(|frame| (name(frame).to_owned(), frame.line))
                .collect();
            assert_eq!(found, expected, "{thread}");
        }
        assert!(crash.threads.iter().any(|thread| thread.name.as_deref() == Some("VM Thread")));
    }

    fn check_objects(&self, options: &str) {
        let core = self.core("objects", options);
        let (dump, [array, thread]) = (open(&core), addresses(&core).try_into().unwrap());
        let found = object_at(&dump, array + 400).unwrap();
        assert_eq!((found.value.type_name.as_str(), found.value.range.start), ("long[100]", array));
        assert!(found.inferred && found.value.data == Some(found.value.range.end - 800));
        assert_eq!(object_at(&dump, thread + 20).unwrap().value.type_name, "java.lang.Thread");
        assert_eq!(read(&core).threads[0].name.as_deref(), Some("main"));
    }

    fn check_everything(&self) {
        self.check_frames();
        self.check_inlining();
        self.check_compiler_thread();
        self.check_idle_thread();
        self.check_objects("");
        self.check_objects("-XX:-UseCompressedOops -XX:+UseSerialGC");
    }
}

/// The letter and the name of each Java frame in an error log, which leaves inlined ones out.
fn logged_frames(log: &str) -> Vec<(char, String)> {
    let section = log.split_once("Java frames:").or_else(|| log.split_once("Native frames:")).unwrap().1;
    let frame = |line: &str| {
        let letter = line.chars().next().filter(|letter| matches!(letter, 'j' | 'J'))?;
        Some((letter, line.split_once('(')?.0.rsplit(' ').next()?.to_owned()))
    };
    section.lines().take_while(|line| !line.is_empty()).filter_map(frame).collect()
}

fn physical_frames(crash: &Crash) -> Vec<(char, String)> {
    let frames = crash.frames().iter().filter(|frame| frame.is_managed() && !frame.inlined);
    frames.map(|frame| (if frame.kind == FrameKind::Compiled { 'J' } else { 'j' }, name(frame).to_owned())).collect()
}

/// Each thread's methods and lines, from ` - a.B.c(int) @bci=4, line=9 (Interpreted frame)`.
fn jstack_threads(listing: &str) -> BTreeMap<String, Vec<(String, Option<u32>)>> {
    let frame = |line: &str| {
        let number = line.split_once(", line=").and_then(|(_, rest)| rest.split([' ', ',']).next()?.parse().ok());
        Some((line.strip_prefix(" - ")?.split_once('(')?.0.to_owned(), number))
    };
    let thread = |block: &str| Some((block.split_once('"')?.0.to_owned(), block.lines().filter_map(frame).collect()));
    listing.split("\n\"").skip(1).filter_map(thread).collect()
}

/// Asserts that compiled frames of `Crasher` follow each other, each on the line that holds some code.
fn assert_calls(frames: &[Frame], calls: &[(&str, &str, bool)]) {
    let source = std::fs::read_to_string(program("Crasher.java")).unwrap();
    let ours = frames.iter().skip_while(|frame| name(frame) != format!("Crasher.{}", calls[0].0)).take(calls.len());
    let code = |frame: &Frame| source.lines().nth(frame.line? as usize - 1).map(str::trim);
    let found = ours.filter(|frame| frame.kind == FrameKind::Compiled && frame.file.as_deref() == Some("Crasher.java"));
    let found: Vec<_> =
        found.map(|frame| (&name(frame)["Crasher.".len()..], code(frame).unwrap_or(""), frame.inlined)).collect();
    assert_eq!(found, calls, "{:?}", managed(frames));
}

fn activity(core: &Path) -> String {
    support::explain(core, &[])["activity"].as_str().unwrap_or_default().to_owned()
}

#[test]
#[ignore = "needs a JDK, and kernel cores or gdb"]
fn frames_are_those_of_the_error_log() {
    Jdk::system().check_frames();
}

#[test]
#[ignore = "needs a JDK, and kernel cores or gdb"]
fn inlined_calls_have_their_lines_even_in_a_deoptimized_frame() {
    Jdk::system().check_inlining();
}

#[test]
#[ignore = "needs a JDK, and kernel cores or gdb"]
fn a_fault_in_a_stub_leads_to_its_caller() {
    Jdk::system().check_stub();
}

#[test]
#[ignore = "needs a JDK, and kernel cores or gdb"]
fn a_compiler_thread_tells_its_method_and_its_error() {
    Jdk::system().check_compiler_thread();
}

#[test]
#[ignore = "needs a JDK, and kernel cores or gdb"]
fn every_thread_agrees_with_jstack() {
    Jdk::system().check_against_jstack();
}

#[test]
#[ignore = "needs a JDK, and kernel cores or gdb"]
fn addresses_are_placed_in_objects_and_methods() {
    Jdk::system().check_objects("");
    let core = Jdk::system().core("compiled", "");
    let Some(ManagedPlace::Code(frames)) = open(&core).place(read(&core).pc().unwrap()).managed else { panic!() };
    assert_eq!(managed(&frames), ["Crasher.hot"]);
}

#[test]
#[ignore = "needs a JDK, and kernel cores or gdb"]
fn the_report_says_what_the_thread_was_doing() {
    let activities = ["compiled", "native", "interpreted"].map(|way| activity(&Jdk::system().core(way, "")));
    assert_eq!(activities, ["jit-code", "native-library", "runtime"]);
}

#[test]
#[ignore = "needs a JDK, and kernel cores or gdb"]
fn a_full_heap_is_no_failed_check() {
    let crash = read(&Jdk::system().core("heap", "-XX:+CrashOnOutOfMemoryError"));
    assert!(matches!(&crash.observations[..], [only] if matches!(only.value, Observation::AllocationFailed { .. })));
    assert_eq!(managed(crash.frames()), ["Crasher.main"]);
}

#[test]
#[ignore = "needs a JDK, and kernel cores or gdb"]
fn a_packed_java_core_keeps_its_names() {
    crate::assert_packing_keeps_names(&Jdk::system().core("native", ""));
}

#[test]
#[ignore = "needs a JDK, and kernel cores or gdb"]
fn java_frames_are_found_where_the_native_stack_is_lost() {
    let crash = read(&Jdk::system().core("lost", ""));
    assert_eq!(managed(crash.frames()), ["Crasher.loseStack", "Crasher.main"]);
}

#[test]
#[ignore = "needs a JDK, and kernel cores"]
fn a_default_core_needs_no_jdk() {
    let core = Jdk::system().core("compiled", "-XX:+DumpPrivateMappingsInCore");
    assert_eq!(physical_frames(&read_without_files(&core)), logged_frames(&written(&core, "reference.txt")));
}

#[test]
#[ignore = "needs a JDK, and kernel cores or gdb"]
fn a_damaged_java_core_is_survived() {
    let core = Jdk::system().core("objects", "");
    damage::survives(&core, 8, &addresses(&core));
    damage::survives(&Jdk::system().core("deoptimized", ""), 16, &[]);
}

#[test]
#[ignore = "needs .ci/install-runtimes"]
fn heavy_jdk_8() {
    let jdk = Jdk { home: environment("jdk8") };
    jdk.check_frames();
    jdk.check_inlining();
    jdk.check_idle_thread();
    jdk.check_objects("");
}

#[test]
#[ignore = "needs .ci/install-runtimes"]
fn heavy_jdk_11() {
    Jdk::named("jdk11").check_everything();
}

#[test]
#[ignore = "needs .ci/install-runtimes"]
fn heavy_jdk_21() {
    Jdk::named("jdk21").check_everything();
}

#[test]
#[ignore = "needs .ci/install-runtimes"]
fn heavy_newest_jdk() {
    let jdk = Jdk::named("jdk-newest");
    jdk.check_everything();
    jdk.check_stub();
    jdk.check_objects("-XX:+UseCompactObjectHeaders");
    assert_eq!(read(&jdk.core("compiled", "-XX:+UseZGC")).threads[0].name.as_deref(), Some("main"));
}

#[test]
#[ignore = "needs .ci/install-runtimes"]
fn heavy_a_virtual_thread_leads_to_its_carrier() {
    for jdk in ["jdk21", "jdk-newest"] {
        let crash = read(&Jdk::named(jdk).core("virtual", ""));
        let names = managed(crash.frames());
        assert!(names.starts_with(&["Crasher.hot", "Crasher.warmThenStore"]), "{names:?}");
        assert_eq!(names.last(), Some(&"java.util.concurrent.ForkJoinWorkerThread.run"));
    }
}
