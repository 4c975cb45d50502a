//! Reads crash facts from logs, debugger transcripts and runtime reports.
