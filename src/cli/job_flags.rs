//! The flags that describe a job, for `submit` and `run`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use serde_json::{Number, Value};

use super::select::time;
use super::{Failure, Result};
use crate::job::{Body, Bytes, HttpSpec, JobId, JobSpec, Json, MAX_BODY, UniqueUntil};
use crate::outcome::Pattern;
use crate::policy::{List, PolicySpec, RuleSpec};
use crate::time::{Span, Timestamp};

#[derive(clap::Args)]
pub struct JobFlags {
    #[command(flatten)]
    pub operation: Operation,
    #[command(flatten)]
    pub retry: Retry,
    #[command(flatten)]
    fields: Fields,
}

#[derive(clap::Args)]
#[command(next_help_heading = "What to do")]
pub struct Operation {
    /// The program and its arguments, which no shell reads
    #[arg(value_name = "CMD", trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Run this with /bin/sh; CMD becomes $1, $2 and so on
    #[arg(long, value_name = "SCRIPT", group = "kind")]
    shell: Option<OsString>,
    /// The command's directory [default: this one]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// In a cluster, the node that runs the command [default: this one]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Set a variable, or with no value pass this shell's on
    #[arg(long, short, value_name = "K[=V]")]
    env: Vec<OsString>,
    /// Pass every variable on, secrets included
    #[arg(long)]
    pub keep_env: bool,
    /// Read stdin now, and give it to each attempt
    #[arg(long)]
    pub stdin: bool,
    /// Call this URL
    #[arg(long, group = "kind", conflicts_with = "command")]
    url: Option<String>,
    /// The call's method [default: POST with a body, else GET]
    #[arg(short = 'X', long = "request", alias = "method", value_name = "METHOD", requires = "url")]
    method: Option<String>,
    /// A header, as 'Name: value'
    #[arg(short = 'H', long, requires = "url")]
    header: Vec<String>,
    /// The call's body; @FILE reads a file, and @- stdin
    #[arg(short, long, alias = "body", requires = "url", allow_hyphen_values = true)]
    data: Vec<OsString>,
    /// Sign each attempt with the secrets of [signing.NAME]
    #[arg(long, value_name = "NAME", requires = "url")]
    sign: Option<String>,
    /// JSON for an outside worker
    #[arg(long, value_name = "JSON", group = "kind", conflicts_with = "command", allow_negative_numbers = true)]
    task: Option<String>,
    /// A template of the config, with its params
    #[arg(long, value_names = ["NAME", "K=V"], num_args = 1.., group = "kind")]
    template: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "When to try again")]
pub struct Retry {
    /// A policy of the config; the flags below replace its keys
    #[arg(long, value_name = "NAME")]
    pub policy: Option<String>,
    #[command(flatten)]
    pub keys: PolicyFlags,
}

#[derive(clap::Args)]
pub struct PolicyFlags {
    /// Give up after this many attempts
    #[arg(long, short = 'n', value_name = "N")]
    max_attempts: Option<u32>,
    /// Give up this long after the job could first run
    #[arg(long, value_name = "DURATION")]
    max_total_wait: Option<Span>,
    /// fixed, linear, exponential, polynomial, any of those with jitter, decorrelated, or a script's file.function
    #[arg(long, value_name = "NAME")]
    backoff: Option<String>,
    /// The backoff's unit, or a list of waits such as 1,2,4
    #[arg(long, value_name = "DURATION", value_delimiter = ',')]
    sleep: Vec<Span>,
    /// The first wait
    #[arg(long, value_name = "DURATION")]
    initial_interval: Option<Span>,
    /// The longest wait
    #[arg(long, value_name = "DURATION")]
    max_interval: Option<Span>,
    /// The wait before the first attempt
    #[arg(long, value_name = "DURATION")]
    initial_wait: Option<Span>,
    /// Jitter each wait between this part of it and all of it
    #[arg(long, value_name = "NUMBER")]
    jrc: Option<f64>,
    /// A value for the backoff, such as base=3, or a JSON object of them
    #[arg(long, alias = "arg", alias = "backoff-args", alias = "kwargs", value_name = "K=V")]
    args: Vec<String>,
    /// Outcomes that end the job, such as exit:64-78,http:4xx
    #[arg(long, value_name = "OUTCOMES", value_delimiter = ',')]
    stop_on: Vec<Pattern>,
    /// The only outcomes that are retried
    #[arg(long, value_name = "OUTCOMES", value_delimiter = ',')]
    retry_on: Vec<Pattern>,
    /// A rule, such as '{"output":"rate limit","sleep":"1m"}'
    #[arg(long, value_name = "JSON", value_parser = rule)]
    on: Vec<RuleSpec>,
    /// As --max-attempts, but 0 means no limit
    #[arg(long, value_name = "N", hide_short_help = true)]
    max: Option<u32>,
    /// As --max-interval, but 0 means no limit
    #[arg(long, alias = "sleep-max", value_name = "DURATION", hide_short_help = true)]
    max_sleep: Option<Span>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The job")]
struct Fields {
    /// A label for people and filters
    #[arg(long)]
    name: Option<String>,
    /// End an attempt that takes longer than this
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// Start no sooner than this long from now
    #[arg(long, value_name = "DURATION", conflicts_with = "at")]
    delay: Option<Span>,
    /// Start no sooner than this: 02:30, '2027-01-05 02:30', or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = time)]
    at: Option<Timestamp>,
    /// The queue whose limits it shares
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    /// Among a queue's due jobs, higher goes first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// What it depends on; a gate holds that one's jobs while it is down
    #[arg(long, value_name = "NAME")]
    target: Option<String>,
    /// Queue nothing if an unfinished job of the queue has this key
    #[arg(long, value_name = "KEY")]
    unique: Option<String>,
    /// With 'started', a running job no longer holds its key
    #[arg(long, value_name = "WHEN")]
    unique_until: Option<UniqueUntil>,
    /// Keep the key this long after success
    #[arg(long, value_name = "DURATION")]
    unique_for: Option<Span>,
    /// Jobs with one key run one at a time, in order
    #[arg(long, value_name = "KEY")]
    order: Option<String>,
    /// Wait until these jobs have succeeded
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    after: Vec<JobId>,
    /// Wait until these jobs have ended in any way
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    after_any: Vec<JobId>,
    /// A template to queue if the job fails or expires
    #[arg(long, value_name = "TEMPLATE")]
    on_failure: Option<String>,
}

fn rule(text: &str) -> std::result::Result<RuleSpec, String> {
    crate::problem::explain(crate::problem::Code::Invalid, &mut serde_json::Deserializer::from_str(text))
        .map_err(|problem| problem.message)
}

fn list<T>(items: Vec<T>) -> Option<List<T>> {
    (!items.is_empty()).then_some(List(items))
}

fn pair<'a>(flag: &str, text: &'a str, between: char) -> Result<(&'a str, &'a str)> {
    text.split_once(between)
        .ok_or_else(|| Failure::usage(format!("each value of {flag} needs a name, then '{between}', then its value")))
}

fn read_body(what: &str, from: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    from.take(MAX_BODY as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| Failure::Refused(format!("cannot read {what}: {error}")))?;
    if bytes.len() > MAX_BODY {
        Err(Failure::Refused(format!("{what} is limited to 1 MiB; keep more in a file that the job reads")))
    } else {
        Ok(bytes)
    }
}

impl PolicyFlags {
    pub fn spec(self) -> Result<Option<Box<PolicySpec>>> {
        let mut args = crate::backoff::Args::new();
        for text in &self.args {
            match serde_json::from_str(text) {
                Ok(Value::Object(mut all)) => args.append(&mut all),
                _ => pair("--args", text, '=').map(|(key, value)| {
                    drop(args.insert(key.to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
                })?,
            }
        }
        let spec = PolicySpec {
            backoff: self.backoff,
            sleep: list(self.sleep),
            initial_interval: self.initial_interval,
            max_interval: self.max_interval,
            initial_wait: self.initial_wait,
            max_total_wait: self.max_total_wait,
            max_attempts: self.max_attempts,
            jrc: self
                .jrc
                .map(|jrc| Number::from_f64(jrc).ok_or_else(|| Failure::usage("--jrc must be a finite number")))
                .transpose()?,
            args: (!args.is_empty()).then_some(args),
            stop_on: list(self.stop_on),
            retry_on: list(self.retry_on),
            on: list(self.on).map(|rules| rules.0),
            max: self.max,
            max_sleep: self.max_sleep,
        };
        Ok((spec != PolicySpec::default()).then(|| Box::new(spec)))
    }
}

impl Operation {
    pub fn is_given(&self) -> bool {
        !self.command.is_empty()
            || self.shell.is_some()
            || self.url.is_some()
            || self.task.is_some()
            || !self.template.is_empty()
    }

    pub fn reads_stdin(&self) -> bool {
        self.stdin || self.data.iter().any(|data| data == "@-")
    }

    fn http(&self) -> Result<Option<HttpSpec>> {
        let Some(url) = self.url.clone() else { return Ok(None) };
        let mut headers = BTreeMap::<String, String>::new();
        for header in &self.header {
            let (name, value) = pair("-H", header, ':')?;
            headers
                .entry(name.to_owned())
                .and_modify(|first| *first += &format!(", {}", value.trim()))
                .or_insert_with(|| value.trim().to_owned());
        }
        let parts = self.data.iter().map(|data| {
            match data.as_bytes().strip_prefix(b"@").map(|path| std::path::Path::new(std::ffi::OsStr::from_bytes(path)))
            {
                Some(path) if path == "-" => read_body("the body", std::io::stdin()),
                Some(path) => read_body("the body", std::fs::File::open(path).map_err(Failure::at("read", path))?),
                None => Ok(data.as_bytes().to_vec()),
            }
        });
        let body = list(parts.collect::<Result<_>>()?).map(|parts| Body(Bytes(parts.0.join(&b'&'))));
        let mut http = HttpSpec { url, method: self.method.clone(), headers, body, sign: self.sign.clone() };
        if http.body.is_some() && http.header("content-type").is_none() && !http.is_json() {
            http.headers.insert("Content-Type".to_owned(), "application/x-www-form-urlencoded".to_owned());
        }
        Ok(Some(http))
    }

    fn env(&self) -> Result<Option<BTreeMap<String, Bytes>>> {
        let kept = std::env::vars_os()
            .filter(|_| self.keep_env)
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into())));
        let mut env: BTreeMap<_, _> = kept.collect();
        for entry in &self.env {
            let mut parts = entry.as_bytes().splitn(2, |byte| *byte == b'=');
            let name = String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
            let value =
                parts.next().map(|value| Bytes(value.to_vec())).or_else(|| std::env::var_os(&name).map(Into::into));
            let value = value.ok_or_else(|| {
                Failure::usage(format!(
                    "--env {name}: this shell has no such variable; export it, or write {name}=VALUE"
                ))
            })?;
            env.insert(name, value);
        }
        Ok((!env.is_empty()).then_some(env))
    }

    fn spec(self) -> Result<JobSpec> {
        let mut job = JobSpec { http: self.http()?, env: self.env()?, node: self.node, ..JobSpec::default() };
        job.cwd = self
            .cwd
            .map(|cwd| {
                std::path::absolute(&cwd).map(|cwd| cwd.into_os_string().into()).map_err(Failure::at("find", &cwd))
            })
            .transpose()?;
        job.stdin = self.stdin.then(|| read_body("stdin", std::io::stdin()).map(Bytes)).transpose()?;
        if let Some(text) = self.task {
            job.task =
                Some(text.parse::<Json>().map_err(|error| Failure::usage(format!("--task is not JSON: {error}")))?);
        }
        if let Some((name, params)) = self.template.split_first() {
            let later: Vec<_> = self.command.iter().map(|param| param.to_string_lossy().into_owned()).collect();
            let params = params
                .iter()
                .chain(&later)
                .map(|param| pair("--template", param, '=').map(|(key, value)| (key.to_owned(), value.into())));
            let params: BTreeMap<_, _> = params.collect::<Result<_>>()?;
            return Ok(JobSpec { template: Some(name.clone()), params: (!params.is_empty()).then_some(params), ..job });
        }
        let shell = self.shell.map(|script| ["/bin/sh".into(), "-c".into(), script, "sh".into()]);
        Ok(JobSpec {
            command: list(shell.into_iter().flatten().chain(self.command).map(Bytes::from).collect())
                .map(|command| command.0),
            ..job
        })
    }
}

impl JobFlags {
    pub fn spec(self) -> Result<JobSpec> {
        let Fields {
            name,
            timeout,
            delay,
            at,
            queue,
            priority,
            target,
            unique,
            unique_until,
            unique_for,
            order,
            after,
            after_any,
            on_failure,
        } = self.fields;
        let (policy, retry, after, after_any) =
            (self.retry.policy, self.retry.keys.spec()?, list(after), list(after_any));
        Ok(JobSpec {
            name,
            queue,
            policy,
            retry,
            priority,
            delay,
            at,
            timeout,
            target,
            unique,
            unique_until,
            unique_for,
            order,
            after,
            after_any,
            on_failure,
            ..self.operation.spec()?
        })
    }
}
