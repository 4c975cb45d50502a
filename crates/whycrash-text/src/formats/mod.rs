//! One file for each producer of crash text. To add one, give it cues and a line in [`cues`].

mod android;
pub(crate) mod any_handler;
mod apple;
mod apple_json;
mod backward;
mod breakpad;
mod coredumpctl;
mod cpu_warnings;
mod crashlytics;
mod dotnet;
mod dotnet_info;
mod dotnet_json;
mod event_log;
mod fortran;
mod gdb;
mod go;
mod hotspot;
mod javacore;
mod julia;
mod kernel;
mod kernel_arm;
mod kernel_audit;
mod kernel_s390;
mod last_words;
mod lldb;
mod machine;
mod mono;
mod mpi;
mod node;
mod oom;
mod openj9;
mod openj9_fault;
mod openj9_heap;
mod openj9_state;
mod own_handlers;
mod python;
mod r;
mod redis;
mod ruby;
mod rust;
mod sanitizers;
mod shell;
mod strace;
mod supervisors;
mod valgrind;
mod visual_studio;
mod windbg;
mod windows_messages;

use crate::cue::Cue;

/// Every format's cues, each with the number of its format. Of two at the same place, the longer is tried first.
pub(crate) fn cues() -> Vec<(usize, Cue)> {
    let formats: &[&[Cue]] = &[
        android::CUES,
        apple::CUES,
        apple_json::CUES,
        backward::CUES,
        breakpad::CUES,
        coredumpctl::CUES,
        cpu_warnings::CUES,
        crashlytics::CUES,
        dotnet::CUES,
        dotnet_info::CUES,
        dotnet_json::CUES,
        event_log::CUES,
        fortran::CUES,
        gdb::CUES,
        go::CUES,
        hotspot::CUES,
        javacore::CUES,
        julia::CUES,
        kernel::CUES,
        kernel_arm::CUES,
        kernel_audit::CUES,
        kernel_s390::CUES,
        &last_words::cues(),
        lldb::CUES,
        machine::CUES,
        mono::CUES,
        mpi::CUES,
        node::CUES,
        oom::CUES,
        openj9::CUES,
        openj9_heap::CUES,
        own_handlers::CUES,
        python::CUES,
        r::CUES,
        redis::CUES,
        ruby::CUES,
        rust::CUES,
        sanitizers::CUES,
        &shell::cues(),
        strace::CUES,
        supervisors::CUES,
        valgrind::CUES,
        visual_studio::CUES,
        windbg::CUES,
        windows_messages::CUES,
    ];
    formats.iter().enumerate().flat_map(|(format, cues)| cues.iter().map(move |cue| (format, *cue))).collect()
}
