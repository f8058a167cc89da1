use serde_json::json;

use super::*;
use crate::protocol::GateState::{self, Holding, Open, Recovering};

fn calls(config: &str, count: u32) -> Rig {
    let mut rig = Rig::new(&format!("[target.default]\nconcurrency = 4\n{config}"));
    for _ in 0..count {
        rig.receipt(json!({"http": {"url": "http://down/"}}));
    }
    rig
}

fn states(rig: &Rig) -> Vec<GateState> {
    rig.events
        .iter()
        .filter_map(|events| if let SchedulerEvent::Gate { state, .. } = events { Some(*state) } else { None })
        .collect()
}

fn probes(rig: &Rig) -> Vec<(u64, f64)> {
    rig.starts.iter().copied().filter(|(_, secs)| *secs > 0.0).collect()
}

#[test]
fn probes_wait_an_eighth_of_the_outage_and_take_new_jobs_as_well_as_old() {
    let mut rig = calls("", 100);
    rig.run(400.0, |_, _| Some("http:503"));
    let probes = probes(&rig);
    assert_eq!((rig.starts.len() - probes.len(), &probes[..2]), (23, &[(100, 1.0), (1, 2.0)][..]));
    for pair in probes.windows(2) {
        let [(_, earlier), (_, later)] = *pair else { unreachable!() };
        assert!((later - earlier - (earlier / 8.0).clamp(1.0, 30.0)).abs() < 0.001, "{pair:?}");
    }
    assert_eq!(probes.iter().map(|(id, _)| id).collect::<BTreeSet<_>>().len(), probes.len());
    assert_eq!((states(&rig), rig.waits_for(50)), (vec![Holding], WaitsFor::Gate));
    rig.run(430.0, |_, _| Some("ok"));
    assert_eq!((states(&rig), rig.scheduler.unfinished()), (vec![Holding, Recovering, Open], 0));
}

#[test]
fn a_held_host_delays_no_other() {
    let mut rig = calls("", 200);
    rig.run(0.5, |_, _| Some("http:503"));
    let healthy = rig.receipt(json!({"http": {"url": "http://up/"}})).id.0;
    rig.turn();
    assert_eq!((states(&rig), rig.times(healthy)), (vec![Holding], vec![0.5]));
}

#[test]
fn one_stray_answer_costs_a_few_calls() {
    let mut rig = calls("", 100);
    rig.run(100.0, |_, _| Some("http:503"));
    let before = rig.starts.len();
    let mut stray = Some("http:404");
    rig.run(115.0, |_, _| stray.take().or(Some("http:503")));
    assert_eq!(states(&rig), [Holding, Recovering, Holding]);
    assert!(
        rig.starts.len() - before <= 8
            && rig.scheduler.status(rig.now).targets[0].since == Some(EPOCH.parse().unwrap())
    );
}

#[test]
fn retry_after_holds_off_the_probe_for_up_to_five_minutes() {
    let mut rig = calls("", 30);
    rig.run(0.0, |_, _| Some("http:503"));
    rig.wait(1.0);
    rig.scheduler.report(
        JobId(30),
        Report { retry_after: Some(Span::from_secs(3600)), ..Report::new("http:429".parse().unwrap()) },
        rig.now,
    );
    rig.run(4000.0, |_, _| Some("ok"));
    assert_eq!((probes(&rig)[1].1, rig.times(30)), (301.0, vec![1.0, 3601.0]));
}

#[test]
fn an_operator_can_probe_now_with_any_job() {
    let mut rig = calls("", 30);
    rig.run(100.0, |_, _| Some("connect"));
    assert!(rig.scheduler.probe("DOWN:80", rig.now) && !rig.scheduler.probe("other:80", rig.now));
    rig.run(101.0, |_, _| Some("connect"));
    rig.scheduler.hurry(JobId(5), rig.now);
    rig.turn();
    assert_eq!((rig.starts[rig.starts.len() - 2].1, rig.starts[rig.starts.len() - 1]), (100.0, (5, 101.0)));
}

#[test]
fn an_outage_expires_each_job_that_it_has_held_for_max_outage() {
    let mut rig = calls("max_outage = '1h'", 100);
    rig.run(600.0, |_, _| Some("connect"));
    let late: Vec<_> = (0..100).map(|_| rig.receipt(json!({"http": {"url": "http://down/"}})).id.0).collect();
    rig.run(10_000.0, |_, _| Some("connect"));
    assert_eq!(rig.endings.len(), 200);
    for (id, cause, secs) in rig.endings {
        assert!(
            cause == Cause::MaxOutage
                && (0.0..5.0).contains(&(secs - if late.contains(&id) { 4200.0 } else { 3600.0 })),
            "{id} {secs}"
        );
    }
}

#[test]
fn only_failures_that_speak_of_the_target_count() {
    for (config, outcome) in [
        ("", "http:404"),
        ("", "lost"),
        ("gate = false", "connect"),
        ("learn = false", "http:429"),
        ("down_on = 'connect'", "http:503"),
    ] {
        let mut rig = calls(config, 100);
        rig.run(0.0, |_, _| Some(outcome));
        assert_eq!((states(&rig), rig.starts.len()), (vec![], 100), "{outcome}");
    }
    let signs = ["connect", "tls", "timeout", "http:502", "http:522", "http:529"].map(|outcome| ("", outcome));
    for (config, outcome) in signs.into_iter().chain([("down_on = 'http:408'", "http:408")]) {
        let mut rig = calls(config, 100);
        rig.run(0.0, |_, _| Some(outcome));
        assert_eq!((states(&rig), rig.starts.len()), (vec![Holding], 23), "{outcome}");
    }
    let mut rig = Rig::new("");
    for _ in 0..30 {
        rig.submit(json!({"target": "db"}));
    }
    rig.run(0.0, |_, _| Some("exit:1"));
    assert_eq!(states(&rig), [Holding]);
}

#[test]
fn a_restart_during_recovery_goes_on_recovering_and_expires_nothing() {
    let config = "max_outage = '1m'";
    let mut first = calls(config, 100);
    first.run(0.0, |_, _| Some("connect"));
    first.wait(1.0);
    first.scheduler.report(JobId(100), Report::new("ok".parse().unwrap()), first.now);
    let states = first.scheduler.take_changes().into_iter();
    let states = states.filter_map(|change| if let Change::StateSet(stored) = change { Some(stored) } else { None });

    let mut second = calls(config, 100);
    second.now = at(120.0);
    for stored in states {
        second.scheduler.restore_state(stored, second.now);
    }
    second.turn();
    assert_eq!((second.scheduler.status(second.now).targets[0].state, second.starts.len()), (Recovering, 2));
    second.run(121.0, |_, _| Some("ok"));
    assert_eq!(second.endings.iter().filter(|(_, cause, _)| *cause == Cause::Ok).count(), 100);
}

#[test]
fn a_job_in_its_backoff_tells_of_the_gate_too() {
    let mut rig = calls("", 30);
    rig.run(0.0, |_, _| Some("connect"));
    let (waits_for, why) = rig.scheduler.why(JobId(1), rig.now).unwrap();
    assert!(waits_for == WaitsFor::Backoff && why.contains("; besides, the gate of down:80 is holding"), "{why}");
}

#[test]
fn an_outage_expires_nothing_until_a_fresh_probe_has_failed() {
    for (outcome, cause) in [("ok", Cause::Ok), ("connect", Cause::MaxOutage)] {
        let mut rig = calls("max_outage = '1m'", 30);
        rig.run(0.0, |_, _| Some("connect"));
        rig.scheduler.pause("default", true);
        rig.wait(600.0);
        assert_eq!(rig.endings, []);
        rig.scheduler.pause("default", false);
        rig.run(610.0, |_, _| Some(outcome));
        assert_eq!(rig.endings.iter().filter(|ending| ending.1 == cause).count(), 30);
    }
}

#[test]
fn a_target_that_puts_off_every_first_call_still_gets_its_jobs() {
    let mut rig = calls("", 200);
    for second in 0..60 {
        rig.wait(second.into());
        while let Some((id, _)) = rig.scheduler.grants().pop() {
            let postpone_probe =
                Report { retry_after: Some(Span::from_secs(1)), ..Report::new("http:429".parse().unwrap()) };
            rig.scheduler.report(
                id,
                if rig.scheduler.attempts(id) == 1 { postpone_probe } else { Report::new(Outcome::Ok) },
                rig.now,
            );
            rig.turn();
        }
    }
    assert!(!rig.endings.is_empty());
}

#[test]
fn jobs_outlast_an_outage_no_faster_than_the_store_takes_their_ends() {
    let mut rig = Rig::new("[target.db]\nmax_outage = '1m'");
    for _ in 0..3 * BUDGET {
        rig.submit(json!({"target": "db"}));
    }
    rig.run(30.0, |_, _| Some("exit:1"));
    rig.scheduler.is_store_behind = true;
    rig.run(600.0, |_, _| Some("exit:1"));
    assert_eq!(rig.endings.len(), BUDGET as usize);
    rig.scheduler.is_store_behind = false;
    rig.run(3600.0, |_, _| Some("exit:1"));
    assert_eq!(rig.endings.iter().filter(|(_, cause, _)| *cause == Cause::MaxOutage).count(), 3 * BUDGET as usize);
}
