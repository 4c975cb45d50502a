//! The command line: which command runs, and how its failure is reported.

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{audit, cpu, explain, generate, inspect, pack, run, triage};
use crate::output;

/// Names the cause of a crash, shows the proof and says what to do.
///
/// With no command, `whycrash FILE...` is `whycrash explain FILE...`.
#[derive(Parser)]
#[command(name = "whycrash", version, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(arg_required_else_help = true)]
pub struct CommandLine {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    explain: explain::Arguments,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is only ever one")]
enum Command {
    /// Explain a crash from a core, a minidump or pasted text
    Explain(explain::Arguments),
    /// Find out whether binaries or packages will run on a CPU
    Audit(audit::Arguments),
    /// Run a command under watch: catch its crash, repeat it, or give it an older CPU
    Run(run::Arguments),
    /// Shrink a core and strip it of private data, so that it can be posted
    Pack(pack::Arguments),
    /// Group many crashes by bug, and find what sets each group apart
    Triage(triage::Arguments),
    /// Say what an address in a dump is
    Inspect(inspect::Arguments),
    /// List the known CPUs, show one, or compare two
    Cpu(cpu::Arguments),
    /// Print the manual page, or completions for a shell
    Generate(generate::Arguments),
}

const BAD_INPUT: u8 = 2;
/// `run` passes on its command's exit status, so its own failure needs one that commands leave alone.
const RUN_FAILED: u8 = 125;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let line = match CommandLine::try_parse() {
        Ok(line) => line,
        Err(usage) if usage.use_stderr() && std::env::args_os().nth(1).is_some_and(|word| word == "run") => {
            let _ = usage.print();
            return ExitCode::from(RUN_FAILED);
        }
        Err(usage) => usage.exit(),
    };
    let command = line.command.unwrap_or(Command::Explain(line.explain));
    let failure = if matches!(command, Command::Run(_)) { RUN_FAILED } else { BAD_INPUT };
    #[cfg(unix)]
    refuse_shrunken_files(failure);
    let outcome = match command {
        Command::Explain(arguments) => explain::run(arguments),
        Command::Audit(arguments) => audit::run(arguments),
        Command::Run(arguments) => run::run(arguments),
        Command::Pack(arguments) => pack::run(arguments),
        Command::Triage(arguments) => triage::run(arguments),
        Command::Inspect(arguments) => inspect::run(arguments),
        Command::Cpu(arguments) => cpu::run(arguments),
        Command::Generate(arguments) => generate::run(arguments, CommandLine::command()),
    };
    outcome.unwrap_or_else(|error| {
        output::warn(format_args!("{error:#}"));
        ExitCode::from(failure)
    })
}

/// Binaries, archives and large logs are mapped, and reading past the end of one that has shrunk raises SIGBUS.
#[cfg(unix)]
#[allow(unsafe_code, reason = "a signal handler")]
fn refuse_shrunken_files(status: u8) {
    const MESSAGE: &str = "whycrash: a file shrank, or its storage failed, while it was being read\n";
    let refuse = move || {
        // SAFETY: the pointer and length are those of a constant.
        unsafe { libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len()) };
        signal_hook::low_level::exit(status.into())
    };
    // SAFETY: the handler calls only `write` and `_exit`, which any handler may.
    let _ = unsafe { signal_hook::low_level::register(libc::SIGBUS, refuse) };
}
