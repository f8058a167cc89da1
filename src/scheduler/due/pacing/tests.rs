use std::collections::BTreeMap;

use super::*;
use crate::job::Quota;

const LATENCY: Span = Span::from_millis(1);
const ADMITTED: Reply = Reply { admission: Admission::Admitted, retry_after: None, quota: None };
const REFUSED: Reply = Reply { admission: Admission::Refused(429), ..ADMITTED };
const UNAVAILABLE: Reply = Reply { admission: Admission::Unavailable, ..ADMITTED };

fn flow(number: u32) -> FlowKey {
    FlowKey::new(FlowKind::Url, &[&number.to_be_bytes()])
}

/// Makes one call at a time, each as soon as it may.
#[derive(Default)]
struct Caller {
    pacing: Pacing,
    now: Instant,
    refused: u32,
    changes: usize,
}

impl Caller {
    fn call(&mut self, flow: FlowKey, server: &mut impl FnMut(f64) -> Reply) {
        while let Some(wait) = self.pacing.wait(flow, self.now) {
            assert!(self.now < wait.until && wait.until < Instant::NEVER);
            self.now = wait.until;
        }
        let start = self.pacing.started(flow, self.now);
        let reply = server(self.seconds());
        self.now = self.now + LATENCY;
        self.refused += u32::from(reply.admission != Admission::Admitted);
        self.changes += self.pacing.ended(flow, start, reply, self.now).len();
    }

    /// Makes calls of `flows` flows in turn.
    fn run(calls: u32, flows: u32, mut server: impl FnMut(f64) -> Reply) -> Self {
        let mut caller = Self::default();
        for number in 0..calls {
            caller.call(flow(number % flows), &mut server);
        }
        caller
    }

    fn seconds(&self) -> f64 {
        (self.now - Instant::ZERO).as_secs_f64()
    }

    fn rate(&self, scope: Scope) -> Option<f64> {
        self.pacing.learned(scope, self.now)?.rate
    }
}

fn bucket(rate: f64, burst: f64, refusal: Reply) -> impl FnMut(f64) -> Reply {
    let mut tokens = burst;
    let mut last = 0.0;
    move |now| {
        tokens = (tokens + (now - last) * rate).min(burst);
        last = now;
        if tokens < 1.0 {
            return refusal;
        }
        tokens -= 1.0;
        ADMITTED
    }
}

/// Announces `limit` calls a minute.
fn quota(limit: u64) -> impl FnMut(f64) -> Reply {
    let mut used = BTreeMap::new();
    move |now| {
        let used: &mut u64 = used.entry(now as u64 / 60).or_default();
        *used += 1;
        let reset = Some(Span::from_secs_f64((60.0 - now % 60.0).ceil()));
        let quota = Quota { remaining: limit.saturating_sub(*used), reset, limit: Some(limit), window: None };
        Reply { quota: Some(quota), ..if *used <= limit { ADMITTED } else { REFUSED } }
    }
}

#[test]
fn a_healthy_target_leaves_nothing_to_keep() {
    let caller = Caller::run(1000, 1000, |_| ADMITTED);
    assert_eq!((caller.seconds(), caller.changes, caller.pacing.forgotten_at()), (1.0, 0, None));
}

#[test]
fn a_rate_is_learned_for_the_one_flow_that_meets_it() {
    for (burst, refusal) in [(1.0, REFUSED), (20.0, REFUSED), (20.0, UNAVAILABLE)] {
        let caller = Caller::run(5000, 1, bucket(20.0, burst, refusal));
        assert!(caller.refused < 150 && caller.seconds() < 275.0, "{} in {}", caller.refused, caller.seconds());
        assert!((18.0..21.0).contains(&caller.rate(Scope::Flow(flow(0))).unwrap()));
        assert!(caller.changes < 5 && caller.pacing.wait(flow(1), caller.now).is_none());
    }
}

#[test]
fn a_rate_that_flows_share_is_learned_for_the_target() {
    for flows in [3, 100, 5000] {
        let caller = Caller::run(5000, flows, bucket(20.0, 5.0, REFUSED));
        assert!(caller.refused < 150 && caller.seconds() < 275.0, "{} in {}", caller.refused, caller.seconds());
        assert!((18.0..21.0).contains(&caller.rate(Scope::Target).unwrap()), "{flows}");
    }
}

#[test]
fn ten_paths_that_ask_to_wait_hold_no_other() {
    let caller = Caller::run(10, 10, |_| Reply { retry_after: Some(Span::from_secs(300)), ..REFUSED });
    let wait = caller.pacing.wait(flow(0), caller.now).unwrap();
    assert_eq!((wait.scope, wait.until), (Scope::Flow(flow(0)), Instant::ZERO + LATENCY + Span::from_secs(300)));
    assert_eq!(caller.pacing.wait(flow(10), caller.now), None);
}

#[test]
fn an_announced_quota_is_spent_at_once_and_never_exceeded() {
    for flows in [1, 3, 250] {
        assert_eq!(Caller::run(100, flows, quota(100)).seconds(), 0.1);
        let caller = Caller::run(250, flows, quota(100));
        assert!(caller.refused == 0 && caller.seconds() < 122.0, "{} in {}", caller.refused, caller.seconds());
    }
}

#[test]
fn an_outage_and_rare_refusals_slow_nothing_down() {
    assert_eq!(Caller::run(100, 1, |_| UNAVAILABLE).seconds(), 0.1);
    let mut calls = 0;
    let caller = Caller::run(1000, 1, |_| {
        calls += 1;
        if calls % 40 == 0 { REFUSED } else { ADMITTED }
    });
    assert_eq!(caller.seconds(), 1.0);
}

#[test]
fn a_target_that_always_refuses_is_tried_every_half_minute_or_when_an_operator_asks() {
    let mut caller = Caller::run(60, 1, |_| REFUSED);
    let wait = caller.pacing.wait(flow(0), caller.now).unwrap();
    assert_eq!(wait.until - caller.now + LATENCY, Span::from_secs(30));
    caller.pacing.hurry(caller.now);
    assert_eq!(caller.pacing.wait(flow(0), caller.now), None);
}

#[test]
fn a_restart_keeps_a_limit_for_a_day() {
    let scope = Scope::Flow(flow(0));
    let caller = Caller::run(2000, 1, bucket(20.0, 5.0, REFUSED));
    for (hours, is_kept) in [(1, true), (25, false)] {
        let now = caller.now + Span::from_secs(hours * 3600);
        let mut pacing = Pacing::default();
        pacing.restore(scope, caller.pacing.stored(scope).unwrap(), now);
        pacing.started(flow(0), now);
        assert_eq!(pacing.wait(flow(0), now).is_some(), is_kept);
    }
}

#[test]
fn what_is_kept_of_flows_is_bounded() {
    let caller = Caller::run(10_000, 10_000, |_| UNAVAILABLE);
    assert!(caller.pacing.flows.states.len() <= flows::MOST_FLOWS && caller.pacing.running.is_empty());
}

#[test]
fn refusals_by_chance_slow_little_down() {
    use rand::{RngExt, SeedableRng};
    for (share, flows) in [(0.1, 1), (0.1, 3), (0.3, 1), (0.3, 100), (0.5, 3)] {
        let mut rng = rand::rngs::StdRng::seed_from_u64(1);
        let caller = Caller::run(3000, flows, |_| if rng.random_bool(share) { REFUSED } else { ADMITTED });
        assert!(caller.seconds() < 3.1, "{share} of {flows} flows: {}", caller.seconds());
    }
}

#[test]
fn scattered_refusals_that_a_lower_pace_stops_are_a_limit() {
    let caller = Caller::run(5000, 1, bucket(700.0, 5.0, REFUSED));
    assert!(caller.refused < 150 && caller.seconds() < 7.8, "{} in {}", caller.refused, caller.seconds());
}

#[test]
fn idle_time_after_refusals_is_not_taken_for_a_low_limit() {
    let mut server = bucket(100.0, 20.0, REFUSED);
    let mut caller = Caller::default();
    let starts: Vec<_> = (0..60).map(|_| caller.pacing.started(flow(0), caller.now)).collect();
    for start in starts {
        caller.pacing.ended(flow(0), start, server(0.0), caller.now + LATENCY);
    }
    assert!(caller.pacing.wait(flow(0), caller.now).is_some());
    caller.now = caller.now + Span::from_secs(50);
    for _ in 0..1000 {
        caller.call(flow(0), &mut server);
    }
    assert!(caller.seconds() < 61.0 && caller.refused < 100, "{} in {}", caller.refused, caller.seconds());
}

#[test]
fn flows_are_released_when_their_quotas_turn_out_to_be_the_targets() {
    let mut pacing = Pacing::default();
    let now = Instant::ZERO;
    let spent = |seconds| {
        let quota = Quota { remaining: 0, reset: Some(Span::from_secs(seconds)), limit: Some(10), window: None };
        Reply { quota: Some(quota), ..REFUSED }
    };
    let mut calls = (0..50).map(|n| (flow(n), pacing.started(flow(n), now))).collect::<Vec<_>>().into_iter();
    while !pacing.sharing.is_shared() {
        let (flow, start) = calls.next().unwrap();
        pacing.ended(flow, start, spent(600), now);
    }
    pacing.take_released();
    let before = pacing.wait(flow(0), now).unwrap();
    let (last, start) = calls.next().unwrap();
    pacing.ended(last, start, spent(1), now);
    assert!(pacing.wait(flow(0), now).is_none_or(|wait| wait.until < before.until));
    assert!(pacing.take_released());
}

#[test]
fn flows_are_released_when_an_outsiders_call_ends_their_wait() {
    let mut pacing = Pacing::default();
    let quota = Quota { remaining: 0, reset: Some(Span::from_secs(60)), limit: Some(10), window: None };
    let calls: Vec<_> = (0..50).map(|n| (flow(n), pacing.started(flow(n), Instant::ZERO))).collect();
    for (flow, start) in calls {
        pacing.ended(flow, start, Reply { quota: Some(quota), ..REFUSED }, Instant::ZERO);
    }
    let reset = Instant::ZERO + Span::from_secs(60);
    pacing.started(flow(0), reset);
    pacing.take_released();
    assert!(pacing.wait(flow(1), reset).is_some());
    pacing.started(FlowKey::new(FlowKind::Tenant, &[b"new"]), reset);
    assert!(pacing.wait(flow(1), reset).is_none());
    assert!(pacing.take_released());
}
