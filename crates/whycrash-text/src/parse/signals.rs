//! The many names of a signal.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use whycrash_model::{FaultCode, Signal};

use super::exceptions::ACCESS_VIOLATION;
use super::scan::Scan;

/// How `strsignal` of glibc, musl and macOS, the shells, and the commonest translations describe a signal. A
/// description comes before any that it starts with.
pub(crate) const DESCRIPTIONS: &[(&str, Signal)] = &[
    ("Segmentation fault", Signal::Segv),
    ("segmentation fault", Signal::Segv),
    ("Segmentation Fault", Signal::Segv),
    ("Speicherzugriffsfehler", Signal::Segv),
    ("Erreur de segmentation", Signal::Segv),
    ("Violación de segmento", Signal::Segv),
    ("Falha de segmentação", Signal::Segv),
    ("Errore di segmentazione", Signal::Segv),
    ("Ошибка сегментирования", Signal::Segv),
    ("段错误", Signal::Segv),
    ("Naruszenie ochrony pamięci", Signal::Segv),
    ("Segmentatiefout", Signal::Segv),
    ("세그멘테이션 오류", Signal::Segv),
    ("Illegal instruction", Signal::Ill),
    ("illegal instruction", Signal::Ill),
    ("Illegal Instruction", Signal::Ill),
    ("illegal hardware instruction", Signal::Ill),
    ("Ungültiger Maschinenbefehl", Signal::Ill),
    ("Instruction non permise", Signal::Ill),
    ("Instrucción ilegal", Signal::Ill),
    ("Недопустимая инструкция", Signal::Ill),
    ("非法指令", Signal::Ill),
    ("Instrução ilegal", Signal::Ill),
    ("Istruzione non consentita", Signal::Ill),
    ("Błędna instrukcja", Signal::Ill),
    ("Ongeldige instructie", Signal::Ill),
    ("명령어가 잘못됨", Signal::Ill),
    ("Floating point exception", Signal::Fpe),
    ("Floating-point exception", Signal::Fpe),
    ("floating point exception", Signal::Fpe),
    ("Arithmetic exception", Signal::Fpe),
    ("Gleitkomma-Ausnahme", Signal::Fpe),
    ("Exception en point flottant", Signal::Fpe),
    ("Excepción de coma flotante", Signal::Fpe),
    ("Exceção de ponto flutuante", Signal::Fpe),
    ("Eccezione in virgola mobile", Signal::Fpe),
    ("Исключение в операции с плавающей точкой", Signal::Fpe),
    ("Błąd w obliczeniach zmiennoprzecinkowych", Signal::Fpe),
    ("Drijvendekomma-berekeningsfout", Signal::Fpe),
    ("浮点数例外", Signal::Fpe),
    ("浮動小数点例外", Signal::Fpe),
    ("부동 소수점 예외", Signal::Fpe),
    ("Bus-Zugriffsfehler", Signal::Bus),
    ("Erreur du bus", Signal::Bus),
    ("Ошибка шины", Signal::Bus),
    ("Error del bus", Signal::Bus),
    ("Erro no barramento", Signal::Bus),
    ("Errore di bus", Signal::Bus),
    ("Błąd szyny", Signal::Bus),
    ("Busfout", Signal::Bus),
    ("总线错误", Signal::Bus),
    ("バスエラー", Signal::Bus),
    ("버스 오류", Signal::Bus),
    ("Bus error", Signal::Bus),
    ("Bus Error", Signal::Bus),
    ("bus error", Signal::Bus),
    ("Trace/breakpoint trap", Signal::Trap),
    ("Trace/BPT trap", Signal::Trap),
    ("trace trap", Signal::Trap),
    ("Bad system call", Signal::Sys),
    ("invalid system call", Signal::Sys),
    ("Aborted", Signal::Abrt),
    ("Abort trap", Signal::Abrt),
    ("IOT instruction", Signal::Abrt),
    ("Abgebrochen", Signal::Abrt),
    ("Аварийный останов", Signal::Abrt),
    ("abort", Signal::Abrt),
    ("Killed", Signal::Kill),
    ("killed", Signal::Kill),
];

/// The signal with whose name or description `text` starts.
pub(crate) fn leading(text: &str) -> Option<Signal> {
    let text = text.trim_start();
    let name = &text[..text.bytes().take_while(u8::is_ascii_uppercase).count()];
    // This runs for each word of a line, and the first byte spares nearly every comparison.
    let starts_with = |words: &str| text.bytes().next() == words.bytes().next() && text.starts_with(words);
    let described = || DESCRIPTIONS.iter().find(|(description, _)| starts_with(description)).map(|row| row.1);
    Signal::from_name(name).or_else(described).or_else(|| (name == "SIGIOT").then_some(Signal::Abrt))
}

/// The first signal that `text` names in full, as `SIGSEGV`.
pub(crate) fn named_in(text: &str) -> Option<Signal> {
    text.match_indices("SIG").find_map(|(start, _)| leading(&text[start..]))
}

/// Where lower-case text has the number of a fatal signal, as in `signal 11` or `signo:6`.
pub(crate) fn numbered_in(text: &str) -> Option<(usize, Signal)> {
    const LABELS: [&str; 6] = ["signal number", "signal no", "signal", "signum", "signo", "sig"];
    text.match_indices("sig").find_map(|(start, _)| {
        let rest = LABELS.iter().find_map(|label| text[start..].strip_prefix(label))?;
        let number = rest
            .trim_start_matches([' ', ':', '=', '#', '(', '\''])
            .split([' ', ',', ':', ')', '(', ']', '\'', '!'])
            .next()?;
        // The other numbers stand for different signals on different systems.
        let number = number.trim_end_matches('.').parse().ok().filter(|number| matches!(number, 4..=8 | 11))?;
        (!text[..start].ends_with(char::is_alphabetic)).then(|| (start, Signal::from_linux(number)))
    })
}

/// Whether it ends a process that did not ask to end. `SIGTERM`, `SIGINT` and `SIGPIPE` are ordinary ways to stop.
pub(crate) fn is_fatal(signal: Signal) -> bool {
    signal.is_hardware() || matches!(signal, Signal::Abrt | Signal::Sys | Signal::Kill | Signal::Windows(_))
}

/// The signal with this number, from a handler that only faults reach. There, 10 is the SIGBUS of macOS and the BSDs.
pub(crate) fn of_fault(number: u32) -> Signal {
    if number == 10 { Signal::Bus } else { Signal::from_linux(number) }
}

/// The signal or exception code in an exit status: 128 plus the number, its negative, or an `NTSTATUS`.
pub(crate) fn from_exit_status(text: &str) -> Option<Signal> {
    let text = text.trim_start_matches([' ', ':', '=', '(', '\'', '"']);
    let magnitude = u32::try_from(text.trim_start_matches('-').number()?).ok()?;
    let status = if text.starts_with('-') { magnitude.wrapping_neg() } else { magnitude };
    let signal = match status {
        132..=139 | 159 => Signal::from_linux(status - 128),
        // A program's own small negative codes look the same, so only the commonest are believed.
        _ if [4, 6, 11].contains(&status.wrapping_neg()) => Signal::from_linux(status.wrapping_neg()),
        0xC000_00FD | 0xC000_0374 | 0xC000_0409 | 0xC000_0417 | 0xC000_041D | 0xC000_0420 | 0xC000_0602 => {
            Signal::Windows(status)
        }
        // .NET's codes for a stack overflow, a fail-fast, an internal error and an unhandled exception.
        0x8007_03E9 | 0x8013_1623 | 0x8013_1506 | 0xE043_4352 => Signal::Windows(status),
        _ => Some(Signal::Windows(status)).filter(|code| code.is_hardware())?,
    };
    is_fatal(signal).then_some(signal)
}

/// Whether `line` has part of some name for a fault. Few lines do, so one search spares them many.
pub(crate) fn may_name_fault(line: &str) -> bool {
    const PARTS: [&str; 15] = [
        "sig",
        "segf",
        "segm",
        "access",
        "memory",
        "illegal ",
        "bus error",
        "point exception",
        "arithmetic exc",
        "pointer deref",
        "exception_",
        "status_",
        "c0000",
        "32212",
        "-10737",
    ];
    static FINDER: LazyLock<AhoCorasick> = LazyLock::new(|| {
        AhoCorasick::builder().ascii_case_insensitive(true).build(PARTS).expect("the parts are few and short")
    });
    FINDER.is_match(line)
}

/// The fatal signal that a person or a program speaks of in `line`.
pub(crate) fn mentioned_in(line: &str) -> Option<Signal> {
    may_name_fault(line).then_some(())?;
    const WORDS: [(&str, Signal); 10] = [
        ("ccess violation", Signal::Windows(ACCESS_VIOLATION)),
        ("ccess Violation", Signal::Windows(ACCESS_VIOLATION)),
        ("AccessViolation", Signal::Windows(ACCESS_VIOLATION)),
        ("egfault", Signal::Segv),
        ("egmentation", Signal::Segv),
        ("llegal instruction", Signal::Ill),
        ("llegal hardware", Signal::Ill),
        ("point exception", Signal::Fpe),
        ("Bus error", Signal::Bus),
        ("EXC_BAD_ACCESS", Signal::Segv),
    ];
    let described = || WORDS.iter().find(|(word, _)| line.contains(word)).map(|row| row.1);
    line.contains("SIG")
        .then(|| named_in(line))
        .flatten()
        .filter(|&signal| is_fatal(signal))
        .or_else(described)
        .or_else(|| Some(numbered_in(line)?.1))
}

/// How `psiginfo`, Open MPI, UCX, lldb and valgrind describe an `si_code`, in lower case.
const CODE_DESCRIPTIONS: &[(&str, &str)] = &[
    ("not mapped", "SEGV_MAPERR"),
    ("not within mapped", "SEGV_MAPERR"),
    ("invalid address (", "SEGV_MAPERR"),
    ("permissions", "SEGV_ACCERR"),
    ("access protected", "SEGV_ACCERR"),
    ("general protection", "SI_KERNEL"),
    ("sent by the kernel", "SI_KERNEL"),
    ("sent by kernel", "SI_KERNEL"),
    ("alignment", "BUS_ADRALN"),
    ("physical address", "BUS_ADRERR"),
    ("illegal address", "BUS_ADRERR"),
    ("illegal op", "ILL_ILLOPC"),
    ("privileged", "ILL_PRVOPC"),
    ("tag check fault", "SEGV_MTESERR"),
    ("integer divide", "FPE_INTDIV"),
    ("integer overflow", "FPE_INTOVF"),
    ("point divide", "FPE_FLTDIV"),
    ("fp divide", "FPE_FLTDIV"),
    ("fp overflow", "FPE_FLTOVF"),
    ("fp underflow", "FPE_FLTUND"),
    ("fp inexact", "FPE_FLTRES"),
    ("fp invalid", "FPE_FLTINV"),
    ("tkill(2)", "SI_TKILL"),
    ("by tkill()", "SI_TKILL"),
    ("by kill()", "SI_USER"),
    ("kill(2) or raise(3)", "SI_USER"),
    ("point overflow", "FPE_FLTOVF"),
    ("point underflow", "FPE_FLTUND"),
    ("point inexact", "FPE_FLTRES"),
    ("invalid floating", "FPE_FLTINV"),
    ("point invalid", "FPE_FLTINV"),
];

/// Adds the sender to the code of a signal that a process sent.
pub(crate) fn with_sender(code: Option<FaultCode>, sender: Option<u32>) -> Option<FaultCode> {
    code.map(|code| match code {
        FaultCode::Sent { .. } => FaultCode::Sent { sender },
        FaultCode::Raised { .. } => FaultCode::Raised { sender },
        code => code,
    })
}

/// The `si_code` that `text` names or describes.
pub(crate) fn code_in(signal: Signal, text: &str) -> Option<FaultCode> {
    let mut names = text.split(|character: char| !character.is_ascii_uppercase() && character != '_');
    names.find_map(|name| FaultCode::from_name(signal, name)).or_else(|| {
        let text = text.to_ascii_lowercase();
        let mut described = CODE_DESCRIPTIONS.iter().filter(|(description, _)| text.contains(description));
        described.find_map(|(_, name)| FaultCode::from_name(signal, name))
    })
}
