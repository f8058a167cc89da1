//! How the scheduler's changes are told to subscribers and to the log.

use log::Level;

use super::context::EventMeta;
use crate::job::{Kind, Profile, State};
use crate::outcome::Outcome;
use crate::protocol::{GateState, Happening, Pace};
use crate::scheduler::{BacklogOf, Body, Change, Ending, Redefinition, Scheduler, SchedulerEvent, Tried};
use crate::text::{count, printable};

/// A task's start is told when a worker is handed it.
pub fn event(change: &Change) -> Option<Happening> {
    Some(match change {
        Change::Added { record, body, .. } => {
            let name = if let Body::Given(spec) = body { spec.name.clone() } else { None };
            Happening::Submitted { id: record.id, queue: record.profile.queue.clone(), name }
        }
        Change::Revived { record } => Happening::Revived { id: record.id },
        Change::Redefined { id, job, by } if *by != Redefinition::Schedule => {
            Happening::Updated { id: *id, queue: job.profile.queue.clone(), name: job.spec.name.clone() }
        }
        Change::Started(start) if start.kind != Kind::Task => Happening::Started { id: start.id, attempt: start.n },
        Change::Tried(tried) => Happening::Attempted {
            id: tried.id,
            attempt: tried.attempt.n,
            outcome: tried.attempt.outcome.clone()?,
            next_at: tried.next_at,
        },
        Change::Finished(Ending { id, profile, cause, .. }) => {
            Happening::Finished { id: *id, queue: profile.queue.clone(), state: State::from(*cause), cause: *cause }
        }
        Change::Event(event) => match event.clone() {
            SchedulerEvent::Paused { queue, paused: true } => Happening::Paused { queue },
            SchedulerEvent::Paused { queue, paused: false } => Happening::Resumed { queue },
            SchedulerEvent::Gate { target, state, error } => Happening::Gate { target, state, last_error: error },
            SchedulerEvent::Skipped { schedule, why } => Happening::Skipped { schedule, why },
            SchedulerEvent::WillSkip { schedule } => Happening::WillSkip { schedule },
            SchedulerEvent::SchedulePaused { schedule, until } => Happening::SchedulePaused { schedule, until },
            SchedulerEvent::ScheduleResumed { schedule } => Happening::ScheduleResumed { schedule },
            SchedulerEvent::ScheduleOverdue { schedule, why } => Happening::ScheduleOverdue { schedule, why },
            SchedulerEvent::TenantPaused { tenant, queue, paused: true } => Happening::TenantPaused { tenant, queue },
            SchedulerEvent::TenantPaused { tenant, queue, paused: false } => Happening::TenantResumed { tenant, queue },
            SchedulerEvent::FlowGate { target, flow, state, error } => {
                Happening::FlowGate { target, flow, state, last_error: error }
            }
            SchedulerEvent::Paced { target, flow, rate, concurrency, from } => Happening::Paced {
                target,
                flow,
                learned_rate: rate,
                learned_concurrency: concurrency,
                learned_from: from,
            },
            SchedulerEvent::WillExpire { backlog_of, backlog, clears_in } => match backlog_of {
                BacklogOf::Queue(name) => Happening::WillExpire { queue: Some(name), target: None, backlog, clears_in },
                BacklogOf::Target(name) => {
                    Happening::WillExpire { queue: None, target: Some(name), backlog, clears_in }
                }
            },
        },
        _ => return None,
    })
}

/// Memory holds only whether a job has `meta`, so most events have to get it from the store.
pub fn meta<'a>(change: &'a Change, scheduler: &Scheduler) -> EventMeta<'a> {
    let (id, profile): (_, Option<&Profile>) = match change {
        Change::Added { body: Body::Given(spec), .. } => return EventMeta::Known(spec.meta.as_ref()),
        Change::Redefined { job, .. } => return EventMeta::Known(job.spec.meta.as_ref()),
        Change::Added { record, .. } | Change::Revived { record } => (record.id, Some(&record.profile)),
        Change::Started(start) => (start.id, scheduler.profile(start.id)),
        Change::Tried(tried) => (tried.id, Some(&tried.profile)),
        Change::Finished(ending) => (ending.id, Some(&ending.profile)),
        _ => return EventMeta::Known(None),
    };
    if profile.is_some_and(|profile| profile.has_meta) { EventMeta::Stored(id) } else { EventMeta::Known(None) }
}

/// The log names no argument, path or output, since any of them can hold a secret.
pub fn log(change: &Change) {
    match change {
        Change::Started(start) => log::debug!("job {}: attempt {} starts", start.id, start.n),
        Change::Tried(Tried { id, attempt, next_at, .. }) => {
            if let Some(note) = &attempt.note {
                log::warn!("job {id}: {}", printable(note));
            }
            if let (Some(outcome), Some(next_at)) =
                (attempt.outcome.as_ref().filter(|outcome| **outcome != Outcome::Ok), next_at)
            {
                log::info!(
                    job = id.0, attempt = attempt.n, outcome:% = outcome;
                    "job {id}: attempt {} ended with {outcome}; the next is in {}",
                    attempt.n,
                    *next_at - attempt.ended_at.unwrap_or(*next_at)
                );
            }
        }
        // The store logs a job that gives up, since only it has the job's name.
        Change::Finished(Ending { id, cause, attempts, .. }) if !State::from(*cause).is_given_up() => {
            log::debug!(job = id.0; "job {id} {} after {} ({cause})", State::from(*cause), count(*attempts, "attempt"));
        }
        Change::Event(event) => {
            let (level, line) = log_line(event);
            log::log!(level, "{}", printable(&line));
        }
        _ => {}
    }
}

fn log_line(event: &SchedulerEvent) -> (Level, String) {
    let state_of = |paused: &bool| if *paused { "paused" } else { "resumed" };
    match event {
        SchedulerEvent::Paused { queue, paused } => (Level::Info, format!("queue '{queue}' is {}", state_of(paused))),
        SchedulerEvent::TenantPaused { tenant, queue, paused } => {
            let place = queue.as_ref().map_or("all queues".to_owned(), |queue| format!("queue '{queue}'"));
            (Level::Info, format!("tenant '{tenant}' is {} in {place}", state_of(paused)))
        }
        SchedulerEvent::Gate { target, state: GateState::Holding, error: Some(error) } => (
            Level::Warn,
            format!("target {target}: its gate is holding after {error}; its jobs wait, and one at a time probes it"),
        ),
        SchedulerEvent::Gate { target, state, .. } => (Level::Info, format!("target {target}: its gate is {state}")),
        SchedulerEvent::FlowGate { target, flow, state: GateState::Holding, error: Some(error) } => {
            (Level::Warn, format!("target {target}: {flow} is held after {error}; the target's other jobs go on"))
        }
        SchedulerEvent::FlowGate { target, flow, state, .. } => {
            (Level::Info, format!("target {target}: the gate of {flow} is {state}"))
        }
        SchedulerEvent::Paced { target, flow, rate, concurrency, from } => {
            let who = flow.as_ref().map_or("it".to_owned(), ToString::to_string);
            match Pace::new(*rate, *concurrency, *from) {
                Some(pace) => (Level::Info, format!("target {target}: {who} is paced at {pace}")),
                None => (Level::Info, format!("target {target}: {who} is no longer paced")),
            }
        }
        SchedulerEvent::WillExpire { backlog_of, backlog, clears_in } => {
            let whose = match backlog_of {
                BacklogOf::Queue(name) => format!("queue '{name}'"),
                BacklogOf::Target(name) => format!("target {name}"),
            };
            let jobs = count(*backlog, "job");
            (Level::Warn, format!("{whose}: its backlog of {jobs} needs {clears_in}, and some will expire first"))
        }
        SchedulerEvent::Skipped { schedule, why } => {
            (Level::Warn, format!("schedule '{schedule}' skipped a run: {why}"))
        }
        SchedulerEvent::WillSkip { schedule } => (Level::Info, format!("schedule '{schedule}' will skip its next run")),
        SchedulerEvent::SchedulePaused { schedule, until } => {
            let end = until.map(|until| format!(" until {until}")).unwrap_or_default();
            (Level::Info, format!("schedule '{schedule}' is paused{end}"))
        }
        SchedulerEvent::ScheduleResumed { schedule } => (Level::Info, format!("schedule '{schedule}' is resumed")),
        SchedulerEvent::ScheduleOverdue { why, .. } => (Level::Warn, why.clone()),
    }
}
