//! `retryd policy`.

use std::io;

use serde_json::json;

use super::policy_flags::PolicyFlags;
use super::print::{self, BOLD, BUSY, Cell, Format, PLAIN, Table, paint, terminal_width};
use super::{Context, Result};
use crate::job::DEFAULT;
use crate::policy::{GivesUp, Policy, PolicySpec, Preview};
use crate::text::count;
use crate::time::Span;

/// A person is shown no more rows than this unless they ask.
const ROWS: usize = 200;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the policies, with their first waits and their limits
    List(Format),
    /// Draw a policy's waits; any policy flags replace its keys
    Show {
        /// The policy
        #[arg(default_value = DEFAULT)]
        name: String,
        /// List this many attempts [default: up to the policy's limit, or 20]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
        attempts: Option<u32>,
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        keys: Box<PolicyFlags>,
    },
}

pub fn run(command: Command, context: &Context) -> Result {
    let rules = context.config()?.rules;
    match command {
        Command::List(format) => {
            let mut table = Table::new(&["POLICY", "BACKOFF", "FIRST WAITS", "GIVES UP"]);
            for (name, keys) in &rules.current().policy {
                let policy = rules.named_policy(name)?;
                let preview = policy.preview(Some(5));
                if format.json {
                    print::json(&json!({"name": name, "keys": keys, "gives_up": preview.gives_up}))?;
                }
                let waits: Vec<_> = preview.steps.iter().skip(1).map(|step| range(step.wait)).collect();
                table.row([
                    Cell::plain(name),
                    Cell::plain(strategy(keys)),
                    Cell::plain(waits.join(", ")),
                    Cell::plain(limits(policy)),
                ]);
            }
            Ok(if format.json { Ok(()) } else { table.print() }?)
        }
        Command::Show { name, attempts, format, keys } => {
            rules.named_policy(&name)?;
            let keys = rules.policy_keys(&name, keys.spec()?.as_deref());
            let policy = rules.compile(&keys)?;
            let preview = policy.preview(attempts);
            if let Some(note) = preview.steps.iter().find_map(|step| step.note.as_ref()) {
                print::note(note);
            }
            if format.json {
                return Ok(print::json(&preview.to_json())?);
            }
            print::line(format_args!(
                "{} {}; gives up {}\n",
                paint(BOLD, format_args!("policy {name}:")),
                paint(PLAIN, strategy(&keys)),
                limits(&policy)
            ))?;
            Ok(draw(&preview, attempts.map_or(ROWS, |attempts| attempts as usize))?)
        }
    }
}

fn strategy(keys: &PolicySpec) -> &str {
    keys.backoff.as_deref().unwrap_or(if keys.sleep.is_some() { "fixed" } else { "doubling timer" })
}

fn limits(policy: &Policy) -> String {
    let limits: Vec<_> = policy
        .max_attempts
        .map(|most| count(most, "attempt"))
        .into_iter()
        .chain(policy.max_total_wait.map(|span| span.to_string()))
        .collect();
    if limits.is_empty() { "never".to_owned() } else { format!("after {}", limits.join(" or ")) }
}

fn range([least, most]: [Span; 2]) -> String {
    if least == most { most.to_string() } else { format!("{least}–{most}") }
}

fn draw(preview: &Preview, rows: usize) -> io::Result<()> {
    let steps = &preview.steps[..rows.min(preview.steps.len())];
    let longest = steps.iter().map(|step| step.wait[1].as_secs_f64()).fold(f64::MIN_POSITIVE, f64::max);
    let room = terminal_width().unwrap_or(80).saturating_sub(46).clamp(8, 50) as f64;
    let mut table = Table::new(&[">ATTEMPT", ">WAIT", ">AT", ""]);
    for step in steps {
        let [sure, most] = step.wait.map(|wait| (wait.as_secs_f64() / longest * room).round() as usize);
        let bar = if most == 0 && step.wait[1] > Span::ZERO {
            "▏".to_owned()
        } else {
            ["█".repeat(sure), "░".repeat(most.saturating_sub(sure))].concat()
        };
        table.row([
            Cell::plain(step.n),
            Cell::plain(range(step.wait)),
            Cell::plain(range(step.at)),
            Cell::styled(BUSY, bar),
        ]);
    }
    table.print()?;
    match preview.steps.len() - steps.len() {
        0 if preview.gives_up == GivesUp::Never => print::line("      …"),
        0 => Ok(()),
        _ => print::line("      … (--attempts N lists more)"),
    }
}
