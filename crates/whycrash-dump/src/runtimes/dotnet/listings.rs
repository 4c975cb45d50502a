//! The names that .NET can write beside a dump: a perf map, and `createdump`'s crash report.

use serde::Deserialize;
use whycrash_model::{Address, AddressRange};

/// Code that the runtime named.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Listed {
    pub range: AddressRange,
    /// Whether the range is all of the method, and not only one return address in it.
    pub is_whole: bool,
    pub is_stub: bool,
    pub name: String,
    pub assembly: Option<String>,
}

/// The last line of a perf map that covers `address`, since code can be freed and its place used again.
///
/// A line reads `0x7f26a05f1860 12b void [App] Demo.Program::Main(string[])[QuickJitted]`.
pub(super) fn in_perf_map(lines: &[(AddressRange, String)], address: u64) -> Option<Listed> {
    let (range, text) = lines.iter().rev().find(|(range, _)| range.contains(address))?;
    let Some((head, method)) = text.split_once("::") else {
        return Some(Listed { range: *range, is_whole: true, is_stub: true, name: text.clone(), assembly: None });
    };
    // Before the owner come the return type, which may name assemblies too, and the owner's assembly.
    let owner_start = head.rfind("] ").map_or(0, |end| end + 2);
    let assembly = head[..owner_start].rsplit_once('[').map(|(_, name)| format!("{}.dll", name.trim_end_matches("] ")));
    let name = plain_name(&format!("{}.{method}", &head[owner_start..]));
    Some(Listed { range: *range, is_whole: true, is_stub: name.contains("IL_STUB"), name, assembly })
}

pub(super) fn perf_map_lines(bytes: &[u8]) -> Vec<(AddressRange, String)> {
    let number = |digits: &str| u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok();
    let entry = |line: &str| {
        let mut parts = line.splitn(3, ' ');
        Some((AddressRange::sized(number(parts.next()?)?, number(parts.next()?)?), parts.next()?.to_owned()))
    };
    String::from_utf8_lossy(bytes).lines().filter_map(entry).collect()
}

#[derive(Deserialize)]
struct Report {
    payload: Payload,
}

#[derive(Deserialize)]
struct Payload {
    threads: Vec<ReportedThread>,
}

#[derive(Deserialize)]
struct ReportedThread {
    #[serde(default)]
    stack_frames: Vec<ReportedFrame>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReportedFrame {
    native_address: Option<Address>,
    method_name: Option<String>,
    filename: Option<String>,
    repeated_frames: Vec<ReportedFrame>,
}

/// The managed frames of a crash report, in the order of their addresses.
pub(super) fn crash_report_frames(bytes: &[u8]) -> Vec<Listed> {
    let threads = serde_json::from_slice(bytes).map_or(Vec::new(), |report: Report| report.payload.threads);
    let mut pending: Vec<ReportedFrame> = threads.into_iter().flat_map(|thread| thread.stack_frames).collect();
    let mut listed = Vec::new();
    while let Some(frame) = pending.pop() {
        pending.extend(frame.repeated_frames);
        if let (Some(Address(pc)), Some(name)) = (frame.native_address, frame.method_name) {
            let range = AddressRange::sized(pc, 1);
            listed.push(Listed {
                range,
                is_whole: false,
                is_stub: false,
                name: plain_name(&name),
                assembly: frame.filename,
            });
        }
    }
    listed.sort_by_key(|frame| frame.range.start);
    listed
}

/// A name as metadata has it: without parameters and type arguments.
fn plain_name(name: &str) -> String {
    let mut depth = 0usize;
    let outside_brackets = |character: &char| {
        let was_outside = depth == 0;
        match character {
            '[' => depth += 1,
            ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        was_outside && depth == 0
    };
    name.chars().filter(outside_brackets).take_while(|character| *character != '(').collect()
}

#[cfg(test)]
mod tests {
    use super::{crash_report_frames, in_perf_map, perf_map_lines};

    #[test]
    fn a_perf_map_gives_plain_names() {
        let lines = perf_map_lines(
            b"0x1000 20 void [Old] Gone::Away()[Optimized]\r\nnot a line\n\
              1000 40 instance class [Lib]Shop.Cart [App] Shop.Till+Drawer`1[System.Int32]::Open(!0)[QuickJitted]\n\
              0x2000 10 stub<5> GenerateVTableCallStub<GenerateVTableCallStub>\n",
        );
        let method = in_perf_map(&lines, 0x1010).unwrap();
        assert_eq!((method.name.as_str(), method.assembly.as_deref()), ("Shop.Till+Drawer`1.Open", Some("App.dll")));
        assert!(!method.is_stub && in_perf_map(&lines, 0x2000).unwrap().is_stub);
        assert_eq!(in_perf_map(&lines, 0x1040), None);
    }

    #[test]
    fn a_crash_report_gives_its_managed_frames_and_their_repeats() {
        let report = br#"{"payload": {"threads": [{"stack_frames": [
            {"native_address": "0x30", "unmanaged_name": "wait4"},
            {"repeated": "0x9", "repeated_frames": [{"native_address": "0x20", "method_name": "A.Down(Int32)"}]},
            {"native_address": "0x10", "method_name": "L`1[[System.Int32, Lib]].Each(F`1<Int32>)"}]}]}}"#;
        let names: Vec<String> = crash_report_frames(report).into_iter().map(|frame| frame.name).collect();
        assert_eq!(names, ["L`1.Each", "A.Down"]);
        assert_eq!(crash_report_frames(&report[..90]), []);
    }
}
