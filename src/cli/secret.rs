//! `retryd secret`.

use std::io::{self, IsTerminal};

use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use serde_json::json;

use super::control::tell;
use super::print::{self, Cell, Format, Table};
use super::values::read_input;
use super::{Context, Failure, Result};
use crate::job::{SecretValue, check_secret_name};
use crate::text;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store a secret, or replace it; its value is read from stdin
    Set(Named),
    /// List the secrets' names, and never their values
    #[command(visible_alias = "ls")]
    List(Format),
    /// Delete a stored secret; the jobs that name it wait
    #[command(visible_alias = "rm")]
    Remove(Named),
}

#[derive(clap::Args)]
pub struct Named {
    /// The secret's name
    name: String,
    #[command(flatten)]
    format: Format,
}

/// Reads one line from the terminal without showing it.
fn prompt(name: &str) -> io::Result<String> {
    let stdin = io::stdin();
    let before = tcgetattr(&stdin)?;
    let mut hidden = before.clone();
    hidden.local_modes.remove(LocalModes::ECHO);
    tcsetattr(&stdin, OptionalActions::Now, &hidden)?;
    print::note(&format!("type the value of '{name}', and then Enter; it is not shown"));
    let mut line = String::new();
    let read = stdin.read_line(&mut line);
    tcsetattr(&stdin, OptionalActions::Now, &before)?;
    read.map(|_| line)
}

fn read_value(name: &str) -> Result<SecretValue> {
    let text = if io::stdin().is_terminal() {
        prompt(name)?
    } else {
        text::decode(&read_input("stdin", io::stdin())?)?.into_owned()
    };
    SecretValue::from_file_text(&text).map_err(|cause| Failure::Refused(format!("stdin cannot be a secret: {cause}")))
}

fn list(format: Format, context: &Context) -> Result {
    let secrets = context.client()?.secrets()?;
    if format.json {
        for secret in &secrets {
            print::json(secret)?;
        }
        return Ok(());
    }
    let mut table = Table::new(&["NAME", "FROM", "?NODE", "?TROUBLE"]);
    for secret in secrets {
        table.row([
            Cell::plain(secret.name),
            Cell::plain(secret.source),
            Cell::maybe(secret.node),
            Cell::maybe(secret.trouble),
        ]);
    }
    Ok(table.print()?)
}

pub fn run(command: Command, context: &Context) -> Result {
    match command {
        Command::Set(Named { name, format }) => {
            check_secret_name("name", &name)?;
            let mut client = context.client()?;
            client.put_secret_value(&name, read_value(&name)?)?;
            tell(format, &json!({"name": name}), format!("stored secret '{name}'"))
        }
        Command::List(format) => list(format, context),
        Command::Remove(Named { name, format }) => {
            context.client()?.delete_secret(&name)?;
            tell(format, &json!({"name": name}), format!("removed secret '{name}'; any job that names it waits"))
        }
    }
}
