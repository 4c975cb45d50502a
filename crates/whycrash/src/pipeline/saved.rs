//! Reports that `--format json` or `ndjson` wrote.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Deserialize;
use whycrash_model::{Report, SCHEMA_VERSION};

/// Why saved reports cannot be read.
#[derive(Debug, thiserror::Error)]
pub(super) enum SavedError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("the JSON that starts on line {line} is damaged: {cause}")]
    Damaged { line: usize, cause: serde_json::Error },
    #[error("its schema, {0}, needs a newer whycrash")]
    TooNew(u32),
}

/// What a whole document has, and a record does not.
#[derive(Deserialize)]
struct Header {
    schema: Option<u32>,
    crashes: Option<Vec<Report>>,
}

/// Whether a file starts like our JSON. Tools that sort or filter it keep these names near the top.
pub(super) fn recognises(head: &[u8]) -> bool {
    let text = encoding_rs::UTF_8.decode(head).0;
    let has = |key: &str| text.contains(&format!("\"{key}\""));
    text.trim_start().starts_with('{')
        && (has("schema") && (has("crashes") || has("buckets")) || has("diagnosis") && has("certainty"))
}

/// Hands over each report as it is read. A damaged record costs only itself, and is the error at the end.
pub(super) fn read(reader: impl Read, keep: &mut dyn FnMut(Report)) -> Result<(), SavedError> {
    let mut text = BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(reader));
    let (mut value, mut line, mut first_line, mut outcome) = (Vec::new(), 0, 1, Ok(()));
    loop {
        let start = value.len();
        let is_last = text.read_until(b'\n', &mut value)? == 0;
        line += 1;
        // A record is one line. An indented document ends with a brace in the first column.
        let ends_value = is_last || value[start] == b'}' || start == 0 && value.trim_ascii() != b"{";
        if ends_value {
            if !value.trim_ascii().is_empty() {
                outcome = outcome.and(parse(&value, first_line, keep));
            }
            value.clear();
            first_line = line + 1;
        }
        if is_last {
            return outcome;
        }
    }
}

fn parse(json: &[u8], line: usize, keep: &mut dyn FnMut(Report)) -> Result<(), SavedError> {
    let damaged = |cause| SavedError::Damaged { line, cause };
    let reports = match serde_json::from_slice(json).map_err(damaged)? {
        Header { schema: Some(schema), .. } if schema > SCHEMA_VERSION => return Err(SavedError::TooNew(schema)),
        Header { crashes: Some(crashes), .. } => crashes,
        Header { crashes: None, .. } => vec![serde_json::from_slice(json).map_err(damaged)?],
    };
    reports.into_iter().filter(|report: &Report| !report.signature.is_empty()).for_each(keep);
    Ok(())
}
