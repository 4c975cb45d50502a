//! Takes out of names and messages whatever differs between two runs or builds of one bug.

use std::hash::Hasher;

use whycrash_model::file_name;

use crate::case::frames::bare_name;
use crate::pattern::mentions;

const LONGEST_MESSAGE: usize = 160;

/// Replaces each word that `is_varying` accepts.
fn blank_words(text: &str, is_varying: impl Fn(&str) -> bool) -> String {
    let mut kept = String::new();
    for piece in text.split_inclusive(|character: char| !character.is_ascii_alphanumeric()) {
        let word = piece.trim_end_matches(|character: char| !character.is_ascii_alphanumeric());
        kept.push_str(if !word.is_empty() && is_varying(word) { "N" } else { word });
        kept.push_str(&piece[word.len()..]);
    }
    kept
}

fn is_number(word: &str) -> bool {
    let digits = word.strip_prefix("0x").unwrap_or(word);
    digits.bytes().all(|byte| byte.is_ascii_hexdigit())
        && word.bytes().any(|byte| byte.is_ascii_digit())
        && (digits.len() >= 8 || word.starts_with(|first: char| first.is_ascii_digit()))
}

/// A function without its parameters, or the counters and addresses in generated names.
pub(super) fn function_name(function: &str) -> String {
    let name = bare_name(function).replace('/', ".");
    let is_generated = mentions(&name, &["lambda", "$proxy", "generated", "accessor"]);
    let name = blank_words(&name, |word| is_number(word) && (is_generated || word.len() >= 8));
    if is_generated { name.replace(|character: char| character.is_ascii_digit(), "") } else { name }
}

/// A module without its version, or the random part that unpacking from a jar or wheel gives it.
pub(crate) fn module_name(module: &str) -> String {
    let name = module.trim_end_matches(" (deleted)");
    let name = name.find(".so.").map_or(name, |version| &name[..version + 3]);
    let name = blank_words(name, |word| word.len() >= 8 && is_number(word));
    let runs = name.as_bytes().chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit());
    let kept: Vec<u8> =
        runs.flat_map(|run| if run[0].is_ascii_digit() && run.len() >= 5 { b"N" } else { run }).copied().collect();
    String::from_utf8_lossy(&kept).into_owned()
}

/// What the builds of one program have in common: `server` for `server-debug` and `server2.exe`.
pub(super) fn module_stem(module: &str) -> String {
    module.chars().take_while(|character| character.is_alphabetic()).flat_map(char::to_lowercase).collect()
}

pub(super) fn is_temporary_library(path: &str) -> bool {
    mentions(path, &["/tmp/", "\\temp\\", "/var/folders/", "/memfd:"])
        && mentions(file_name(path), &[".so", ".dll", ".dylib", ".tmp", ".node"])
}

/// A message without its program's name, folders, line numbers and values.
pub(super) fn message(text: &str) -> String {
    let is_location =
        |word: &str| word.trim_end_matches(':').rsplit_once(':').is_some_and(|(_, line)| line.parse::<u32>().is_ok());
    let words: Vec<&str> = text.split_whitespace().collect();
    // C libraries write `program: file.c:12: function: Assertion`, and a build may name its source in any way.
    let is_c_assertion = words.iter().any(|word| word.starts_with("Assertion"));
    let start = words
        .iter()
        .take(2)
        .position(|word| is_location(word))
        .filter(|_| is_c_assertion)
        .map_or(0, |location| location + 1);
    let words = words[start..].iter().map(|word| match mentions(word, &["/tmp/", "\\temp\\"]) && !is_location(word) {
        true => "TEMPORARY",
        false if word.len() > 1 => file_name(word),
        false => word,
    });
    blank_words(&words.collect::<Vec<_>>().join(" "), is_number).chars().take(LONGEST_MESSAGE).collect()
}

/// A short key that is the same in every release and on every machine.
pub(super) fn digest(key: &str) -> String {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(key.as_bytes());
    format!("{:016x}", hasher.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_what_varies_and_keep_the_rest() {
        assert_eq!(module_name("libcodec7115362483400843214.so"), "libcodecN.so");
        assert_eq!(module_name("libblas-r0-2d23e62b.3.17.so"), "libblas-r0-N.3.17.so");
        assert_eq!(module_name("libx264.so.164"), "libx264.so");
        assert_eq!(function_name("app.Main$$Lambda$14/0x0000000800c03000.run()V"), "app.Main$$Lambda$N.N.run");
        assert_eq!(function_name("sha256_block(unsigned char*)"), "sha256_block");
    }

    #[test]
    fn messages_lose_what_varies_and_keep_the_rest() {
        assert_eq!(
            message("shop-O2: /src/cart.c:41: add: Assertion `n > 0' failed."),
            "add: Assertion `n > N' failed."
        );
        assert_eq!(message("cannot map /tmp/x8Kq2 at 0x7f12 (src/io.rs:9:14)"), "cannot map TEMPORARY at N io.rs:N:N)");
    }
}
