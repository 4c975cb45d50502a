//! The `whycrash` command.

fn main() -> std::process::ExitCode {
    whycrash::cli::main()
}
