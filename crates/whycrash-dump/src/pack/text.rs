//! The text that a packed core holds, for its owner to read before posting it.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;
use whycrash_model::Crash;

/// The text that a packed core holds.
#[derive(Debug, Default, Serialize)]
pub struct Text {
    /// What the process said, and what could not be read: anything that is in none of the other lists.
    pub messages: BTreeSet<String>,
    /// The names of the process, its threads and its machine.
    pub names: BTreeSet<String>,
    /// The paths of its modules, and of a mapped file that the diagnosis cites.
    pub paths: BTreeSet<String>,
    /// The source files of the frames.
    pub source_files: BTreeSet<String>,
    /// The functions of the frames.
    pub functions: BTreeSet<String>,
}

/// The fields that hold whycrash's own words, numbers in hex, or part of a path that is listed.
const NOT_FROM_THE_PROCESS: [&str; 16] = [
    "arch",
    "os",
    "cpu",
    "fault",
    "memory",
    "remedy",
    "kind",
    "trust",
    "pc",
    "module",
    "module_offset",
    "function_offset",
    "build_id",
    "register",
    "guard",
    "features",
];

impl Text {
    /// Goes through the serialised crash, so that a field which is added later is listed too.
    pub(super) fn of(crash: &Crash, library_names: Vec<String>) -> Self {
        let mut text = Self { paths: library_names.into_iter().collect(), ..Self::default() };
        text.add("", serde_json::to_value(crash).unwrap_or_default());
        text
    }

    fn add(&mut self, field: &str, value: Value) {
        match value {
            _ if NOT_FROM_THE_PROCESS.contains(&field) => {}
            Value::Object(fields) => fields.into_iter().for_each(|(field, value)| self.add(&field, value)),
            Value::Array(items) => items.into_iter().for_each(|item| self.add(field, item)),
            // The source of a fact is in whycrash's words too, but may name a file.
            Value::String(source) if field == "source" && !source.contains('/') => {}
            Value::String(string) => {
                let list = match field {
                    "name" | "host" => &mut self.names,
                    "path" => &mut self.paths,
                    "file" => &mut self.source_files,
                    "function" => &mut self.functions,
                    _ => &mut self.messages,
                };
                list.insert(string);
            }
            _ => {}
        }
    }
}
