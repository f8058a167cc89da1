use serde_json::json;

use super::*;

#[test]
fn a_job_expires_at_its_horizon_and_is_not_tried_after_it() {
    let mut rig = Rig::new("");
    let id = rig.submit(json!({"retry": {"sleep": [1, 2, 4], "max_total_wait": 5}}));
    rig.run(60.0, |_, _| Some("exit:1"));
    assert_eq!((rig.times(id), rig.endings), (vec![0.0, 1.0, 3.0], vec![(id, Cause::MaxTotalWait, 5.0)]));
}

#[test]
fn doubling_stays_at_its_cap_for_2000_attempts() {
    let mut rig = Rig::new("[policy.default]\ninitial_interval = '1ms'\nmax_interval = '10ms'\nmax_attempts = 2000");
    let id = rig.submit(json!({}));
    rig.run(60.0, |_, _| Some("exit:1"));
    let waits: Vec<_> = rig.times(id).windows(2).map(|pair| ((pair[1] - pair[0]) * 1e3).round()).collect();
    assert_eq!((waits.len(), &waits[..4]), (1999, &[1.0, 2.0, 4.0, 8.0][..]));
    assert!(waits[4..].iter().all(|wait| *wait == 10.0));
}

#[test]
fn jitter_stays_spread_at_the_cap() {
    let mut rig = Rig::new("");
    let ids: Vec<_> = (0..200).map(|_| rig.submit(json!({"retry": {"max_interval": 8, "max_attempts": 10}}))).collect();
    rig.run(100.0, |_, _| Some("exit:1"));
    let waits: Vec<_> = ids.iter().map(|id| rig.times(*id)[9] - rig.times(*id)[8]).collect();
    assert!(waits.iter().all(|wait| (4.0..=8.0).contains(wait)));
    assert!((4..8).all(|second| waits.iter().filter(|wait| **wait as u32 == second).count() > 25));
}

#[test]
fn the_plain_timer_counts_from_the_start_and_a_backoff_from_the_failure() {
    let mut rig =
        Rig::new("[workers]\ncommands = 2\n[policy.timer]\ninitial_interval = 10\n[policy.fixed]\nsleep = 10");
    let ids = ["timer", "fixed"].map(|policy| rig.submit(json!({"policy": policy})));
    rig.wait(4.0);
    for id in ids {
        rig.end(id, "exit:1");
    }
    rig.wait(20.0);
    assert_eq!(ids.map(|id| rig.times(id)), [[0.0, 10.0], [0.0, 14.0]]);
}

#[test]
fn a_held_job_spends_no_event_and_still_meets_its_horizon() {
    let mut rig = Rig::new("[workers]\ncommands = 1");
    let [running, held] = [(); 2].map(|()| rig.submit(json!({"retry": {"max_total_wait": 5}})));
    rig.wait(1.0);
    assert_eq!((rig.waits_for(held), rig.scheduler.next_wake()), (WaitsFor::Worker, at(5.0)));
    rig.wait(9.0);
    rig.end(running, "ok");
    assert_eq!(
        (rig.order(), rig.endings),
        (vec![running], vec![(held, Cause::MaxTotalWait, 5.0), (running, Cause::Ok, 9.0)])
    );
}

#[test]
fn due_jobs_go_by_priority_then_due_time_then_id() {
    let mut rig = Rig::new("[workers]\ncommands = 1");
    let first = rig.submit(json!({}));
    let ids = [(0, 2), (0, 1), (0, 1), (5, 3), (-1, 1)]
        .map(|(priority, delay)| rig.submit(json!({"priority": priority, "delay": delay})));
    rig.wait(4.0);
    rig.run(4.0, |_, _| Some("ok"));
    assert_eq!(rig.order(), [first, ids[3], ids[1], ids[2], ids[0], ids[4]]);
}

#[test]
fn a_clock_step_moves_at_and_nothing_else() {
    for (step, fires_at) in [(86_400, 1.0), (-86_400, 86_500.0)] {
        let mut rig = Rig::new("");
        let delayed = rig.submit(json!({"delay": 10, "retry": {"max_total_wait": 5}}));
        let wall_clock_starts = rig.submit(json!({"at": "2027-01-01T00:01:40Z", "retry": {"max_total_wait": 5}}));
        rig.wait(1.0);
        rig.step_clock(step);
        rig.run(100_000.0, |_, _| Some("ok"));
        assert_eq!((rig.times(delayed), rig.times(wall_clock_starts)), (vec![10.0], vec![fires_at]));
    }
}

#[test]
fn a_reload_takes_over_at_the_next_failure_and_a_removed_policy_goes_on() {
    let mut rig = Rig::new("[policy.a]\nsleep = 10\n[policy.b]\nsleep = 10");
    let ids = ["a", "b"].map(|policy| rig.submit(json!({"policy": policy})));
    rig.run(5.0, |_, _| Some("exit:1"));
    rig.reload("[policy.a]\nsleep = 3");
    rig.run(20.0, |_, _| Some("exit:1"));
    assert_eq!(ids.map(|id| rig.times(id)), [vec![0.0, 10.0, 13.0, 16.0, 19.0], vec![0.0, 10.0, 20.0]]);
}

#[test]
fn an_attempt_that_is_given_back_costs_nothing() {
    let mut rig = Rig::new("");
    let id = JobId(rig.submit(json!({"retry": {"max_attempts": 1}})));
    rig.turn();
    rig.scheduler.withdraw(id, rig.now);
    rig.turn();
    assert_eq!((rig.scheduler.state(id), rig.scheduler.attempts(id)), (Some(State::Running), 1));
}

#[test]
fn a_task_is_ticked_only_by_a_lease_and_is_lost_when_that_runs_out() {
    let mut rig = Rig::new("");
    let id = rig.receipt(json!({"task": 1, "retry": {"max_attempts": 1}})).id;
    rig.wait(100.0);
    assert_eq!((rig.scheduler.attempts(id), rig.scheduler.next_wake()), (0, Instant::NEVER));
    rig.scheduler.lease("default", 5, Span::from_secs(10), rig.now);
    rig.wait(105.0);
    rig.scheduler.heartbeat(id, None, rig.now);
    rig.scheduler.woke(Span::from_secs(50));
    rig.wait(1000.0);
    assert_eq!(rig.endings, [(id.0, Cause::MaxAttempts, 165.0)]);
}

#[test]
fn jobs_that_wait_to_expire_delay_no_other_and_never_start() {
    let mut rig = Rig::new("[queue.stale]");
    rig.scheduler.pause("stale", true);
    for _ in 0..3 * BUDGET {
        rig.submit(json!({"queue": "stale", "retry": {"max_total_wait": 1}}));
    }
    let other = rig.submit(json!({"delay": 2}));
    rig.turn();
    rig.scheduler.is_store_behind = true;
    rig.wait(1.5);
    rig.scheduler.pause("stale", false);
    rig.wait(3.0);
    assert_eq!(rig.starts, [(other, 2.0)]);
    rig.scheduler.is_store_behind = false;
    rig.end(other, "ok");
    rig.scheduler.assert_empty();
}

#[test]
fn jobs_expire_no_faster_than_the_store_takes_their_ends() {
    let mut rig = Rig::new("");
    rig.scheduler.pause("default", true);
    for _ in 0..3 * BUDGET {
        rig.submit(json!({"retry": {"max_total_wait": 1}}));
    }
    rig.turn();
    rig.scheduler.is_store_behind = true;
    rig.wait(2.0);
    assert_eq!(rig.endings.len(), BUDGET as usize);
    rig.scheduler.is_store_behind = false;
    rig.turn();
    rig.scheduler.assert_empty();
}
