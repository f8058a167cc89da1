//! Clients that are blocked in `wait` or `lease`.

use std::collections::{BTreeMap, BTreeSet};

use super::clients::{Caller, ClientId};
use crate::job::JobId;
use crate::scheduler::Start;
use crate::store::Slip;
use crate::time::{Instant, Span};

#[derive(Default)]
pub struct Waiters {
    all: BTreeMap<Caller, (JobId, Instant)>,
    by_job: BTreeMap<JobId, BTreeSet<Caller>>,
    deadlines: BTreeSet<(Instant, Caller)>,
}

impl Waiters {
    pub fn add(&mut self, caller: Caller, id: JobId, deadline: Instant) {
        self.all.insert(caller, (id, deadline));
        self.by_job.entry(id).or_default().insert(caller);
        self.deadlines.insert((deadline, caller));
    }

    fn remove(&mut self, caller: Caller) -> Option<JobId> {
        let (id, deadline) = self.all.remove(&caller)?;
        self.deadlines.remove(&(deadline, caller));
        if self.by_job.get_mut(&id).is_some_and(|callers| callers.remove(&caller) && callers.is_empty()) {
            self.by_job.remove(&id);
        }
        Some(id)
    }

    /// Those who wait for this job.
    pub fn take(&mut self, id: JobId) -> Vec<Caller> {
        self.by_job.remove(&id).into_iter().flatten().filter(|caller| self.remove(*caller).is_some()).collect()
    }

    pub fn timed_out(&mut self, now: Instant) -> Option<(Caller, JobId)> {
        let &(_, caller) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now)?;
        Some((caller, self.remove(caller)?))
    }

    pub fn forget(&mut self, client: ClientId) {
        while let Some((&caller, _)) = self.all.range(Caller::all_of(client)).next() {
            self.remove(caller);
        }
    }

    pub fn next_wake(&self) -> Instant {
        self.deadlines.first().map_or(Instant::NEVER, |(deadline, _)| *deadline)
    }
}

#[derive(Debug, Clone)]
pub struct Lessee {
    pub caller: Caller,
    pub queue: String,
    pub max: u32,
    pub duration: Span,
    pub deadline: Instant,
    pub slip: Option<Slip>,
}

/// A connection has at most one, since another request ends the wait.
#[derive(Default)]
pub struct Lessees {
    all: BTreeMap<ClientId, (Instant, Lessee)>,
    /// For each queue, in the order that they came.
    lines: BTreeMap<String, BTreeSet<(Instant, ClientId)>>,
    deadlines: BTreeSet<(Instant, ClientId)>,
    /// What the scheduler's latest `lease` has granted.
    pub granted: Vec<Start>,
    /// For each queue, how many tasks like its latest fit in one reply.
    pub fitting: BTreeMap<String, u32>,
}

impl Lessees {
    pub fn add(&mut self, lessee: Lessee, now: Instant) {
        let client = lessee.caller.client;
        self.lines.entry(lessee.queue.clone()).or_default().insert((now, client));
        self.deadlines.insert((lessee.deadline, client));
        self.all.insert(client, (now, lessee));
    }

    pub fn remove(&mut self, client: ClientId) -> Option<Lessee> {
        let (came, lessee) = self.all.remove(&client)?;
        self.deadlines.remove(&(lessee.deadline, client));
        if self.lines.get_mut(&lessee.queue).is_some_and(|line| line.remove(&(came, client)) && line.is_empty()) {
            self.lines.remove(&lessee.queue);
        }
        Some(lessee)
    }

    /// The first in line at each queue that `has_tasks`.
    pub fn firsts(&self, has_tasks: impl Fn(&str) -> bool) -> Vec<Lessee> {
        let lines = self.lines.iter().filter(|(queue, _)| has_tasks(queue));
        lines.filter_map(|(_, line)| Some(self.all.get(&line.first()?.1)?.1.clone())).collect()
    }

    pub fn timed_out(&mut self, now: Instant) -> Option<Lessee> {
        let &(_, client) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now)?;
        self.remove(client)
    }

    pub fn next_wake(&self) -> Instant {
        self.deadlines.first().map_or(Instant::NEVER, |(deadline, _)| *deadline)
    }
}
