//! `retryd count`, `cancel`, `retry` and `remove`.

use std::collections::BTreeSet;

use super::print::{self, Format};
use super::select::{FilterFlags, Jobs, check_queue};
use super::{Context, Failure, Result};
use crate::client::Client;
use crate::job::Action;
use crate::protocol::{Counted, Selection};
use crate::text;
use crate::time::Span;

/// How long `cancel` waits for commands to end. It is long enough for `SIGKILL` to follow `SIGTERM`.
const CANCEL_WAIT: Span = Span::from_secs(10);

#[derive(clap::Args)]
pub struct CountArgs {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    filter: FilterFlags,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
    /// Say how many jobs this would change, and change none
    #[arg(long)]
    dry_run: bool,
    /// Change nothing if more jobs match than this
    #[arg(long, value_name = "N", conflicts_with = "dry_run")]
    expect: Option<u64>,
    #[command(flatten)]
    jobs: Jobs,
}

impl Args {
    fn selection(&self) -> Result<Selection> {
        Ok(Selection { expect: self.expect, ..self.jobs.selection()? })
    }
}

fn dry_run(args: &Args, selection: Selection, action: Action, verb: &str, why_none: &str, context: &Context) -> Result {
    let mut client = context.client()?;
    let mut done = Counted::default();
    if let Some(filter) = selection.filter {
        done.count = client.count(filter.narrowed(action)?)?;
    }
    for id in BTreeSet::from_iter(selection.ids.unwrap_or_default()) {
        let state = client.show(id)?.state;
        if action == Action::Remove && !action.changes(state) {
            return Err(Failure::Refused(format!("job {id} is {state}; cancel it first")));
        }
        done.count += u64::from(action.changes(state));
    }
    conclude(args, &mut client, &done, verb, why_none)
}

pub fn count(args: CountArgs, context: &Context) -> Result {
    let filter = args.filter.filter();
    let mut client = context.client()?;
    let count = client.count(filter.clone())?;
    if count == 0 {
        check_queue(&mut client, filter.queue.as_deref())?;
    }
    Ok(if args.format.json { print::json(&Counted { count, ..Counted::default() }) } else { print::line(count) }?)
}

/// Prints the count, and fails with `why_none` if jobs were named and none was changed.
fn conclude(args: &Args, client: &mut Client, done: &Counted, verb: &str, why_none: &str) -> Result {
    for why in &done.skipped {
        print::note(why);
    }
    let printed = if args.format.json {
        print::json(done)
    } else {
        print::line(format_args!("{verb} {}", text::count(done.count, "job")))
    };
    if done.count == 0 {
        if !done.skipped.is_empty() {
            return Err(Failure::Exit(1));
        }
        args.jobs.check_none_found(client, why_none)?;
    }
    Ok(printed?)
}

pub fn cancel(args: Args, context: &Context) -> Result {
    let selection = args.selection()?;
    if selection.filter.as_ref().is_some_and(|filter| filter.cause.is_some()) {
        return Err(Failure::usage("--cause takes only final jobs, and those cannot be cancelled"));
    }
    let why_none =
        if selection.ids.is_some() { "each of these jobs is already final" } else { "no unfinished job matches" };
    if args.dry_run {
        return dry_run(&args, selection, Action::Cancel, "would cancel", why_none, context);
    }
    let mut client = context.client()?;
    let mut done = client.cancel(selection)?;
    // Whoever cancels a command expects it to be gone when the prompt is back.
    if let Err(error) = client.wait_all(&std::mem::take(&mut done.ending), Some(CANCEL_WAIT), drop) {
        print::note(&format!("cancelled, but not seen to end: {error}"));
    }
    conclude(&args, &mut client, &done, "cancelled", why_none)
}

pub fn retry(args: Args, context: &Context) -> Result {
    let selection = args.selection()?;
    let asked = selection.ids.as_ref().map_or(0, Vec::len);
    let has_states = selection.filter.as_ref().is_none_or(|filter| filter.state.is_some());
    let why_none = if has_states { "no job matches" } else { "no failed or expired job matches" };
    if args.dry_run {
        return dry_run(&args, selection, Action::Retry, "would retry", why_none, context);
    }
    let mut client = context.client()?;
    let done = client.retry(selection)?;
    conclude(&args, &mut client, &done, "retrying", why_none)?;
    if done.skipped.is_empty() || done.count as usize >= asked { Ok(()) } else { Err(Failure::Exit(1)) }
}

pub fn remove(args: Args, context: &Context) -> Result {
    let selection = args.selection()?;
    let why_none = "no final job matches";
    if args.dry_run {
        return dry_run(&args, selection, Action::Remove, "would remove", why_none, context);
    }
    let mut client = context.client()?;
    let done = client.remove(selection)?;
    conclude(&args, &mut client, &done, "removed", why_none)
}
