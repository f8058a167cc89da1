//! `retryd submit`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;
use serde_json::Value;

use super::input::{Input, Split};
use super::job_flags::JobFlags;
use super::print::{self, Format};
use super::{Context, Failure, Result, wait};
use crate::client::{Client, ClientError};
use crate::job::{Bytes, JobId, JobSpec, Param, fill};
use crate::problem::{Code, Problem, explain};
use crate::protocol::{MAX_LINE, Receipt, Request, Submit};
use crate::text::count;

/// The most in one request, so that the daemon's other clients are not kept waiting.
const CHUNK_JOBS: usize = 1000;
const CHUNK_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Wait until the jobs are final, and exit as `wait` does
    #[arg(long, short, conflicts_with = "dry_run")]
    wait: bool,
    /// Queue a job for each line of JSON in FILE, or in stdin for -; other flags give defaults
    #[arg(long, value_name = "FILE", conflicts_with = "each")]
    from: Option<PathBuf>,
    /// Queue a job for each line of stdin, which takes the place of {}
    #[arg(long)]
    each: bool,
    /// With --each, items end in NUL
    #[arg(short = '0', long = "null", requires = "each")]
    nul: bool,
    /// Check the jobs, and queue nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    job: JobFlags,
}

/// What a command is given of the shell that submits it.
struct Here {
    cwd: io::Result<PathBuf>,
    env: BTreeMap<String, Bytes>,
}

impl Here {
    fn new() -> Self {
        let is_sent =
            |name: &String| matches!(name.as_str(), "PATH" | "TZ" | "LANG" | "LANGUAGE") || name.starts_with("LC_");
        let env = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok().filter(is_sent)?, value.into())));
        Self { cwd: std::env::current_dir(), env: env.collect() }
    }

    fn add_to(&self, mut job: JobSpec) -> std::result::Result<JobSpec, Problem> {
        if job.command.is_none() {
            return Ok(job);
        }
        if !job.cwd.as_ref().is_some_and(|cwd| cwd.0.starts_with(b"/")) {
            let here = self.cwd.as_ref().map_err(|error| {
                Problem::invalid("cwd", format!("cannot find the current directory ({error}); give --cwd"))
            })?;
            job.cwd =
                Some(job.cwd.map_or_else(|| here.clone(), |cwd| here.join(cwd.as_os_str())).into_os_string().into());
        }
        job.env = Some(self.env.clone().into_iter().chain(job.env.into_iter().flatten()).collect());
        Ok(job)
    }
}

/// A line's own keys come first, and then the flags'.
fn from_line(line: &[u8], flags: &JobSpec) -> std::result::Result<JobSpec, Problem> {
    let not_json = |error: serde_json::Error| {
        Problem::new(
            Code::Invalid,
            format!("column {}: it is not a JSON object; give one whole job a line", error.column().max(1)),
        )
    };
    let mut job: JobSpec = match serde_json::from_slice(line) {
        Ok(job) if line.trim_ascii().starts_with(b"{") => job,
        _ => serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(line)
            .map_err(not_json)
            .and_then(|_| explain(Code::Invalid, &mut serde_json::Deserializer::from_slice(line)))?,
    };
    let mut flags = flags.clone();
    if job.command.is_none() {
        (flags.cwd, flags.env) = (None, None);
    }
    job.env = flags.env.take().into_iter().chain(job.env).reduce(|under, over| under.into_iter().chain(over).collect());
    job.retry = flags.retry.take().into_iter().chain(job.retry).reduce(|under, over| Box::new(under.overlaid(*over)));
    if job.at.is_some() || job.delay.is_some() {
        (flags.at, flags.delay) = (None, None);
    }
    Ok(job.or(flags))
}

fn from_item(item: &[u8], flags: &JobSpec) -> std::result::Result<JobSpec, Problem> {
    let mut job = flags.clone();
    let in_command = job.command.iter().flatten().any(|argument| argument.0.windows(2).any(|pair| pair == b"{}"));
    let elsewhere = job
        .env
        .iter()
        .flat_map(BTreeMap::values)
        .chain(&job.cwd)
        .any(|value| value.0.windows(2).any(|pair| pair == b"{}"));
    let mut is_used = fill(&mut job, &[Param { name: "", value: item.to_vec(), bare: false }])?[0];
    for value in job.params.iter_mut().flat_map(BTreeMap::values_mut) {
        if let Some(text) = value.as_str().filter(|text| text.contains("{}")) {
            let item = std::str::from_utf8(item)
                .map_err(|_| Problem::invalid("params", "a template's param must be UTF-8"))?;
            (*value, is_used) = (Value::from(text.replace("{}", item)), true);
        }
    }
    match &mut job.command {
        // As with xargs, the item is the last argument unless it has a place.
        Some(command) => command.extend((!in_command && !elsewhere).then(|| Bytes(item.to_vec()))),
        None if !is_used => {
            return Err(Problem::new(
                Code::Invalid,
                "--each needs a {} for the item, in the URL, body, task or a param",
            ));
        }
        None => {}
    }
    Ok(job)
}

struct Bulk {
    input: Input,
    flags: JobSpec,
    here: Here,
    make: fn(&[u8], &JobSpec) -> std::result::Result<JobSpec, Problem>,
}

impl Bulk {
    fn refusal(&self, line: usize, cause: &str, queued: usize) -> Failure {
        let queued = if queued == 0 {
            "nothing was queued".to_owned()
        } else {
            format!("only the first {} got queued", count(queued, "job"))
        };
        Failure::Refused(format!("{}, line {line}: {cause}; {queued}", self.input.name))
    }

    /// Gives `send` the jobs a chunk at a time, with how many came before.
    fn chunks(
        &self,
        is_real: bool,
        mut send: impl FnMut(Vec<JobSpec>, usize) -> Result<std::result::Result<(), Problem>>,
    ) -> Result {
        let (mut items, mut done) = (self.input.items().peekable(), 0);
        while items.peek().is_some() {
            let (mut jobs, mut lines, mut bytes) = (Vec::new(), Vec::new(), 0);
            let queued = if is_real { done } else { 0 };
            while let Some((line, item)) = items
                .next_if(|(_, item)| jobs.is_empty() || (jobs.len() < CHUNK_JOBS && bytes + item.len() < CHUNK_BYTES))
            {
                if item.len() > MAX_LINE {
                    return Err(self.refusal(line, "a line is limited to 8 MiB", queued));
                }
                let job = (self.make)(item, &self.flags)
                    .and_then(|job| self.here.add_to(job))
                    .map_err(|problem| self.refusal(line, &problem.message, queued))?;
                bytes += serde_json::to_vec(&job).map_or(0, |json| json.len());
                lines.push(line);
                jobs.push(job);
            }
            if let Err(Problem { message, index, .. }) = send(jobs, done)? {
                let index = index.unwrap_or(0);
                let cause = message
                    .strip_prefix(&format!("jobs.{index}"))
                    .map_or(&*message, |rest| rest.trim_start_matches([':', '.', ' ']));
                return Err(self.refusal(lines.get(index).copied().unwrap_or(0), cause, queued));
            }
            done += lines.len();
        }
        Ok(())
    }

    fn check(&self, client: &mut Client) -> Result {
        let bar = print::progress("checking", self.input.items().count());
        let checked = self.chunks(false, |jobs, ahead| {
            bar.inc(jobs.len() as u64);
            let submit =
                Submit { jobs: Some(jobs), dry_run: Some(true), ahead: ahead.try_into().ok(), ..Submit::default() };
            refused(client.call::<IgnoredAny>(&Request::Submit(submit)).map(drop))
        });
        bar.finish_and_clear();
        checked
    }

    fn queue(&self, client: &mut Client, mut show: impl FnMut(&[Receipt])) -> Result {
        let bar = print::progress("queueing", self.input.items().count());
        let queued = self.chunks(true, |jobs, _| {
            bar.inc(jobs.len() as u64);
            refused(client.submit_all(jobs).map(|receipts| bar.suspend(|| show(&receipts))))
        });
        bar.finish_and_clear();
        queued
    }
}

fn refused(reply: std::result::Result<(), ClientError>) -> Result<std::result::Result<(), Problem>> {
    match reply {
        Err(ClientError::Refused(problem)) => Ok(Err(problem)),
        other => Ok(Ok(other?)),
    }
}

pub fn run(args: Args, context: &Context) -> Result {
    let operation = &args.job.operation;
    match (&args.from, operation.is_given()) {
        (None, false) => {
            return Err(Failure::usage(
                "say what to do: retryd submit -- CMD…, or --shell, --url, --task, --template or --from",
            ));
        }
        (Some(_), true) => {
            return Err(Failure::usage("with --from, each line says what to do; give no command beside it"));
        }
        _ if operation.reads_stdin() && (args.each || args.from.as_deref() == Some(Path::new("-"))) => {
            return Err(Failure::usage("stdin cannot give both the jobs and their input"));
        }
        _ => {}
    }
    let (flags, here) = (args.job.spec()?, Here::new());
    if args.each {
        from_item(b"x", &flags)?;
    }
    let mut client = context.client()?;
    let mut ids: Vec<JobId> = Vec::new();
    let mut printed = Ok(());
    // The rest is queued even if nobody reads the ids.
    let mut show = |receipts: &[Receipt]| {
        ids.extend(receipts.iter().map(|receipt| receipt.id));
        let line = |receipt: &Receipt| {
            if args.format.json { print::json_line(receipt) } else { Ok(format!("{}\n", receipt.id)) }
        };
        if printed.is_ok() && !(args.wait && args.format.json) {
            printed = receipts
                .iter()
                .map(line)
                .collect::<io::Result<String>>()
                .and_then(|lines| io::stdout().write_all(lines.as_bytes()));
        }
    };
    let input = match &args.from {
        Some(path) if path == "-" => Some(Input::read("stdin", io::stdin(), Split::Json)?),
        Some(path) => Some(Input::read(
            &path.to_string_lossy(),
            std::fs::File::open(path).map_err(Failure::at("read", path))?,
            Split::Json,
        )?),
        None => args
            .each
            .then(|| Input::read("stdin", io::stdin(), if args.nul { Split::Nul } else { Split::Lines }))
            .transpose()?,
    };
    match input {
        Some(input) => {
            let bulk = Bulk { input, flags, here, make: if args.each { from_item } else { from_line } };
            bulk.check(&mut client)?;
            if !args.dry_run {
                bulk.queue(&mut client, &mut show)?;
            }
        }
        None if args.dry_run => drop(client.call::<IgnoredAny>(&Request::Submit(Submit {
            job: Some(Box::new(here.add_to(flags)?)),
            dry_run: Some(true),
            ..Submit::default()
        }))?),
        None => show(&[client.submit(here.add_to(flags)?)?]),
    }
    if args.wait { wait::for_jobs(&mut client, &ids, None, args.format) } else { Ok(printed?) }
}
