//! `retryd submit`.

use serde_json::json;

use super::{listed, sh};
use crate::support::{Ran, Site, millis};

#[test]
fn flags_become_the_jobs_fields_and_only_the_id_is_printed() {
    let site = Site::new("[queue.mail]");
    let _daemon = site.serve();
    let flags = "--name n --queue mail --priority -3 --timeout 1h30m --sleep 1,2,4 --max-attempts 5 --at";
    let mut submit = site.command(&["submit"]);
    let ran = Ran::of(submit.args(flags.split(' ')).args(["2099-01-05 02:30", "true"]).env("TZ", "Asia/Tokyo"), b"");
    assert_eq!([ran.stdout, ran.stderr], ["1\n", ""]);
    let job = site.run(&["show", "--json", "1"]).json();
    assert_eq!(
        json!([job["name"], job["queue"], job["priority"], job["timeout"], job["retry"]]),
        json!(["n", "mail", -3, 5400, {"sleep": [1, 2, 4], "max_attempts": 5}])
    );
    assert_eq!(millis(&job["next_at"]), millis(&json!("2099-01-04T17:30:00Z")));
    for usage in [&["submit"][..], &["submit", "--delay", "soon", "true"], &["submit", "--from", "-", "true"]] {
        site.run(usage).fails(2);
    }
}

#[test]
fn a_bad_line_far_into_a_file_is_named_and_nothing_is_queued() {
    let site = Site::new("");
    let _daemon = site.serve();
    let good = "{\"command\":[\"true\"]}\n".repeat(1100);
    for (bad, told) in [
        (r#"{"command":["true"],"policy":"nope"}"#, "no policy 'nope'"),
        (r#"{"comand":["true"]}"#, "did you mean 'command'"),
        (r#"{"command":["true"]"#, "not a JSON object"),
    ] {
        site.write("jobs", format!("{good}\n{bad}\n"));
        let ran = site.run(&["submit", "--from", "jobs"]);
        assert_eq!(ran.stdout, "");
        let said = ran.fails(1);
        assert!(
            said.contains("jobs, line 1102: ") && said.contains(told) && said.contains("nothing was queued"),
            "{said}"
        );
    }
    assert_eq!(listed(&site, &[]).len(), 0);

    // As a Windows editor saves it. A line's own keys win over the flags.
    site.write("jobs", format!("\u{feff}{}{}", good.replace('\n', "\r\n"), r#"{"command":["true"],"name":"own"}"#));
    assert_eq!(sh(&site, "retryd submit --from - --delay 1h --name flag < jobs").ok(), sh(&site, "seq 1101").ok());
    assert_eq!(["flag", "own"].map(|name| listed(&site, &["--name", name]).len()), [1100, 1]);
}

#[test]
fn an_index_names_a_job_of_the_file_in_whichever_chunk_it_is_sent() {
    let site = Site::new("");
    let _daemon = site.serve();
    let holder = site.link().submit(json!({"task": 0, "unique": "k"}));
    let mut jobs = vec![json!({"task": 1}); 2100];
    // A duplicate takes no id, so the ids of later jobs cannot be worked out from their places.
    jobs[1]["unique"] = json!("k");
    let links = [(5, 2), (1000, 999), (1001, 1000), (1500, 1), (1600, 3), (2050, 1200), (2099, 2001)];
    for (child, parent) in links {
        jobs[child]["after"] = json!({"index": parent});
    }
    jobs[2098]["after_any"] = json!([{"index": 0}, holder, {"index": 2097}]);
    // Blank lines are not jobs, and do not count.
    let file: String = jobs.iter().map(|job| format!("{job}\n\n")).collect();

    site.write("jobs", format!("{file}{}", json!({"task": 1, "after": {"index": 2100}})));
    for args in [&["submit", "--from", "jobs"][..], &["submit", "--from", "jobs", "--dry-run"]] {
        let said = site.run(args).fails(1);
        assert!(said.contains("line 4201: index 2100 is not an earlier job"), "{said}");
    }
    site.write("jobs", file);
    assert_eq!(site.run(&["submit", "--from", "jobs", "--dry-run", "--json"]).json()["count"], 2100);
    assert_eq!(listed(&site, &[]).len(), 1);

    let printed = site.run(&["submit", "--from", "jobs"]).ok();
    let ids: Vec<u64> = printed.lines().map(|id| id.parse().unwrap()).collect();
    for (child, parent) in links {
        assert_eq!(site.show(ids[child])["after"], json!([ids[parent]]), "job {child}");
    }
    assert_eq!(site.show(ids[2098])["after_any"], json!([ids[0], holder, ids[2097]]));
}

#[test]
fn each_item_stays_inside_its_one_argument() {
    let site = Site::new("");
    let _daemon = site.serve();
    let each = |args: &[&str], items: &[u8]| {
        let ids = Ran::of(site.command(&["submit", "--each", "--wait"]).args(args), items).ok();
        ids.lines().flat_map(|id| site.run(&["logs", id]).raw).collect::<Vec<_>>()
    };
    assert_eq!(each(&["printf", "[%s]", "<{}>"], b"a b\n\n$(c);{}\r\ncaf\xe9"), b"[<a b>][<$(c);{}>][<caf\xe9>]");
    assert_eq!(each(&["-0", "--shell", r#"printf '[%s]' "$1""#], b"a\nb\0 \0"), b"[a\nb][ ]");
    assert_eq!(each(&["--allow-empty", "true"], b""), b"");
    assert!(
        Ran::of(&mut site.command(&["submit", "--each", "--shell", "echo {}"]), b"a\n").fails(1).contains("\"$1\"")
    );
}

#[test]
fn with_wait_it_exits_as_the_first_failure_did() {
    let site = Site::new("");
    let _daemon = site.serve();
    let ran =
        Ran::of(&mut site.command(&["submit", "--each", "--wait", "-n", "1", "--shell", "exit $1"]), b"0\n7\n9\n");
    assert_eq!(ran.stdout, "1\n2\n3\n");
    assert!(ran.fails(7).ends_with("job 3 failed after 1 attempt: exit:9\nretryd: 1 of 3 jobs succeeded\n"));
    assert_eq!(site.run(&["submit", "--wait", "--json", "true"]).json()["state"], "succeeded");
}
