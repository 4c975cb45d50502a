//! The public servers that a report recommends for frames without names. None is asked unless the user then names it.

use whycrash_model::{Crash, Gap, Module, Os};

const MICROSOFT: &str = "https://msdl.microsoft.com/download/symbols";
const ELECTRON: &str = "https://symbols.electronjs.org";
const MOZILLA: &str = "https://symbols.mozilla.org";
const CHROME: &str = "https://chromium-browser-symsrv.commondatastorage.googleapis.com";
const UNITY: &str = "https://symbolserver.unity3d.com";
/// It passes requests on to the servers of the Linux distributions.
const ELFUTILS: &str = "https://debuginfod.elfutils.org";

/// Each server, after a piece of the lower-case path of the modules that it has.
const BY_PATH: [(&str, &str); 16] = [
    (":\\windows\\", MICROSOFT),
    ("microsoft.netcore.app", MICROSOFT),
    ("coreclr.", MICROSOFT),
    ("clrjit.", MICROSOFT),
    ("\\vcruntime", MICROSOFT),
    ("\\msvcp", MICROSOFT),
    ("\\msedge", MICROSOFT),
    ("electron framework", ELECTRON),
    ("\\electron.exe", ELECTRON),
    ("/electron/", ELECTRON),
    ("\\xul.dll", MOZILLA),
    ("libxul.so", MOZILLA),
    ("macos/xul", MOZILLA),
    ("\\chrome.dll", CHROME),
    ("\\chrome.exe", CHROME),
    ("\\unityplayer.dll", UNITY),
];

/// Where a distribution's packages put their files.
const PACKAGED: [&str; 6] = ["/usr/lib", "/lib", "/usr/bin/", "/usr/sbin/", "/bin/", "/sbin/"];

/// Frames further out than this seldom bear on the diagnosis.
const INNERMOST_FRAMES: usize = 3;

/// The option that would name the innermost frames of a dump, unless its server `is_asked` already.
pub(super) fn suggest(crash: &Crash, is_asked: impl Fn(&str) -> bool) -> Option<Gap> {
    // A signal that was raised or sent arrives in the C library, whose names do not matter.
    if crash.fault.is_software() {
        return None;
    }
    let unnamed = crash.frames().iter().take(INNERMOST_FRAMES).filter(|frame| frame.function.is_none());
    // Only a dump gives the ids by which servers are asked.
    let modules = unnamed.filter(|_| crash.holds_private_data).filter_map(|frame| crash.module_at(frame.pc?.0));
    let mut served =
        modules.filter(|module| module.build_id.is_some()).map(|module| (module, server_of(module, crash.os)));
    let (module, url) = served.find_map(|(module, url)| Some((module, url.filter(|url| !is_asked(url))?)))?;
    Some(Gap {
        problem: format!("A public server may have the symbols of {}.", module.name()),
        remedy: Some(format!("Pass `--symbol-server {url}`.")),
    })
}

fn server_of(module: &Module, os: Option<Os>) -> Option<&'static str> {
    let path = module.path.to_lowercase();
    let is_packaged = os == Some(Os::Linux) && PACKAGED.iter().any(|folder| path.starts_with(folder));
    BY_PATH.iter().find(|row| path.contains(row.0)).map(|row| row.1).or(is_packaged.then_some(ELFUTILS))
}
