//! Learns how fast one target takes calls, from its headers and its refusals, and which flows a limit applies to.

mod attribution;
mod call;
mod concurrency;
mod counter;
mod dither;
mod first_calls;
mod flows;
mod limits;
mod onset;
mod outsiders;
mod pacer;
mod quota;
mod rate;
mod running;
mod scope;
mod sharing;
#[cfg(test)]
mod tests;

use self::attribution::Suspicion;
pub use self::call::{Admission, CallStart, Reply};
use self::counter::Counter;
use self::first_calls::FirstCalls;
use self::flows::{Flow, Flows, LimitOwner};
use self::limits::Limits;
use self::outsiders::Outsiders;
use self::pacer::{Call, Pacer};
use self::quota::Announcement;
use self::running::Running;
pub use self::scope::{Learned, Scope, StoredPace, Wait};
use self::sharing::Sharing;
use crate::job::{FlowKey, FlowKind};
use crate::time::{Instant, Span};

/// This close to the end of a wait, a call that is admitted proves nothing, since resets are rounded.
const NEAR_RESET: Span = Span::from_secs(2);
/// A longer `Retry-After` holds its flow at once. A shorter one does when the next tries are refused too.
const ALWAYS_BELIEVED: Span = Span::from_secs(30);

/// The limits of one target and of its flows.
#[derive(Default)]
pub struct Pacing {
    target: Limits,
    flows: Flows,
    running: Running,
    /// The flow of the last call, and how many calls began before its unbroken series.
    series: Option<(FlowKey, u64)>,
    last_report: Option<(FlowKey, Announcement)>,
    sharing: Sharing,
    first_calls: FirstCalls,
    outsiders: Outsiders,
    /// The end of the latest long hold of the target, which flows may be waiting for.
    awaited_hold: Instant,

    is_hurried: bool,
    has_released: bool,
    has_evidence: bool,
}

impl Pacing {
    /// A wait of the flow's own is given ahead of one of the target's, so that it holds up no other flow.
    pub fn wait(&self, flow: FlowKey, now: Instant) -> Option<Wait> {
        if self.is_hurried {
            return None;
        }
        if !self.has_evidence {
            return self.opening_wait(now);
        }
        let shared = self.target.pacer.next(self.running.paced);
        let mut own = Instant::ZERO;
        if let Some(state) = self.flows.states.get(&flow) {
            let running = self.running.in_flow(flow);
            own = state.limits.wait_until().max(state.limits.pacer.next(running));
            if state.owner == LimitOwner::Shared && !self.flows.is_wide() && own <= now {
                if shared == Instant::NEVER {
                    // The end of any flow's call may make room, and only a wait of the target's is ended by that.
                    return Some(Wait { scope: Scope::Target, until: shared });
                }
                own = shared;
            }
        }
        if own > now {
            return Some(Wait { scope: Scope::Flow(flow), until: own });
        }
        if let Some(end) = self.long_hold(now) {
            return match self.outsiders.next_try(flow) {
                Some(at) => (at > now).then_some(Wait { scope: Scope::Target, until: at.min(end) }),
                None => Some(Wait { scope: Scope::Flow(flow), until: end }),
            };
        }
        let paced = if self.flows.is_wide() { shared } else { Instant::ZERO };
        let until = paced.max(self.target.wait_until());
        (until > now).then_some(Wait { scope: Scope::Target, until }).or_else(|| self.opening_wait(now))
    }

    /// Spreads out a great many first calls, so that a refusal can come before all of them have begun.
    fn opening_wait(&self, now: Instant) -> Option<Wait> {
        let until = self.running.next_opening().filter(|_| self.flows.tally.admitted == 0)?;
        (until > now).then_some(Wait { scope: Scope::Target, until })
    }

    /// Whether the next call should be a retry, to see if the target refuses only first calls.
    pub fn wants_retry(&self) -> bool {
        self.running.all == 0 && self.first_calls.retry_wanted_until().is_some()
    }

    /// Until when flows with untried jobs stand aside for such a retry, where so many flows would all go before it.
    pub fn untried_wait(&self, now: Instant) -> Option<Instant> {
        self.first_calls.retry_wanted_until().filter(|&until| until > now && self.flows.is_wide() && self.wants_retry())
    }

    pub fn started(&mut self, flow: FlowKey, now: Instant) -> CallStart {
        let is_outsider = !std::mem::take(&mut self.is_hurried) && self.held_until(Scope::Target, now).is_some();
        if is_outsider {
            self.outsiders.tried(flow, now);
        }
        if self.series.is_none_or(|(last, _)| last != flow) {
            self.series = Some((flow, self.flows.tally.calls));
        }
        self.flows.tally.calls += 1;
        let load = self.running.in_flow(flow) + 1;
        let mut is_paced = self.flows.is_wide() || !self.target.pacer.is_active();
        let in_flow = self.flows.states.get_mut(&flow).map(|state| {
            is_paced |= state.owner == LimitOwner::Shared;
            state.suspicion.started();
            state.limits.started(Some(load), now)
        });
        self.running.started(flow, is_paced, now);
        let in_target = self.target.started(is_paced.then_some(self.running.paced), now);
        self.watch_hold(now);
        CallStart { began: now, in_target, in_flow, is_retry: false, is_outsider }
    }

    /// Returns the scopes whose limit has changed enough to be stored and announced.
    pub fn ended(&mut self, flow: FlowKey, start: CallStart, reply: Reply, now: Instant) -> Vec<Scope> {
        let terms = |it: &Self| (it.flows.releases, it.flows.is_wide(), it.sharing.is_shared());
        let before = terms(self);
        let shared_wait = self.target.pacer.next(0);
        let wanted_retry = self.first_calls.retry_wanted_until().is_some();
        let changed = self.record(flow, start, reply, now);
        self.watch_hold(now);
        let is_sooner = shared_wait > now && self.target.pacer.next(0) < shared_wait;
        let has_retry = wanted_retry && self.first_calls.retry_wanted_until().is_none();
        self.has_released |= terms(self) != before || if self.flows.is_wide() { has_retry } else { is_sooner };
        changed
    }

    /// Flows wait out a long hold of the target each by itself, so they must be told if it ends early. A reply can
    /// bring that about, and so can an outsider's call, which counts against the quota.
    fn watch_hold(&mut self, now: Instant) {
        if now.max(self.target.wait_until()) < self.awaited_hold {
            self.has_released = true;
            self.awaited_hold = Instant::ZERO;
        }
        self.awaited_hold = self.long_hold(now).unwrap_or(self.awaited_hold);
    }

    /// The end of the target's hold, while a call that is admitted would prove it wrong.
    fn long_hold(&self, now: Instant) -> Option<Instant> {
        self.held_until(Scope::Target, now).filter(|end| now + NEAR_RESET < *end)
    }

    /// Whether a call's start or end has cut short the waits of other flows than its own, since this was last asked.
    pub fn take_released(&mut self) -> bool {
        std::mem::take(&mut self.has_released)
    }

    fn record(&mut self, flow: FlowKey, start: CallStart, reply: Reply, now: Instant) -> Vec<Scope> {
        let mut changed = Vec::new();
        if start.in_target.0.number == 0 {
            return changed;
        }
        self.running.ended(flow, start.in_target.1.number > 0);
        self.flows.evict(&mut changed);
        // A quota that comes back bit by bit admits a call before its reset too, but then has little left.
        let has_plenty = reply.quota.is_none_or(|quota| quota.remaining >= quota.limit.unwrap_or(0).div_ceil(2).max(2));
        if start.is_outsider && reply.admission == Admission::Admitted && has_plenty {
            self.outsiders.are_free = true;
            self.flows.dissolve(&mut self.target.pacer);
            self.target.release();
            self.target.allowance = None;
            self.sharing = Sharing::default();
        }
        if self.sharing.is_shared() || matches!(reply.admission, Admission::Refused(_)) {
            self.outsiders.add_insider(flow);
        }
        self.outsiders.have_shared |= self.sharing.is_shared() && reply.admission == Admission::Admitted;
        let is_explained = self.announced(flow, start, reply, now);
        if matches!(reply.admission, Admission::Refused(_)) {
            self.first_calls.refused(!start.is_retry, now);
        }
        match reply.admission {
            Admission::Admitted => self.admitted(flow, start, now),
            Admission::Refused(_) if self.first_calls.are_always_refused() && !is_explained => {}
            Admission::Refused(_) if is_explained => {
                if let Some(wait) = reply.retry_after {
                    let is_shared = self.sharing.is_shared();
                    let limits = if is_shared { &mut self.target } else { &mut self.flow(flow, now).limits };
                    limits.hold(wait, now);
                }
            }
            Admission::Refused(_) => self.refused(flow, start, reply.retry_after, false, now),
            Admission::Unavailable => self.refused(flow, start, None, true, now),
            Admission::Unknown => {}
        }
        if self.has_evidence {
            if self.flows.states.get_mut(&flow).is_some_and(|state| state.limits.store(now)) {
                changed.push(Scope::Flow(flow));
            }
            if self.target.store(now) {
                changed.push(Scope::Target);
            }
        }
        changed
    }

    fn flow(&mut self, flow: FlowKey, now: Instant) -> &mut Flow {
        self.has_evidence = true;
        let running = self.running.in_flow(flow);
        let was_admitted = self.flows.was_admitted();
        // While the target has had only this flow, what was counted for the target holds for the flow.
        let is_only = self.series == Some((flow, 0)) && !self.target.pacer.is_active();
        self.flows.states.entry(flow).or_insert_with(|| Flow {
            limits: if is_only {
                Limits::new(self.target.pacer.clone(), self.target.counter, now)
            } else {
                Limits::new(Pacer::default(), Counter::after(running), now)
            },
            owner: LimitOwner::Nobody,
            suspicion: Suspicion::default(),
            was_admitted: was_admitted && is_only,
            made_at: if is_only { 0 } else { self.flows.tally.calls },
        })
    }

    /// Takes in the quota of a reply. Returns whether it has run out, which explains a refusal.
    fn announced(&mut self, flow: FlowKey, start: CallStart, reply: Reply, now: Instant) -> bool {
        let Some(quota) = reply.quota else {
            if self.has_evidence && reply.admission == Admission::Admitted {
                self.target.unannounced(start.began);
                if let Some(state) = self.flows.states.get_mut(&flow) {
                    state.limits.unannounced(start.began);
                }
            }
            return false;
        };
        let Some(reset) = quota.reset.or(reply.retry_after).or(quota.window) else { return false };
        let is_refusal = matches!(reply.admission, Admission::Refused(_));
        let report =
            Announcement { quota, reset, position: start.in_target.0, began: start.began, ended: now, is_refusal };
        if let Some((_, earlier)) = self.last_report.replace((flow, report)).filter(|&(last, _)| last != flow) {
            self.sharing.compare(&earlier, &report, self.running.all);
        }
        if let Some(state) = self.flows.states.get(&flow) {
            let own = Announcement { position: state.place_of(start).unwrap_or_default().0, ..report };
            if state.limits.allowance.as_ref().is_some_and(|it| it.is_spent_by_others(&own, self.running.in_flow(flow)))
            {
                self.sharing.spent_by_others();
            }
        }
        if self.outsiders.are_free {
            self.sharing = Sharing::default();
        }
        let limits = if self.sharing.is_shared() {
            if self.target.allowance.is_none() {
                for state in self.flows.states.values_mut() {
                    self.has_released |= state.limits.allowance.take().is_some();
                }
            }
            self.target.announced(report, self.running.all);
            &self.target
        } else {
            self.target.allowance = None;
            let running = self.running.in_flow(flow);
            let state = self.flow(flow, now);
            let position = state.place_of(start).unwrap_or_default().0;
            state.limits.announced(Announcement { position, ..report }, running);
            &state.limits
        };
        let is_explained = quota.remaining == 0 && limits.has_useful_quota();
        if is_explained && is_refusal && !self.sharing.is_shared() {
            // So many flows do not run out at once unless they draw on one quota.
            self.flow(flow, now);
            self.flows.count_refusal(flow, start.in_target.0.number);
            if self.flows.are_all_refused() && !self.outsiders.are_free {
                self.sharing.assume();
            }
        }
        is_explained
    }

    fn admitted(&mut self, flow: FlowKey, start: CallStart, now: Instant) {
        let was_known = self.first_calls.are_always_refused();
        self.first_calls.admitted(!start.is_retry);
        if self.first_calls.are_always_refused() && !was_known && self.flows.tally.refused > 0 {
            self.flows.dissolve(&mut self.target.pacer);
            self.target.release();
            for state in self.flows.states.values_mut() {
                state.limits.release();
            }
        }
        self.flows.count_admission();
        self.target.pacer.admitted(start.in_target.1, now);
        if let Some(state) = self.flows.states.get_mut(&flow) {
            state.was_admitted = true;
            state.suspicion.admitted();
            state.limits.pacer.admitted(state.place_of(start).unwrap_or_default().1, now);
        }
    }

    fn refused(&mut self, flow: FlowKey, start: CallStart, retry_after: Option<Span>, is_weak: bool, now: Instant) {
        self.flow(flow, now);
        self.flows.count_refusal(flow, start.in_target.0.number);
        let owner = self.flows.find_owner(flow, &mut self.target.pacer, now);
        let load = self.running.in_flow(flow) + 1;

        let is_first = self.flows.tally.calls == 1;
        let has_admitted = self.flows.tally.admitted > 0;
        let state = self.flow(flow, now);
        state.was_admitted = false;
        if let Some(wait) = retry_after.filter(|&wait| is_first || wait > ALWAYS_BELIEVED) {
            state.limits.hold(wait, now);
            // With no call admitted there is no rate to learn, and a guess would slow the flows that are well.
            if owner == LimitOwner::Shared && !has_admitted {
                if self.flows.are_all_refused() {
                    self.target.hold(wait, now);
                }
                return;
            }
        }
        if owner == LimitOwner::Shared {
            state.limits.pacer.note_refusal(state.place_of(start).unwrap_or_default().1);
            let call = match start.in_target.1 {
                Call { number: 0, .. } => self.target.pacer.adopt(self.running.paced + 1, start.began),
                call => call,
            };
            self.target.pacer.refused(call, is_weak, now);
            if self.target.pacer.has_just_given_up() && !is_weak && flow.kind() != FlowKind::Url {
                // Slowing all of them did not help, so each may have a limit of its own.
                self.flows.expect_own_limits();
            }
            if let Some(wait) = retry_after.filter(|&wait| self.target.pacer.bears_out(wait, now)) {
                if self.flows.are_all_refused() && !self.outsiders.are_free {
                    self.target.hold(wait, now);
                } else {
                    self.flow(flow, now).limits.hold(wait, now);
                }
            }
            return;
        }
        let call = match state.place_of(start) {
            Some((_, call)) => call,
            None if state.limits.pacer.is_active() => Call::default(),
            None => state.limits.pacer.adopt(load, start.began),
        };

        state.limits.pacer.refused(call, is_weak, now);
        if let Some(wait) = retry_after.filter(|&wait| state.limits.pacer.bears_out(wait, now)) {
            state.limits.hold(wait, now);
        }
        if owner == LimitOwner::Own && state.limits.pacer.has_just_given_up() {
            // Slowing this flow did not help, so other flows may be using up its limit.
            self.flows.share_again();
        }
    }

    fn limits(&self, scope: Scope) -> Option<&Limits> {
        match scope {
            Scope::Target => Some(&self.target),
            Scope::Flow(flow) => self.flows.states.get(&flow).map(|state| &state.limits),
        }
    }

    pub fn learned(&self, scope: Scope, now: Instant) -> Option<Learned> {
        self.limits(scope).filter(|limits| limits.forgotten_at() > now)?.learned()
    }

    /// The end of a wait that the target has asked for, if that is long enough to tell people of.
    pub fn held_until(&self, scope: Scope, now: Instant) -> Option<Instant> {
        Some(self.limits(scope)?.wait_until()).filter(|&at| now + Span::from_secs(1) < at && at != Instant::NEVER)
    }

    /// Every scope that it knows a limit of.
    pub fn scopes(&self) -> impl Iterator<Item = Scope> {
        let is_known = |limits: &Limits| limits.learned().is_some() || limits.stored().is_some();
        let flows = self.flows.states.iter().filter(move |(_, state)| is_known(&state.limits));
        is_known(&self.target).then_some(Scope::Target).into_iter().chain(flows.map(|(&key, _)| Scope::Flow(key)))
    }

    /// With none, nothing is known of the scope any more.
    pub fn stored(&self, scope: Scope) -> Option<StoredPace> {
        self.limits(scope)?.stored().cloned()
    }

    pub fn restore(&mut self, scope: Scope, stored: StoredPace, now: Instant) {
        self.has_evidence = true;
        let limits = Limits::restored(stored, now);
        match scope {
            Scope::Target => {
                if limits.pacer.is_active() {
                    self.flows.widen();
                }
                self.target = limits;
                self.watch_hold(now);
            }
            Scope::Flow(flow) => {
                let state = self.flow(flow, now);
                state.limits = limits;
                state.owner = LimitOwner::Own;
            }
        }
    }

    /// When all that it has learned will be too old to use, if no further call comes.
    pub fn forgotten_at(&self) -> Option<Instant> {
        let flows = self.flows.states.values().map(|state| state.limits.forgotten_at());
        self.has_evidence.then(|| flows.fold(self.target.forgotten_at(), Instant::max))
    }

    /// Lets one call go now in spite of any wait, as an operator's `probe` asks.
    pub fn hurry(&mut self, _now: Instant) {
        self.is_hurried = true;
    }
}
