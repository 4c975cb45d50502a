//! JSON documents and records.

use schemars::JsonSchema;
use serde::Serialize;
use whycrash_model::SCHEMA_VERSION;

use super::document::steers_terminal;

/// A JSON document or record, with the version of its schema.
#[derive(Serialize, JsonSchema)]
pub struct Versioned<T> {
    /// The version of the schema.
    schema: u32,
    #[serde(flatten)]
    content: T,
}

impl<T> Versioned<T> {
    /// Marks `content` with the current version.
    pub fn new(content: T) -> Self {
        Self { schema: SCHEMA_VERSION, content }
    }
}

/// `value` as JSON that is safe to show on a terminal.
pub fn to_json(value: &impl Serialize, indented: bool) -> serde_json::Result<String> {
    let json = if indented { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) }?;
    // JSON itself escapes only the controls below a space.
    let needs_escape = |character: char| character > '~' && steers_terminal(character);
    if (json.is_ascii() && !json.contains('\x7f')) || !json.contains(needs_escape) {
        return Ok(json);
    }
    let escape = |character: char| match needs_escape(character) {
        true => format!("\\u{:04x}", u32::from(character)),
        false => character.to_string(),
    };
    Ok(json.chars().map(escape).collect())
}
