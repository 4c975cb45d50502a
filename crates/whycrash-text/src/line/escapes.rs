//! Restores the characters that transport changed.

use std::borrow::Cow;

/// Where Docker, journald, `go test -json` and log services put the line in their JSON records.
const JSON_MESSAGE_KEYS: [&str; 7] = ["log", "MESSAGE", "message", "msg", "Output", "textPayload", "line"];

const SPELLINGS: &[(&str, &str)] = &[
    ("#033[", "\x1b["),
    ("^[[", "\x1b[["),
    ("\x1b[[", "\x1b["),
    ("\\u001b[", "\x1b["),
    ("\\x1b[", "\x1b["),
    ("␛[", "\x1b["),
    ("\u{fffd}[", "\x1b["),
    ("#015", ""),
    ("#012", "\n"),
    ("#011", "\t"),
    ("<br>", "\n"),
    ("<br/>", "\n"),
    ("&quot;", "\""),
    ("&#39;", "'"),
    ("&#x27;", "'"),
    ("&lt;", "<"),
    ("&gt;", ">"),
    ("&nbsp;", " "),
    ("&amp;", "&"),
    ("Â\u{a0}", " "),
    ("Â ", " "),
    ("\u{a0}", " "),
    ("：", ": "),
    ("，", ", "),
    ("、", ", "),
    ("“", "\""),
    ("”", "\""),
    ("‘", "'"),
    ("’", "'"),
    ("\u{feff}", ""),
    ("\u{200b}", ""),
    ("\u{200e}", ""),
];

/// The line as its producer wrote it. Where one record held several lines, they are separated by `\n`.
pub(crate) fn clean(raw: &str) -> Cow<'_, str> {
    let raw = raw.trim_end();
    let is_plain = |byte: u8| {
        // Unlike `contains`, this lets many bytes be tested at once.
        let is_mark = b"\\&^`*<{#\"".iter().fold(false, |any, &mark| any | (mark == byte));
        (b' '..=b'~').contains(&byte) & !is_mark | (byte == b'\t')
    };
    if raw.bytes().fold(true, |plain, byte| plain & is_plain(byte)) {
        return raw.into();
    }
    let mut text = json_message(raw).unwrap_or_else(|| raw.to_owned());
    let mut first_bytes = [false; 256];
    text.bytes().for_each(|byte| first_bytes[usize::from(byte)] = true);
    for (spelling, meaning) in SPELLINGS {
        let may_occur = first_bytes[usize::from(spelling.as_bytes()[0])] || spelling.starts_with('\x1b');
        // Symbolizers pad a frame's number as syslog pads a character's.
        if may_occur && text.contains(spelling) && !(spelling.starts_with("#01") && is_padded_frame(&text)) {
            text = text.replace(spelling, meaning);
        }
    }
    // CSV doubles the quotation marks in a field.
    if text.match_indices("\"\"").any(|(start, _)| text[start + 2..].starts_with(char::is_alphanumeric)) {
        text = text.replace("\"\"", "\"");
    }
    if first_bytes[usize::from(b'\\')] {
        text = unescape(text);
    }
    if text.bytes().any(|byte| byte < b' ' && byte != b'\t') {
        text = anstream::adapter::strip_str(&text).to_string().replace("\r\n", "\n").replace('\r', "\n");
    }
    text.trim_end().split('\n').map(strip_markup).collect::<Vec<_>>().join("\n").into()
}

fn is_padded_frame(text: &str) -> bool {
    text.matches("#01").count() == 1 && text.split_once("#01").is_some_and(|(_, rest)| rest.get(1..5) == Some(" pc "))
}

fn json_message(raw: &str) -> Option<String> {
    let record = raw.trim_start();
    if !(record.starts_with("{\"") || record.starts_with("{ \"")) || !record.ends_with('}') {
        return None;
    }
    let record: serde_json::Value = serde_json::from_str(record).ok()?;
    JSON_MESSAGE_KEYS.iter().find_map(|key| record.get(key)?.as_str()).map(str::to_owned)
}

/// Undoes Markdown's backslashes, and line breaks that were written as `\n`.
fn unescape(mut text: String) -> String {
    let bytes = text.as_bytes();
    let has_windows_path = (1..bytes.len()).any(|colon| {
        bytes[colon..].starts_with(b":\\")
            && bytes.get(colon + 2) != Some(&b'\\')
            && bytes[colon - 1].is_ascii_alphabetic()
            && (colon == 1 || !bytes[colon - 2].is_ascii_alphanumeric())
    });
    if has_windows_path {
        return text;
    }
    for mark in ["\\_", "\\[", "\\]", "\\#", "\\*", "\\<", "\\>", "\\~", "\\`", "\\|"] {
        if text.contains(mark) {
            text = text.replace(mark, &mark[1..]);
        }
    }
    // A JSON report and a debugger's arguments show strings, whose escapes are their own.
    let start = text.trim_start();
    let shows_string =
        start.starts_with('"') && start.contains("\" : ") || text.contains("=0x") && text.contains(" \"");
    if !shows_string && (text.contains("\\r\\n") || text.matches("\\n").nth(1).is_some() || text.ends_with("\\n")) {
        for (escape, meaning) in [("\\r\\n", "\n"), ("\\n", "\n"), ("\\t", "\t"), ("\\\"", "\""), ("\\'", "'")] {
            text = text.replace(escape, meaning);
        }
    }
    text
}

/// Drops the code and bold marks at the ends of a line.
fn strip_markup(line: &str) -> &str {
    let mut line = line.trim_end();
    if line.trim_start().starts_with('`') {
        line = line.trim_start().trim_start_matches('`');
    }
    line = line.trim_end_matches('`');
    let bold = line.trim_start().strip_prefix("**").and_then(|rest| rest.strip_suffix("**"));
    bold.filter(|inner| !inner.starts_with('*')).map_or(line, |inner| inner.trim_matches('`'))
}
