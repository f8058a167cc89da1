//! Which processes are ended with an attempt, and which are left alone.

use serde_json::json;

use super::{LINGER, make_setsid, pids, shell};
use crate::support::{Daemon, Ran, Site, is_alive, millis, outcomes, until};

#[test]
fn a_timeout_ends_a_setsid_grandchild_that_ignores_sigterm() {
    let site = Site::new("");
    let _daemon = site.serve();
    make_setsid(&site);
    let mut bystander = Daemon(site.program("sh").args(["-c", LINGER]).spawn().unwrap());
    let script = format!("trap '' TERM; (./setsid sh -c 'echo $$ >> pids; {LINGER}' &); echo $$ >> pids; {LINGER}");
    let id = site.submit(&["--timeout", "2s", "--max-attempts", "1", "--shell", &script]);
    let job = site.wait(id);
    assert_eq!(outcomes(&job), ["timeout"]);
    assert!(!pids(&site, "pids", 2).into_iter().any(is_alive));
    assert!(millis(&job["attempts"][0]["ended_at"]) - millis(&job["attempts"][0]["started_at"]) >= 7000);
    assert!(bystander.0.try_wait().unwrap().is_none());
}

#[test]
fn a_failure_leaves_nothing_running_and_a_success_keeps_its_children() {
    let site = Site::new("");
    let daemon = site.serve();
    make_setsid(&site);
    // One child has only the mark, and the other only the group.
    let script = r#"child='echo $$ >> pids.'$RETRYD_ATTEMPT'; while [ -d "$HOME" ]; do echo tick && : > ticked.$$; sleep 0.05; done'
        ./setsid sh -c "$child" &
        env -i HOME="$HOME" PATH="$PATH" sh -c "$child" &
        until [ "$(cat pids.$RETRYD_ATTEMPT | wc -l)" = 2 ]; do sleep 0.01; done
        [ $RETRYD_ATTEMPT = 2 ] || exit 1
        for pid in $(cat pids.1); do [ ! -e /proc/$pid/cwd ] || exit 99; done"#;
    let job = site.wait(site.link().submit(shell(script, json!({"sleep": 0, "max_attempts": 2}))));
    assert_eq!(outcomes(&job), ["exit:1", "ok"]);
    assert!(!pids(&site, "pids.1", 2).into_iter().any(is_alive));
    let kept = pids(&site, "pids.2", 2);
    for tick in kept.iter().map(|pid| site.path(&format!("ticked.{pid}"))).cycle().take(4) {
        drop(std::fs::remove_file(&tick));
        until("a child can still write", || tick.exists());
    }
    // The daemon first, since it would make the folder again for its socket.
    let home = site.path("");
    drop((daemon, site));
    // A child that writes a file during the removal keeps the folder from going.
    until("the folder is gone", || std::fs::remove_dir_all(&home).is_ok() || !home.exists());
    until("the children have ended", || !kept.iter().copied().any(is_alive));
}

#[test]
fn cancel_lets_a_command_clean_up_and_returns_when_it_is_gone() {
    let site = Site::new("");
    let _daemon = site.serve();
    let id = site.submit(&["--shell", &format!("trap 'sleep 0.1 && echo tidy; exit' TERM; echo $$ > pids; {LINGER}")]);
    let pid = pids(&site, "pids", 1)[0];
    assert_eq!(site.run(&["cancel", "1"]).ok(), "cancelled 1 job\n");
    assert!(!is_alive(pid));
    assert_eq!(outcomes(&site.show(id)), ["cancelled"]);
    assert_eq!(site.run(&["logs", "1"]).ok(), "tidy\n");
}

#[test]
#[ignore = "needs root and unshare"]
fn a_containers_first_process_ends_and_reaps_the_orphans_that_it_adopts() {
    let site = Site::new("");
    make_setsid(&site);
    let script = format!(
        "[ -s pids ] && exec test ! -e /proc/$(cat pids)
        ./setsid sh -c 'echo $$ > pids; {LINGER}' &
        until [ -s pids ]; do sleep 0.01; done; exit 1"
    );
    let mut unshare = site.program("unshare");
    unshare.args(["--pid", "--fork", "--mount-proc", "retryd", "run", "-n", "2", "--sleep", "0", "--shell", &script]);
    assert!(Ran::of(&mut unshare, b"").fails(0).contains("attempt 2 succeeded"));
}
