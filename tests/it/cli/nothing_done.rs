//! An exit status of 0 does not hide that nothing was done.

use serde_json::json;

use crate::support::Site;

#[test]
fn waiting_for_a_name_that_no_job_has_fails() {
    let site = Site::new("");
    let _daemon = site.serve();
    site.submit(&["--name", "upload", "true"]);
    assert!(site.run(&["wait", "--name", "typo"]).fails(1).contains("no job matches"));
    site.run(&["wait", "--name", "upload"]).ok();
}

#[test]
fn jobs_that_are_named_must_be_found_but_a_filter_may_find_none() {
    let site = Site::new("[queue.mail]");
    let _daemon = site.serve();
    for verb in ["wait", "cancel", "retry", "remove"] {
        for filter in ["--name", "--target"] {
            assert!(site.run(&[verb, filter, "typo"]).fails(1).contains("--allow-empty"), "{verb} {filter}");
            site.run(&[verb, "--json", filter, "typo"]).fails(1);
            site.run(&[verb, "--allow-empty", filter, "typo"]).ok();
        }
        site.run(&[verb, "--queue", "mail"]).ok();
        site.run(&[verb, "--since", "1h"]).ok();
    }
}

#[test]
fn a_filter_on_an_unknown_queue_is_refused() {
    let site = Site::new("[queue.mail]");
    let _daemon = site.serve();
    for verb in ["list", "wait", "cancel", "retry", "remove"] {
        assert!(site.run(&[verb, "--queue", "mial"]).fails(1).contains("did you mean 'mail'"), "{verb}");
    }
    // The jobs of a queue that has left the config can still be found.
    site.submit(&["--wait", "--queue", "mail", "true"]);
    site.write("retryd.toml", "");
    site.run(&["reload"]).ok();
    assert_eq!(site.run(&["remove", "--queue", "mail"]).ok(), "removed 1 job\n");
}

#[test]
fn a_cancel_or_retry_that_changes_nothing_fails() {
    let site = Site::new("");
    let _daemon = site.serve();
    let id = site.submit(&["--wait", "true"]).to_string();
    assert!(site.run(&["cancel", &id]).fails(1).contains("already final"));
    site.run(&["cancel", "--allow-empty", &id]).ok();
    site.run(&["cancel", "--cause", "max_attempts"]).fails(2);

    site.wait(site.submit(&["--unique", "k", "-n", "1", "false"]));
    site.submit(&["--unique", "k", "--task", "1"]);
    assert!(site.run(&["retry", "--state", "failed"]).fails(1).contains("holds its unique key"));
}

#[test]
fn an_empty_list_of_jobs_fails() {
    let site = Site::new("");
    let _daemon = site.serve();
    site.write("jobs", "\n \n");
    for args in [&["--each", "true"][..], &["--each", "--wait", "true"], &["--from", "jobs"]] {
        assert!(site.run(&[&["submit"], args].concat()).fails(1).contains("nothing was queued"));
        assert_eq!(site.run(&[&["submit", "--allow-empty"], args].concat()).ok(), "");
    }
}

#[test]
fn a_job_that_is_being_cancelled_is_marked_and_a_second_cancel_says_so() {
    let site = Site::new("");
    let _daemon = site.serve();
    site.submit(&["--name", "t", "--task", "1"]);
    site.link().ok(json!({"request": "lease", "queue": "default", "duration": 600}));
    assert_eq!(site.show(1)["cancelling"], json!(null));
    assert_eq!(site.run(&["cancel", "1"]).ok(), "cancelled 1 job\n");
    for args in [&["cancel", "1"][..], &["cancel", "--name", "t"], &["cancel", "--dry-run", "1"]] {
        let again = site.run(args);
        assert!(again.stdout.ends_with(" 0 jobs\n"), "{again:?}");
        assert!(again.fails(0).contains("job 1 is already being cancelled"), "{args:?}");
    }
    assert_eq!(site.show(1)["cancelling"], true);
    assert!(site.run(&["show", "1"]).ok().contains("being cancelled"));
    assert!(site.run(&["list"]).ok().contains("cancelling"));
}

#[test]
fn remove_says_how_many_unfinished_jobs_it_has_left() {
    let site = Site::new("");
    let _daemon = site.serve();
    site.wait(site.submit(&["--name", "z", "true"]));
    site.submit(&["--name", "z", "--delay", "1h", "true"]);
    assert_eq!(site.run(&["remove", "--dry-run", "--name", "z", "--state", "succeeded"]).fails(0), "");
    let removed = site.run(&["remove", "--name", "z"]);
    assert!(removed.stderr.contains("leaves 1 unfinished job"), "{removed:?}");
    assert_eq!(removed.ok(), "removed 1 job\n");
}
