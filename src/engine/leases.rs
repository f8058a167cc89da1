//! `lease`: gives due tasks to outside workers, and keeps those that wait for one.

use std::collections::{BTreeMap, BTreeSet};

use super::context::{Context, EventMeta};
use super::journal::{Granted, Pending};
use super::messages::{ClientId, ReplyTo};
use super::reports::{check_duration, lease_text};
use super::resends::Resends;
use super::turns::{MAX_LEASES, MAX_TASK_BYTES, Turns};
use crate::problem::{Code, Problem};
use crate::protocol::{self, Happening, LeaseOptions, Leased};
use crate::store::{Assignment, Query, Recorded, RequestId};
use crate::time::{Instant, Span};

const DURATION: Span = Span::from_secs(60);
const MAX_QUEUES: usize = 100;

/// A worker whose `lease` has yet to get a task.
struct Worker {
    to: ReplyTo,
    id: Option<RequestId>,
    /// None is named twice.
    queues: Vec<String>,
    max: u32,
    duration: Span,
    /// How many leases have come before it.
    arrival: u64,
    deadline: Instant,
}

#[derive(Default)]
pub struct Leases {
    /// A client has at most one, since another request ends the wait.
    waiting: BTreeMap<ClientId, Worker>,
    /// For each queue, in the order that they came.
    by_queue: BTreeMap<String, BTreeSet<(u64, ClientId)>>,
    deadlines: BTreeSet<(Instant, ClientId)>,
    arrivals: u64,
    turns: Turns,
}

fn check_queues(
    cx: &Context,
    to: ReplyTo,
    one: Option<String>,
    several: Option<Vec<String>>,
) -> Result<Vec<String>, Problem> {
    let is_list = several.is_some();
    let mut queues = match (one, several) {
        (Some(queue), None) => vec![queue],
        (None, Some(queues)) if queues.is_empty() => {
            return Err(Problem::invalid("queues", "queues is empty; name at least one"));
        }
        (None, Some(queues)) if queues.len() > MAX_QUEUES => {
            return Err(Problem::limit("queues", format!("one lease is limited to {MAX_QUEUES} queues")));
        }
        (None, Some(queues)) => queues,
        (Some(_), Some(_)) => return Err(Problem::invalid("queues", "give queue or queues, not both")),
        (None, None) => return Err(Problem::new(Code::BadRequest, "missing field `queue`, or `queues` for several")),
    };
    if let Some(principal) = cx.clients.principal(to.client) {
        queues.iter().try_for_each(|queue| principal.check_work(queue))?;
    }
    if let Some(unknown) = queues.iter().find(|queue| !cx.scheduler.has_queue(queue)) {
        let problem = cx.config.rules.unknown_queue(unknown);
        return Err(if is_list { Problem { path: vec!["queues".to_owned()], ..problem } } else { problem });
    }
    if is_list {
        queues.sort_unstable();
        queues.dedup();
    }
    Ok(queues)
}

fn holds(cx: &Context, (id, _, mark): &Granted) -> bool {
    cx.scheduler.grant(*id).is_some_and(|grant| grant.mark == *mark)
}

/// Grants that reach no worker cost their jobs nothing.
pub fn take_back(cx: &mut Context, granted: &[Granted]) {
    for grant in granted {
        if holds(cx, grant) {
            cx.scheduler.withdraw(grant.0, cx.now);
        }
    }
}

fn read_tasks(cx: &mut Context, to: ReplyTo, granted: Vec<Granted>, is_resend: bool) {
    let ids = granted.iter().map(|(id, ..)| *id).collect();
    cx.ask(Query::Tasks { ids, bytes: MAX_TASK_BYTES }, Pending::Tasks { to, granted, is_resend });
}

fn reply_none(cx: &mut Context, to: ReplyTo) {
    cx.reply(to, protocol::Leases::default());
}

/// Says whether the worker has been dealt with.
fn grant(cx: &mut Context, resends: &mut Resends, turns: &mut Turns, worker: &Worker) -> bool {
    // A task that goes to a worker who has left would lose an attempt for nothing. And a reload may
    // have taken its rights.
    let may_work =
        cx.clients.principal(worker.to.client).is_some_and(|who| worker.queues.iter().all(|queue| who.works(queue)));
    if !may_work || !cx.clients.is_listening(worker.to.client) {
        reply_none(cx, worker.to);
        return true;
    }
    let starts = turns.grant(&mut cx.scheduler, &worker.queues, worker.max, worker.duration, cx.now);
    if starts.is_empty() {
        return false;
    }
    let granted: Vec<_> = starts.iter().map(|start| (start.id, start.n, start.grant.mark)).collect();
    if let Some(id) = worker.id {
        resends.record(cx, id, Recorded::Granted(granted.clone()));
    }
    read_tasks(cx, worker.to, granted, false);
    true
}

/// Hands over what the same request was granted before its reply was lost, if any of that still holds.
fn grant_again(cx: &mut Context, resends: &Resends, worker: &Worker) -> bool {
    let Some(Recorded::Granted(earlier)) = resends.recorded(worker.id) else { return false };
    let mut granted = earlier.clone();
    granted.retain(|(id, _, mark)| cx.scheduler.live_lease(*id, *mark, cx.now).is_some());
    if granted.is_empty() {
        return false;
    }
    // The worker will count from when it gets them.
    for (id, ..) in &granted {
        cx.scheduler.heartbeat(*id, None, cx.now);
    }
    read_tasks(cx, worker.to, granted, true);
    true
}

impl Leases {
    pub fn lease(
        &mut self,
        cx: &mut Context,
        resends: &mut Resends,
        to: ReplyTo,
        request: LeaseOptions,
    ) -> Result<(), Problem> {
        let queues = check_queues(cx, to, request.queue, request.queues)?;
        let max = request.max.unwrap_or(1);
        if !(1..=MAX_LEASES).contains(&max) {
            return Err(Problem::limit("max", format!("max must be from 1 to {MAX_LEASES}")));
        }
        let duration = check_duration(request.duration)?.unwrap_or(DURATION);
        let deadline = cx.now + request.wait.unwrap_or_default();
        self.arrivals += 1;
        let worker = Worker { to, id: resends.id(to), queues, max, duration, arrival: self.arrivals, deadline };
        // Its reply can be large, so the log keeps its grants instead.
        resends.end(to);
        if !grant_again(cx, resends, &worker) && !grant(cx, resends, &mut self.turns, &worker) {
            for queue in &worker.queues {
                self.by_queue.entry(queue.clone()).or_default().insert((worker.arrival, to.client));
            }
            self.deadlines.insert((deadline, to.client));
            self.waiting.insert(to.client, worker);
        }
        Ok(())
    }

    fn remove(&mut self, client: ClientId) -> Option<Worker> {
        let worker = self.waiting.remove(&client)?;
        self.deadlines.remove(&(worker.deadline, client));
        for queue in &worker.queues {
            if self
                .by_queue
                .get_mut(queue)
                .is_some_and(|line| line.remove(&(worker.arrival, client)) && line.is_empty())
            {
                self.by_queue.remove(queue);
            }
        }
        Some(worker)
    }

    fn first_for(&self, queue: &str) -> Option<(u64, ClientId)> {
        self.by_queue.get(queue)?.first().copied()
    }

    /// Answers the client's waiting `lease`, if it has one, with no task.
    pub fn end_wait(&mut self, cx: &mut Context, client: ClientId) {
        if let Some(worker) = self.remove(client) {
            reply_none(cx, worker.to);
        }
    }

    pub fn waiting_clients(&self) -> Vec<ClientId> {
        self.waiting.keys().copied().collect()
    }

    /// Gives due tasks to the workers that are first in line, and ends the waits that have run out.
    pub fn serve(&mut self, cx: &mut Context, resends: &mut Resends) {
        // A lease can line up due tasks of other queues, so they are looked at again after any has been served.
        while !self.waiting.is_empty() && self.serve_firsts(cx, resends) {}
        // The scheduler passes over only so many held jobs in a turn, and there may be a task behind those.
        let may_yet_get_one = |client: &ClientId| {
            cx.scheduler.is_out_of_budget()
                && self.waiting[client].queues.iter().any(|queue| cx.scheduler.has_tasks(queue, cx.now))
        };
        let late = self.deadlines.iter().take_while(|(deadline, _)| *deadline <= cx.now).map(|(_, client)| *client);
        for client in Vec::from_iter(late.filter(|client| !may_yet_get_one(client))) {
            self.end_wait(cx, client);
        }
    }

    /// The first worker of each queue that has a task for it.
    fn firsts(&self, cx: &Context) -> BTreeSet<(u64, ClientId)> {
        let first = |queue: &str| self.first_for(queue).filter(|_| cx.scheduler.has_tasks(queue, cx.now));
        let with_tasks = cx.scheduler.queues_with_due_tasks();
        // Thousands of queues may have only workers, or only tasks, so the shorter list is walked.
        if with_tasks.len() < self.by_queue.len() {
            with_tasks.filter_map(first).collect()
        } else {
            self.by_queue.keys().map(String::as_str).filter_map(first).collect()
        }
    }

    /// Says whether any worker has been dealt with.
    fn serve_firsts(&mut self, cx: &mut Context, resends: &mut Resends) -> bool {
        let before = self.waiting.len();
        let mut firsts = self.firsts(cx);
        while let Some((_, client)) = firsts.pop_first() {
            if self.waiting.get(&client).is_some_and(|worker| grant(cx, resends, &mut self.turns, worker))
                && let Some(worker) = self.remove(client)
            {
                let with_more = worker.queues.iter().filter(|queue| cx.scheduler.has_tasks(queue, cx.now));
                firsts.extend(with_more.filter_map(|queue| self.first_for(queue)));
            }
        }
        self.waiting.len() < before
    }

    /// Only now does an attempt of a task begin, since only now is it known to reach a worker.
    pub fn hand_over(
        &mut self,
        cx: &mut Context,
        to: ReplyTo,
        granted: &[Granted],
        tasks: Vec<Option<Assignment>>,
        is_resend: bool,
    ) {
        self.turns.note_sizes(&tasks);
        for profile in granted[tasks.len()..].iter().filter_map(|(id, ..)| cx.scheduler.profile(*id)) {
            self.turns.note_left_out(&profile.queue, &tasks);
        }
        let delivered = if cx.clients.is_listening(to.client) { tasks.len() } else { 0 };
        take_back(cx, &granted[delivered..]);
        let mut leases = Vec::with_capacity(delivered);
        for (grant @ &(id, attempt, mark), task) in granted[..delivered].iter().zip(tasks) {
            // The first reply may have found its client gone meanwhile, and taken it back.
            if is_resend && !holds(cx, grant) {
                continue;
            }
            let Some(Assignment { queue, task, meta, progress, parents, .. }) = task else {
                if holds(cx, grant) {
                    cx.scheduler.set_aside(id, cx.now);
                }
                continue;
            };
            if !is_resend {
                cx.publish_with(Happening::Started { id, attempt }, None, EventMeta::Known(meta.as_ref()));
            }
            leases.push(Leased { lease: lease_text(id, mark), id, attempt, queue, task, meta, progress, parents });
        }
        cx.reply(to, protocol::Leases { leases });
    }

    pub fn next_wake(&self) -> Instant {
        self.deadlines.first().map_or(Instant::NEVER, |(deadline, _)| *deadline)
    }
}
