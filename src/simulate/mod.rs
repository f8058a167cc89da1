//! Drives the real scheduler through an outage, in virtual time.

mod bench;
mod tally;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde::Serialize;

use crate::job::{JobId, Report};
use crate::outcome::Outcome;
use crate::problem::{Code, Problem};
use crate::rules::{Admitted, Rate, Rules};
use crate::scheduler::{Change, FinalStates, Scheduler, Start};
use crate::time::{Anchor, Instant, Span};

pub use bench::SchedulerBench;
pub use tally::{Slice, Tally};

const MAX_JOBS: u64 = 2_000_000;
/// A policy that never gives up would otherwise run for ever.
const MAX_ATTEMPTS: u64 = 10_000_000;
const MAX_TAIL: Span = Span::from_secs(30 * 86_400);
/// How long the target takes to refuse a call.
const REFUSAL: Span = Span::from_millis(5);
const OVERLOADED: Outcome = Outcome::Http(503);
const STRAY_ERROR: Outcome = Outcome::Http(503);

/// The jobs that come, and how the target treats them.
#[derive(Debug, Clone, Serialize)]
pub struct Scenario {
    pub seed: u64,
    /// Jobs arrive at this rate before, during and after the outage.
    pub rate: Rate,
    pub before: Span,
    pub outage: Span,
    pub after: Span,
    /// Jobs that are there from the start.
    pub backlog: u32,
    /// More such jobs, which always end in `bad_outcome`.
    pub bad_jobs: u32,
    pub bad_outcome: Outcome,
    pub outage_outcome: Outcome,
    /// How many calls the target takes at once. It refuses the rest.
    pub capacity: u32,
    pub latency: Span,
    /// The share of the calls it takes that fail.
    pub error_rate: f64,
}

impl Scenario {
    pub fn recovery(&self) -> Instant {
        Instant::ZERO + self.before + self.outage
    }

    fn arrivals(&self) -> u64 {
        ((self.before + self.outage + self.after).as_micros() / self.rate.gap().as_micros().max(1)).unsigned_abs()
    }

    /// The period that a chart shows.
    pub fn window(&self) -> Span {
        let clearing = self.latency.times((self.jobs() / u64::from(self.capacity.max(1))) as i64);
        (self.before + self.outage + self.after.max(self.outage).max(clearing.times(3))).max(Span::from_secs(60))
    }

    fn jobs(&self) -> u64 {
        self.arrivals() + u64::from(self.backlog) + u64::from(self.bad_jobs)
    }

    pub fn check(&self) -> Result<(), Problem> {
        match self.jobs() {
            0 => Err(Problem::new(
                Code::Invalid,
                "no job would arrive; give a longer outage, a higher rate or a backlog",
            )),
            1..=MAX_JOBS => Ok(()),
            jobs => Err(Problem::new(
                Code::Limit,
                format!("a simulation is limited to {MAX_JOBS} jobs, and this one has {jobs}"),
            )),
        }
    }
}

/// The simulated server that takes the calls.
struct Target<'a> {
    scenario: &'a Scenario,
    rng: StdRng,
    /// How many calls it has taken and not yet answered.
    serving: u32,
    /// When each call ends, and whether it was taken.
    calls: BinaryHeap<Reverse<(Instant, JobId, bool)>>,
    outcomes: foldhash::HashMap<JobId, Outcome>,
}

impl Target<'_> {
    fn call(&mut self, start: &Start, now: Instant) {
        let Scenario { before, latency, .. } = *self.scenario;
        let timeout = start.timeout.unwrap_or(Span::FOREVER);
        let refuse = |outcome: &Outcome| {
            (if *outcome == Outcome::Timeout { timeout } else { REFUSAL.min(latency) }, outcome.clone(), false)
        };
        let (takes, outcome, is_taken) = if Instant::ZERO + before <= now && now < self.scenario.recovery() {
            refuse(&self.scenario.outage_outcome)
        } else if start.id.0 <= self.scenario.bad_jobs.into() {
            refuse(&self.scenario.bad_outcome)
        } else if self.serving >= self.scenario.capacity {
            refuse(&OVERLOADED)
        } else if latency > timeout {
            (timeout, Outcome::Timeout, true)
        } else if self.rng.random_bool(self.scenario.error_rate) {
            (latency, STRAY_ERROR, true)
        } else {
            (latency, Outcome::Ok, true)
        };
        self.serving += u32::from(is_taken);
        self.calls.push(Reverse((now + takes, start.id, is_taken)));
        self.outcomes.insert(start.id, outcome);
    }

    fn next_answer(&self) -> Instant {
        self.calls.peek().map_or(Instant::NEVER, |Reverse((at, ..))| *at)
    }

    fn answer(&mut self, now: Instant) -> Option<(JobId, Outcome)> {
        let Reverse((_, id, is_taken)) = (self.next_answer() <= now).then(|| self.calls.pop())??;
        self.serving -= u32::from(is_taken);
        Some((id, self.outcomes.remove(&id)?))
    }
}

/// Every job is a copy of `job`. The same seed gives the same run.
pub fn simulate(scenario: &Scenario, rules: Arc<Rules>, job: &Admitted) -> Tally {
    let mut seeds = StdRng::seed_from_u64(scenario.seed);
    let mut scheduler = Scheduler::new(rules, Anchor::default(), seeds.random());
    let mut target = Target {
        scenario,
        rng: StdRng::from_seed(seeds.random()),
        serving: 0,
        calls: BinaryHeap::new(),
        outcomes: Default::default(),
    };
    // Each job arrives at a random moment of its own slot, so the count is exact but the spacing is uneven.
    let gap = scenario.rate.gap().as_micros().max(1);
    let slots =
        (0..scenario.arrivals() as i64).map(|slot| Instant::from_micros(slot * gap + seeds.random_range(0..gap)));
    let mut arrivals = std::iter::repeat_n(Instant::ZERO, scenario.backlog as usize + scenario.bad_jobs as usize)
        .chain(slots)
        .peekable();
    let mut tally = Tally::new(scenario);
    let mut now = Instant::ZERO;
    while now <= scenario.recovery() + scenario.after + MAX_TAIL && tally.attempts < MAX_ATTEMPTS {
        while let Some((id, outcome)) = target.answer(now) {
            scheduler.report(id, Report::new(outcome), now);
        }
        if arrivals.next_if(|at| *at <= now).is_some() {
            scheduler.submit(job.clone(), &FinalStates::default(), now);
        }
        scheduler.advance(now);
        for change in scheduler.take_changes() {
            tally.count(&change, now);
            if let Change::Started(start) = change {
                target.call(&start, now);
            }
        }
        now = scheduler
            .next_wake()
            .min(target.next_answer())
            .min(arrivals.peek().copied().unwrap_or(Instant::NEVER))
            .max(now);
    }
    tally.close()
}

#[cfg(test)]
mod tests;
