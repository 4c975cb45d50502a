//! A file fails on a CPU if a library that is loaded with it does.

use rustc_hash::FxHashMap;
use whycrash_binary::archive::Entry;
use whycrash_binary::image::{Format, Image};

use crate::report::{FileAudit, Finding, FindingKind, Root, Verdict};

/// Libraries and search folders past so many are not looked at.
const MOST_NAMES: usize = 256;

/// A library that a file needs.
pub struct Library {
    file_name: String,
    /// The paths, relative to that file's own, at which its loader looks.
    pub places: Vec<String>,
}

/// An audited file, and what it says about its libraries.
pub struct Shipped {
    pub audit: FileAudit,
    pub archive: Option<String>,
    pub name: String,
    /// The file name by which others need it.
    own_name: String,
    pub needed: Vec<Library>,
}

fn file_name(path: &str, format: Format) -> String {
    let name = path.rsplit(['/', '\\']).next().unwrap_or(path);
    if format == Format::Pe { name.to_lowercase() } else { name.to_owned() }
}

/// `path` without `.` parts, and with `..` applied.
fn normalised(path: &str) -> String {
    let mut parts: Vec<&str> = Vec::new();
    for (index, part) in path.split('/').enumerate() {
        match part {
            ".." if parts.last().is_some_and(|last| !matches!(*last, "" | "..")) => drop(parts.pop()),
            "." => {}
            "" if index > 0 => {}
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

impl Shipped {
    pub fn new(entry: &Entry, image: &Image<'_>, audit: FileAudit) -> Self {
        let folder = entry.name.rsplit_once(['/', '\\']).map_or(".", |(folder, _)| folder);
        let relative = |path: &str| {
            ["$ORIGIN", "${ORIGIN}", "@loader_path"]
                .iter()
                .find_map(|origin| Some(normalised(&format!("{folder}{}", path.strip_prefix(origin)?))))
        };
        let search_path = String::from_utf8_lossy(image.search_path.unwrap_or_default());
        let library = |name: &&[u8]| {
            let name = String::from_utf8_lossy(name);
            let places = match image.format {
                Format::Elf => search_path
                    .split(':')
                    .take(MOST_NAMES)
                    .filter_map(|folder| relative(&format!("{folder}/{name}")))
                    .collect(),
                Format::MachO => relative(&name.replacen("@rpath", "@loader_path", 1)).into_iter().collect(),
                Format::Pe => relative(&format!("$ORIGIN/{name}")).into_iter().collect(),
            };
            Library { file_name: file_name(&name, image.format), places }
        };
        let own_name =
            file_name(&image.own_name.map_or(entry.name.as_str().into(), String::from_utf8_lossy), image.format);
        let needed = image.needed.iter().take(MOST_NAMES).map(library).collect();
        Self { audit, archive: entry.archive.clone(), name: entry.name.clone(), own_name, needed }
    }

    /// Whether its trouble is one for whatever loads it, rather than for the callers of some exports.
    fn fails_for_all(&self) -> bool {
        let at_load = |finding: &Finding| {
            finding.kind == FindingKind::NeededLibrary
                || (finding.kind <= FindingKind::Unguarded && finding.root == Some(Root::Constructor))
        };
        self.audit.verdict >= Verdict::MayCrash
            && (self.audit.raised_baseline || self.audit.findings.iter().any(at_load))
    }
}

/// For each file, the files that need it, and whether their loader is sure to find this very one.
fn dependents(files: &[Shipped]) -> Vec<Vec<(usize, bool)>> {
    let mut by_name: FxHashMap<_, Vec<usize>> = FxHashMap::default();
    for (index, file) in files.iter().enumerate() {
        by_name.entry((&file.archive, &file.own_name, file.audit.arch)).or_default().push(index);
    }
    let mut dependents = vec![Vec::new(); files.len()];
    for (index, file) in files.iter().enumerate() {
        for library in &file.needed {
            let candidates =
                by_name.get(&(&file.archive, &library.file_name, file.audit.arch)).map_or(&[][..], Vec::as_slice);
            let folder = |path: &str| path.rsplit_once('/').map(|(folder, _)| folder.to_owned());
            let placed = library.places.iter().find_map(|place| {
                candidates.iter().find(|&&other| folder(&normalised(&files[other].name)) == folder(place))
            });
            match (placed, candidates) {
                (Some(&library), _) | (None, &[library]) => dependents[library].push((index, placed.is_some())),
                _ => {}
            }
        }
    }
    dependents
}

/// Gives each file the verdict of its worst library, among the files of one package.
pub fn pass_on_verdicts(files: &mut [Shipped]) {
    let dependents = dependents(files);
    let mut pending: Vec<usize> = (0..files.len()).filter(|&index| files[index].fails_for_all()).collect();
    while let Some(index) = pending.pop() {
        let library = files[index].audit.clone();
        // A load hook does not run in a library that is merely needed.
        let at_load = library.verdict == Verdict::WillCrash
            && library
                .findings
                .iter()
                .any(|finding| finding.kind <= FindingKind::NeededLibrary && finding.root == Some(Root::Constructor));
        for &(dependent, is_sure) in dependents[index].iter().filter(|dependent| dependent.0 != index) {
            let verdict = if is_sure && at_load { library.verdict } else { Verdict::MayCrash };
            let audit = &mut files[dependent].audit;
            if audit.findings.iter().all(|finding| finding.library.as_ref() != Some(&library.path)) {
                add_finding(audit, &library, verdict == Verdict::WillCrash);
                audit.verdict = audit.verdict.max(verdict);
                pending.push(dependent);
            }
        }
    }
}

fn add_finding(audit: &mut FileAudit, library: &FileAudit, at_load: bool) {
    for feature in &library.unguarded_features {
        for list in [&mut audit.missing_features, &mut audit.unguarded_features] {
            list.extend((!list.contains(feature)).then(|| feature.clone()));
        }
    }
    let name = library.path.rsplit(['/', '\\', '!']).next().unwrap_or_default();
    let finding = Finding {
        kind: FindingKind::NeededLibrary,
        summary: format!("it is loaded with `{name}`, which is {}", library.verdict.name()),
        features: library.unguarded_features.clone(),
        checked_features: Vec::new(),
        address: None,
        instruction: None,
        function: None,
        file: None,
        line: None,
        places: 0,
        root: at_load.then_some(Root::Constructor),
        call_path: Vec::new(),
        likely_flag: None,
        library: Some(library.path.clone()),
    };
    audit.findings.insert(0, finding);
}
