//! An exit status of 0 does not hide that nothing was done.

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
