//! A command runs with its job's umask.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::refusing;
use crate::support::{Site, until};

const SERVE: [&str; 2] = ["-c", "umask 022; exec retryd serve"];

/// Gives what the job's command has printed.
fn printed(site: &Site, job: serde_json::Value) -> String {
    let id = site.link().submit(job);
    site.wait(id);
    site.run(&["logs", &id.to_string()]).ok()
}

#[test]
fn a_job_has_its_own_umask_and_no_other_job_or_thread_gets_it() {
    let site = Site::new("workers.commands = 1");
    let daemon = site.serve_with(site.program("sh").args(SERVE));
    let script = r#"touch f; while [ -d "$HOME" ] && [ ! -e go ]; do sleep 0.02; done"#;
    let id = site.link().submit(json!({"command": ["sh", "-c", script], "umask": "077"}));
    until("the file is there", || site.path("f").exists());
    assert_eq!(site.path("f").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    until("every thread has the daemon's umask", || {
        let mut threads = std::fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap().flatten();
        threads.all(|it| std::fs::read_to_string(it.path().join("status")).is_ok_and(|it| it.contains("Umask:\t0022")))
    });
    site.write("go", "");
    assert_eq!(site.wait(id)["umask"], "077");
    assert!(site.run(&["show", "1"]).ok().contains("umask      077"));
    assert_eq!(printed(&site, json!({"command": ["sh", "-c", "umask"]})), "0022\n");
    assert_eq!(printed(&site, json!({"command": ["sh", "-c", "umask"], "umask": "0"})), "0000\n");
}

#[test]
fn a_job_has_its_umask_and_its_variables_where_unshare_is_refused() {
    let site = Site::new("");
    let _daemon = site.serve_with(refusing(&site, &[libc::SYS_unshare], libc::EPERM).arg("sh").args(SERVE));
    assert_eq!(printed(&site, json!({"command": ["sh", "-c", "umask"], "umask": "077"})), "0077\n");
    let job = json!({"command": ["printenv", "a.b", "C"], "env": {"a.b": "1 2", "C": "3"}, "umask": "077"});
    assert_eq!(printed(&site, job), "1 2\n3\n");
    // No program comes in between, which would have the values in its arguments, or add variables of its own.
    let own = printed(&site, json!({"command": ["cat", "/proc/self/cmdline", "/proc/self/environ"], "umask": "077"}));
    assert!(own.starts_with("cat\0") && !own.contains("PWD="), "{own:?}");
    let missing = site.wait(site.link().submit(json!({"command": ["./missing"], "umask": "077"})));
    assert_eq!(missing["attempts"][0]["outcome"], "spawn");
}
