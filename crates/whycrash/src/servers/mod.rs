//! Fetches binaries and debug files from symbol servers.
//!
//! Nothing is asked of a server unless the user named it. Whatever a server does, it costs only a note in the report.

mod cache;
mod download;
mod public;
mod server;
mod settings;

use std::collections::HashMap;
use std::io;
use std::iter;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use whycrash_binary::platform::is_requested_file;
use whycrash_binary::{FileKind, FileRequest, Files, FoundFile};
use whycrash_model::{Crash, Gap};

use self::cache::Cache;
use self::download::{Client, Failure};
use self::server::Server;
pub use self::settings::{Arguments, Settings};
use crate::files::{in_symbol_folder, open};

/// How many files are fetched at once.
const PARALLEL_DOWNLOADS: usize = 8;

/// The files of another source, and then those of the symbol servers.
pub struct Servers {
    local: Arc<dyn Files>,
    /// The folders that `_NT_SYMBOL_PATH` lists.
    stores: Vec<PathBuf>,
    servers: Vec<Server>,
    cache: Cache,
    is_offline: bool,
    client: Client,
    /// By place in the cache, so that a file is asked for once however many threads and dumps want it.
    fetched: Mutex<HashMap<PathBuf, Arc<OnceLock<Option<FoundFile>>>>>,
    notes: Mutex<Vec<Gap>>,
}

impl Servers {
    /// Looks in `local` first. With no server and without `--offline`, it looks nowhere else.
    pub fn new(settings: Settings, local: Arc<dyn Files>) -> Self {
        Self {
            local,
            stores: settings.folders,
            is_offline: settings.offline,
            servers: settings.servers.into_iter().filter(|_| !settings.offline).collect(),
            cache: Cache::new(settings.cache),
            client: Client::new(settings.timeout),
            fetched: Mutex::default(),
            notes: Mutex::new(settings.notes),
        }
    }

    /// What has gone wrong with the servers and the cache so far, and which other server would name `crash`'s frames.
    pub fn notes(&self, crash: &Crash) -> Vec<Gap> {
        let mut notes = self.notes.lock().unwrap_or_else(PoisonError::into_inner).clone();
        notes.extend(self.servers.iter().filter_map(Server::note));
        if !self.is_offline {
            notes.extend(public::suggest(crash, |url| self.servers.iter().any(|server| server.is_at(url))));
        }
        notes
    }

    fn nearby<'a>(&'a self, request: FileRequest<'a>) -> impl Iterator<Item = FoundFile> {
        let stored =
            self.stores.iter().flat_map(move |store| in_symbol_folder(request).into_iter().map(|key| store.join(key)));
        self.local.find(request).chain(stored.filter_map(open))
    }

    fn remote(&self, request: FileRequest) -> Option<FoundFile> {
        let key = cache::key(request).filter(|_| self.is_offline || !self.servers.is_empty())?;
        let slot =
            Arc::clone(self.fetched.lock().unwrap_or_else(PoisonError::into_inner).entry(key.clone()).or_default());
        let find = || {
            let cached = self.cache.get(&key).filter(|file| is_requested_file(request, file));
            cached.or_else(|| self.servers.iter().find_map(|server| self.fetch(server, request, &key)))
        };
        slot.get_or_init(find).clone()
    }

    fn fetch(&self, server: &Server, request: FileRequest, key: &std::path::Path) -> Option<FoundFile> {
        let name = cache::plain_name(&request.module.path);
        server.urls(request).iter().take_while(|_| server.is_alive()).find_map(|url| {
            let outcome = self.client.download(url, &name, &|| self.cache.scratch_file());
            let checked = outcome.and_then(|file| {
                let found = self.cache.keep(file, key, |found| is_requested_file(request, found))?;
                found.ok_or(Failure::WrongFile)
            });
            match checked {
                Ok(found) => return Some(found),
                Err(Failure::Storage(error)) => self.note_storage(&error),
                Err(failure) => server.record(&failure, &name),
            }
            None
        })
    }

    fn note_storage(&self, error: &io::Error) {
        let remedy = Some("Set `XDG_CACHE_HOME` to a folder with room that you can write to.".to_owned());
        let note = Gap { problem: format!("A download could not be stored: {}.", error.kind()), remedy };
        let mut notes = self.notes.lock().unwrap_or_else(PoisonError::into_inner);
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    /// Fetches what `request` will need: the file, or in place of a debug file that nobody has, a Breakpad file.
    fn fetch_ahead(&self, request: FileRequest) {
        let is_found = |request: FileRequest| {
            // A stripped module has the build id of its debug file, and often its name.
            let mut nearby = self.nearby(request).filter(|file| Some(&*file.path) != request.referrer);
            nearby.any(|file| is_requested_file(request, &file)) || self.remote(request).is_some()
        };
        if !is_found(request) && matches!(request.kind, FileKind::Debug { .. }) {
            is_found(FileRequest { kind: FileKind::Breakpad, ..request });
        }
    }
}

impl Files for Servers {
    fn find<'a>(&'a self, request: FileRequest<'a>) -> Box<dyn Iterator<Item = FoundFile> + 'a> {
        Box::new(self.nearby(request).chain(iter::once_with(move || self.remote(request)).flatten()))
    }

    fn prefetch(&self, requests: &[FileRequest<'_>]) {
        self.local.prefetch(requests);
        if !self.servers.iter().any(Server::is_alive) {
            return;
        }
        let pending = Mutex::new(requests.iter());
        let next = || pending.lock().unwrap_or_else(PoisonError::into_inner).next();
        // These threads wait on the network, so they are no work for the pool that has one thread a core.
        std::thread::scope(|scope| {
            for _ in 0..requests.len().min(PARALLEL_DOWNLOADS) {
                scope.spawn(|| iter::from_fn(next).for_each(|&request| self.fetch_ahead(request)));
            }
        });
    }
}
