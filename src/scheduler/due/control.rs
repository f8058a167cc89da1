//! All that decides whether one target takes another attempt: its limits, its gates and its pacing.

use std::sync::Arc;

use super::forecast::{Backlog, KnownLimit};
use super::gate::{Admit, Demand, Gate};
use super::gates::{GateEnd, GateStart, Gates, Suspects};
use super::line::Blocker;
use super::meter::Meter;
use super::pacing::{Admission, CallStart, Learned, Pacing, Reply, Scope, StoredPace};
use super::pass::{Pass, Reason, Refusal};
use super::shares::Shares;
use super::signal::{Evidence, HealthSignal};
use super::traffic::TrafficMeter;
use crate::job::{FlowKey, JobId, Kind};
use crate::outcome::Outcome;
use crate::rules::Target as Settings;
use crate::scheduler::change::Outage;
use crate::scheduler::{BacklogOf, Change, SchedulerEvent, StoredState};
use crate::status::{FlowName, GateState};
use crate::time::{Instant, Span};

/// A target with attempts running may be hanging, unless it has answered within this time.
const SILENCE: Span = Span::from_secs(1);

/// A flow has its target to itself once no other has called for this long.
const RECENTLY: Span = Span::from_secs(60);

/// What a target needs to know of an attempt's start once it has ended. The default is for one from before a restart.
#[derive(Debug, Clone, Copy, Default)]
pub struct TargetStart {
    gates: GateStart,
    call: Option<CallStart>,
    was_alone_at_target: bool,
    was_alone_in_flow: bool,
}

/// The job that an attempt is of.
#[derive(Debug, Clone, Copy)]
pub struct Subject<'a> {
    pub id: JobId,
    pub kind: Kind,
    pub flow: Option<FlowKey>,
    pub tenant: Option<&'a str>,
}

/// Whether other jobs wait, as an attempt ends.
#[derive(Debug, Clone, Copy)]
pub struct Others {
    pub due_at_target: bool,
    pub due_in_flow: bool,
    pub unfinished_in_flow: bool,
}

pub struct Control {
    /// The target's name.
    name: String,
    pub settings: Arc<Settings>,
    pub meter: Meter,
    pub gates: Gates,
    pub pacing: Pacing,
    pub backlog: Backlog,
    pub traffic: TrafficMeter,
    shares: Shares,
    /// Whether an operator has named the job that is to pass the pacing.
    has_wanted_job: bool,
    /// The flow of the latest attempt, and when another last had one before it.
    latest_flow: Option<(FlowKey, Option<Instant>)>,
    /// When an attempt last ended before its timeout.
    last_heard: Option<Instant>,
    /// The held jobs are not searched for those past `max_outage` again before this.
    pub next_scan: Instant,
    /// Whether the store holds any state for it.
    pub is_stored: bool,
}

fn snapshot(gate: &Gate) -> (GateState, Option<Outage>) {
    (gate.state(), gate.outage().cloned())
}

impl Control {
    pub fn new(name: &str, settings: Arc<Settings>) -> Self {
        Self {
            name: name.to_owned(),
            settings,
            meter: Meter::default(),
            gates: Gates::default(),
            pacing: Pacing::default(),
            backlog: Backlog::default(),
            traffic: TrafficMeter::default(),
            shares: Shares::default(),
            has_wanted_job: false,
            latest_flow: None,
            last_heard: None,
            next_scan: Instant::ZERO,
            is_stored: false,
        }
    }

    pub fn concurrency(&self) -> u32 {
        self.settings.limits.concurrency.unwrap_or(u32::MAX)
    }

    pub fn is_silent(&self, now: Instant) -> bool {
        self.meter.running > 0 && self.last_heard.is_none_or(|at| at + SILENCE < now)
    }

    fn paced_flow(&self, kind: Kind, flow: Option<FlowKey>) -> Option<FlowKey> {
        flow.filter(|_| kind == Kind::Http && self.settings.learn)
    }

    /// A refusal that is the flow's own is given ahead of the target's, so that the lane holds up no other.
    pub fn admit(
        &self,
        kind: Kind,
        flow: Option<FlowKey>,
        has_untried: impl Fn() -> bool,
        now: Instant,
    ) -> Result<Pass, Refusal> {
        let own = self.gates.flow(flow);
        let of_flow = own.map_or(Admit::Head, |own| own.gate.admit(own.running, &has_untried, now));
        if of_flow == Admit::Nothing {
            return Err(Refusal::new(Reason::FlowGate, Blocker::Flow, own.and_then(|own| own.gate.next_probe())));
        }
        let wait = self.paced_flow(kind, flow).and_then(|flow| self.pacing.wait(flow, now));
        if let Some(wait) = wait.filter(|wait| wait.scope != Scope::Target) {
            return Err(Refusal::new(Reason::Paced(wait.scope), Blocker::Flow, Some(wait.until)));
        }
        if let Some(until) = self.pacing.untried_wait(now).filter(|_| wait.is_none() && has_untried()) {
            return Err(Refusal::new(Reason::Paced(Scope::Target), Blocker::Flow, Some(until)));
        }
        let of_flow = if of_flow == Admit::Head && self.pacing.wants_retry() { Admit::Retry } else { of_flow };
        let of_target = self.gates.admit(flow, self.meter.running, &has_untried, now);
        if of_target == Admit::Nothing {
            let blocker = self.gates.target.hold().map_or(Blocker::Target, |_| Blocker::Probe(self.gates.hold_number));
            return Err(Refusal::new(Reason::TargetGate, blocker, self.gates.next_chance(now)));
        }
        if let Some(wait) = wait {
            return Err(Refusal::new(Reason::Paced(wait.scope), Blocker::Target, Some(wait.until)));
        }
        self.shares.admit(&self.settings, flow, self.meter.running, own.map_or(0, |own| own.running), now)?;
        match self.meter.rate_reached(&self.settings.limits, now) {
            Some(limit) => Err(Refusal::new(Reason::TargetLimit(limit), Blocker::Target, Some(limit.until()))),
            None if self.has_wanted_job && of_target == Admit::Head => Ok(Pass { of_target: Admit::Probe, of_flow }),
            None => Ok(Pass { of_target, of_flow }),
        }
    }

    /// Counts a running attempt.
    pub fn enter(&mut self, job: Subject<'_>, now: Instant) {
        self.meter.running += 1;
        if self.meter.running >= self.concurrency() {
            self.shares.mark_full(now);
        }
        if let Some(key) = job.flow {
            if self.latest_flow.is_none_or(|(latest, _)| latest != key) {
                self.latest_flow = Some((key, self.latest_flow.map(|_| now)));
            }
            let name = || FlowName { by: key.kind(), tenant: job.tenant.map(str::to_owned), job: job.id };
            let flow = self.gates.add_flow(key, name);
            flow.running += 1;
            if flow.running == 1 {
                self.shares.enter(key);
            }
        }
    }

    fn exit(&mut self, flow: Option<FlowKey>) {
        self.meter.running -= 1;
        if self.meter.running < self.concurrency() {
            self.shares.mark_room();
        }
        if let Some((key, flow)) = flow.zip(self.gates.flow_mut(flow)) {
            flow.running -= 1;
            if flow.running == 0 {
                self.shares.exit(key);
            }
        }
    }

    pub fn started(
        &mut self,
        job: Subject<'_>,
        is_first: bool,
        now: Instant,
        changes: &mut Vec<Change>,
    ) -> TargetStart {
        self.enter(job, now);
        self.has_wanted_job = false;
        self.meter.record_start(&self.settings.limits, now);
        if self.meter.start_to_store(&self.settings.limits).is_some() {
            self.store(Scope::Target, changes);
        }
        TargetStart {
            gates: self.gates.started(job.flow, is_first, now),
            call: self.paced_flow(job.kind, job.flow).map(|flow| self.pacing.started(flow, now).with_first(is_first)),
            was_alone_at_target: self.meter.running == 1,
            was_alone_in_flow: self.gates.flow(job.flow).is_some_and(|flow| flow.running == 1),
        }
    }

    pub fn ended(
        &mut self,
        job: Subject<'_>,
        start: TargetStart,
        evidence: Option<Evidence<'_>>,
        others: Others,
        now: Instant,
        changes: &mut Vec<Change>,
    ) {
        self.exit(job.flow);
        if evidence.is_some_and(|it| *it.outcome != Outcome::Timeout) {
            self.last_heard = Some(now);
        }
        if let Some(evidence) = evidence.filter(|it| !it.says_nothing()) {
            self.traffic.count(evidence.outcome, now);
        }
        let own = self.gates.flow(job.flow);
        let is_target_probe = self.gates.target.is_probe(start.gates.of_target);
        let is_flow_probe = own.is_some_and(|flow| flow.gate.is_probe(start.gates.of_flow));
        if self.settings.gate {
            let concurrency = self.concurrency();
            let news = |was_alone, has_backlog, running| {
                let health =
                    evidence.map_or(HealthSignal::Unknown, |it| it.health(job.kind, &self.settings, was_alone));
                (health, Demand { has_backlog, running, concurrency })
            };
            let running_in_flow = own.map_or(0, |flow| flow.running);
            let end = GateEnd {
                job: job.id,
                of_target: news(start.was_alone_at_target || is_target_probe, others.due_at_target, self.meter.running),
                of_flow: news(start.was_alone_in_flow || is_flow_probe, others.due_in_flow, running_in_flow),
            };
            self.watch(job.flow, changes, |gates| gates.ended(job.flow, start.gates, end, now));
        }
        if let Some((flow, call)) = job.flow.zip(start.call) {
            let admission = match evidence.map_or(Admission::Unknown, |it| it.admission(&self.settings)) {
                Admission::Unavailable if is_target_probe || is_flow_probe => Admission::Unknown,
                admission => admission,
            };
            let retry_after = evidence.and_then(|it| it.retry_after);
            let reply = Reply { admission, retry_after, quota: evidence.and_then(|it| it.quota) };
            for scope in self.pacing.ended(flow, call, reply, now) {
                self.store(scope, changes);
                self.announce_pace(scope, now, changes);
            }
        }
        // A gate needs several jobs to hold, so a lone job's failure is not worth the memory.
        let is_as_new = self.gates.flow(job.flow).is_some_and(|flow| flow.gate.is_as_new(now));
        if let Some(key) = job.flow.filter(|_| is_as_new || !others.unfinished_in_flow) {
            self.forget_flow_if_plain(key);
        }
    }

    /// Counts a job that needs no further attempt, while `backlog` others are due.
    pub fn count_done(&mut self, backlog: u64, now: Instant, changes: &mut Vec<Change>) {
        self.backlog.count_done(now);
        if let Some(clears_in) = self.backlog.warning(backlog, self.known_limit(now), now) {
            let backlog_of = BacklogOf::Target(self.name.clone());
            changes.push(Change::Event(SchedulerEvent::WillExpire { backlog_of, backlog, clears_in }));
        }
    }

    /// Lets the next probe of the target and of these flows go now, with `job` if that is given. Returns whether that
    /// overrides the pacing, which any lane of the target may then pass.
    pub fn probe(
        &mut self,
        flows: impl IntoIterator<Item = Option<FlowKey>>,
        job: Option<JobId>,
        now: Instant,
        changes: &mut Vec<Change>,
    ) -> bool {
        let mut is_paced = false;
        for key in flows {
            is_paced |= key.is_some_and(|key| self.pacing.wait(key, now).is_some());
            self.watch(key, changes, |gates| {
                gates.target.probe(job, now);
                if let Some(flow) = gates.flow_mut(key) {
                    flow.gate.probe(job, now);
                }
            });
        }
        if is_paced || job.is_none() {
            self.pacing.hurry(now);
            self.gates.target.probes.wanted = job;
            self.has_wanted_job = job.is_some();
        }
        is_paced
    }

    /// Returns whether the flow is now unknown.
    pub fn forget_flow_if_plain(&mut self, key: FlowKey) -> bool {
        let Some(flow) = self.gates.flows.get(&key) else { return true };
        let is_plain = flow.running == 0 && !flow.is_stored && self.pacing.stored(Scope::Flow(key)).is_none();
        if is_plain {
            self.gates.forget_flow(key);
        }
        is_plain
    }

    /// Runs `change`, and reports what it did to the target's gate and to that of `flow`.
    pub fn watch(&mut self, flow: Option<FlowKey>, changes: &mut Vec<Change>, change: impl FnOnce(&mut Gates)) {
        let of_flow = |gates: &Gates| gates.flow(flow).map(|flow| snapshot(&flow.gate));
        let suspects = |gates: &Gates| gates.target.hold().map(|_| gates.suspects.flows.len());
        let before = (snapshot(&self.gates.target), suspects(&self.gates), of_flow(&self.gates));
        let mut to_announce = self.gates.target.hold().map(|_| self.gates.suspects.flows.clone()).unwrap_or_default();
        change(&mut self.gates);
        let (state, outage) = snapshot(&self.gates.target);
        if outage != before.0.1 || suspects(&self.gates) != before.1 {
            self.store(Scope::Target, changes);
        }
        if state != before.0.0 {
            let error = self.gates.target.last_error().cloned();
            changes.push(Change::Event(SchedulerEvent::Gate { target: self.name.clone(), state, error }));
        }
        if let Some(key) = flow.filter(|_| of_flow(&self.gates) != before.2) {
            self.store(Scope::Flow(key), changes);
        }
        to_announce.retain(|_| state == GateState::Open);
        for flow in to_announce.into_iter().chain([flow]) {
            self.announce_flow(flow, changes);
        }
    }

    /// While the target's own gate is not open, its event says it all.
    fn announce_flow(&mut self, flow: Option<FlowKey>, changes: &mut Vec<Change>) {
        let state = self.gates.target.state();
        if let Some(flow) = self.gates.flow_mut(flow)
            && flow.announced != flow.gate.state()
            && (flow.announced != GateState::Open || (state == GateState::Open && flow.gate.hold().is_some()))
        {
            flow.announced = flow.gate.state();
            changes.push(Change::Event(SchedulerEvent::FlowGate {
                target: self.name.clone(),
                flow: flow.name.clone(),
                state: flow.announced,
                error: flow.gate.last_error().cloned(),
            }));
        }
    }

    fn announce_pace(&self, scope: Scope, now: Instant, changes: &mut Vec<Change>) {
        let flow = match scope {
            Scope::Target => None,
            Scope::Flow(key) => match self.gates.flows.get(&key) {
                Some(flow) => Some(flow.name.clone()),
                None => return,
            },
        };
        let learned = self.pacing.learned(scope, now);
        changes.push(Change::Event(SchedulerEvent::Paced {
            target: self.name.clone(),
            flow,
            rate: learned.and_then(|it| it.rate),
            concurrency: learned.and_then(|it| it.concurrency),
            from: learned.map(|it| it.from),
        }));
    }

    /// The scopes whose limits hold for all of the target's calls: its own, and that of a flow that has it to itself.
    fn whole_scopes(&self, now: Instant) -> impl Iterator<Item = Scope> {
        let only = match self.latest_flow {
            Some((flow, shared_until)) => shared_until.is_none_or(|at| at + RECENTLY < now).then_some(flow),
            None => self.gates.flows.keys().next().copied().filter(|_| self.gates.flows.len() == 1),
        };
        std::iter::once(Scope::Target).chain(only.map(Scope::Flow))
    }

    pub fn learned(&self, now: Instant) -> Option<Learned> {
        self.whole_scopes(now).find_map(|scope| self.pacing.learned(scope, now))
    }

    pub fn held_until(&self, now: Instant) -> Option<Instant> {
        self.whole_scopes(now).filter_map(|scope| self.pacing.held_until(scope, now)).max()
    }

    pub fn known_limit(&self, now: Instant) -> KnownLimit {
        let rates = [self.learned(now).and_then(|it| it.rate), self.settings.limits.rate.map(|rate| rate.per_second())];
        KnownLimit {
            per_second: rates.into_iter().flatten().min_by(f64::total_cmp),
            not_before: self.held_until(now).unwrap_or(now),
        }
    }

    pub fn store(&mut self, scope: Scope, changes: &mut Vec<Change>) {
        let (name, pace) = (self.name.clone(), self.pacing.stored(scope));
        let (stored, is_stored) = match scope {
            Scope::Target => {
                let outage = self.gates.target.outage().cloned();
                let suspects = outage.as_ref().map(|_| self.gates.suspects.flows.clone()).unwrap_or_default();
                let last_start = self.meter.start_to_store(&self.settings.limits);
                (StoredState::Target { name, outage, last_start, suspects, pace }, &mut self.is_stored)
            }
            Scope::Flow(key) => {
                let Some(flow) = self.gates.flows.get_mut(&key) else { return };
                let outage = flow.gate.outage().cloned();
                (StoredState::Flow { target: name, key, name: flow.name.clone(), outage, pace }, &mut flow.is_stored)
            }
        };
        if std::mem::replace(is_stored, !stored.is_blank()) || !stored.is_blank() {
            changes.push(Change::StateSet(stored));
        }
    }

    /// Takes up what was stored of the target or of one of its flows.
    pub fn restore(&mut self, stored: StoredState, now: Instant) {
        let (scope, gate, outage, pace): (_, _, _, Option<StoredPace>) = match stored {
            StoredState::Target { outage, last_start, suspects, pace, .. } => {
                self.meter.last_start = last_start;
                self.is_stored = true;
                self.gates.suspects = Suspects::restored(suspects, now);
                (Scope::Target, &mut self.gates.target, outage, pace)
            }
            StoredState::Flow { key, name, outage, pace, .. } => {
                let flow = self.gates.add_flow(key, || name);
                flow.is_stored = true;
                (Scope::Flow(key), &mut flow.gate, outage, pace)
            }
            _ => return,
        };
        if let Some(outage) = outage.filter(|_| self.settings.gate) {
            gate.restore(outage);
        }
        if let Some(pace) = pace.filter(|_| self.settings.learn) {
            self.pacing.restore(scope, pace, now);
        }
    }

    /// Opens every gate, and stores that.
    pub fn reset_gates(&mut self, changes: &mut Vec<Change>) {
        self.watch(None, changes, |gates| gates.target.reset());
        self.store(Scope::Target, changes);
        for key in self.gates.flows.keys().copied().collect::<Vec<_>>() {
            self.reset_flow(key, changes);
        }
    }

    pub fn reset_flow(&mut self, key: FlowKey, changes: &mut Vec<Change>) {
        self.watch(Some(key), changes, |gates| {
            if let Some(flow) = gates.flows.get_mut(&key) {
                flow.gate.reset();
            }
        });
        self.store(Scope::Flow(key), changes);
    }
}
