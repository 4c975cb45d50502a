//! Audits files, folders, packages and container images, with the libraries that ship beside each file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use whycrash_binary::archive::{self, Content, Entry, Walker};
use whycrash_binary::image::{self, Image, ImageError};
use whycrash_binary::{Bytes, FileKind, FileRequest, Files, FoundFile, ModuleId, Modules};
use whycrash_isa::{Arch, Cpu};

use crate::file::{self, Request};
use crate::needed::{self, Shipped};
use crate::report::{Audit, Passed};

/// What to audit for.
#[derive(Clone)]
pub struct Options {
    /// The CPU, or `None` to find the oldest level that each file runs on.
    pub cpu: Option<Cpu>,
    /// How many findings to describe for a file, besides the first of each kind and for each feature.
    pub most_findings: usize,
    /// Where separate debug files are found, for names and source lines.
    pub debug_files: Arc<dyn Files>,
}

/// What the walk of one path has found.
#[derive(Default)]
struct Found {
    files: Vec<Shipped>,
    skipped: Vec<Passed>,
    errors: Vec<Passed>,
}

/// Audits each of `paths`. `progress` is told of each file as it is begun.
pub fn audit(paths: &[PathBuf], options: &Options, progress: &(dyn Fn(&str) + Sync)) -> Audit {
    let cpu = options
        .cpu
        .as_ref()
        .map(|cpu| cpu.model.clone().or(cpu.name.clone()).unwrap_or_else(|| "the given CPU".to_owned()));
    let mut audit = Audit { cpu, files: Vec::new(), skipped: Vec::new(), errors: Vec::new() };
    let (mut libraries, mut seen) = (Vec::new(), BTreeSet::new());
    for path in paths {
        let found = Mutex::new(Found::default());
        walk(path, options, &found, progress);
        let mut found = found.into_inner().expect("nothing panics under the lock");
        if found.files.is_empty() && found.skipped.is_empty() && found.errors.is_empty() {
            let reason = if path.is_dir() || is_archive(path) {
                "it holds no program or library"
            } else {
                "not a program, library or package"
            };
            found.skipped.push(Passed { path: path.to_string_lossy().into_owned(), reason: reason.to_owned() });
        }
        found.files.sort_by(|one, other| (&one.audit.path, one.audit.arch).cmp(&(&other.audit.path, other.audit.arch)));
        let named = found.files.len();
        if found.files.first().is_some_and(|file| file.archive.is_none()) && !path.is_dir() {
            found = add_libraries_on_disk(found, options, progress);
        }
        needed::pass_on_verdicts(&mut found.files);
        let mut files = found.files.into_iter().map(|file| file.audit);
        audit.files.extend(files.by_ref().take(named));
        libraries.extend(files);
        for (all, mut own) in [(&mut audit.skipped, found.skipped), (&mut audit.errors, found.errors)] {
            own.sort_by(|one, other| one.path.cmp(&other.path));
            all.append(&mut own);
        }
    }
    audit.files.append(&mut libraries);
    audit.files.retain(|file| {
        seen.insert((Path::new(&file.path).canonicalize().unwrap_or_else(|_| file.path.clone().into()), file.arch))
    });
    audit
}

fn is_archive(path: &Path) -> bool {
    Bytes::open(path).is_ok_and(|bytes| archive::is_archive(&bytes))
}

fn walk(path: &Path, options: &Options, found: &Mutex<Found>, progress: &(dyn Fn(&str) + Sync)) {
    let visit = |entry: Entry| {
        // From outside the pool, each of an audit's many parallel stages would have to wake a thread and wait for it.
        let own = rayon::scope(|_| audit_entry(&entry, options, progress));
        let mut found = found.lock().expect("nothing panics under the lock");
        found.files.extend(own.files);
        found.skipped.extend(own.skipped);
        found.errors.extend(own.errors);
    };
    if let Err(error) =
        (Walker { wanted: &|_, head| image::looks_like_image(head), visit: &visit, nested: true }).walk(path)
    {
        visit(Entry {
            archive: None,
            name: path.to_string_lossy().into_owned(),
            content: Content::Unreadable(error.to_string()),
        });
    }
}

/// Adds the libraries that a file on disk finds relative to itself, and so on for them.
fn add_libraries_on_disk(found: Found, options: &Options, progress: &(dyn Fn(&str) + Sync)) -> Found {
    let (found, mut seen, mut next) = (Mutex::new(found), BTreeSet::new(), 0);
    loop {
        let places: Vec<Vec<String>> = {
            let found = found.lock().expect("nothing panics under the lock");
            let Some(file) = found.files.get(next) else { break };
            seen.extend(Path::new(&file.name).canonicalize());
            file.needed.iter().map(|library| library.known_places().cloned().collect()).collect()
        };
        next += 1;
        let libraries = places.iter().filter_map(|places| places.iter().map(Path::new).find(|path| path.is_file()));
        for library in libraries.filter(|library| library.canonicalize().is_ok_and(|real| seen.insert(real))) {
            walk(library, options, &found, progress);
        }
    }
    found.into_inner().expect("nothing panics under the lock")
}

fn audit_entry(entry: &Entry, options: &Options, progress: &(dyn Fn(&str) + Sync)) -> Found {
    let (mut found, path) = (Found::default(), entry.path());
    let passed = |reason: String| Passed { path: path.clone(), reason };
    let bytes = match &entry.content {
        Content::File(bytes) => bytes,
        Content::Unreadable(reason) => return Found { errors: vec![passed(reason.clone())], ..found },
        Content::Link(_) => return found,
    };
    progress(&path);
    for image in Image::parse_all(bytes) {
        match image.map(|image| (reason_to_skip(&entry.name, image.arch, options.cpu.as_ref()), image)) {
            Ok((None, image)) => {
                let lacking = options.cpu.as_ref().map(Cpu::lacking);
                let module = || open_module(entry, bytes, &image, options);
                let audit = file::audit(
                    &image,
                    &Request { path: path.clone(), lacking, most_findings: options.most_findings, module: &module },
                );
                found.files.push(Shipped::new(entry, &image, audit));
            }
            Ok((Some(reason), _)) => found.skipped.push(passed(reason)),
            Err(ImageError::OtherFormat) => {}
            Err(error @ ImageError::Damaged(_)) => found.errors.push(passed(error.to_string())),
            Err(error) => found.skipped.push(passed(error.to_string())),
        }
    }
    found
}

fn reason_to_skip(name: &str, arch: Arch, cpu: Option<&Cpu>) -> Option<String> {
    let is_power = |arch| matches!(arch, Arch::Ppc64 | Arch::Ppc64le);
    let cpu = cpu?;
    if cpu.arch.is_some_and(|own| own != arch && !(is_power(own) && is_power(arch))) {
        return Some(format!("built for {arch}"));
    }
    let level = name.split_once("glibc-hwcaps/")?.1.split('/').next()?;
    let unmet = Cpu::named(level).is_ok_and(|level| level.usable().intersects(cpu.lacking()));
    unmet.then(|| format!("the loader picks it only on {level}"))
}

/// The audited file itself, and debug files from elsewhere.
struct WithExecutable {
    executable: FoundFile,
    others: Arc<dyn Files>,
}

impl Files for WithExecutable {
    fn find<'a>(&'a self, request: FileRequest<'a>) -> Box<dyn Iterator<Item = FoundFile> + 'a> {
        match request.kind {
            FileKind::Executable => Box::new(std::iter::once(self.executable.clone())),
            _ => self.others.find(request),
        }
    }
}

fn open_module(entry: &Entry, bytes: &Bytes, image: &Image<'_>, options: &Options) -> Arc<whycrash_binary::ModuleFile> {
    let files = WithExecutable {
        executable: FoundFile { path: entry.path().into(), bytes: bytes.clone() },
        others: Arc::clone(&options.debug_files),
    };
    Modules::new(Arc::new(files)).get(&ModuleId {
        path: entry.path(),
        format: image.format,
        arch: Some(image.arch),
        ..ModuleId::default()
    })
}
