//! `retryd run`: the daemon's scheduler and workers, for one job and in the foreground.

mod offer;
mod output;
mod output_file;
mod replay;
mod signals;
mod spool;

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::Arc;

use super::call::Printing;
use super::job_flags::JobFlags;
use super::{Context, Failure, Result, print};
use crate::clock::Clock;
use crate::config::{Config, SecretFiles};
use crate::job::{Attempt, IdempotencyKey, JobSpec, Report, SecretNeed, SecretValues, State, Stream};
use crate::outcome::Outcome;
use crate::policy::{Cause, PolicySpec};
use crate::scheduler::{Change, FinalStates, Scheduler, Start, Tried};
use crate::text::count;
use crate::time::Span;
use crate::worker::{
    BodySink, Call, CannotStart, Exited, GroupLeader, HttpClient, Launch, MARK_VARIABLE, Resources, Stop, Watcher,
    fill_secrets, limit_support, run_process,
};
use output::Stdout;
use output_file::OutputFile;
use replay::{Feed, Replay};
use signals::Signals;
use spool::Spool;

const ATTEMPTS: u32 = 5;
/// The exit status of a program that has written to a pipe with no reader.
const BROKEN_PIPE: u8 = 128 + libc::SIGPIPE as u8;
/// How often a wait that reads pipes looks for a signal.
const SIGNAL_CHECK: Span = Span::from_millis(50);
/// The keys that are about other jobs, or about a daemon.
const NEED_A_DAEMON: &[&str] = &[
    "node",
    "task",
    "queue",
    "priority",
    "target",
    "tenant",
    "unique",
    "unique_until",
    "unique_for",
    "on_duplicate",
    "order",
    "after",
    "after_any",
    "on_failure",
    "on_success",
];

#[derive(clap::Args)]
pub struct Args {
    /// Say nothing about failed attempts
    #[arg(long, short)]
    quiet: bool,
    /// Pass on every attempt's stdout as it comes; otherwise a file or a pipe gets only the last attempt's
    #[arg(long)]
    live: bool,
    /// Write the last reply's body to this file
    #[arg(long, short, value_name = "FILE", conflicts_with_all = ["live", "command", "shell", "task", "template"])]
    output: Option<PathBuf>,
    #[command(flatten)]
    job: JobFlags,
}

pub fn run(args: Args, context: &Context) -> Result {
    if !args.job.operation.is_given() {
        return Err(Failure::usage("say what to do: retryd run -- CMD…, or --shell, --url or --template"));
    }
    let printing = args.job.operation.call.printing;
    if printing.fail && args.live {
        return Err(Failure::usage("-f may drop a body, which --live would already have printed; keep one"));
    }
    let mut job = args.job.spec()?;
    if let Some(key) = job.given().find(|key| NEED_A_DAEMON.contains(key)) {
        return Err(Failure::usage(format!("--{} needs a daemon; use `retryd submit --wait`", key.replace('_', "-"))));
    }
    let has_script = job.retry.as_ref().and_then(|keys| keys.backoff.as_ref()).is_some_and(|name| name.contains('.'));
    let names_config = job.policy.is_some()
        || job.template.is_some()
        || has_script
        || job.http.is_some()
        || !SecretNeed::all_of(&job).is_empty()
        || context.flags.config.is_some();
    let config = if names_config { context.config()? } else { Config::built_in(&context.backoffs)? };
    job = *config.rules.load_and_admit(job)?.spec;
    if let Some(key) = job.given().find(|key| NEED_A_DAEMON.contains(key)) {
        return Err(Failure::usage(format!("the template's {key} needs a daemon; use `retryd submit --wait`")));
    }
    if job.memory.is_some() || job.cpu.is_some() {
        limit_support().check(job.memory, job.cpu, "this machine")?;
    }
    if job.policy.is_none() && !job.retry.as_ref().is_some_and(|keys| keys.has_budget()) {
        job.retry = Some(Box::new(PolicySpec {
            max_attempts: Some(ATTEMPTS),
            ..job.retry.map(|keys| *keys).unwrap_or_default()
        }));
    }
    let rules = Arc::new(config.rules.without_schedules());
    let mut job = crate::rules::Admitted::trusted(job, None, true);
    // With no daemon nobody could set a missing secret, so the attempt fails where the scheduler would wait.
    job.profile.secrets.clear();
    // Ctrl-C and job control reach a command only in the terminal's own process group.
    let has_terminal = std::fs::File::open("/dev/tty").is_ok();
    let policy = rules.policy(&job.profile);
    let is_live = args.live || policy.max_attempts == Some(1) || output::is_live_by_default();
    let output_file = args.output.filter(|path| path != "-").map(OutputFile::replace_stdout).transpose()?;
    let is_live = is_live && !printing.fail && output_file.is_none();
    let capture = match (policy.reads_output(), is_live) {
        (true, _) => Stream::STORED,
        (false, false) => &[Stream::Stdout],
        (false, true) => &[],
    };
    let runner = Runner {
        signals: Signals::watch(has_terminal && job.spec.command.is_some())?,
        replay: Replay::new(job.spec.stdin.as_ref())?,
        http_client: Arc::new(HttpClient::new(&config)),
        capture,
        is_live,
        spec: (*job.spec).clone(),
        quiet: args.quiet || printing.silent,
        printing,
        output_file,
        secrets: RefCell::new(config.secrets.clone()),
        has_terminal,
    };
    let (clock, anchor) = Clock::resume(None);
    let mut scheduler = Scheduler::new(rules, anchor, rand::random());
    scheduler.submit(job, &FinalStates::default(), clock.now());
    runner.drive(scheduler, clock)
}

struct Runner {
    spec: JobSpec,
    signals: Signals,
    replay: Replay,
    http_client: Arc<HttpClient>,
    capture: &'static [Stream],
    is_live: bool,
    quiet: bool,
    printing: Printing,
    output_file: Option<OutputFile>,
    secrets: RefCell<SecretFiles>,
    has_terminal: bool,
}

impl Runner {
    fn drive(&self, mut scheduler: Scheduler, mut clock: Clock) -> Result {
        let mut last = None;
        // A planned attempt may never start, since `max_total_wait` can run out first. So the latest one keeps
        // its stdout and its processes until the next has been granted.
        let mut ended: Option<Ended<'_>> = None;
        loop {
            if let Some(anchor) = clock.jumps(scheduler.anchor()).stepped {
                scheduler.set_anchor(anchor, clock.now());
            }
            scheduler.advance(clock.now());
            let mut changes = VecDeque::from(scheduler.take_changes());
            if changes.is_empty() {
                // This sleep stops during a suspend, so the clock is read again each second.
                self.pause((scheduler.next_wake() - clock.now()).min(Span::from_secs(1)), ended.as_mut());
            }
            while let Some(change) = changes.pop_front() {
                match change {
                    Change::Started(start) => {
                        self.settle(ended.take(), true)?;
                        let (report, rest) = self.attempt(&start).map_err(|CannotStart(cause)| {
                            drop(self.output_file.as_ref().map(|file| file.finish(false)));
                            Failure::Refused(format!("cannot start the attempt: {cause}"))
                        })?;
                        ended = Some(rest);
                        scheduler.report(start.id, report, clock.now());
                        changes.extend(scheduler.take_changes());
                    }
                    Change::Tried(tried) => {
                        let policy_retries = tried.next_at.is_some();
                        let last_one = ended.take_if(|ended| !(policy_retries && self.allows_retry(ended)));
                        self.settle(last_one, policy_retries)?;
                        last = Some(self.tell(tried, scheduler.unfinished() > 0));
                    }
                    Change::Finished(ending) => {
                        self.settle(ended, false)?;
                        return self.conclude(ending.cause, ending.attempts, last);
                    }
                    _ => {}
                }
            }
            if scheduler.unfinished() > 0 && self.signals.is_caught() {
                self.settle(ended.take(), false)?;
                self.signals.exit_if_signalled();
            }
        }
    }

    /// Waits for at most `span`. What the latest attempt has left running is read meanwhile, so that it never blocks.
    fn pause(&self, span: Span, ended: Option<&mut Ended<'_>>) {
        match ended {
            Some(Ended { exited: Some(exited), streams, .. }) if exited.has_open_pipes() => {
                exited.pass_on_output(span.min(SIGNAL_CHECK).into(), streams);
            }
            _ => self.signals.sleep(span),
        }
    }

    fn attempt(&self, start: &Start) -> std::result::Result<(Report, Ended<'_>), CannotStart> {
        static KEY: std::sync::LazyLock<IdempotencyKey> = std::sync::LazyLock::new(IdempotencyKey::random);
        let stop = self.signals.new_stop();
        let stdout = if self.is_live { Stdout::Live } else { Stdout::Held(Spool::default()) };
        let mut streams = Streams { replay: &self.replay, feed: None, stdout };
        let mut spec = self.spec.clone();
        fill_secrets(&mut spec, &mut self.secrets.borrow_mut(), &SecretValues::new()).map_err(CannotStart)?;
        let (report, exited) = match spec.http.take() {
            Some(spec) => {
                let call = Call { start: *start, spec, target: None, nonce: *KEY, addresses: Vec::new(), stop };
                (self.signals.at_once(|| self.http_client.call_blocking(&call, &mut streams))?, None)
            }
            None => self.command(&spec, start, &stop, &mut streams)?,
        };
        let outcome = report.outcome.clone();
        if self.printing.fail && matches!(outcome, Outcome::Http(_)) {
            streams.stdout.discard();
        }
        Ok((report, Ended { outcome, exited, streams }))
    }

    fn is_stopped(&self, ended: &Ended<'_>) -> bool {
        ended.outcome != Outcome::Ok && self.signals.is_caught()
    }

    /// Whether another attempt may follow this one, if the policy wants that.
    fn allows_retry(&self, ended: &Ended<'_>) -> bool {
        ended.streams.stdout.allows_retry()
            && !ended.is_unread()
            && !self.is_stopped(ended)
            && self.replay.check().is_ok()
    }

    /// Sends an attempt's stdout where it belongs. What the attempt has left running is ended only if
    /// another follows, or if `run` itself was told to stop.
    fn settle(&self, ended: Option<Ended<'_>>, policy_retries: bool) -> Result {
        let Some(mut ended) = ended else { return Ok(()) };
        if ((policy_retries && self.allows_retry(&ended)) || self.is_stopped(&ended))
            && let Some(exited) = &mut ended.exited
        {
            exited.end_leftovers(&mut ended.streams);
        }
        drop(ended.streams.feed.take());
        // This is asked again, since a signal or more output can have come while the processes were ended.
        let retries = policy_retries && self.allows_retry(&ended);
        let is_unread = ended.is_unread();
        let Ended { outcome, exited, streams } = ended;
        let pipes = exited.map(Exited::release).unwrap_or_default();
        if retries {
            // The start of a download that broke off tells a reader nothing.
            if self.spec.http.is_none() || (matches!(outcome, Outcome::Http(_)) && !self.printing.silent) {
                self.signals.at_once(|| streams.stdout.divert());
            }
            output::pass_on(pipes, false);
            return Ok(());
        }
        let delivered = self.signals.at_once(|| streams.stdout.deliver());
        let delivered =
            delivered.and(self.output_file.as_ref().map_or(Ok(()), |file| file.finish(outcome == Outcome::Ok)));
        output::pass_on(pipes, true);
        if outcome != Outcome::Ok {
            self.signals.exit_if_signalled();
        }
        self.replay.check()?;
        match delivered {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(Failure::Refused(format!("cannot write stdout, so it is incomplete: {error}")))
            }
            Err(_) if outcome == Outcome::Ok => Err(Failure::Exit(BROKEN_PIPE)),
            Err(_) => Err(Failure::Exit(outcome.exit_code())),
            Ok(()) if is_unread => Err(Failure::Exit(BROKEN_PIPE)),
            Ok(()) if policy_retries => {
                print::complain(&format!("gave up ({outcome}), since stdout already has this attempt's output"));
                Err(Failure::Exit(outcome.exit_code()))
            }
            Ok(()) => Ok(()),
        }
    }

    fn command(
        &self,
        spec: &JobSpec,
        start: &Start,
        stop: &Stop,
        streams: &mut Streams<'_>,
    ) -> std::result::Result<(Report, Option<Exited>), CannotStart> {
        let mut env: BTreeMap<OsString, OsString> = std::env::vars_os().collect();
        env.extend(spec.env.iter().flatten().map(|(name, value)| (name.into(), value.as_os_str().to_owned())));
        env.insert("RETRYD_ATTEMPT".into(), start.n.to_string().into());
        // Inside a daemon's job, that job's mark must stay on.
        let marks = env.entry(MARK_VARIABLE.into()).or_default();
        marks.push(format!("{}{}", if marks.is_empty() { "" } else { "," }, start.grant.mark));
        let launch = Launch {
            argv: self.spec.command.as_deref().unwrap_or_default(),
            cwd: self.spec.cwd.as_ref().map_or(Path::new("."), |cwd| Path::new(cwd.as_os_str())),
            env,
            mark: start.grant.mark,
            stdin: self.replay.rewind()?,
            capture: self.capture,
            umask: self.spec.umask,
            resources: Resources::of(&self.spec),
            own_group: !self.has_terminal,
            timeout: start.timeout,
        };
        run_process(launch, stop, streams)
    }

    /// Reports a failed attempt. Returns its outcome, and a description with any message that the user has not seen.
    fn tell(&self, Tried { attempt, next_at, .. }: Tried, goes_on: bool) -> (Outcome, String) {
        let outcome = attempt.outcome.unwrap_or(Outcome::Lost);
        let is_from_stderr = |message: &str| {
            matches!(outcome, Outcome::Exit(_) | Outcome::Signal(_)) && !message.starts_with(Attempt::KILLED_FOR_MEMORY)
        };
        let message = attempt.message.filter(|message| !is_from_stderr(message));
        let story = message.map_or(outcome.to_string(), |message| format!("{outcome}: {message}"));
        if goes_on && !self.quiet {
            let next = match next_at.zip(attempt.ended_at).map(|(next, ended)| next - ended) {
                Some(Span::ZERO) => "trying again now".to_owned(),
                Some(wait) => format!("trying again in {wait}"),
                None => "no other fits within max_total_wait, which is left to run out".to_owned(),
            };
            if let Some(note) = &attempt.note {
                print::note(note);
            }
            print::note(&format!("attempt {} failed ({story}); {next}", attempt.n));
        }
        (outcome, story)
    }

    fn conclude(&self, cause: Cause, attempts: u32, last: Option<(Outcome, String)>) -> Result {
        if State::from(cause) == State::Succeeded {
            if attempts > 1 && !self.quiet {
                print::note(&format!("attempt {attempts} succeeded"));
            }
            return Ok(());
        }
        let why = match cause {
            Cause::MaxTotalWait => ", at max_total_wait",
            Cause::StopOn => ", since the policy stops on that",
            Cause::NotRetried => ", since that is not retried",
            _ => "",
        };
        if !self.quiet || self.printing.show_error || matches!(last, Some((Outcome::Spawn, _))) {
            print::complain(&format!(
                "gave up after {}{}{why}",
                count(attempts, "attempt"),
                last.as_ref().map(|(_, story)| format!(" ({story})")).unwrap_or_default()
            ));
        }
        Err(Failure::Exit(last.map_or(1, |(outcome, _)| outcome.exit_code())))
    }
}

/// What remains of an attempt until it is known whether another follows.
struct Ended<'a> {
    outcome: Outcome,
    exited: Option<Exited>,
    streams: Streams<'a>,
}

impl Ended<'_> {
    /// Whether it died of a closed stdout, as every later attempt would.
    fn is_unread(&self) -> bool {
        self.outcome.exit_code() == BROKEN_PIPE && output::has_lost_its_reader()
    }
}

/// Connects one attempt to our own standard streams.
struct Streams<'a> {
    replay: &'a Replay,
    feed: Option<Feed>,
    stdout: Stdout,
}

impl BodySink for Streams<'_> {
    fn write(&mut self, bytes: &[u8]) -> bool {
        self.stdout.write(bytes)
    }
}

impl Watcher for Streams<'_> {
    fn spawned(&mut self, child: &mut Child, _: Option<GroupLeader>) {
        self.feed = child.stdin.take().and_then(|pipe| self.replay.feed(pipe));
    }

    fn output(&mut self, stream: Stream, bytes: &[u8]) -> bool {
        match stream {
            Stream::Stdout | Stream::Body | Stream::Order => self.stdout.write(bytes),
            Stream::Stderr => output::write_stderr(bytes),
        }
    }

    fn warn(&mut self, warning: &str) {
        print::note(warning);
    }
}
