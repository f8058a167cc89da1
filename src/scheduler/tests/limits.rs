use serde_json::json;

use super::*;

#[test]
fn a_rate_spaces_starts_evenly_and_saves_nothing_up() {
    for config in ["[queue.default]\nrate = '2/s'", "[target.db]\nrate = '2/s'"] {
        let mut rig = Rig::new(config);
        rig.wait(100.0);
        let ids: Vec<_> = (0..4).map(|_| rig.submit(json!({"target": "db"}))).collect();
        rig.run(100.1, |_, _| Some("ok"));
        assert_eq!(rig.waits_for(ids[1]), WaitsFor::Rate);
        rig.run(200.0, |_, _| Some("ok"));
        assert_eq!(rig.starts.iter().map(|(_, secs)| *secs).collect::<Vec<_>>(), [100.0, 100.5, 101.0, 101.5]);
    }
}

#[test]
fn a_blocked_queue_or_target_delays_no_other() {
    let mut rig = Rig::new(
        "[workers]\ncommands = 9\n[queue.narrow]\nconcurrency = 1\n[queue.paused]\n[target.db]\nconcurrency = 1",
    );
    rig.scheduler.pause("paused", true);
    let jobs = [
        json!({"queue": "narrow"}),
        json!({"queue": "narrow"}),
        json!({"queue": "paused"}),
        json!({"target": "db"}),
        json!({"target": "db", "priority": -1}),
        json!({"priority": -2}),
    ];
    let ids = jobs.map(|job| rig.submit(job));
    rig.turn();
    assert_eq!(rig.order().into_iter().collect::<BTreeSet<_>>(), [ids[0], ids[3], ids[5]].into());
    assert_eq!(
        [1, 2, 4].map(|i| rig.waits_for(ids[i])),
        [WaitsFor::Concurrency, WaitsFor::Pause, WaitsFor::Concurrency]
    );
    assert_eq!(rig.scheduler.next_wake(), Instant::NEVER);
}

#[test]
fn a_start_looks_at_a_few_queues_however_many_have_jobs_due() {
    for keys in ["", "concurrency = 1", "rate = '1/m'"] {
        let queues: String = (0..500).map(|n| format!("[queue.q{n}]\n{keys}\n")).collect();
        let mut rig = Rig::new(&format!("[workers]\ncommands = 2\n{queues}"));
        let ids: Vec<_> = (0..1000).map(|n| rig.submit(json!({"queue": format!("q{}", n % 500)}))).collect();
        rig.run(61.0, |_, _| Some("ok"));
        assert_eq!(rig.order(), ids, "{keys}");
        assert!(rig.scheduler.jobs.due.looks.get() < 10 * ids.len(), "{keys}");
    }
}

#[test]
fn queues_share_the_workers_unless_one_has_priority() {
    let order = |config: &str| {
        let mut rig = Rig::new(&format!("[workers]\ncommands = 1\n[queue.late]\n{config}"));
        for queue in ["default", "default", "default", "late", "late"] {
            rig.submit(json!({"queue": queue}));
        }
        rig.run(0.0, |_, _| Some("ok"));
        rig.order()
    };
    assert_eq!((order(""), order("priority = 1")), (vec![1, 4, 2, 5, 3], vec![4, 5, 1, 2, 3]));
}

#[test]
fn a_reload_changes_limits_at_once_and_forgets_no_start() {
    let mut rig = Rig::new("[workers]\ncommands = 9\n[queue.default]\nconcurrency = 1");
    for _ in 0..4 {
        rig.submit(json!({}));
    }
    rig.wait(1.0);
    rig.reload("[workers]\ncommands = 9\n[queue.default]\nconcurrency = 3\nrate = '1/5s'");
    rig.wait(60.0);
    assert_eq!(rig.starts, [(1, 0.0), (2, 5.0), (3, 10.0)]);
}

#[test]
fn idle_targets_are_forgotten() {
    let mut rig = Rig::new("");
    for host in 0..3000 {
        rig.receipt(json!({"http": {"url": format!("http://h{host}/")}, "retry": {"max_attempts": 1}}));
    }
    rig.run(1.0, |id, _| Some(if id % 2 == 0 { "ok" } else { "connect" }));
    rig.wait(1000.0);
    rig.scheduler.assert_empty();
}
