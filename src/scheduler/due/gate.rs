//! A target's gate, which is a circuit breaker. It learns once, for all of the target's jobs, that the target is down,
//! and how much load it takes when it is back.

use super::window::Window;
use crate::job::{JobId, Kind};
use crate::outcome::Outcome;
use crate::scheduler::change::Outage;
use crate::status::GateState;
use crate::time::{Instant, Span};

/// An open gate starts to hold after this many failures in a row, from at least this many jobs.
const FAILURES_TO_HOLD: u32 = 20;
const JOBS_TO_HOLD: usize = 5;
/// After this many successes since the last probe, going down again counts as a new outage.
const SUCCESSES_TO_END_OUTAGE: u32 = 5;
const FIRST_PROBE: Span = Span::from_secs(1);
const SLOWEST_PROBE: Span = Span::from_secs(30);
const LONGEST_RETRY_AFTER: Span = Span::from_secs(300);

/// Numbers a target's attempts, so that the gate can recognise those that began before its last decision.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct AttemptSeq(pub(super) u64);

/// What an outcome says about the target's health.
#[derive(Debug, Clone, PartialEq)]
pub enum HealthSignal {
    Unknown,
    Success,
    /// The job failed, but the target is there.
    Reachable,
    Failure {
        outcome: Outcome,
        retry_after: Option<Span>,
    },
}

impl HealthSignal {
    pub fn of(kind: Kind, outcome: &Outcome, is_retried: bool, retry_after: Option<Span>) -> Self {
        let counts = match outcome {
            Outcome::Ok => return Self::Success,
            Outcome::Lost | Outcome::Interrupted | Outcome::Cancelled | Outcome::Spawn => return Self::Unknown,
            Outcome::Connect | Outcome::Timeout | Outcome::Http(429 | 502..=504) if kind == Kind::Http => true,
            _ => kind != Kind::Http && is_retried,
        };
        if counts { Self::Failure { outcome: outcome.clone(), retry_after } } else { Self::Reachable }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admit {
    Nothing,
    /// The first in line.
    Head,
    /// The job that is most likely to succeed, or the one that an operator has asked for.
    Probe(Option<JobId>),
}

#[derive(Debug, Clone, Copy)]
pub struct Demand {
    pub backlog: u64,
    pub concurrency: u32,
}

enum Phase {
    Open {
        failures: u32,
        jobs: Vec<JobId>,
        error: Option<Outcome>,
    },
    Holding {
        outage: Outage,
        probe: Option<AttemptSeq>,
        wanted: Option<JobId>,
    },
    /// `interval` is the wait between probes that a relapse goes back to.
    Recovering {
        outage: Outage,
        window: Window,
        interval: Span,
    },
}

pub struct Gate {
    phase: Phase,
    latest: AttemptSeq,
}

const OPEN: Phase = Phase::Open { failures: 0, jobs: Vec::new(), error: None };

impl Default for Gate {
    fn default() -> Self {
        Self { phase: OPEN, latest: AttemptSeq::default() }
    }
}

fn postpone_probe(outage: Outage, error: Outcome, retry_after: Option<Span>, now: Instant) -> Outage {
    let next_probe = now + outage.interval.max(retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER));
    Outage { error, next_probe, ..outage }
}

fn holding(outage: Outage, error: Outcome, retry_after: Option<Span>, now: Instant) -> Phase {
    Phase::Holding { outage: postpone_probe(outage, error, retry_after, now), probe: None, wanted: None }
}

/// Once the target has done a job, its outage is stored with no interval. That tells a restart to
/// go on recovering, and not to expire the backlog for an outage that is over.
fn recovering(mut outage: Outage, window: Window, interval: Span) -> Phase {
    if window.successes > 0 {
        outage.interval = Span::ZERO;
    }
    Phase::Recovering { outage, window, interval }
}

fn new_outage(error: &Outcome, now: Instant) -> Outage {
    Outage { since: now, interval: FIRST_PROBE, next_probe: now, error: error.clone() }
}

impl Gate {
    /// Takes up a stored outage.
    pub fn restored(outage: Outage) -> Self {
        let phase = if outage.interval == Span::ZERO {
            recovering(outage, Window::new(AttemptSeq::default(), true), FIRST_PROBE)
        } else {
            Phase::Holding { outage, probe: None, wanted: None }
        };
        Self { phase, ..Self::default() }
    }

    pub fn reset(&mut self) {
        self.phase = OPEN;
    }

    pub fn state(&self) -> GateState {
        match self.phase {
            Phase::Open { .. } => GateState::Open,
            Phase::Holding { .. } => GateState::Holding,
            Phase::Recovering { .. } => GateState::Recovering,
        }
    }

    pub fn outage(&self) -> Option<&Outage> {
        match &self.phase {
            Phase::Open { .. } => None,
            Phase::Holding { outage, .. } | Phase::Recovering { outage, .. } => Some(outage),
        }
    }

    pub fn last_error(&self) -> Option<&Outcome> {
        match &self.phase {
            Phase::Open { error, .. } => error.as_ref(),
            _ => self.outage().map(|outage| &outage.error),
        }
    }

    /// Returns `None` while a probe is under way.
    pub fn next_probe(&self) -> Option<Instant> {
        match &self.phase {
            Phase::Holding { outage, probe: None, .. } => Some(outage.next_probe),
            _ => None,
        }
    }

    pub fn window(&self) -> Option<u32> {
        match &self.phase {
            Phase::Open { .. } => None,
            Phase::Holding { .. } => Some(1),
            Phase::Recovering { window, .. } => Some(window.size()),
        }
    }

    pub fn admit(&self, running: u32, now: Instant) -> Admit {
        match &self.phase {
            Phase::Open { .. } => Admit::Head,
            Phase::Holding { outage, probe: None, wanted } if outage.next_probe <= now => Admit::Probe(*wanted),
            Phase::Holding { .. } => Admit::Nothing,
            Phase::Recovering { window, .. } if running >= window.size() => Admit::Nothing,
            Phase::Recovering { window, .. } if window.wants_fresh => Admit::Probe(None),
            Phase::Recovering { .. } => Admit::Head,
        }
    }

    pub fn started(&mut self) -> AttemptSeq {
        self.latest.0 += 1;
        match &mut self.phase {
            Phase::Open { .. } => {}
            Phase::Holding { probe, .. } => *probe = Some(self.latest),
            Phase::Recovering { window, .. } => window.wants_fresh = false,
        }
        self.latest
    }

    /// Lets the next probe go now, with `job` if that is given.
    pub fn probe(&mut self, job: Option<JobId>, now: Instant) {
        if let Phase::Holding { outage, wanted, .. } = &mut self.phase {
            outage.next_probe = outage.next_probe.min(now);
            *wanted = job;
        }
    }

    pub fn ended(&mut self, seq: AttemptSeq, job: JobId, health: HealthSignal, demand: Demand, now: Instant) {
        let latest = self.latest;
        self.phase = match (std::mem::replace(&mut self.phase, OPEN), health) {
            (Phase::Open { failures, mut jobs, .. }, HealthSignal::Failure { outcome, retry_after }) => {
                if jobs.len() < JOBS_TO_HOLD && !jobs.contains(&job) {
                    jobs.push(job);
                }
                if failures + 1 >= FAILURES_TO_HOLD && jobs.len() >= JOBS_TO_HOLD {
                    holding(new_outage(&outcome, now), outcome, retry_after, now)
                } else {
                    Phase::Open { failures: (failures + 1).min(FAILURES_TO_HOLD), jobs, error: Some(outcome) }
                }
            }
            (Phase::Open { .. }, HealthSignal::Success | HealthSignal::Reachable) => OPEN,
            (Phase::Holding { outage, probe, wanted }, health) if probe == Some(seq) => match health {
                HealthSignal::Unknown => Phase::Holding { outage, probe: None, wanted },
                HealthSignal::Failure { outcome, retry_after } => {
                    let outage = Outage { interval: outage.interval.times(2).min(SLOWEST_PROBE), ..outage };
                    // The same job probes once more, or a target that postpones each job's first call would never
                    // succeed.
                    let wanted = Some(job).filter(|_| retry_after.is_some() && wanted != Some(job));
                    Phase::Holding { outage: postpone_probe(outage, outcome, retry_after, now), probe: None, wanted }
                }
                HealthSignal::Success if demand.backlog == 0 => OPEN,
                HealthSignal::Success | HealthSignal::Reachable => {
                    let interval = outage.interval;
                    recovering(outage, Window::new(latest, health == HealthSignal::Success), interval)
                }
            },
            (Phase::Holding { mut outage, probe, wanted }, HealthSignal::Failure { retry_after: Some(wait), .. }) => {
                outage.next_probe = outage.next_probe.max(now + wait.min(LONGEST_RETRY_AFTER));
                Phase::Holding { outage, probe, wanted }
            }
            (Phase::Recovering { outage, mut window, interval }, HealthSignal::Failure { outcome, retry_after }) => {
                if !window.fail(seq, latest) {
                    recovering(outage, window, interval)
                } else if window.successes >= SUCCESSES_TO_END_OUTAGE {
                    holding(new_outage(&outcome, now), outcome, retry_after, now)
                } else {
                    // One success restarts the `max_outage` clock, since the target is not wholly down.
                    let since = if window.successes > 0 { now } else { outage.since };
                    holding(Outage { since, interval, ..outage }, outcome, retry_after, now)
                }
            }
            (
                Phase::Recovering { outage, mut window, interval },
                health @ (HealthSignal::Success | HealthSignal::Reachable),
            ) => {
                let is_whole = window.grow(seq, latest, health == HealthSignal::Success, demand.concurrency);
                if is_whole || demand.backlog == 0 { OPEN } else { recovering(outage, window, interval) }
            }
            (phase, _) => phase,
        };
    }
}
