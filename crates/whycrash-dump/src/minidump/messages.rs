//! What the process said before it died: Breakpad's assertion, Crashpad's annotations, Apple's crash information.
//!
//! Annotations hold whatever the program likes, URLs and user names included. Only the known messages are read.

use minidump::{MinidumpAnnotation, MinidumpAssertion, MinidumpCrashpadInfo, MinidumpMacCrashInfo};
use whycrash_model::{Crash, Observation};

use super::Streams;

const LONGEST_MESSAGE: usize = 1024;

pub(super) fn read(streams: &Streams, facts: &mut Crash) {
    if let Ok(assertion) = streams.file.get_stream::<MinidumpAssertion>() {
        facts
            .observations
            .extend(failed_check(&assertion).map(|check| whycrash_model::Fact::stated(check, "minidump: assertion")));
    }
    if let Ok(info) = streams.file.get_stream::<MinidumpMacCrashInfo>() {
        for message in info.raw.iter().flat_map(|record| [record.message(), record.message2()]).flatten() {
            facts.observe(last_words(message), "minidump: crash information");
        }
    }
    let Ok(info) = streams.file.get_stream::<MinidumpCrashpadInfo>() else { return };
    let simple = info.module_list.iter().flat_map(|module| &module.simple_annotations).chain(&info.simple_annotations);
    let objects = info.module_list.iter().flat_map(|module| &module.annotation_objects);
    let texts = objects.filter_map(|(key, value)| match value {
        MinidumpAnnotation::String(text) => Some((key, text)),
        _ => None,
    });
    for (key, text) in simple.chain(texts) {
        if let Some(observation) = annotation(key, text) {
            facts.observe(observation, format!("minidump: annotation {key}"));
        }
    }
    // On Apple's systems, Crashpad lists each library's crash information here.
    let listed = info.module_list.iter().flat_map(|module| &module.list_annotations);
    for observation in listed.filter_map(|text| Observation::from_abort_message(&shortened(text))) {
        facts.observe(observation, "minidump: crash information");
    }
}

fn failed_check(assertion: &MinidumpAssertion) -> Option<Observation> {
    let kind = match assertion.raw._type {
        1 => "an invalid parameter was passed to a C runtime function",
        2 => "a pure virtual function was called",
        _ => return None,
    };
    let stated = |text: Option<String>| text.filter(|text| !text.is_empty());
    let details = [stated(assertion.function()), stated(assertion.expression())].into_iter().flatten();
    Some(Observation::CheckFailed {
        message: std::iter::once(kind.to_owned()).chain(details).collect::<Vec<_>>().join(": "),
        location: stated(assertion.file()).map(|file| format!("{file}:{}", assertion.raw.line)),
    })
}

fn annotation(key: &str, text: &str) -> Option<Observation> {
    match key {
        "abort_message" => Some(last_words(text)),
        "LOG_FATAL" | "electron.v8-fatal.message" => {
            Some(Observation::CheckFailed { message: shortened(text), location: None })
        }
        "v8-oom-location" | "electron.v8-oom.location" => {
            Some(Observation::AllocationFailed { message: format!("V8 ran out of memory: {}", shortened(text)) })
        }
        _ => None,
    }
}

fn last_words(text: &str) -> Observation {
    let message = shortened(text);
    Observation::from_abort_message(&message).unwrap_or(Observation::LastWords { message })
}

fn shortened(text: &str) -> String {
    text.trim().chars().take(LONGEST_MESSAGE).collect()
}
