//! OpenJ9's javacore, in which each line starts with a tag.

use whycrash_model::{Arch, FrameKind, Observation, RuntimeKind};

use super::{hotspot, openj9};
use crate::cue::{Cue, Hit, detail, opening};
use crate::draft::{Draft, Role, Step, message};
use crate::frames::{Listed, jvm, names, set_source};
use crate::parse::scan::Scan;
use crate::parse::{platform, registers, time};

pub(super) const CUES: &[Cue] = &[
    opening("1TISIGINFO ", trigger),
    opening("1XMCURTHDINFO", fragment),
    detail("1XHEXCPMODULE", fragment),
    detail("2XHREGISTER", fragment),
    detail("1XHFLAGS", fragment),
    detail("4XENATIVESTACK", fragment),
];

fn trigger(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    openj9::begin(draft);
    draft.stream.learn_prefix(hit.lead());
    let mut quoted = hit.after.split('"').skip(1).step_by(2);
    if openj9::event(draft, quoted.next().unwrap_or(""), quoted.next().unwrap_or("")).is_none() {
        draft.observe(Observation::DumpRequested { reason: message(hit.after) });
    }
    draft.follow(tagged);
    Some(())
}

fn fragment(draft: &mut Draft, hit: &Hit<'_>) -> Option<()> {
    // Without its heading, a native stack may be that of any thread of a living process.
    (hit.cue != "4XENATIVESTACK" || draft.is_announced() || draft.stream.is_near_crash).then_some(())?;
    openj9::join(draft);
    draft.stream.learn_prefix(hit.lead());
    tagged(draft, hit.onward);
    draft.follow(tagged);
    Some(())
}

/// Takes every tagged line, so that none of the options, variables and strings in them is read as a report.
fn tagged(draft: &mut Draft, line: &str) -> Step {
    let (tag, text) = line.split_word();
    let text = text.trim();
    let is_tag = tag == "NULL"
        || tag.len() >= 6
            && tag.starts_with(|first: char| first.is_ascii_digit())
            && tag.get(1..3).is_some_and(|section| section.bytes().all(|byte| byte.is_ascii_uppercase()))
            && tag.hex_digits().is_none();
    match tag {
        _ if !is_tag => return Step::Passed,
        // The console block's readers know these fields.
        "1XHEXCPCODE" | "1CIJ9VMTAG" => return Step::Passed,
        "1XHEXCPMODULE" => return module(draft, text),
        "2XHREGISTER" => _ = registers::read(draft, text),
        "1XHFLAGS" => text.hex_after(":").into_iter().for_each(|state| draft.set_field("state", state)),
        "1TIDATETIME" => draft.crash.process.time = time::parse(text),
        "1CIPROCESSID" => draft.crash.process.id = text.decimal_after(": "),
        "2XHOSLEVEL" => draft.crash.os = text.after(":").and_then(platform::os_named),
        "3XHCPUARCH" => draft.crash.arch = Arch::from_name(text.last_word()),
        "1CIJAVAVERSION" | "1CIVMVERSION" => {
            text.after("openj9-")
                .and_then(Scan::version)
                .into_iter()
                .for_each(|version| draft.aside_version(RuntimeKind::Openj9, version));
        }
        "2CIUSERARG" => hotspot::agents(draft, text),
        "3CLTEXTLIB" => _ = draft.module(text),
        _ => threads(draft, tag, text),
    }
    Step::Took
}

fn module(draft: &mut Draft, text: &str) -> Step {
    match text.split_once(": ") {
        Some(("Module", path)) => openj9::set_module(draft, path),
        Some(("Symbol", name)) => draft.site.function = names::function(name),
        Some(("Compiled method", name)) => _ = openj9::compiled_method(draft, name),
        Some(("Compiling method", name)) => _ = openj9::method_being_compiled(draft, name),
        _ => return Step::Passed,
    }
    Step::Took
}

/// Only the current thread is read. Its Java stack is printed before its native one.
fn threads(draft: &mut Draft, tag: &str, text: &str) {
    match tag {
        "1XMCURTHDINFO" => draft.mark_seen("current thread"),
        "1XMTHDINFO" => draft.mark_seen("other threads"),
        _ if draft.has_seen("other threads") => {}
        "3XMTHREADINFO" if draft.has_seen("name") => draft.mark_seen("other threads"),
        "3XMTHREADINFO" => {
            draft.mark_seen("name");
            draft.set_thread(None, text.between("\"", "\""));
        }
        "3XMTHREADINFO1" => draft.set_thread(text.hex_after("thread ID:"), None),
        "4XESTACKTRACE" => {
            let kind = if text.contains("Compiled Code") { FrameKind::Compiled } else { FrameKind::Managed };
            let mut listed = Listed::of_method(names::java_method(text.trim_start_matches("at ")), kind);
            set_source(&mut listed.frame, text.after("(").unwrap_or("").until("(").until(")"));
            draft.stacks.resume();
            draft.push_frame(listed);
        }
        "4XENATIVESTACK" => {
            if !draft.stacks.has(Role::Crashed) {
                draft.stacks.start(Role::Crashed);
            }
            jvm::openj9(text).into_iter().for_each(|listed| draft.push_frame(listed));
        }
        _ => {}
    }
}
