//! `retryd completions`: scripts and the manual page, from the one definition of the command line.

use std::collections::HashSet;
use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::roff::{Roff, bold, italic, roman};

use super::{Cli, Result};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Bash,
    Zsh,
    Fish,
    Elvish,
    Powershell,
    Man,
}

#[derive(clap::Args)]
pub struct Args {
    /// The shell, or man
    #[arg(value_name = "SHELL", ignore_case = true)]
    kind: Kind,
}

pub fn run(args: &Args) -> Result {
    let shell = match args.kind {
        Kind::Bash => Shell::Bash,
        Kind::Zsh => Shell::Zsh,
        Kind::Fish => Shell::Fish,
        Kind::Elvish => Shell::Elvish,
        Kind::Powershell => Shell::PowerShell,
        Kind::Man => return Ok(io::stdout().write_all(&manual()?)?),
    };
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "retryd", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

/// One page for all commands. Flags that several share are listed once, under their heading.
fn manual() -> io::Result<Vec<u8>> {
    let mut root = Cli::command().disable_help_subcommand(true);
    let mut page = Vec::new();
    root.build();
    let man = clap_mangen::Man::new(root.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    let mut commands: Vec<_> = root
        .get_subcommands()
        .flat_map(|command| command.get_subcommands().chain((!command.has_subcommands()).then_some(command)))
        .cloned()
        .collect();
    let mut roff = Roff::new();
    roff.control("SH", ["COMMANDS"]);
    for command in &mut commands {
        roff.control("SS", [command.render_usage().to_string().trim_start_matches("Usage: ")]);
        roff.text([roman(format!("{}.", command.get_about().unwrap_or_default()))]);
        for arg in command.get_arguments().filter(|arg| arg.get_help_heading().is_none() && arg.get_id() != "help") {
            describe(&mut roff, arg);
        }
    }
    let mut shared: Vec<_> = commands
        .iter()
        .flat_map(clap::Command::get_arguments)
        .filter_map(|arg| Some((arg.get_help_heading()?, arg)))
        .collect();
    let mut seen = HashSet::new();
    shared.retain(|(heading, arg)| seen.insert((*heading, arg.get_id())));
    for (heading, args) in shared.chunk_by(|a, b| a.0 == b.0).map(|args| (args[0].0, args)) {
        roff.control("SH", [format!("FLAGS: {}", heading.to_uppercase()).as_str()]);
        for (_, arg) in args {
            describe(&mut roff, arg);
        }
    }
    roff.control("SH", ["EXIT STATUS"]);
    roff.text([roman("0; 1 for a refused request or a bad config; 2 for usage; 69 for no daemon. run and wait exit as the last attempt did.")]);
    roff.control("SH", ["SEE ALSO"]).text([roman("The rest of the manual is in /usr/share/doc/retryd/.")]);
    page.extend(roff.to_roff().into_bytes());
    Ok(page)
}

fn describe(roff: &mut Roff, arg: &clap::Arg) {
    let names: Vec<_> = arg
        .get_short()
        .map(|short| format!("-{short}"))
        .into_iter()
        .chain(arg.get_long().map(|long| format!("--{long}")))
        .collect();
    let values: Vec<_> = arg
        .get_value_names()
        .filter(|_| arg.get_action().takes_values())
        .into_iter()
        .flatten()
        .map(|name| name.as_str())
        .collect();
    let gap = if names.is_empty() { "" } else { " " };
    roff.control("TP", [])
        .text([bold(names.join(", ")), roman(gap), italic(values.join(" "))])
        .text([roman(arg.get_help().unwrap_or_default().to_string())]);
}
