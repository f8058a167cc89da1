//! Carries out the scheduler's changes: stores them, tells of them, and starts what they grant.

use super::server::Server;
use crate::job::{JobId, Kind, State};
use crate::outcome::Outcome;
use crate::protocol::{GateState, Happening};
use crate::scheduler::{Body, Change, Ending, News, Tried};
use crate::text::{count, printable};
use crate::time::Timestamp;

impl Server {
    pub fn absorb(&mut self) {
        // Taking an attempt back makes changes of its own.
        while self.scheduler.has_changes() {
            let mut changes = self.scheduler.take_changes();
            let mut ended = Vec::new();
            for change in changes.drain(..) {
                log(&change, || self.wall());
                self.metrics.count(&change);
                let event = self.clients.has_subscribers().then(|| event(&change)).flatten();
                let start = if let Change::Started(start) = change { Some(start) } else { None };
                if let Change::Finished(Ending { id, cause, .. }) = change {
                    ended.push((id, State::from(cause)));
                }
                if let Change::Tried(tried) = &change {
                    self.errands.saw_attempt(tried.id, tried.attempt.outcome.as_ref());
                }
                self.journal.write(change);
                event.into_iter().for_each(|event| self.publish(event));
                match start {
                    Some(start) if start.kind == Kind::Task => self.lessees.granted.push(start),
                    Some(start) => self.launch(start),
                    None => {}
                }
            }
            self.scheduler.recycle(changes);
            ended.into_iter().for_each(|(id, state)| self.on_ended(id, state));
        }
    }

    fn on_ended(&mut self, id: JobId, state: State) {
        self.errands.saw_end(id, state);
        if let Some(keep) = self.config.retention.of(state) {
            self.errands.prune_by(self.clock.now() + keep);
        }
        for caller in self.waiters.take(id) {
            // A reload may have changed its role since it asked.
            self.clients.role(caller.client).into_iter().for_each(|role| self.show(caller, role, id));
        }
    }

    pub fn publish(&mut self, event: Happening) {
        self.clients.publish(self.wall(), self.journal.barrier(), event);
    }
}

fn event(change: &Change) -> Option<Happening> {
    Some(match change {
        Change::Added { record, body, .. } => {
            let name = if let Body::Given(spec) = body { spec.name.clone() } else { None };
            Happening::Submitted { id: record.id, queue: record.profile.queue.clone(), name }
        }
        Change::Revived { record } => Happening::Revived { id: record.id },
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
        Change::Told(news) => match news.clone() {
            News::Paused { queue, paused: true } => Happening::Paused { queue },
            News::Paused { queue, paused: false } => Happening::Resumed { queue },
            News::Gate { target, state, error } => Happening::Gate { target, state, last_error: error },
            News::Skipped { schedule, why } => Happening::Skipped { schedule, why },
        },
        _ => return None,
    })
}

/// The log names no argument, path or output, since any of them can hold a secret.
fn log(change: &Change, now: impl Fn() -> Timestamp) {
    match change {
        Change::Started(start) => log::debug!("job {}: attempt {} starts", start.id, start.n),
        Change::Tried(tried) => {
            let Tried { id, attempt, next_at, .. } = &**tried;
            if let Some(note) = &attempt.note {
                log::warn!("job {id}: {}", printable(note));
            }
            if let (Some(outcome), Some(next_at)) =
                (attempt.outcome.as_ref().filter(|outcome| **outcome != Outcome::Ok), next_at)
            {
                log::info!(
                    "job {id}: attempt {} ended with {outcome}; the next is in {}",
                    attempt.n,
                    *next_at - attempt.ended_at.unwrap_or_else(now)
                );
            }
        }
        Change::Finished(Ending { id, cause, attempts, .. }) => {
            let state = State::from(*cause);
            let level = if state.is_given_up() { log::Level::Warn } else { log::Level::Debug };
            log::log!(level, "job {id} {state} after {} ({cause})", count(*attempts, "attempt"));
        }
        Change::Told(News::Paused { queue, paused }) => {
            log::info!("queue '{queue}' is {}", if *paused { "paused" } else { "resumed" })
        }
        Change::Told(News::Gate { target, state: GateState::Holding, error: Some(error) }) => {
            log::warn!(
                "target {}: its gate is holding after {error}; its jobs wait, and one at a time probes it",
                printable(target)
            );
        }
        Change::Told(News::Gate { target, state, .. }) => {
            log::info!("target {}: its gate is {state}", printable(target))
        }
        Change::Told(News::Skipped { schedule, why }) => log::warn!("schedule '{schedule}' skipped a run: {why}"),
        _ => {}
    }
}
