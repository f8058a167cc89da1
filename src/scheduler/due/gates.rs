//! The gate of a target together with those of its flows. They tell who is in trouble, so that nobody else waits.

use std::collections::BTreeMap;

use super::gate::{Admit, AttemptSeq, Demand, Gate};
use super::line::HoldNumber;
use super::signal::{Failure, HealthSignal};
use crate::job::{FlowKey, JobId};
use crate::scheduler::change::Blame;
use crate::status::{FlowName, GateState};
use crate::time::{Instant, Span};

/// Until this many flows have failed in a row, the target's gate holds only those.
const FLOWS_TO_BLAME_ALL: usize = 20;
/// If no flow has newly failed for this many waits between probes, the flows that have not failed may try again.
const PROBES_TO_DOUBT: i64 = 3;

pub struct Flow {
    pub name: FlowName,
    pub gate: Gate,
    pub running: u32,
    /// The state that subscribers were last told of.
    pub announced: GateState,
    pub is_stored: bool,
}

/// The flows that have failed since the target last answered.
#[derive(Default)]
pub struct Suspects {
    pub flows: Vec<Option<FlowKey>>,
    /// How many of the failures were a flow's first, and when the last such came.
    newly_failed: Option<(usize, Instant)>,
}

impl Suspects {
    pub fn restored(flows: Vec<Option<FlowKey>>, now: Instant) -> Self {
        Self { newly_failed: Some((flows.len(), now)), flows }
    }

    fn are_all(&self) -> bool {
        self.flows.len() >= FLOWS_TO_BLAME_ALL
    }

    fn clears(&self, flow: Option<FlowKey>) -> bool {
        !self.are_all() && !self.flows.contains(&flow)
    }

    /// When a flow last failed for the first time, if so many have that the next will too.
    fn newcomers_failed(&self) -> Option<Instant> {
        self.newly_failed.filter(|(count, _)| *count >= FLOWS_TO_BLAME_ALL).map(|(_, last)| last)
    }

    fn add(&mut self, flow: Option<FlowKey>, is_newcomer: bool, now: Instant) {
        if self.clears(flow) {
            self.flows.push(flow);
        }
        if is_newcomer {
            self.newly_failed = Some((self.newly_failed.map_or(0, |(count, _)| count) + 1, now));
        }
    }
}

/// What the gates need to know of an attempt's start once it has ended.
#[derive(Debug, Clone, Copy, Default)]
pub struct GateStart {
    pub of_target: AttemptSeq,
    pub of_flow: AttemptSeq,
    is_first_attempt: bool,
    /// Whether the target's gate was holding, but had nothing against this flow.
    is_cleared: bool,
}

/// What an attempt's end says to each of the two gates, and what waits behind them.
pub struct GateEnd {
    pub job: JobId,
    pub of_target: (HealthSignal, Demand),
    pub of_flow: (HealthSignal, Demand),
}

#[derive(Default)]
pub struct Gates {
    pub target: Gate,
    /// The flows that are running, have failed, or are paced.
    pub flows: BTreeMap<FlowKey, Flow>,
    pub suspects: Suspects,
    pub hold_number: HoldNumber,
    last_answer: Option<(Option<FlowKey>, Instant)>,
}

impl Gates {
    pub fn flow(&self, key: Option<FlowKey>) -> Option<&Flow> {
        self.flows.get(&key?)
    }

    pub fn flow_mut(&mut self, key: Option<FlowKey>) -> Option<&mut Flow> {
        self.flows.get_mut(&key?)
    }

    pub fn add_flow(&mut self, key: FlowKey, name: impl FnOnce() -> FlowName) -> &mut Flow {
        let new =
            || Flow { name: name(), gate: Gate::default(), running: 0, announced: GateState::Open, is_stored: false };
        self.flows.entry(key).or_insert_with(new)
    }

    /// A flow can have lanes in other queues, whose first attempts the target's gate then stops holding.
    pub fn forget_flow(&mut self, key: FlowKey) {
        self.flows.remove(&key);
        if self.target.hold().is_some() && self.suspects.flows.contains(&Some(key)) {
            self.hold_number.advance();
        }
    }

    pub fn has_failed(&self, flow: Option<FlowKey>) -> bool {
        match flow {
            Some(_) => self.flow(flow).is_some_and(|flow| flow.gate.last_error().is_some()),
            None => self.suspects.flows.contains(&None),
        }
    }

    /// What the target's gate lets a lane of this flow start.
    pub fn admit(&self, flow: Option<FlowKey>, running: u32, has_untried: impl Fn() -> bool, now: Instant) -> Admit {
        if self.target.hold().is_none_or(|outage| outage.blame == Blame::Target) {
            self.target.admit(running, has_untried, now)
        } else if self.suspects.clears(flow) {
            Admit::Head
        } else if self.newcomers_held_until(now).is_none() && !self.has_failed(flow) && has_untried() {
            Admit::Untried
        } else {
            self.target.admit(running, has_untried, now)
        }
    }

    /// When the flows that have not failed may try again, if the target's gate holds them for the failures of others.
    fn newcomers_held_until(&self, now: Instant) -> Option<Instant> {
        let outage = self.target.hold().filter(|outage| outage.blame != Blame::Target)?;
        let until = self.suspects.newcomers_failed()? + outage.interval.times(PROBES_TO_DOUBT);
        (now < until).then_some(until)
    }

    /// When time alone may next let a lane past the target's gate.
    pub fn next_chance(&self, now: Instant) -> Option<Instant> {
        self.target.next_probe().into_iter().chain(self.newcomers_held_until(now)).min()
    }

    pub fn started(&mut self, flow: Option<FlowKey>, is_first_attempt: bool, now: Instant) -> GateStart {
        let is_trusted = is_first_attempt && self.suspects.newcomers_failed().is_none() && !self.has_failed(flow);
        let is_partial = self.target.hold().is_some_and(|outage| outage.blame != Blame::Target);
        GateStart {
            is_first_attempt,
            is_cleared: is_partial && (is_trusted || self.suspects.clears(flow)),
            of_target: self.target.started(now),
            of_flow: self.flow_mut(flow).map(|flow| flow.gate.started(now)).unwrap_or_default(),
        }
    }

    /// Whether the flow's outage is known to be its own, since another flow has had an answer during it.
    pub fn is_alone_in_trouble(&self, key: Option<FlowKey>) -> bool {
        let outage = self.flow(key).and_then(|flow| flow.gate.outage());
        outage.zip(self.last_answer).is_some_and(|(outage, (by, at))| by != key && outage.since <= at)
    }

    pub fn ended(&mut self, key: Option<FlowKey>, start: GateStart, end: GateEnd, now: Instant) {
        let (mut health, demand) = end.of_target;
        let is_answer = health.is_answer();
        let blame = |gate: &Gate| gate.hold().map(|outage| outage.blame);
        let blame_before = blame(&self.target);
        match &mut health {
            HealthSignal::Failure(failure) if failure.blame != Blame::Target && self.is_alone_in_trouble(key) => {
                health = HealthSignal::Unknown;
            }
            HealthSignal::Failure(failure) => {
                self.suspects.add(key, start.is_first_attempt && !self.has_failed(key), now);
                // A flow has a gate of its own to honour its `Retry-After`.
                failure.retry_after.take_if(|_| key.is_some() && !self.suspects.are_all());
            }
            _ => {}
        }
        if is_answer && start.is_cleared {
            self.target.reset();
        }
        self.target.ended(start.of_target, end.job, &health, demand, now);
        if blame(&self.target).is_some_and(|blame| Some(blame) != blame_before) {
            self.hold_number.advance();
        }
        if is_answer && self.target.hold().is_none() {
            self.suspects = Suspects::default();
            self.last_answer = Some((key, now));
        }
        if let Some(flow) = self.flow_mut(key) {
            let health = match end.of_flow.0 {
                HealthSignal::Failure(Failure { blame: Blame::Target, .. }) => HealthSignal::Unknown,
                health => health,
            };
            flow.gate.ended(start.of_flow, end.job, &health, end.of_flow.1, now);
        }
    }

    /// When the target's next probe may go. If only one flow has failed, that waits for its own gate too.
    pub fn next_probe(&self) -> Option<Instant> {
        let only = if let [only] = self.suspects.flows[..] { self.flow(only) } else { None };
        self.target.next_probe().map(|next| only.and_then(|flow| flow.gate.next_probe()).unwrap_or(next).max(next))
    }

    /// The gates whose hold counts towards `max_outage` for a job. A job that was never tried does not expire for the
    /// failures of other flows.
    pub fn holding_job(&self, flow: Option<FlowKey>, is_retry: bool) -> impl Iterator<Item = &Gate> {
        let is_its_own = self.target.hold().is_some_and(|outage| outage.blame == Blame::Target)
            || (!self.suspects.clears(flow) && (is_retry || self.has_failed(flow)));
        let gates = is_its_own.then_some(&self.target).into_iter().chain(self.flow(flow).map(|flow| &flow.gate));
        gates.filter(|gate| gate.hold().is_some())
    }
}

/// When a job whose timer was created at `born` has been held by `gate` for `max_outage`.
pub fn expiry(gate: &Gate, born: Instant, max_outage: Span) -> Instant {
    gate.hold().map_or(Instant::NEVER, |outage| outage.since.max(born) + max_outage)
}
