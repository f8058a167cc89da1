//! What a simulation counts.

use foldhash::HashMap;
use serde::Serialize;

use super::Scenario;
use crate::job::{JobId, State};
use crate::outcome::Outcome;
use crate::protocol::GateState;
use crate::scheduler::{Change, SchedulerEvent};
use crate::time::{Instant, Span};

const SLICES: usize = 240;

/// One stretch of a chart.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Slice {
    /// The most jobs that were unfinished.
    pub backlog: u64,
    pub succeeded: u64,
    pub failed: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Tally {
    pub jobs: u64,
    pub attempts: u64,
    pub failed_attempts: u64,
    pub succeeded: u64,
    pub given_up: u64,
    /// Left when the simulation reached its own limit.
    pub unfinished: u64,
    /// The most calls begun in one second.
    pub peak_load: u64,
    /// How often the gate began to hold.
    pub holds: u64,
    /// From the recovery until every job that had come by then was final.
    pub time_to_clear: Option<Span>,
    /// The longest that a job, other than a bad one, waited for its first attempt.
    pub longest_start: Span,
    /// The length of each of `slices`.
    pub slice: Span,
    pub slices: Vec<Slice>,
    #[serde(skip)]
    scratch: Scratch,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct Scratch {
    recovery: Instant,
    last_bad: JobId,
    /// The last job that came before the recovery, and how many up to it are unfinished.
    owed: (JobId, u64),
    unstarted: HashMap<JobId, Instant>,
    /// The current second, and the calls begun in it.
    second: (i64, u64),
}

impl Tally {
    pub(super) fn new(scenario: &Scenario) -> Self {
        let scratch =
            Scratch { recovery: scenario.recovery(), last_bad: JobId(scenario.bad_jobs.into()), ..Scratch::default() };
        Self {
            slice: Span::from_micros(scenario.window().as_micros() / SLICES as i64),
            time_to_clear: Some(Span::ZERO),
            scratch,
            ..Self::default()
        }
    }

    fn extend_to(&mut self, len: usize) {
        self.slices
            .resize(len.min(SLICES).max(self.slices.len()), Slice { backlog: self.unfinished, ..Slice::default() });
    }

    pub(super) fn count(&mut self, change: &Change, now: Instant) {
        let at = (now.as_micros() / self.slice.as_micros()) as usize;
        self.extend_to(at + 1);
        let scratch = &mut self.scratch;
        let mut beyond = Slice::default();
        let slice = self.slices.get_mut(at).unwrap_or(&mut beyond);
        match change {
            Change::Added { record, .. } => {
                self.jobs += 1;
                self.unfinished += 1;
                slice.backlog = slice.backlog.max(self.unfinished);
                if record.id > scratch.last_bad {
                    scratch.unstarted.insert(record.id, now);
                }
                if now <= scratch.recovery {
                    scratch.owed = (record.id, scratch.owed.1 + 1);
                }
            }
            Change::Started(start) => {
                let second = now.as_micros() / 1_000_000;
                scratch.second = (second, if scratch.second.0 == second { scratch.second.1 + 1 } else { 1 });
                self.attempts += 1;
                self.peak_load = self.peak_load.max(scratch.second.1);
                self.longest_start = self.longest_start.max(now - scratch.unstarted.remove(&start.id).unwrap_or(now));
            }
            Change::Tried(tried) if tried.attempt.outcome == Some(Outcome::Ok) => slice.succeeded += 1,
            Change::Tried(_) => {
                slice.failed += 1;
                self.failed_attempts += 1;
            }
            Change::Finished(ending) => {
                self.unfinished -= 1;
                *(if State::from(ending.cause) == State::Succeeded {
                    &mut self.succeeded
                } else {
                    &mut self.given_up
                }) += 1;
                if ending.id <= scratch.owed.0 {
                    scratch.owed.1 -= 1;
                    self.time_to_clear = Some(now - scratch.recovery);
                }
            }
            Change::Event(SchedulerEvent::Gate { state: GateState::Holding, .. }) => self.holds += 1,
            _ => {}
        }
    }

    pub(super) fn close(mut self) -> Self {
        self.extend_to(SLICES);
        Self {
            time_to_clear: self.time_to_clear.filter(|_| self.scratch.owed.1 == 0),
            scratch: Scratch::default(),
            ..self
        }
    }
}
