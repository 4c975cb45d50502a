//! Which .NET is installed, from `dotnet --info`, its events and the paths of its files.

use whycrash_model::{Arch, Fact, RuntimeKind};

use crate::cue::{Cue, Hit, detail, opening};
use crate::draft::{Draft, message};
use crate::parse::platform;
use crate::parse::scan::Scan;

pub(super) const CUES: &[Cue] = &[
    detail("Microsoft.NETCore.App", installed),
    opening(".NET Version: ", |draft, hit| {
        hit.after.version().map(|version| draft.aside_version(RuntimeKind::Dotnet, version))
    }),
    detail("RID: ", platform_id),
];

/// Takes the release from the folder of one of the runtime's files.
pub(super) fn version_in_path(draft: &mut Draft, path: &str) -> Option<()> {
    let folder = path.after("Microsoft.NETCore.App")?.strip_prefix(['/', '\\'])?.split(['/', '\\']).next()?;
    folder.starts_with(|first: char| first.is_ascii_digit()).then(|| draft.aside_version(RuntimeKind::Dotnet, folder))
}

/// A path, or a row under ".NET runtimes installed". A program runs on the newest unless it asks for another.
fn installed(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    if version_in_path(draft, hit.onward).is_some() {
        // The line may be a frame.
        return None;
    }
    let version =
        hit.after.strip_prefix(' ').map(|rest| rest.split_word().0).filter(|word| word.version().is_some())?;
    let line = draft.stream.line;
    let earlier =
        draft.stream.finished.pop_if(|(last, piece)| *last + 1 == line && piece.runtime.version.is_some()).is_some();
    draft.aside(|piece, source| {
        piece.runtime.kind = Some(RuntimeKind::Dotnet);
        piece.runtime.version = Some(Fact { value: message(version), source, inferred: earlier });
    });
    Some(())
}

/// `RID: linux-x64`.
fn platform_id(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    let (system, arch) = hit.after.trim().rsplit_once('-')?;
    let (os, arch) = (platform::os_named(system), Arch::from_name(arch)?);
    draft.aside(|piece, _| (piece.runtime.kind, piece.os, piece.arch) = (Some(RuntimeKind::Dotnet), os, Some(arch)));
    Some(())
}
