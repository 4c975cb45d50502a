//! Which servers to ask, from the command line and from the variables that debuggers use.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use whycrash_model::Gap;

use super::server::Server;

/// The options that concern symbol servers.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "servers")]
pub struct Arguments {
    /// Fetch missing binaries and symbols from this Microsoft-style, Breakpad or debuginfod server
    ///
    /// May be repeated. The servers in DEBUGINFOD_URLS and _NT_SYMBOL_PATH are asked after these.
    #[arg(long, value_name = "URL", value_parser = web_address)]
    pub symbol_server: Vec<String>,

    /// Ask no server, whatever the options and the environment say; files that were fetched earlier are still used
    #[arg(long)]
    pub offline: bool,

    /// Give up on a server that has been silent, or has sent under 100 kB, for this long
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_TIMEOUT, value_parser = clap::value_parser!(u32).range(1..))]
    pub server_timeout: u32,
}

const DEFAULT_TIMEOUT: u32 = 30;

impl Default for Arguments {
    fn default() -> Self {
        Self { symbol_server: Vec::new(), offline: false, server_timeout: DEFAULT_TIMEOUT }
    }
}

fn web_address(text: &str) -> Result<String, &'static str> {
    Server::symbol_store(text)
        .map(|_| text.to_owned())
        .ok_or("expected an http:// or https:// address; for a folder, use --symbols")
}

/// Where files come from and where they are kept.
pub struct Settings {
    pub(super) servers: Vec<Server>,
    pub(super) folders: Vec<PathBuf>,
    pub(super) offline: bool,
    pub(super) timeout: Duration,
    pub(super) cache: PathBuf,
    pub(super) notes: Vec<Gap>,
}

impl Settings {
    /// Combines the options with this process's environment.
    pub fn from_environment(arguments: &Arguments) -> Self {
        let mut settings = Self {
            servers: arguments.symbol_server.iter().filter_map(|url| Server::symbol_store(url)).collect(),
            folders: Vec::new(),
            offline: arguments.offline,
            timeout: Duration::from_secs(arguments.server_timeout.into()),
            cache: cache_home().join("whycrash").join("symbols"),
            notes: Vec::new(),
        };
        settings.add_debuginfod_urls(&env::var("DEBUGINFOD_URLS").unwrap_or_default());
        settings.add_symbol_path(&env::var("_NT_SYMBOL_PATH").unwrap_or_default());
        settings
    }

    fn add_debuginfod_urls(&mut self, urls: &str) {
        // elfutils also keeps its signature policy in the list.
        let servers: Vec<_> =
            urls.split_whitespace().filter(|url| !url.starts_with("ima:")).map(Server::debuginfod).collect();
        if servers.iter().any(Option::is_none) {
            let problem =
                "An entry of DEBUGINFOD_URLS is not an http:// or https:// address, and is left out.".to_owned();
            self.notes.push(Gap { problem, remedy: None });
        }
        self.servers.extend(servers.into_iter().flatten());
    }

    /// Reads `srv*C:\cache*https://server;cache*C:\other;C:\folder`. Its folders are only read from.
    fn add_symbol_path(&mut self, path: &str) {
        for place in path.split([';', '*']).map(|place| place.trim().trim_matches('"')) {
            let is_shared = place.starts_with("\\\\") || place.starts_with("//");
            let folder = PathBuf::from(place);
            match Server::symbol_store(place) {
                Some(server) => self.servers.push(server),
                None if folder.is_absolute() && !(is_shared && self.offline) && folder.is_dir() => {
                    self.folders.push(folder)
                }
                None => {}
            }
        }
    }
}

/// `XDG_CACHE_HOME`, or else the system's usual folder for a user's caches. Empty if the user has no home.
fn cache_home() -> PathBuf {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let in_home = if cfg!(target_os = "macos") { "Library/Caches" } else { ".cache" };
    let usual = || if cfg!(windows) { absolute("LOCALAPPDATA") } else { Some(env::home_dir()?.join(in_home)) };
    absolute("XDG_CACHE_HOME").or_else(usual).unwrap_or_default()
}
