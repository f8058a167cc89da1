//! `retryd cancel`, `retry` and `remove`.

use super::print::{self, Format};
use super::select::Jobs;
use super::{Context, Failure, Result};
use crate::client::Client;
use crate::protocol::Counted;
use crate::text::count;
use crate::time::Span;

/// How long `cancel` waits for commands to end. It is long enough for `SIGKILL` to follow `SIGTERM`.
const CANCEL_WAIT: Span = Span::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    jobs: Jobs,
}

/// Prints the count, and fails with `why_none` if jobs were named and none was changed.
fn conclude(args: &Args, client: &mut Client, done: &Counted, verb: &str, why_none: &str) -> Result {
    for why in &done.skipped {
        print::note(why);
    }
    let printed = if args.format.json {
        print::json(done)
    } else {
        print::line(format_args!("{verb} {}", count(done.count, "job")))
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
    let selection = args.jobs.selection()?;
    if selection.filter.as_ref().is_some_and(|filter| filter.cause.is_some()) {
        return Err(Failure::usage("--cause takes only final jobs, and those cannot be cancelled"));
    }
    let why_none =
        if selection.ids.is_some() { "each of these jobs is already final" } else { "no unfinished job matches" };
    let mut client = context.client()?;
    let mut done = client.cancel(selection)?;
    // Whoever cancels a command expects it to be gone when the prompt is back.
    if let Err(error) = client.wait_all(&std::mem::take(&mut done.ending), Some(CANCEL_WAIT), drop) {
        print::note(&format!("cancelled, but not seen to end: {error}"));
    }
    conclude(&args, &mut client, &done, "cancelled", why_none)
}

pub fn retry(args: Args, context: &Context) -> Result {
    let selection = args.jobs.selection()?;
    let asked = selection.ids.as_ref().map_or(0, Vec::len);
    let has_states = selection.filter.as_ref().is_none_or(|filter| filter.state.is_some());
    let why_none = if has_states { "no job matches" } else { "no failed or expired job matches" };
    let mut client = context.client()?;
    let done = client.retry(selection)?;
    conclude(&args, &mut client, &done, "retrying", why_none)?;
    if done.skipped.is_empty() || done.count as usize >= asked { Ok(()) } else { Err(Failure::Exit(1)) }
}

pub fn remove(args: Args, context: &Context) -> Result {
    let selection = args.jobs.selection()?;
    let mut client = context.client()?;
    let done = client.remove(selection)?;
    conclude(&args, &mut client, &done, "removed", "no final job matches")
}
