//! `retryd cancel`, `retry` and `remove`.

use super::print::{self, Format};
use super::select::Jobs;
use super::{Context, Failure, Result};
use crate::protocol::Counted;
use crate::text::count;
use crate::time::Span;

/// Enough for `SIGKILL` to follow `SIGTERM`.
const ENDING: Span = Span::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    jobs: Jobs,
}

fn tell(done: &Counted, verb: &str, format: Format) -> Result {
    done.skipped.iter().for_each(|why| print::note(why));
    Ok(if format.json { print::json(done) } else { print::line(format_args!("{verb} {}", count(done.count, "job"))) }?)
}

pub fn cancel(args: Args, context: &Context) -> Result {
    let selection = args.jobs.selection()?;
    let mut client = context.client()?;
    let mut done = client.cancel(selection)?;
    // Whoever cancels a command expects it to be gone when the prompt is back.
    if let Err(error) = client.wait_all(&std::mem::take(&mut done.ending), Some(ENDING), drop) {
        print::note(&format!("cancelled, but not seen to end: {error}"));
    }
    tell(&done, "cancelled", args.format)
}

pub fn retry(args: Args, context: &Context) -> Result {
    let selection = args.jobs.selection()?;
    let asked = selection.ids.as_ref().map_or(0, Vec::len);
    let done = context.client()?.retry(selection)?;
    tell(&done, "retrying", args.format)?;
    if done.skipped.is_empty() || done.count as usize >= asked { Ok(()) } else { Err(Failure::Exit(1)) }
}

pub fn remove(args: Args, context: &Context) -> Result {
    let selection = args.jobs.selection()?;
    tell(&context.client()?.remove(selection)?, "removed", args.format)
}
