//! Where a packed core goes. A file appears whole or not at all, and never in place of an input.

use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, bail};
use signal_hook::consts::TERM_SIGNALS;

use crate::pipeline::STANDARD_INPUT;

pub enum Destination {
    StandardOutput,
    File { path: PathBuf, may_replace: bool },
}

impl Destination {
    /// Refuses at once what writing would refuse later.
    pub fn new(path: &Path, inputs: &[&Path], may_replace: bool) -> anyhow::Result<Self> {
        if path == Path::new("-") {
            if io::stdout().is_terminal() {
                bail!("a packed core is not text: redirect standard output, or name a file with -o");
            }
            return Ok(Self::StandardOutput);
        }
        if let Ok(existing) = path.symlink_metadata() {
            let real = |path: &Path| {
                if path == Path::new(STANDARD_INPUT) { Path::new("/dev/stdin") } else { path }.canonicalize().ok()
            };
            if real(path).is_some_and(|output| inputs.iter().any(|input| real(input).as_ref() == Some(&output))) {
                bail!("{} is an input, and is never replaced", path.display());
            } else if !existing.is_file() {
                bail!("{} exists and is not a regular file", path.display());
            } else if !may_replace {
                bail!("{} exists; pass --force to replace it", path.display());
            }
        }
        Ok(Self::File { path: path.to_owned(), may_replace })
    }

    /// Returns the number of bytes that `fill` wrote.
    pub fn write(&self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<u64> {
        let signal = Arc::new(AtomicUsize::new(0));
        let written = match self {
            Self::StandardOutput => Watched::fill(io::stdout().lock(), &signal, fill),
            Self::File { path, may_replace } => hold_signals(&signal).and_then(|()| {
                let mut file = crate::output::temporary_beside(path)?;
                let size = Watched::fill(file.as_file_mut(), &signal, fill)?;
                file.as_file().sync_data()?;
                if signal.load(Ordering::SeqCst) != 0 {
                    return Err(io::ErrorKind::Interrupted.into());
                }
                let persisted = if *may_replace { file.persist(path) } else { file.persist_noclobber(path) };
                persisted.map(|_| size).map_err(|failure| failure.error)
            }),
        };
        // The temporary file is gone by now, so the signal can have its usual effect.
        if let signal @ 1.. = signal.load(Ordering::SeqCst) {
            signal_hook::low_level::emulate_default_handler(signal as i32)?;
        }
        written.with_context(|| format!("cannot write {self}"))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StandardOutput => formatter.write_str("standard output"),
            Self::File { path, .. } => path.display().fmt(formatter),
        }
    }
}

/// From here on, a signal that would end the process only leaves its number in `signal`.
fn hold_signals(signal: &Arc<AtomicUsize>) -> io::Result<()> {
    for number in TERM_SIGNALS {
        signal_hook::flag::register_usize(*number, Arc::clone(signal), *number as usize)?;
    }
    #[cfg(unix)]
    {
        use signal_hook::consts::{SIGHUP, SIGXFSZ};
        signal_hook::flag::register_usize(SIGHUP, Arc::clone(signal), SIGHUP as usize)?;
        // With a handler, a write past `ulimit -f` fails as one to a full disk does.
        signal_hook::flag::register(SIGXFSZ, Arc::default())?;
    }
    Ok(())
}

/// Counts what is written, and fails once a signal has come.
struct Watched<'a, W> {
    output: W,
    signal: &'a AtomicUsize,
    size: u64,
}

impl<'a, W: Write> Watched<'a, W> {
    fn fill(
        output: W,
        signal: &'a AtomicUsize,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<u64> {
        let mut watched = Self { output, signal, size: 0 };
        fill(&mut watched).map(|()| watched.size)
    }
}

impl<W: Write> Write for Watched<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.signal.load(Ordering::SeqCst) != 0 {
            return Err(io::Error::other("interrupted"));
        }
        self.output.write(bytes).inspect(|count| self.size += *count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
