//! `kill -9`, and what the next daemon makes of it.

use serde_json::json;

use super::{LINGER, make_setsid, pids, shell};
use crate::support::{Reply, Site, Web, is_alive, outcomes, until};

#[test]
fn a_job_that_takes_the_daemon_down_runs_out_of_attempts() {
    let site = Site::new("");
    let mut daemon = site.serve();
    let id = site.link().submit(shell(&format!("echo $$ >> pids; {LINGER}"), json!({"sleep": 0, "max_attempts": 3})));
    for starts in 1..=3 {
        pids(&site, "pids", starts);
        daemon.kill();
        daemon = site.serve();
    }
    let job = site.wait(id);
    assert_eq!(outcomes(&job), ["lost"; 3]);
    assert_eq!([&job["state"], &job["cause"]], ["failed", "max_attempts"]);
    assert_eq!(pids(&site, "pids", 3).into_iter().map(is_alive).collect::<Vec<_>>(), [false; 3]);
}

#[test]
fn a_lost_attempt_is_ended_before_the_next_and_a_second_daemon_is_refused() {
    let site = Site::new("");
    let daemon = site.serve();
    make_setsid(&site);
    let script = format!(
        "if [ $RETRYD_ATTEMPT = 2 ]; then for pid in $(cat pids); do [ ! -e /proc/$pid/cwd ] || exit 99; done; exit; fi
        echo before the crash
        (./setsid sh -c 'trap \"sleep 0.2; exit\" TERM; echo $$ >> pids; {LINGER}' > /dev/null 2>&1 &)
        echo $$ >> pids; {LINGER}"
    );
    let id = site.link().submit(shell(&script, json!({"sleep": 0, "max_attempts": 2})));
    let old = pids(&site, "pids", 2);
    until("its output is kept", || !site.run(&["logs", "1"]).ok().is_empty());

    let refusal = site.run(&["serve", "--socket", "other"]).fails(1);
    assert!(refusal.contains("another daemon") && refusal.contains("state"), "{refusal}");
    daemon.kill();
    assert!(old.iter().copied().all(is_alive));

    let _daemon = site.serve();
    assert_eq!(outcomes(&site.wait(id)), ["lost", "ok"]);
    assert_eq!(site.run(&["logs", "--attempt", "1", "1"]).ok(), "before the crash\n");
}

#[test]
fn a_crash_changes_nothing_about_a_waiting_job() {
    let site = Site::new("");
    let daemon = site.serve();
    let id = site.link().submit(shell(
        "exit 3",
        json!({"backoff": "jitter", "sleep": "9h", "jrc": 0.5, "max_total_wait": "1d", "max": 7}),
    ));
    let before = site.when(id, |job| outcomes(job) == ["exit:3"]);
    daemon.kill();
    let _daemon = site.serve();
    let after = site.show(id);
    for key in ["state", "attempts", "next_at", "expires_at", "spent", "max_attempts"] {
        assert!(!before[key].is_null() && before[key] == after[key], "{key}: {before} became {after}");
    }
}

#[test]
#[ignore = "needs curl"]
fn curl_fetches_a_file_from_a_server_that_starts_after_a_crash() {
    let site = Site::new("");
    let web = Web::down();
    let daemon = site.serve();
    let url = web.url("/file");
    let id = site.submit(&["--sleep", "50ms", "--max", "0", "--", "curl", "--fail", "-sS", "-o", "got", &url]);
    let before = site.when(id, |job| outcomes(job).starts_with(&["exit:7"; 3]));
    daemon.kill();
    let _daemon = site.serve();
    let last = |job: &serde_json::Value| job["attempts"].as_array().unwrap().last().unwrap()["n"].as_u64().unwrap();
    let at_restart = last(&site.show(id));
    site.when(id, |job| last(job) > at_restart + 1);
    web.start(|_| Reply::new(200).body("the file"));

    let job = site.wait(id);
    assert_eq!((site.read("got"), web.calls().len()), ("the file".to_owned(), 1));
    assert_eq!(job["attempts"].as_array().unwrap()[..3], before["attempts"].as_array().unwrap()[..3]);
    let story = outcomes(&job);
    assert!(
        matches!(
            story.iter().filter(|outcome| **outcome != "exit:7").collect::<Vec<_>>()[..],
            [&"ok"] | [&"lost", &"ok"]
        ),
        "{job}"
    );
    let shown = site.run(&["show", "1"]).ok();
    assert!(shown.contains("attempt 1  exit:7") && shown.contains("curl: (7)"), "{shown}");
    assert!(shown.starts_with("job 1 succeeded") && shown.contains(&format!("attempt {}  ok", last(&job))), "{shown}");
}
