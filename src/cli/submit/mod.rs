//! `retryd submit`.

mod bulk;
mod indexes;
mod input;
mod line;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;
use serde_json::json;

use super::job_flags::JobFlags;
use super::print::{self, Format};
use super::{Context, Failure, Result, wait};
use crate::job::JobSpec;
use crate::protocol::{Receipt, Request, Submit};
use bulk::Bulk;
use input::{Input, Split};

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
    #[arg(short = '0', long = "null")]
    nul: bool,
    /// With --each or --from, exit 0 if the input is empty
    #[arg(long)]
    allow_empty: bool,
    /// Check the jobs, and queue nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    job: JobFlags,
}

impl Args {
    fn check(&self) -> Result {
        let operation = &self.job.operation;
        let why = match (&self.from, operation.is_given()) {
            (None, false) => "say what to do: retryd submit -- CMD…, or --shell, --url, --task, --template or --from",
            (Some(_), true) => "with --from, each line says what to do; give no command beside it",
            _ if operation.reads_stdin() && (self.each || self.from.as_deref() == Some(Path::new("-"))) => {
                "stdin cannot give both the jobs and their input"
            }
            _ if self.nul && !self.each => "-0 has no effect without --each",
            (None, _) if self.allow_empty && !self.each => "--allow-empty has no effect without --each or --from",
            _ => return Ok(()),
        };
        Err(Failure::usage(why))
    }
}

/// Refuses flags that no item can be put into, before stdin is read.
fn check_each(flags: &JobSpec) -> Result {
    if flags.unique.as_ref().is_some_and(|key| !key.contains("{}")) {
        return Err(Failure::usage(
            "with --each, the key of --unique needs a {} for the item; with one key for all, only the first would be queued",
        ));
    }
    flags.with_item(b"x")?;
    Ok(())
}

fn read_input(from: Option<&Path>, each: Option<Split>) -> Result<Option<Input>> {
    let input = match (from, each) {
        (Some(path), _) if path == "-" => Input::read("stdin", io::stdin(), Split::Json)?,
        (Some(path), _) => {
            let file = std::fs::File::open(path).map_err(Failure::at("read", path))?;
            Input::read(&path.to_string_lossy(), file, Split::Json)?
        }
        (None, Some(split)) => Input::read("stdin", io::stdin(), split)?,
        (None, None) => return Ok(None),
    };
    Ok(Some(input))
}

fn tell_checked(count: usize, format: Format) -> Result {
    if format.json {
        print::json(&json!({"dry_run": true, "count": count}))?;
    }
    Ok(())
}

pub fn run(mut args: Args, context: &Context) -> Result {
    args.check()?;
    args.job.operation.call.has_items = args.each;
    let command_flag = args.job.operation.command_flag();
    let (flags, inherited) = args.job.parts()?;
    flags.check_variables(JobSpec::DAEMON_VARIABLES)?;
    if args.each {
        check_each(&flags)?;
    }
    let mut client = context.client()?;
    let mut receipts: Vec<Receipt> = Vec::new();
    let mut printed = Ok(());
    // The rest is queued even if nobody reads the ids.
    let mut show = |new: &[Receipt]| {
        receipts.extend(new);
        let line = |receipt: &Receipt| {
            if args.format.json { print::json_line(receipt) } else { Ok(format!("{}\n", receipt.id)) }
        };
        if printed.is_ok() && !(args.wait && args.format.json) {
            printed = new
                .iter()
                .map(line)
                .collect::<io::Result<String>>()
                .and_then(|lines| io::stdout().write_all(lines.as_bytes()));
        }
    };
    let split = if args.nul { Split::Nul } else { Split::Lines };
    if let Some(input) = read_input(args.from.as_deref(), args.each.then_some(split))? {
        let count = input.items().count();
        if count == 0 && !args.allow_empty {
            let fix = "if that is no error, give --allow-empty";
            return Err(Failure::Refused(format!("{} is empty, so nothing was queued; {fix}", input.name)));
        }
        let bulk = Bulk { input, flags, inherited };
        bulk.check_flags(command_flag)?;
        bulk.check(&mut client)?;
        if args.dry_run {
            return tell_checked(count, args.format);
        }
        bulk.queue(&mut client, &mut show)?;
        bulk.report_duplicates(&receipts)?;
    } else if args.dry_run {
        let job = Some(Box::new(inherited.add_all(flags)?));
        client.call::<IgnoredAny>(&Request::Submit(Submit { job, dry_run: Some(true), ..Submit::default() }))?;
        return tell_checked(1, args.format);
    } else {
        show(&[client.submit(inherited.add_all(flags)?)?]);
    }
    if args.wait {
        let ids: Vec<_> = receipts.iter().map(|receipt| receipt.id).collect();
        return wait::for_jobs(&mut client, &ids, None, args.format);
    }
    Ok(printed?)
}
