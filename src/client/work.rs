//! The client's side of tasks: leases, heartbeats, and a loop that does both.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};

use super::{Client, ClientError, Result};
use crate::job::{JobId, Json, MAX_BODY};
use crate::outcome::Outcome;
use crate::problem::{Code, Problem};
use crate::protocol::{Done, Finish, Heartbeat, HeartbeatReply, LeaseRequest, Leased, Leases, MAX_MESSAGE, Request};
use crate::text::shorten_middle;
use crate::time::Span;

const LEASE: Span = Span::from_secs(30);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// The pause before a request is repeated after the disk was full.
const PAUSE: Duration = Duration::from_millis(250);

/// One attempt at a task, as [`Client::work`] hands it out.
#[derive(Debug)]
pub struct Task {
    /// The job.
    pub id: JobId,
    /// The attempt's number, from 1.
    pub attempt: u32,
    /// What was submitted.
    pub task: Json,
    /// When the work should stop. Each heartbeat extends this, and a cancel sets it to now.
    wanted_until: Mutex<Instant>,
}

impl Task {
    /// Whether the job was cancelled, or the lease has run out, so that the work should stop.
    pub fn is_cancelled(&self) -> bool {
        *self.wanted_until() <= Instant::now()
    }

    fn wanted_until(&self) -> MutexGuard<'_, Instant> {
        self.wanted_until.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Why an attempt at a task did not succeed. Any error becomes one with `?`.
#[derive(Debug, Clone)]
pub enum TaskError {
    /// It failed as `error:NAME`, and the job's policy decides what follows.
    Failed {
        /// Up to 128 letters, digits and `_-.:/$`.
        name: String,
        /// A line for people.
        message: String,
    },
    /// Try again after this long, and spend no attempt.
    Later(Span),
}

impl<E: std::error::Error> From<E> for TaskError {
    fn from(error: E) -> Self {
        Self::Failed { name: "Error".to_owned(), message: error.to_string() }
    }
}

fn panicked(panic: &(dyn Any + Send)) -> TaskError {
    let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
    TaskError::Failed { name: "Panic".to_owned(), message: text.unwrap_or("the worker panicked").to_owned() }
}

/// Turns any result of the handler into a `finish` request that the daemon accepts.
fn ending(lease: &str, handled: std::result::Result<Json, TaskError>) -> Finish {
    let failed = |name: &str, message: &str| Finish {
        message: Some(shorten_middle(message, MAX_MESSAGE).into_owned()),
        ..Finish::new(lease, format!("error:{name}").parse().unwrap_or(Outcome::Error("Error".into())))
    };
    match handled {
        Ok(result) if result.as_str().len() > MAX_BODY => failed("ResultTooLarge", "a result is limited to 1 MiB"),
        Ok(result) => Finish { result: Some(result), ..Finish::new(lease, Outcome::Ok) },
        Err(TaskError::Failed { name, message }) => failed(&name, &message),
        Err(TaskError::Later(wait)) => Finish {
            retry_after: Some(wait.clamp(Span::ZERO, Span::LONGEST)),
            count: Some(false),
            ..failed("Later", "the worker put it off")
        },
    }
}

impl Client {
    /// Takes due tasks of a queue.
    pub fn lease(&mut self, request: LeaseRequest) -> Result<Vec<Leased>> {
        let began = Instant::now();
        loop {
            let left = request.wait.map(|wait| Duration::from(wait).saturating_sub(began.elapsed()).into());
            // After an outage the first request does not block, since only a reply resets the time limit.
            let wait = left.filter(|_| self.unreachable_since.is_none());
            let asked = self.send(&Request::Lease(LeaseRequest { wait, ..request.clone() }));
            match asked.and_then(|()| self.receive()) {
                Ok(Leases { leases }) if leases.is_empty() && wait != left => {}
                Ok(Leases { leases }) => return Ok(leases),
                Err(error) => self.pause_or_fail(error)?,
            }
        }
    }

    /// Extends a lease, and returns whether its job has been cancelled.
    pub fn heartbeat(&mut self, lease: &str) -> Result<bool> {
        self.call(&Request::Heartbeat(Heartbeat { lease: lease.to_owned(), duration: None }))
            .map(|heard: HeartbeatReply| heard.cancelled)
    }

    /// Ends a task's attempt.
    pub fn finish(&mut self, finish: Finish) -> Result<()> {
        self.call(&Request::Finish(finish)).map(|Done {}| ())
    }

    /// Does a queue's tasks one at a time, with heartbeats, until the daemon stays away.
    ///
    /// What `handle` returns is the attempt's result. If it panics, the attempt fails as `error:Panic`,
    /// and with a result over 1 MiB as `error:ResultTooLarge`.
    ///
    /// ```no_run
    /// retryd::Client::connect("/run/retryd.sock")?.work("default", |task| {
    ///     let numbers: Vec<f64> = task.task.parse()?;
    ///     Ok(numbers.iter().sum::<f64>())
    /// })?;
    /// # Ok::<(), retryd::ClientError>(())
    /// ```
    pub fn work<T: serde::Serialize>(
        &mut self,
        queue: &str,
        mut handle: impl FnMut(&Task) -> std::result::Result<T, TaskError>,
    ) -> Result<()> {
        loop {
            let request =
                LeaseRequest { queue: queue.to_owned(), max: None, wait: Some(Span::LONGEST), duration: Some(LEASE) };
            let done = self
                .lease(request)
                .and_then(|leases| leases.into_iter().try_for_each(|leased| self.attempt(leased, &mut handle)));
            match done {
                // The task goes to another worker, or to this one again.
                Err(ClientError::Refused(Problem { code: Code::UnknownLease, .. })) | Ok(()) => {}
                Err(ClientError::Refused(Problem {
                    code: Code::DiskFull | Code::Unavailable | Code::InDoubt, ..
                })) => std::thread::sleep(PAUSE),
                Err(error) => return Err(error),
            }
        }
    }

    fn attempt<T: serde::Serialize>(
        &mut self,
        leased: Leased,
        handle: impl FnOnce(&Task) -> std::result::Result<T, TaskError>,
    ) -> Result<()> {
        let Leased { lease, id, attempt, task } = leased;
        let task = Task { id, attempt, task, wanted_until: Mutex::new(Instant::now() + Duration::from(LEASE)) };
        let handled = std::thread::scope(|scope| {
            let (_working, done) = crossbeam_channel::bounded(0);
            let (client, lease, task) = (&mut *self, &lease, &task);
            scope.spawn(move || client.send_heartbeats(lease, task, &done));
            catch_unwind(AssertUnwindSafe(|| Ok(Json::of(&handle(task)?)?)))
        });
        let finish = ending(&lease, handled.unwrap_or_else(|panic| Err(panicked(&*panic))));
        loop {
            match self.finish(finish.clone()) {
                // The work is done, so its result is sent again for as long as the lease lasts.
                Err(ClientError::Refused(Problem { code: Code::DiskFull | Code::Unavailable, .. }))
                    if !task.is_cancelled() =>
                {
                    std::thread::sleep(PAUSE);
                }
                finished => return finished,
            }
        }
    }

    fn send_heartbeats(&mut self, lease: &str, task: &Task, done: &Receiver<()>) {
        while done.recv_timeout(HEARTBEAT_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let sent = Instant::now();
            *task.wanted_until() = match self.heartbeat(lease) {
                Ok(false) => sent + Duration::from(LEASE),
                Ok(true) | Err(ClientError::Refused(Problem { code: Code::UnknownLease, .. })) => sent,
                Err(_) => continue,
            };
        }
    }
}
