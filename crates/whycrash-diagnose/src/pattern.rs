//! Names with `*` for any run of characters.

/// Whether all of `text` matches `pattern`, in which `*` stands for any run of characters.
pub fn matches(pattern: &str, text: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(between) = text.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix)) else { return false };
    middle.split('*').try_fold(between, |rest, part| rest.split_once(part).map(|(_, after)| after)).is_some()
}

/// Whether `text` matches one of `patterns`, which are separated by white space.
pub(crate) fn matches_any(patterns: &str, text: &str) -> bool {
    patterns.split_ascii_whitespace().any(|pattern| matches(pattern, text))
}

/// Whether `text` holds one of the lower-case `phrases`, in either case.
pub(crate) fn mentions(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_ascii_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_star_stands_for_any_run() {
        assert!(matches("lib*.so*", "libz.so.1"));
        assert!(matches("*gc*mark*", "WKS::gc_heap::mark_phase"));
        assert!(!matches("*mark*gc*", "WKS::gc_heap::mark_phase"));
        assert!(!matches("ab*ba", "aba"));
        assert!(!matches("abort", "abort_message"));
    }
}
