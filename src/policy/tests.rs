use serde_json::{Value, json};

use super::*;
use crate::backoff::{BackoffError, Backoffs, Catalog};
use crate::timer::Tick;

fn spec(keys: Value) -> PolicySpec {
    serde_json::from_value(keys).unwrap()
}

fn policy(keys: Value) -> Policy {
    Policy::compile(&spec(keys), &Catalog::default()).unwrap()
}

fn judge(policy: &Policy, outcome: &str, output: &str, spent: u32, jitter_sample: f64) -> Verdict {
    let outcome = outcome.parse().unwrap();
    let now = Instant::ZERO;
    let failure = Failure {
        outcome: &outcome,
        output: output.as_bytes(),
        spent,
        born: now,
        started: now,
        ended: now,
        previous: Span::ZERO,
        jitter_sample,
        retry_after: None,
        count: true,
    };
    policy.judge(&failure)
}

fn retry(secs: f64, counted: bool) -> Verdict {
    Verdict::Retry(Retry { at: Instant::ZERO + Span::from_secs_f64(secs), counted, note: None })
}

fn longest_waits(policy: &Policy, n: u32) -> Vec<f64> {
    policy.preview(Some(n + 1)).steps[1..].iter().map(|step| step.wait[1].as_secs_f64()).collect()
}

#[test]
fn the_plain_policy_is_the_timer() {
    let plain = policy(json!({"initial_interval": "1s", "max_interval": "1h", "max_total_wait": "1d"}));
    let preview = plain.preview(None);
    let mut timer = plain.timer(Instant::ZERO);
    for step in &preview.steps {
        assert_eq!(timer.next_ready(), Instant::ZERO + step.at[0]);
        assert_eq!(timer.tick(timer.next_ready()), Tick::Ready);
    }
    assert_eq!(timer.tick(timer.next_ready()), Tick::Expired);
    assert_eq!(preview.gives_up, GivesUp::MaxTotalWait);
}

#[test]
fn doubling_stays_at_a_small_cap() {
    for backoff in [Value::Null, json!("exponential")] {
        let waits = longest_waits(
            &policy(json!({"backoff": backoff, "initial_interval": "1ms", "max_interval": "10ms"})),
            2000,
        );
        assert_eq!(waits[..4], [0.001, 0.002, 0.004, 0.008]);
        assert!(waits[4..].iter().all(|wait| *wait == 0.01));
    }
}

#[test]
fn an_uncapped_wait_stays_at_a_hundred_years() {
    for backoff in ["exponential", "exponentialjitter"] {
        let waits = longest_waits(&policy(json!({"backoff": backoff, "sleep": 2})), 2000);
        assert!(waits[40..].iter().all(|wait| *wait == Span::LONGEST.as_secs_f64()));
    }
    assert_eq!(longest_waits(&policy(json!({"backoff": "exponential", "sleep": 0})), 2000)[1999], 0.0);
}

#[test]
fn a_preview_whose_least_waits_never_reach_the_horizon_ends_with_the_longest() {
    let preview = policy(json!({"backoff": "jitter", "sleep": 1, "max_total_wait": 30})).preview(None);
    assert_eq!((preview.steps.len(), preview.gives_up), (30, GivesUp::MaxTotalWait));
}

#[test]
fn initial_interval_is_the_first_wait() {
    let waits = |backoff: &str| longest_waits(&policy(json!({"backoff": backoff, "initial_interval": 2})), 3);
    assert_eq!(waits("exponential"), [2.0, 4.0, 8.0]);
    assert_eq!(waits("Polynomial"), [2.0, 32.0, 162.0]);
    assert_eq!(waits("decorrelated"), [6.0, 18.0, 54.0]);
    assert_eq!(longest_waits(&policy(json!({"initial_interval": "2h"})), 2), [7200.0, 7200.0]);
}

#[test]
fn stop_on_comes_before_rules_and_rules_before_retry_on() {
    let policy = policy(json!({
        "sleep": 5, "max_attempts": 3, "stop_on": ["exit:64-78"], "retry_on": ["exit:2"],
        "on": [
            {"outcome": ["exit:1", "exit:64"], "output": "rate limit", "sleep": "1m", "count": false},
            {"output": "^fatal", "stop": true},
        ],
    }));
    assert_eq!(judge(&policy, "exit:64", "rate limit", 0, 0.0), Verdict::GiveUp(Cause::StopOn));
    assert_eq!(judge(&policy, "exit:1", "a rate limit", 2, 0.0), retry(60.0, false));
    assert_eq!(judge(&policy, "exit:2", "x\nfatal: y", 0, 0.0), Verdict::GiveUp(Cause::StopOn));
    assert_eq!(judge(&policy, "exit:1", "", 0, 0.0), Verdict::GiveUp(Cause::NotRetried));
    assert_eq!(judge(&policy, "exit:2", "", 1, 0.0), retry(5.0, true));
    assert_eq!(judge(&policy, "exit:2", "", 2, 0.0), Verdict::GiveUp(Cause::MaxAttempts));
    assert_eq!(judge(&policy, "lost", "", 0, 0.0), retry(5.0, true));
    assert_eq!(judge(&policy, "interrupted", "", 2, 0.0), retry(0.0, false));
}

#[test]
fn one_attempt_means_at_most_once() {
    let policy = policy(json!({"max_attempts": 1, "on": [{"outcome": "exit", "count": false}]}));
    for outcome in ["interrupted", "lost", "exit:1"] {
        assert_eq!(judge(&policy, outcome, "", 0, 0.0), Verdict::GiveUp(Cause::MaxAttempts));
    }
}

#[test]
fn a_jobs_keys_replace_the_policys() {
    let base = spec(json!({"backoff": "linearjitter", "jrc": 0.5, "sleep": 2, "sleepMax": 9, "max": 4}));
    let overlaid = |job| base.clone().overlaid(spec(job));
    assert_eq!(overlaid(json!({"sleep": 7})), spec(json!({"sleep": 7, "max": 4})));
    assert_eq!(
        overlaid(json!({"initial_interval": 1, "max_attempts": 2, "max_interval": 3})),
        spec(
            json!({"backoff": "linearjitter", "jrc": 0.5, "initial_interval": 1, "max_attempts": 2, "max_interval": 3})
        )
    );
}

#[test]
fn a_key_with_no_effect_is_refused() {
    for (keys, path) in [
        (json!({"jrc": 0.5}), "jrc"),
        (json!({"sleep": 1, "jrc": 0.5}), "jrc"),
        (json!({"sleep": 1, "initial_interval": 1}), "initial_interval"),
        (json!({"backoff": "linear", "sleep": [1, 2]}), "sleep"),
        (json!({"backoff": "exponential", "args": {"bsae": 3}}), "args.bsae"),
        (json!({"max_attempts": 0}), "max_attempts"),
        (json!({"stop_on": ["exit:2", "ok"]}), "stop_on"),
        (json!({"retry_on": "cancelled"}), "retry_on"),
        (json!({"on": [{"outcome": "ok", "output": "error"}]}), "on.0.outcome"),
        (json!({"on": [{"outcome": []}]}), "on.0.outcome"),
        (json!({"on": [{"output": "("}]}), "on.0.output"),
        (json!({"on": [{"outcome": "exit", "stop": true, "sleep": 1}]}), "on.0.stop"),
    ] {
        let problem = Policy::compile(&spec(keys), &Catalog::default()).err().unwrap();
        assert_eq!(problem.path.join("."), path, "{problem}");
    }
}

#[test]
fn nonsense_from_a_custom_backoff_gives_way_to_doubling() {
    for nonsense in [-1.0, f64::NAN, f64::INFINITY] {
        let own = move |_: u32, _: &BackoffBase| -> Result<f64, BackoffError> { Ok(nonsense) };
        let catalog = Catalog::new(Backoffs::new().with("own", own), Vec::new());
        let policy = Policy::compile(&spec(json!({"backoff": "own", "sleep": 3})), &catalog).unwrap();
        let Verdict::Retry(retry) = judge(&policy, "exit:1", "", 2, 0.0) else { panic!("gave up") };
        assert_eq!(retry.at, Instant::ZERO + Span::from_secs(12));
        assert!(retry.note.unwrap().contains("gave way to doubling"));
    }
}
