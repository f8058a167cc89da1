//! No item of `--each` and no line of `--from` is lost on its way to a job.

use serde_json::json;

use super::{listed, sh, submitted};
use crate::support::{Ran, Site};

fn each(site: &Site, args: &[&str], items: &str) -> Ran {
    Ran::of(site.command(&["submit", "--each"]).args(args), items.as_bytes())
}

/// What the job for the one item `it` prints.
#[track_caller]
fn printed(site: &Site, args: &[&str]) -> String {
    let id = each(site, &[&["--wait", "-n", "1"], args].concat(), "it\n").ok();
    site.run(&["logs", id.trim()]).ok()
}

#[test]
fn a_shell_script_gets_the_item_as_its_first_argument() {
    let site = Site::new("");
    site.write("it/file", "");
    let _daemon = site.serve();
    let script = r#"printf '%s of %s' "$1" $#"#;
    site.write("s.sh", script);
    for args in [
        &["--env", "X={}", "--shell", script][..],
        &["--cwd", "{}", "--shell", script],
        &["--name", "{}", "--shell", script],
        &["--shell", script],
        &["--shell", script, "{}"],
        &["--env", "X={}", "--", "sh", "s.sh"],
        &["--", "sh", "-c", script],
        &["--", "sh", "-c", script, "{}"],
        &["--", "sh", "-c", script, "label"],
        &["--env", "X={}", "--", "env", "sh", "-ec", script],
    ] {
        assert_eq!(printed(&site, args), "it of 1", "{args:?}");
    }
    // A script's own arguments keep their places, and so does the `$0` that xargs would give.
    assert_eq!(printed(&site, &["--env", "X={}", "--shell", r#"echo "$@" $X"#, "own"]), "own it it\n");
    assert_eq!(printed(&site, &["--", "sh", "-c", "echo $0"]), "it\n");
    assert!(each(&site, &["--env", "X={}", "--", "flock", "lock", "-c", script], "it\n").fails(1).contains("--shell"));
}

#[test]
fn braces_in_the_callers_surroundings_are_no_placeholder() {
    let site = Site::new("");
    site.write("a{}b/sub/file", "");
    let _daemon = site.serve();
    let submit = "echo it | JSON='{}' retryd submit --each --delay 1h";
    for flags in ["--keep-env", "--env JSON", "--env JSON --cwd sub"] {
        sh(&site, &format!("cd 'a{{}}b' && {submit} {flags} -- echo")).ok();
    }
    let jobs = submitted(&site);
    assert_eq!(jobs.len(), 3);
    for job in jobs {
        assert_eq!(json!([job["command"], job["env"]["JSON"]]), json!([["echo", "it"], "{}"]));
        assert!(job["cwd"].as_str().unwrap().contains("a{}b"), "{job}");
    }
}

#[test]
fn an_absolute_item_is_the_whole_directory() {
    let site = Site::new("");
    let _daemon = site.serve();
    each(&site, &["--delay", "1h", "--cwd", "{}", "--", "make"], "/srv/a\nb\n").ok();
    let jobs = submitted(&site);
    assert_eq!(json!([jobs[0]["cwd"], jobs[1]["cwd"]]), json!(["/srv/a", site.path("b")]));
}

#[test]
fn one_unique_key_for_many_jobs_is_refused() {
    let site = Site::new("");
    let _daemon = site.serve();
    assert!(each(&site, &["--unique", "k", "--", "echo"], "a\nb\nc\n").fails(2).contains("{}"));
    site.write("jobs", "{\"task\":1}\n{\"task\":2,\"unique\":\"own\"}\n{\"task\":3}\n");
    assert!(site.run(&["submit", "--from", "jobs", "--unique", "k"]).fails(1).contains("line 3"));
    assert_eq!(listed(&site, &[]).len(), 0);
}

#[test]
fn items_that_got_no_job_of_their_own_are_reported() {
    let site = Site::new("[template.t]\ntask = '{x}'\nparams = { x = '.*' }\nunique = 'one'");
    let _daemon = site.serve();
    let repeated = each(&site, &["--unique", "{}", "--task", "\"{}\""], "a\nb\na\n");
    assert!(repeated.stderr.contains("1 of 3"), "{}", repeated.stderr);
    assert_eq!(repeated.ok(), "1\n2\n1\n");

    let said = each(&site, &["--template", "t", "x={}"], "a\nb\nc\n").fails(1);
    assert!(said.contains("line 2") && said.contains("unique"), "{said}");
}

#[test]
fn flags_for_commands_reach_the_commands_and_templates_of_a_file() {
    let site = Site::new("[template.t]\ncommand = ['true']");
    let _daemon = site.serve();
    let submit = ["submit", "--from", "jobs", "--delay", "1h", "--env", "A=1", "--cwd", "/srv"];
    site.write("jobs", "{\"task\":1}\n");
    assert!(site.run(&submit).fails(1).contains("no effect"));
    site.write("jobs", "{\"task\":1}\n{\"command\":[\"true\"]}\n{\"template\":\"t\"}\n");
    site.run(&submit).ok();
    let given: Vec<_> = submitted(&site).iter().map(|job| json!([job["env"]["A"], job["cwd"]])).collect();
    assert_eq!(given, [json!([null, null]), json!(["1", "/srv"]), json!(["1", "/srv"])]);
}

#[test]
fn a_key_that_a_line_gives_twice_is_refused() {
    let site = Site::new("");
    let _daemon = site.serve();
    for line in [
        r#"{"command":["true"],"env":{"A":"1","A":"2"}}"#,
        r#"{"http":{"url":"http://127.0.0.1:1/","headers":{"A":"1","A":"2"}}}"#,
    ] {
        site.write("jobs", line);
        assert!(site.run(&["submit", "--dry-run", "--from", "jobs"]).fails(1).contains("twice"), "{line}");
    }
}

#[test]
fn literal_braces_come_through_a_variable_that_is_passed_on() {
    let site = Site::new("");
    let _daemon = site.serve();
    sh(&site, r#"echo it | B='{}' retryd submit --wait --each --env B --shell 'echo "$B" "$1"'"#).ok();
    assert_eq!(site.run(&["logs", "1"]).ok(), "{} it\n");
}

#[test]
fn a_flag_of_retryd_among_a_scripts_arguments_needs_two_dashes_before_it() {
    let site = Site::new("");
    let _daemon = site.serve();
    let script = r#"echo "$@""#;
    for flag in ["--umask", "--timeout=1s", "--socket", "--wait"] {
        let said = each(&site, &["--shell", script, "x", flag, "077"], "it\n").fails(2);
        assert!(said.contains("put -- before"), "{said}");
    }
    site.run(&["run", "--shell", script, "x", "--live"]).fails(2);
    assert_eq!(printed(&site, &["--shell", script, "--", "x", "--umask", "077"]), "x --umask 077 it\n");
    assert_eq!(printed(&site, &["--shell", script, "x", "--live", "-n"]), "x --live -n it\n");
    assert_eq!(printed(&site, &["echo", "x", "--umask"]), "x --umask it\n");
}
