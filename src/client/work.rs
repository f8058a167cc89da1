//! The client's side of tasks: leases, heartbeats, and a loop that does both.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};

use super::{Client, ClientError, Result};
use crate::job::{JobId, Json};
use crate::outcome::Outcome;
use crate::problem::{Code, Problem};
use crate::protocol::{Done, Finish, Heard, Heartbeat, LeaseRequest, Leased, Leases, Request};
use crate::time::Span;

const LEASE: Span = Span::from_secs(30);
const BEAT: Duration = Duration::from_secs(1);

/// One attempt at a task, as [`Client::work`] hands it out.
#[derive(Debug)]
pub struct Task {
    /// The job.
    pub id: JobId,
    /// The attempt's number, from 1.
    pub attempt: u32,
    /// What was submitted.
    pub task: Json,
    cancelled: AtomicBool,
}

impl Task {
    /// Whether the job was cancelled, or the lease has run out, so that the work should stop.
    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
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

impl Client {
    /// Takes due tasks of a queue.
    pub fn lease(&mut self, request: LeaseRequest) -> Result<Vec<Leased>> {
        self.call(&Request::Lease(request)).map(|leases: Leases| leases.leases)
    }

    /// Extends a lease, and says whether its job has been cancelled.
    pub fn heartbeat(&mut self, lease: &str) -> Result<bool> {
        self.call(&Request::Heartbeat(Heartbeat { lease: lease.to_owned(), duration: None }))
            .map(|heard: Heard| heard.cancelled)
    }

    /// Ends a task's attempt.
    pub fn finish(&mut self, finish: Finish) -> Result<()> {
        self.call(&Request::Finish(finish)).map(|Done {}| ())
    }

    /// Does a queue's tasks one at a time, with heartbeats, until the daemon stays away.
    ///
    /// What `handle` returns is the attempt's result. If it panics, the attempt fails as `error:Panic`.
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
                Err(ClientError::Refused(Problem { code: Code::UnknownLease | Code::DiskFull, .. })) | Ok(()) => {}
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
        let task = Task { id, attempt, task, cancelled: AtomicBool::new(false) };
        let handled = std::thread::scope(|scope| {
            let (_working, done) = crossbeam_channel::bounded(0);
            let (client, lease, task) = (&mut *self, &lease, &task);
            scope.spawn(move || client.beat(lease, task, &done));
            catch_unwind(AssertUnwindSafe(|| Ok(Json::of(&handle(task)?)?)))
        });
        let failed = |name: &str, message| Finish {
            message: Some(message),
            ..Finish::new(&lease, format!("error:{name}").parse().unwrap_or(Outcome::Error("Error".into())))
        };
        self.finish(match handled {
            Ok(Ok(result)) => Finish { result: Some(result), ..Finish::new(&lease, Outcome::Ok) },
            Ok(Err(TaskError::Failed { name, message })) => failed(&name, message),
            Ok(Err(TaskError::Later(wait))) => Finish {
                retry_after: Some(wait),
                count: Some(false),
                ..failed("Later", "the worker put it off".to_owned())
            },
            Err(_) => failed("Panic", "the worker panicked".to_owned()),
        })
    }

    fn beat(&mut self, lease: &str, task: &Task, done: &Receiver<()>) {
        while done.recv_timeout(BEAT) == Err(RecvTimeoutError::Timeout) {
            if matches!(
                self.heartbeat(lease),
                Ok(true) | Err(ClientError::Refused(Problem { code: Code::UnknownLease, .. }))
            ) {
                task.cancelled.store(true, Ordering::Relaxed);
            }
        }
    }
}
