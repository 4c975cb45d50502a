//! One server: the addresses at which it would keep a file, and how it has behaved.

use std::sync::{Mutex, MutexGuard, PoisonError};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::Uri;
use whycrash_binary::{FileKind, FileRequest, Format};
use whycrash_model::Gap;

use super::download::Failure;
use crate::files::{build_id, in_symbol_store};

/// A server is left alone after it has failed this often. One that cannot be reached or stalls gets no second try.
const MOST_FAILURES: u32 = 8;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub(super) struct Server {
    /// Its address, up to any query and without a final slash.
    base: String,
    /// The query, which is where some servers take a token.
    query: String,
    /// The host and port. The rest of an address may hold a secret, and reports are posted in public.
    name: String,
    is_symbol_store: bool,
    health: Mutex<Health>,
}

#[derive(Default)]
struct Health {
    failures: u32,
    note: Option<Gap>,
}

impl Server {
    /// A server that is asked in every layout.
    pub fn symbol_store(url: &str) -> Option<Self> {
        Self::debuginfod(url).map(|server| Self { is_symbol_store: true, ..server })
    }

    pub fn debuginfod(url: &str) -> Option<Self> {
        let parsed: Uri = url.parse().ok()?;
        parsed.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))?;
        let (base, query) = url.split_at(url.find('?').unwrap_or(url.len()));
        Some(Self {
            base: base.trim_end_matches('/').to_owned(),
            query: query.to_owned(),
            name: parsed.authority()?.as_str().rsplit('@').next()?.to_owned(),
            is_symbol_store: false,
            health: Mutex::default(),
        })
    }

    /// The addresses to try for a file, likeliest first.
    pub fn urls(&self, request: FileRequest) -> Vec<String> {
        let mut paths = if self.is_symbol_store { in_symbol_store(request) } else { Vec::new() };
        if request.module.format == Format::Pe && request.kind != FileKind::Breakpad {
            // A cabinet has the name of its file, with an underscore for the last letter.
            let cabinet = paths.first().and_then(|path| Some(format!("{}_", path.strip_suffix(|_| true)?)));
            paths.extend(cabinet);
        }
        if let Some(id) = build_id(request).filter(|_| request.module.format == Format::Elf) {
            let kind = if request.kind == FileKind::Executable { "executable" } else { "debuginfo" };
            paths.push(format!("buildid/{id}/{kind}"));
        }
        paths.iter().map(|path| format!("{}/{}{}", self.base, utf8_percent_encode(path, ESCAPED), self.query)).collect()
    }

    /// Whether it is on the host of `url`.
    pub fn is_at(&self, url: &str) -> bool {
        url.split('/').nth(2).is_some_and(|host| host.eq_ignore_ascii_case(&self.name))
    }

    pub fn is_alive(&self) -> bool {
        self.health().failures < MOST_FAILURES
    }

    /// Keeps the server's first failure for the report, or the one for which it was given up.
    pub fn record(&self, failure: &Failure, file: &str) {
        let (what, weight, remedy) = match failure {
            Failure::NotFound | Failure::Storage(_) => return,
            // Amazon S3 answers so for a file that it lacks.
            Failure::Status(403) => (format!("refused the request for {file} with status 403"), 0, None),
            Failure::Status(status) => (format!("answered the request for {file} with status {status}"), 1, None),
            Failure::WrongFile => (format!("sent something for {file} that is not of the build that crashed"), 1, None),
            Failure::Broken(why) => (format!("did not deliver {file} ({why})"), 1, None),
            Failure::Unreachable(why) => (format!("could not be reached ({why})"), MOST_FAILURES, None),
            Failure::Stalled => {
                ("timed out".to_owned(), MOST_FAILURES, Some("Raise `--server-timeout SECONDS`.".to_owned()))
            }
        };
        let mut health = self.health();
        if health.note.is_none() || weight == MOST_FAILURES {
            health.note = Some(Gap { problem: format!("The symbol server {} {what}.", self.name), remedy });
        }
        health.failures = health.failures.saturating_add(weight);
    }

    pub fn note(&self) -> Option<Gap> {
        self.health().note.clone()
    }

    fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
