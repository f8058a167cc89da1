//! What every part of the engine works on, and where it leaves what it wants done.
//!
//! A part only adds to the current [`Step`]. At the end of the step, the scheduler's changes go to the store
//! first, then the other writes, and then the queries. So no part has to mind their order, or any commit.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use serde::Serialize;

use super::access::{Principal, Right};
use super::clients::Clients;
use super::journal::Pending;
use super::messages::{Effect, ReplyTo, ToClient};
use crate::config::Config;
use crate::job::{Filter, Job, JobId, Json, LimitSupport, NodeId, Profile, Scope, State};
use crate::policy::Cause;
use crate::problem::{Code, LimitKind, Problem};
use crate::protocol::{Done, Happening, Line};
use crate::scheduler::Scheduler;
use crate::store::{Query, Scan, Write};
use crate::time::{Instant, Timestamp};

pub const DISK_FULL: &str = "the disk that holds the store is full";

pub fn disk_full() -> Problem {
    let message = format!("{DISK_FULL}, so nothing was changed; free some space, or remove finished jobs");
    Problem::new(Code::DiskFull, message)
}

#[derive(Default)]
pub struct Step {
    pub writes: Vec<Write>,
    pub queries: Vec<(Query, Pending)>,
    pub replies: Vec<(ReplyTo, Line)>,
    /// An event that is to get its job's `meta` from the store has that job beside it.
    pub effects: Vec<(Effect, Option<JobId>)>,
}

/// Where the `meta` of an event's job is.
#[derive(Clone, Copy)]
pub enum EventMeta<'a> {
    Known(Option<&'a Json>),
    /// Only for an event that tells of a write of the same step.
    Stored(JobId),
}

pub struct Context {
    pub scheduler: Scheduler,
    pub config: Config,
    pub clients: Clients,
    pub now: Instant,
    /// Failed and expired jobs, as of the last commit.
    pub given_up: u64,
    /// Whether the disk has room for new jobs.
    pub has_space: bool,
    /// What each machine last said that it can enforce. The engine's own is under `None`, unless it is in a cluster.
    pub limit_support: BTreeMap<Option<NodeId>, Arc<LimitSupport>>,
    pub step: Step,
}

impl Context {
    pub fn reply(&mut self, to: ReplyTo, body: impl Serialize) {
        self.step.replies.push((to, Line::reply(&body)));
    }

    /// The reply that only says that the request has taken effect. All share one line, which a node is sent once for many.
    pub fn reply_done(&mut self, to: ReplyTo) {
        static DONE: LazyLock<Line> = LazyLock::new(|| Line::reply(&Done {}));
        self.step.replies.push((to, DONE.clone()));
    }

    pub fn refuse(&mut self, to: ReplyTo, problem: Problem) {
        self.step.replies.push((to, Line::refusal(problem)));
    }

    pub fn write(&mut self, write: Write) {
        self.step.writes.push(write);
    }

    pub fn ask(&mut self, query: impl Into<Query>, pending: Pending) {
        self.step.queries.push((query.into(), pending));
    }

    pub fn emit(&mut self, effect: Effect) {
        self.step.effects.push((effect, None));
    }

    /// Tells the subscribers who see the job that it is about, or with no such job those who see everything.
    pub fn publish(&mut self, what: Happening, about: Option<&Profile>) {
        self.publish_with(what, about, EventMeta::Known(None));
    }

    pub fn publish_with(&mut self, what: Happening, about: Option<&Profile>, meta: EventMeta<'_>) {
        if self.clients.subscribers.is_empty() {
            return;
        }
        let about = about.or(match what {
            Happening::Started { id, .. } | Happening::Released { id, .. } => self.scheduler.profile(id),
            _ => None,
        });
        let line = Line::event(what, self.wall());
        let (line, job) = match meta {
            EventMeta::Known(Some(meta)) => (line.with_meta(meta), None),
            EventMeta::Known(None) => (line, None),
            EventMeta::Stored(id) => (line, Some(id)),
        };
        for id in &self.clients.subscribers {
            let sees = |who: &Arc<Principal>| about.map_or(who.may(Right::ReadAll), |profile| who.sees(profile));
            if self.clients.principal(*id).is_some_and(sees) {
                self.step.effects.push((Effect::Client(*id, ToClient::Event(line.clone())), job));
            }
        }
    }

    pub fn wall(&self) -> Timestamp {
        self.scheduler.anchor().wall(self.now)
    }

    pub fn check_space(&self) -> Result<(), Problem> {
        if self.has_space { Ok(()) } else { Err(disk_full()) }
    }

    /// Whether `limits.jobs` allows so many more. Its last tenth is kept back for admins.
    pub fn check_job_limit(&self, added: u64, principal: &Principal) -> Result<(), Problem> {
        let all = self.config.bounds.jobs;
        let limit = if principal.may(Right::Admin) { all } else { all - all / 10 };
        if added == 0 || self.scheduler.unfinished() + self.given_up + added <= limit {
            return Ok(());
        }
        let jobs = "jobs that are unfinished, failed or expired";
        let message = format!("the daemon is limited to {limit} {jobs}; remove some, or raise limits.jobs");
        Err(Problem::past(LimitKind::Capacity, message))
    }

    /// Fails a job that a read has found to be damaged. One that is running is left to its attempt.
    pub fn set_aside_if_damaged(&mut self, job: &mut Job) {
        if job.state.is_final() || job.cause.take().is_none() {
            return;
        }
        if self.scheduler.state(job.id) == Some(State::Waiting) {
            self.scheduler.set_aside(job.id, self.now);
            job.state = State::Failed;
            job.cause = Some(Cause::Damaged);
            job.ended_at = Some(self.wall());
            job.next_at = None;
            job.expires_at = None;
            job.spent = None;
        }
    }

    /// Adds what only the scheduler knows to a stored job, and takes out what `principal` may not see.
    pub fn describe(&self, job: &mut Job, principal: &Principal) {
        self.scheduler.describe(job, self.now);
        if !principal.sees_operation(job) {
            job.hide_operation();
        }
    }

    pub fn visible_to(&self, principal: &Principal) -> Scope {
        principal.visible_jobs(&self.config.rules)
    }

    pub fn scan(&self, filter: Filter, scope: Scope, limit: usize) -> Scan {
        let running = || self.scheduler.grants().into_iter().map(|(id, _)| id).collect();
        let mut scan = Scan::new(filter, scope, self.wall(), limit);
        if scan.filter.states() == [State::Running] {
            scan.among.get_or_insert_with(running);
        }
        scan
    }
}
