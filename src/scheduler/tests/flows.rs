use serde_json::json;

use super::*;
use crate::protocol::GateState;

fn calls(rig: &mut Rig, count: u32, job: &Value) -> Vec<u64> {
    (0..count).map(|_| rig.receipt(job.clone()).id.0).collect()
}

fn call(path: impl std::fmt::Display) -> Value {
    json!({"http": {"url": format!("http://shared/{path}")}})
}

/// Pairs of jobs, and whether they are of one flow.
#[test]
fn a_flow_is_a_tenant_or_else_a_credential_or_else_a_url() {
    let with = |path: &str, name: &str, value: Value| json!({"http": {"url": format!("http://h/{path}"), "headers": {name: value}}});
    let of = |tenant: &str, mut job: Value| {
        job["tenant"] = tenant.into();
        job
    };
    for (a, b, is_one) in [
        (call("a?x=1"), call("a?x=2#f"), true),
        (call("a"), call("b"), false),
        (with("a", "Authorization", "k".into()), with("b", "authorization", "k".into()), true),
        (with("a", "X-API-Key", "k".into()), with("a", "X-API-Key", "l".into()), false),
        (
            with("a", "x-goog-api-key", json!({"secret": "s"})),
            with("a", "x-goog-api-key", json!({"secret": "t"})),
            false,
        ),
        (with("a", "Idempotency-Key", "k".into()), with("a", "Idempotency-Key", "l".into()), true),
        (json!({"http": {"url": "http://u:p@h/a"}}), json!({"http": {"url": "http://u:p@h/b"}}), true),
        (of("t", with("a", "Authorization", "k".into())), of("t", call("b")), true),
        (of("t", call("a")), of("T", call("a")), false),
    ] {
        let [first, second] = [&a, &b].map(|job| Route::of(&serde_json::from_value(job.clone()).unwrap(), None).flow);
        assert_eq!(first == second, is_one, "{a} {b}");
    }
}

#[test]
fn a_bad_path_is_held_and_its_host_is_not() {
    let mut rig = Rig::new("");
    let bad = calls(&mut rig, 200, &call("bad"));
    let outcome = |id: u64, _| Some(if id <= 200 { "http:503" } else { "ok" });
    rig.run(600.0, outcome);
    assert_eq!(rig.scheduler.status(rig.now).targets[0].state, GateState::Holding);
    let failed = rig.starts.len();
    for mut rig in [rig.restarted(""), rig] {
        if rig.scheduler.unfinished() == 0 {
            calls(&mut rig, 200, &call("bad"));
        }
        let healthy: Vec<_> = (0..100).flat_map(|n| calls(&mut rig, 1, &call(n))).collect();
        rig.run(600.0, outcome);
        assert!(healthy.iter().all(|id| rig.times(*id) == [600.0]));
        let untried = *bad.iter().find(|id| rig.times(**id).is_empty()).unwrap();
        assert!(rig.why(untried).starts_with("this URL is held; its host is well"), "{}", rig.why(untried));
        rig.run(1800.0, outcome);
        let target = &rig.scheduler.status(rig.now).targets[0];
        assert_eq!((target.state, target.flows.len(), target.flows[0].state), (GateState::Open, 1, GateState::Holding));
        assert!(rig.starts.len() <= failed + 100 + 41);
        assert_eq!(rig.events.iter().filter(|event| matches!(event, SchedulerEvent::FlowGate { .. })).count(), 1);
        rig.run(1830.0, |_, _| Some("ok"));
        rig.run(10_000.0, |_, _| Some("ok"));
        assert!(rig.stored.is_empty(), "{:?}", rig.stored);
        rig.scheduler.assert_empty();
    }
}

#[test]
fn a_flow_that_has_asked_to_wait_is_shown_and_an_operator_can_send_one_of_its_jobs() {
    let mut rig = Rig::new("");
    calls(&mut rig, 1, &call("a"));
    rig.turn();
    let report = Report { retry_after: Some(Span::from_secs(300)), ..Report::new(Outcome::Http(429)) };
    rig.scheduler.report(JobId(1), report, rig.now);
    calls(&mut rig, 5, &call("a"));
    rig.wait(10.0);
    let target = &rig.scheduler.status(rig.now).targets[0];
    let until = Some(rig.scheduler.anchor.wall(at(300.0)));
    assert_eq!((target.held_until, target.flows[0].held_until), (until, until));
    rig.scheduler.hurry(JobId(4), rig.now);
    rig.wait(20.0);
    assert_eq!(rig.order(), [1, 4]);
}

#[test]
fn a_host_that_cannot_be_reached_holds_every_flow() {
    let mut rig = Rig::new("");
    calls(&mut rig, 100, &call("first"));
    rig.run(100.0, |_, _| Some("connect"));
    let other = calls(&mut rig, 1, &call("other"))[0];
    rig.turn();
    assert_eq!(rig.waits_for(other), WaitsFor::Gate);
}

#[test]
fn once_the_host_is_reached_a_flow_that_has_not_failed_passes_those_that_have() {
    let mut rig = Rig::new("");
    calls(&mut rig, 100, &call("first"));
    rig.run(100.0, |_, _| Some("connect"));
    let probes = rig.starts.len();
    rig.scheduler.probe("shared:80", rig.now);
    rig.turn();
    let other = calls(&mut rig, 1, &call("other"))[0];
    rig.turn();
    rig.end(rig.starts[probes].0, "http:503");
    assert_eq!(rig.times(other), [100.0]);
}

#[test]
fn flows_that_have_not_failed_go_again_while_a_probe_hangs() {
    let mut rig = Rig::new("");
    for n in 0..25 {
        calls(&mut rig, 1, &call(n));
    }
    rig.run(0.0, |_, _| Some("http:503"));
    let untried = ["a", "b", "c"].map(|tenant| calls(&mut rig, 1, &call(tenant))[0]);
    rig.turn();
    assert!(untried.iter().all(|id| rig.times(*id).is_empty()));
    rig.wait(20.0);
    assert!(untried.iter().all(|id| rig.times(*id).len() == 1));
}

#[test]
fn a_500_holds_the_retries_and_not_the_first_attempts() {
    let mut rig = Rig::new("");
    calls(&mut rig, 100, &call("a"));
    rig.run(100.5, |_, _| Some("http:500"));
    assert!((1..=100).all(|id| rig.times(id)[0] == 0.0) && rig.starts.len() < 135, "{}", rig.starts.len());
    let late = calls(&mut rig, 1, &call("a"))[0];
    rig.run(100.5, |_, _| Some("ok"));
    assert_eq!((rig.times(late), rig.scheduler.unfinished()), (vec![100.5], 0));
}

#[test]
fn a_job_that_was_never_tried_does_not_expire_for_other_flows() {
    let mut rig = Rig::new("[target.default]\nmax_outage = '1m'");
    for n in 0..500 {
        calls(&mut rig, 1, &call(n));
    }
    rig.run(600.0, |_, _| Some("http:503"));
    assert!(rig.endings.len() > 50 && rig.endings.iter().all(|(id, ..)| !rig.times(*id).is_empty()));
}

#[test]
fn a_held_flow_expires_its_own_jobs_while_its_host_is_well() {
    let mut rig = Rig::new("[target.default]\nmax_outage = '1m'");
    calls(&mut rig, 100, &call("bad"));
    let outcome = |id: u64, _| Some(if id <= 100 { "http:503" } else { "ok" });
    for second in 1..=62 {
        rig.run(second.into(), outcome);
        calls(&mut rig, 1, &call("good"));
    }
    assert_eq!(rig.endings.iter().filter(|(id, cause, _)| *id <= 100 && *cause == Cause::MaxOutage).count(), 100);
}

#[test]
fn a_flow_that_hangs_keeps_others_from_a_default_limit_for_a_second_only() {
    for (config, start) in [("", Some(1.0)), ("[target.default]\nconcurrency = 32", None)] {
        let mut rig = Rig::new(config);
        calls(&mut rig, 100, &call("hangs"));
        rig.wait(0.5);
        let others = calls(&mut rig, 100, &call("other"));
        rig.run(20.0, |id, _| (id > 100).then_some("ok"));
        assert_eq!((rig.times(others[99]).first().copied(), rig.scheduler.busy(Kind::Http)), (start, 32));
    }
    let mut rig = Rig::new("");
    for n in 0..200 {
        calls(&mut rig, 1, &call(n % 50));
    }
    rig.wait(20.0);
    assert_eq!(rig.scheduler.busy(Kind::Http), 32);
}

#[test]
fn hosts_that_hang_leave_workers_free() {
    for (hosts, each, tenant, is_one_batch) in
        [(200, 40, None, true), (1000, 40, None, false), (5000, 1, Some("wide"), true)]
    {
        let mut rig = Rig::new("");
        for n in 0..hosts {
            calls(&mut rig, each, &json!({"tenant": tenant, "http": {"url": format!("http://host-{n}/")}}));
            if !is_one_batch {
                rig.turn();
            }
        }
        rig.wait(1.0);
        assert!(rig.why(u64::from(hosts * each)).contains("has its share of the http workers"));
        let healthy = calls(&mut rig, 10, &call("well"));
        rig.turn();
        rig.end(healthy[0], "ok");
        assert!(healthy.iter().all(|id| rig.times(*id) == [1.0]));
    }
}

#[test]
fn a_paused_queue_holds_up_no_other_queue_at_a_full_target() {
    let mut rig = Rig::new("[queue.other]\n[target.default]\nconcurrency = 1");
    calls(&mut rig, 3, &call("a"));
    rig.turn();
    let other = calls(&mut rig, 2, &json!({"queue": "other", "http": {"url": "http://shared/b"}}));
    rig.turn();
    rig.scheduler.pause("default", true);
    rig.run(1.0, |_, _| Some("ok"));
    assert_eq!(rig.order(), [1, other[0], other[1]]);
}

#[test]
fn a_party_that_had_its_share_goes_on_once_others_make_room() {
    let other_host = |n| json!({"http": {"url": format!("http://host-{n}/")}});
    for (config, slow, others) in
        [("", 16, vec![call("b"); 16]), ("[workers]\nhttp = 8", 1, (0..6).map(other_host).collect())]
    {
        let mut rig = Rig::new(config);
        calls(&mut rig, slow, &call("a"));
        let others: Vec<_> = others.iter().flat_map(|job| calls(&mut rig, 1, job)).collect();
        rig.turn();
        let next = calls(&mut rig, 1, &call("a"))[0];
        rig.wait(5.5);
        rig.run(10.0, |id, _| others.contains(&id).then_some("ok"));
        assert_eq!(rig.times(next), [6.0], "{config}");
    }
}

#[test]
fn urls_that_hang_do_not_shut_a_tenant_out_of_their_host() {
    let mut rig = Rig::new("");
    for n in 0..64 {
        calls(&mut rig, 1, &call(n));
    }
    rig.wait(0.5);
    let own = calls(&mut rig, 1, &json!({"tenant": "t", "http": {"url": "http://shared/"}}))[0];
    rig.wait(5.0);
    assert_eq!((rig.times(own), rig.scheduler.busy(Kind::Http)), (vec![1.0], 33));
}
