//! `whycrash generate`.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    /// `man`, or the shell to complete for
    #[arg(value_parser = ["man", "bash", "elvish", "fish", "powershell", "zsh"])]
    what: String,
}

pub fn run(arguments: Arguments, mut command: Command) -> anyhow::Result<ExitCode> {
    // The generators panic if they cannot write, so they get a buffer.
    let mut text = Vec::new();
    match arguments.what.parse::<Shell>() {
        Ok(shell) => clap_complete::generate(shell, &mut command, "whycrash", &mut text),
        Err(_) => manual(command, &mut text)?,
    }
    output::print_with(|out| out.write_all(&text))?;
    Ok(ExitCode::SUCCESS)
}

/// One page, with a section for each command.
fn manual(command: Command, out: &mut dyn Write) -> io::Result<()> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let page = Man::new(command.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_description_section(out)?;
    for subcommand in command.get_subcommands() {
        let (page, mut sections) = (Man::new(subcommand.clone()), Vec::new());
        page.render_synopsis_section(&mut sections)?;
        page.render_description_section(&mut sections)?;
        page.render_options_section(&mut sections)?;
        let sections = String::from_utf8_lossy(&sections).replace(".SH ", ".SS ");
        write!(out, ".SH \"WHYCRASH {}\"\n{sections}", subcommand.get_name().to_uppercase())?;
    }
    Ok(())
}
