//! Catches a flag that was meant for retryd, but stands among the arguments of a `--shell` script.
//!
//! The parser takes all that follows a script's first argument as more of them, so the flag would silently have no
//! effect.

use std::ffi::OsStr;

use clap::{ArgMatches, CommandFactory};

use super::{Cli, Failure, Result};

pub fn check(matches: &ArgMatches) -> Result {
    let Some((name @ ("run" | "submit"), job)) = matches.subcommand() else { return Ok(()) };
    let Some(arguments) = job.get_raw("command").filter(|_| job.contains_id("shell")) else { return Ok(()) };
    // The parser does not keep a `--` before the first argument. The arguments end the line, so it is found there.
    if std::env::args_os().nth_back(arguments.len()).is_some_and(|before| before == "--") {
        return Ok(());
    }
    let arguments = arguments.take_while(|argument| *argument != "--").filter_map(OsStr::to_str);
    for flag in arguments.filter_map(|argument| argument.strip_prefix("--")?.split('=').next()) {
        if is_own_flag(name, flag) {
            return Err(Failure::usage(format!(
                "--{flag} would go to the script; for retryd, put it before the script's arguments, and for the \
                 script, put -- before them: --shell SCRIPT -- ARG…"
            )));
        }
    }
    Ok(())
}

fn is_own_flag(subcommand: &str, flag: &str) -> bool {
    let mut cli = Cli::command();
    cli.build();
    let mut own = cli.find_subcommand(subcommand).into_iter().flat_map(clap::Command::get_arguments);
    own.any(|own| own.get_long() == Some(flag) || own.get_all_aliases().is_some_and(|names| names.contains(&flag)))
}
