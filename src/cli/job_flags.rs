//! The flags that describe a job, for `submit` and `run`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::inherited::{Inherited, Variables};
use super::policy_flags::PolicyFlags;
use super::select::time;
use super::values::{insert_once, list, pair};
use super::{Failure, Result};
use crate::job::{Body, Bytes, HttpSpec, JobId, JobSpec, Json, MAX_BODY, Umask, UniqueUntil};
use crate::text::shorten;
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
    /// The permissions that the command's new files do not get, in octal [default: this shell's]
    #[arg(long, value_name = "MASK")]
    umask: Option<Umask>,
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
    #[arg(short = 'X', long = "request", alias = "method", value_name = "METHOD")]
    method: Option<String>,
    /// A header, as 'Name: value'
    #[arg(short = 'H', long)]
    header: Vec<String>,
    /// The call's body; @FILE reads a file, and @- stdin
    #[arg(short, long, alias = "body", allow_hyphen_values = true)]
    data: Vec<OsString>,
    /// Sign each attempt with the secrets of [signing.NAME]
    #[arg(long, value_name = "NAME")]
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
    /// Whom it is for, such as a customer
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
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

fn first_given<const N: usize>(flags: [(&'static str, bool); N]) -> Option<&'static str> {
    flags.into_iter().find_map(|(flag, is_given)| is_given.then_some(flag))
}

fn utf8<'a>(what: &str, bytes: &'a [u8]) -> Result<&'a str> {
    std::str::from_utf8(bytes).map_err(|_| {
        Failure::usage(format!("{what} must be UTF-8, and '{}' is not", shorten(&String::from_utf8_lossy(bytes), 64)))
    })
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

    /// The first of the flags that only a command can use.
    pub fn command_flag(&self) -> Option<&'static str> {
        first_given([
            ("--cwd", self.cwd.is_some()),
            ("--umask", self.umask.is_some()),
            ("--node", self.node.is_some()),
            ("--env", !self.env.is_empty()),
            ("--keep-env", self.keep_env),
            ("--stdin", self.stdin),
        ])
    }

    /// Refuses the flags that this kind of job cannot use. clap's `requires` cannot do that: it lets
    /// a required flag be missing whenever a flag that conflicts with it is given.
    fn check(&self) -> Result {
        let call_flag = first_given([
            ("-X", self.method.is_some()),
            ("-H", !self.header.is_empty()),
            ("-d", !self.data.is_empty()),
            ("--sign", self.sign.is_some()),
        ]);
        if let Some(flag) = call_flag.filter(|_| self.url.is_none()) {
            let fix = "if it is meant for the command, put it after the program's name";
            return Err(Failure::usage(format!("{flag} has no effect without --url; {fix}")));
        }
        if let Some(flag) = self.command_flag().filter(|_| self.url.is_some() || self.task.is_some()) {
            return Err(Failure::usage(format!("{flag} has no effect without a command; remove it")));
        }
        if self.data.iter().filter(|data| *data == "@-").count() > 1 {
            return Err(Failure::usage("-d @- is given twice, but stdin can be read only once"));
        }
        Ok(())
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

    /// The variables whose values are typed, and those that are passed on from this shell.
    fn env(&self) -> Result<(Variables, Variables)> {
        const NAME: &str = "a variable's name";
        let mut typed = Variables::new();
        let mut passed = Variables::new();
        if self.keep_env {
            for (name, value) in std::env::vars_os() {
                passed.insert(utf8(NAME, name.as_bytes())?.to_owned(), value.into());
            }
        }
        let mut named = Variables::new();
        for entry in &self.env {
            let mut parts = entry.as_bytes().splitn(2, |byte| *byte == b'=');
            let name = utf8(NAME, parts.next().unwrap_or_default())?;
            let (value, source) = match (parts.next(), std::env::var_os(name)) {
                (Some(value), _) => (Bytes(value.to_vec()), &mut typed),
                (None, Some(value)) => (value.into(), &mut passed),
                (None, None) => {
                    return Err(Failure::usage(format!(
                        "--env {name}: this shell has no such variable; export it, or write {name}=VALUE"
                    )));
                }
            };
            insert_once("--env", &mut named, name, value.clone())?;
            source.insert(name.to_owned(), value);
        }
        Ok((typed, passed))
    }

    fn spec(self, env: Variables) -> Result<JobSpec> {
        let mut job = JobSpec {
            http: self.http()?,
            env: (!env.is_empty()).then_some(env),
            cwd: self.cwd.map(|cwd| cwd.into_os_string().into()),
            umask: self.umask,
            node: self.node,
            ..JobSpec::default()
        };
        job.stdin = self.stdin.then(|| read_body("stdin", std::io::stdin()).map(Bytes)).transpose()?;
        if let Some(text) = self.task {
            job.task =
                Some(text.parse::<Json>().map_err(|error| Failure::usage(format!("--task is not JSON: {error}")))?);
        }
        if let Some((name, first)) = self.template.split_first() {
            let mut params = BTreeMap::new();
            for param in first.iter().map(String::as_bytes).chain(self.command.iter().map(|later| later.as_bytes())) {
                let (key, value) = pair("--template", utf8("a template's param", param)?, '=')?;
                insert_once("--template", &mut params, key, value.into())?;
            }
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
    /// The job for `run`.
    pub fn spec(mut self) -> Result<JobSpec> {
        if !self.operation.command.is_empty() && self.operation.template.is_empty() || self.operation.shell.is_some() {
            // `run` gives a command its stdin and its variables anyway.
            self.operation.stdin = false;
            self.operation.keep_env = false;
        }
        let (job, inherited) = self.parts()?;
        job.check_variables(&["RETRYD_ATTEMPT"])?;
        Ok(inherited.add_requested(job)?)
    }

    /// The job as it is typed, and what it can inherit from this shell. They are kept apart because
    /// only what is typed can hold a placeholder.
    pub fn parts(self) -> Result<(JobSpec, Inherited)> {
        self.operation.check()?;
        let (typed, passed) = self.operation.env()?;
        let Fields {
            name,
            timeout,
            delay,
            at,
            queue,
            priority,
            target,
            tenant,
            unique,
            unique_until,
            unique_for,
            order,
            after,
            after_any,
            on_failure,
        } = self.fields;
        let job = JobSpec {
            name,
            queue,
            policy: self.retry.policy,
            retry: self.retry.keys.spec()?,
            priority,
            delay,
            at,
            timeout,
            target,
            tenant,
            unique,
            unique_until,
            unique_for,
            order,
            after: list(after),
            after_any: list(after_any),
            on_failure,
            ..self.operation.spec(typed)?
        };
        Ok((job, Inherited::new(passed)))
    }
}
