//! Many queues, many jobs and large requests cost no more than they need.

use std::io::Write;

use serde_json::json;

use crate::support::Site;

#[test]
fn the_metrics_of_many_queues_take_little_more_memory_than_their_text() {
    let site = Site::on_its_own(&(0..3000).map(|n| format!("[queue.q{n}]\n")).collect::<String>());
    let daemon = site.serve();
    let mut link = site.link();
    link.submit(json!({"task": 1, "queue": "q2999"}));
    let reply = link.ok(json!({"request": "metrics"}));
    assert!(reply["text"].as_str().unwrap().contains("\nretryd_submitted_total{queue=\"q2999\"} 1\n"));
    assert!(daemon.peak_data() < 70 << 10);
}

#[test]
fn a_huge_tree_is_refused_before_it_is_built() {
    let site = Site::on_its_own("");
    let daemon = site.serve();
    let mut link = site.link();
    let tree = format!("[{}1]", r#"{"":1},"#.repeat(300_000));
    for keys in
        [r#""stdin":TREE"#, r#""params":{"a":TREE}"#, r#""env":{"A":TREE}"#, r#""command":TREE"#, r#""after":TREE"#]
    {
        let line = format!("{{\"request\":\"submit\",\"job\":{{{}}}}}\n", keys.replace("TREE", &tree));
        link.0.get_mut().write_all(line.as_bytes()).unwrap();
        assert_eq!(link.read()["ok"], false, "{keys}");
    }
    assert!(daemon.peak_data() < 80 << 10);
}

#[test]
fn a_json_body_is_limited_only_by_its_size() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    let id = link.submit(json!({"http": {"url": "http://127.0.0.1:1/", "body": vec![1; 70_000]}, "delay": "1d"}));
    let set = json!({"http": {"body": vec![2; 70_000]}});
    assert_eq!(link.ok(json!({"request": "update", "ids": [id], "set": set}))["count"], 1);
}

#[test]
fn a_wait_whose_time_runs_out_while_it_lists_still_gives_the_right_answer() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    let ids = link.submit_all(vec![json!({"task": 1}); 600]);
    link.ok(json!({"request": "cancel", "ids": ids[..599]}));
    let wait = || site.run(&["wait", "--timeout", "0", "--queue", "default", "--json"]);
    let late = wait();
    assert!(late.status.code() == Some(124) && late.stderr.contains("job 600 is still unfinished"), "{}", late.stderr);
    assert!(late.stdout.lines().count() < 599);
    link.ok(json!({"request": "cancel", "ids": [600]}));
    let done = wait();
    assert!(done.status.code() != Some(124) && done.stdout.lines().count() == 600, "{}", done.stderr);
}

#[test]
fn no_list_or_map_of_a_request_is_built_past_its_limit() {
    let site = Site::on_its_own("");
    let daemon = site.serve();
    let mut link = site.link();
    let list = |item: &str, count: usize| format!("[{}]", vec![item; count].join(","));
    let tree = list(r#"{"":1}"#, 200_000);
    let map = format!("{{{}}}", Vec::from_iter((0..100_000).map(|n| format!(r#""{n}":{{"":1}}"#))).join(","));
    let job = |keys: String| format!(r#""submit","job":{{{keys}}}"#);
    let rules = format!(r#"{{"retry":{{"on":{}}}}}"#, list("{}", 60_000));
    for (request, told) in [
        (job(format!(r#""retry":{{"on":{}}}"#, list("{}", 500_000))), "job.retry is limited"),
        (job(format!(r#""retry":{{"sleep":{}}}"#, list("1", 500_000))), "job.retry is limited"),
        (job(format!(r#""retry":{{"args":{{"a":{tree}}}}}"#)), "job.retry is limited"),
        (job(format!(r#""task":1,"retry":{{"on":[{{"output":"{}"}}]}}"#, "a|".repeat(500_000))), "16 KiB"),
        (job(format!(r#""command":{}"#, list(r#""a""#, 600_000))), "job.command is limited"),
        (job(format!(r#""params":{map}"#)), "job.params is limited"),
        (job(format!(r#""delay":{tree}"#)), "job.delay is limited"),
        (format!(r#""submit","jobs":[{{}},{{"env":{map}}}]"#), "jobs.1.env is limited"),
        (format!(r#""submit","jobs":{}"#, list(&rules, 10)), "500000 objects"),
        (format!(r#""count","filter":{{"outcome":{}}}"#, list(r#""tls""#, 1001)), "1000 outcomes"),
        (format!(r#""update","ids":[1],"set":{map}"#), "set is limited"),
        (format!(r#""put_queue","queue":"a","result":{tree}"#), "result is limited"),
        (format!(r#""put_schedule","name":"a","schedule":{{"task":{tree}}}"#), "schedule is limited"),
    ] {
        link.0.get_mut().write_all(format!("{{\"request\":{request}}}\n").as_bytes()).unwrap();
        let error = link.read()["error"].take();
        assert!(error["code"] == "limit" && error["message"].as_str().unwrap().contains(told), "{told}: {error}");
    }
    assert!(daemon.peak_data() < 50 << 10);
}

#[test]
fn a_task_a_result_and_a_long_command_may_have_many_values() {
    let site = Site::new("[queue.held]");
    let _daemon = site.serve();
    let mut link = site.link();
    let many = vec![1; 100_000];
    link.ok(json!({"request": "pause", "queue": "held"}));
    let ids = link.submit_all([json!({"task": many}), json!({"command": vec!["a"; 200_000], "queue": "held"})]);
    let lease = link.ok(json!({"request": "lease", "queue": "default"}))["leases"][0]["lease"].take();
    link.ok(json!({"request": "finish", "lease": lease, "outcome": "ok", "result": many}));
    assert_eq!(link.show(ids[0])["result"], json!(many));
}

#[test]
fn jobs_that_each_have_their_own_retry_keep_it_and_no_policy_in_memory() {
    let site = Site::on_its_own("");
    let daemon = site.serve();
    let mut link = site.link();
    let job = |n: u64| json!({"task": 1, "retry": {"max_attempts": n, "on": [{"output": r"\w+ busy"}]}});
    let mut submit = |batches: std::ops::Range<u64>| {
        for batch in batches {
            link.submit_all((1..=200).map(|n| job(batch * 200 + n)));
        }
        daemon.figure("RssAnon")
    };
    let before = submit(0..10);
    // With a compiled rule each, these 4,000 would take 80 MB.
    assert!(submit(10..30) < before + (12 << 10));
    for id in [1, 1025, 2049, 1, 6000] {
        assert_eq!(link.show(id)["max_attempts"], id);
    }
}

#[test]
fn queues_that_are_made_one_by_one_share_their_memory_and_outlast_restarts() {
    let site = Site::on_its_own("");
    let daemon = site.serve();
    let mut link = site.link();
    for batch in 0..10 {
        for n in 0..200 {
            link.send(&json!({"request": "put_queue", "queue": format!("q{batch}-{n}"), "concurrency": 2}));
        }
        assert!((0..200).all(|_| link.read()["ok"] == true));
    }
    assert!(daemon.peak_data() < 50 << 10);
    // The second change is stored on top of the first, which the reload has stored with all others.
    link.ok(json!({"request": "reload"}));
    link.ok(json!({"request": "put_queue", "queue": "q0-0", "concurrency": 3}));
    link.ok(json!({"request": "delete_queue", "queue": "q0-1"}));
    daemon.stop();
    for _ in 0..2 {
        let daemon = site.serve();
        let queues = site.link().status()["queues"].take();
        assert_eq!(queues.as_array().unwrap().len(), 2000);
        assert_eq!([&queues[1]["concurrency"], &queues[2]["name"]], [&json!(3), &json!("q0-10")]);
        daemon.stop();
    }
}

#[test]
fn a_lease_that_does_not_wait_finds_a_task_behind_thousands_that_are_held() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    link.ok(json!({"request": "pause", "tenant": "paused"}));
    link.submit_all((0..10_000).map(|n| json!({"task": 1, "tenant": "paused", "target": format!("t{n}")})));
    let id = link.submit(json!({"task": 1, "priority": -1}));
    assert_eq!(link.ok(json!({"request": "lease", "queue": "default"}))["leases"][0]["id"], id);
}
