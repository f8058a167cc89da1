//! `retryd logs`.

use std::io::{self, Write};
use std::time::Duration;

use super::{Context, Failure, Result, print};
use crate::client::{Client, ClientError};
use crate::job::{Attempt, Bytes, JobId, Stream};
use crate::problem::Code;
use crate::protocol::{Logs, Output};
use crate::text::count;

const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Args {
    /// The job
    id: JobId,
    /// Go on printing, through later attempts too, until the job is final
    #[arg(long, short)]
    follow: bool,
    /// This attempt alone [default: the last]
    #[arg(long, short, value_name = "N")]
    attempt: Option<u32>,
    /// Print only the body of a call's reply, exactly as it came
    #[arg(long, conflicts_with = "json")]
    body: bool,
    /// Print a JSON object for each attempt, with its stdout and stderr
    #[arg(long)]
    json: bool,
}

#[derive(Default, serde::Serialize)]
struct Whole {
    attempt: u32,
    stdout: Bytes,
    stderr: Bytes,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
}

#[derive(PartialEq)]
enum Printed {
    /// All stored output was printed. A cut that a limit made is marked in the data.
    Kept,
    /// Output could not be stored, or is no longer kept.
    Lost,
}

pub fn run(args: &Args, context: &Context) -> Result {
    let mut client = context.client()?;
    let latest = |client: &mut Client, attempt| {
        client.logs(Logs { id: args.id, attempt, stream: None, offset: Some(u64::MAX >> 1) })
    };
    let mut n = latest(&mut client, args.attempt.filter(|_| !args.follow))?.attempt;
    if n == 0 && !args.follow {
        print::note(&format!("job {} has had no attempt yet", args.id));
        return Ok(());
    }
    n = args.attempt.unwrap_or(n.max(1));
    let mut is_any_lost = false;
    loop {
        let now = latest(&mut client, None)?;
        if now.attempt >= n || (now.state.is_final() && args.attempt.is_some()) {
            is_any_lost |= print_attempt(&mut client, args, n)? == Printed::Lost;
            if !args.follow || args.attempt.is_some() {
                break;
            }
            n += 1;
        } else if now.state.is_final() {
            break;
        } else {
            std::thread::sleep(POLL);
        }
    }
    if is_any_lost { Err(Failure::Exit(1)) } else { Ok(()) }
}

fn print_attempt(client: &mut Client, args: &Args, n: u32) -> Result<Printed> {
    let streams = if args.body { &[Stream::Body] } else { Stream::STORED };
    let mut offsets = [0; 2];
    let mut whole = Whole { attempt: n, ..Whole::default() };
    let mut bytes_cut = 0;
    let mut is_stderr_mid_line = false;
    // If the attempt had ended before a round of reads began, that round gets the rest of its output.
    let mut was_running = true;
    while was_running {
        was_running = false;
        for (stream, offset) in streams.iter().zip(&mut offsets) {
            let mut cuts = 0;
            loop {
                let Output { cut, data, offset: next, running, gone, .. } = match client.logs(Logs {
                    id: args.id,
                    attempt: Some(n),
                    stream: Some(*stream),
                    offset: Some(*offset),
                }) {
                    // The attempt was dropped from the job's history before it could be read.
                    Err(ClientError::Refused(problem))
                        if problem.code == Code::UnknownAttempt && args.attempt.is_none() =>
                    {
                        print::note(&format!("attempt {n} is no longer kept, so its output is skipped"));
                        return Ok(Printed::Lost);
                    }
                    output => output?,
                };
                if gone {
                    print::note(&format!("the output of attempt {n} is no longer kept"));
                    return Ok(Printed::Lost);
                }
                let mark = if cut > 0 { format!("\n[retryd: {cut} bytes cut]\n") } else { String::new() };
                let out: &mut dyn Write = match (args.json, stream) {
                    (true, Stream::Stdout | Stream::Body) => &mut whole.stdout.0,
                    (true, Stream::Stderr) => &mut whole.stderr.0,
                    (false, Stream::Stdout | Stream::Body) => &mut io::stdout(),
                    (false, Stream::Stderr) => &mut io::stderr(),
                };
                out.write_all(mark.as_bytes()).and_then(|()| out.write_all(&data.0)).and_then(|()| out.flush())?;
                if let Some(last) = data.0.last().filter(|_| *stream == Stream::Stderr && !args.json) {
                    is_stderr_mid_line = *last != b'\n';
                }
                *offset = next;
                bytes_cut += cut;
                was_running |= running && args.follow;
                // Cuts are counted, since a command that writes faster than this reads would keep it going for ever.
                cuts += u32::from(cut > 0);
                if data.0.is_empty() || (running && cuts > 1) {
                    break;
                }
            }
        }
        if was_running {
            std::thread::sleep(POLL);
        }
    }
    let mut printed = Printed::Kept;
    if let Some(cause) = truncation(client, args.id, n, bytes_cut)? {
        // A program that reads a body must not take a part for the whole.
        if args.body || cause.starts_with(Attempt::OUTPUT_LOST) {
            printed = Printed::Lost;
        }
        whole.truncated = true;
        if is_stderr_mid_line {
            drop(io::stderr().write_all(b"\n"));
        }
        print::note(&format!("the output of attempt {n} is truncated: {cause}"));
    }
    if args.json {
        print::json(&whole)?;
    }
    Ok(printed)
}

/// The reason why less was printed than the attempt wrote, if that is so.
fn truncation(client: &mut Client, id: JobId, n: u32, bytes_cut: u64) -> Result<Option<String>> {
    let attempt = match client.show(id) {
        Err(ClientError::Refused(problem)) if problem.code == Code::UnknownJob => None,
        job => job?.attempts.into_iter().find(|attempt| attempt.n == n),
    };
    // A command's own words can be in the message, so that only supplies the cause once the flag is set.
    let truncated = attempt.filter(|attempt| attempt.truncated);
    let message = truncated.as_ref().and_then(|attempt| attempt.message.as_deref()).unwrap_or_default();
    if let Some(at) = message.rfind(Attempt::OUTPUT_LOST) {
        return Ok(Some(message[at..].to_owned()));
    }
    let mut causes = Vec::new();
    if bytes_cut > 0 {
        causes.push(format!("{} cut, past limits.attempt_output", count(bytes_cut, "byte")));
    }
    if message == Attempt::OUTPUT_LEFT {
        causes.push(message.to_owned());
    }
    if message.ends_with(Attempt::REPLY_TOO_LONG) {
        causes.push(Attempt::REPLY_TOO_LONG.to_owned());
    }
    if causes.is_empty() {
        return Ok(truncated.map(|_| "some of it was cut".to_owned()));
    }
    Ok(Some(causes.join("; ")))
}
