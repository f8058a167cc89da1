//! The service under a real `systemd --user`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use serde_json::Value;

use super::{HELD, background, shipped};
use crate::access::machine::{ANN, Machine};
use crate::support::{Ran, is_alive, outcomes, until};

const CONFIG: &str = "home/.config/retryd/retryd.toml";

/// The manager ends, with all that it runs, when this is dropped.
struct Manager {
    script: Child,
    pid: String,
    machine: Machine,
}

impl Manager {
    fn start() -> Self {
        let machine = Machine::new("");
        let mut script = Command::new(shipped("tests/with-user-systemd"));
        script.arg(machine.site.root()).arg(ANN.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut script = script.spawn().unwrap();
        let mut pid = String::new();
        BufReader::new(script.stdout.take().unwrap()).read_line(&mut pid).unwrap();
        let manager = Self { script, pid: pid.trim().to_owned(), machine };
        assert!(!manager.pid.is_empty(), "systemd did not start");
        manager
    }

    /// A shell line, as the user, in their home.
    fn shell(&self, line: &str) -> Command {
        let site = &self.machine.site;
        let uid = ANN.to_string();
        let mut command = Command::new("nsenter");
        command.args(["--mount", "--target", &self.pid, "--setuid", &uid, "--setgid", &uid]);
        command.args(["sh", "-c", &format!("cd && {line}")]).env_clear();
        command.env("PATH", format!("{}:/usr/bin:/bin", site.path("bin").display()));
        command.env("HOME", site.path("home")).env("XDG_RUNTIME_DIR", site.path("run"));
        command
    }

    fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.shell(line), b"")
    }

    #[track_caller]
    fn ok(&self, line: &str) -> String {
        self.run(line).ok().trim().to_owned()
    }

    fn property(&self, name: &str) -> String {
        self.ok(&format!("systemctl --user show --value --property {name} retryd.service"))
    }

    fn job(&self, id: &str) -> Value {
        self.run(&format!("retryd show --json {id}")).json()
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.machine.site.read("manager.log"));
        }
        // This closes its stdin first.
        drop(self.script.wait());
    }
}

#[test]
#[ignore = "needs root and systemd"]
fn the_service_is_installed_activated_reloaded_and_removed() {
    let manager = Manager::start();
    let site = &manager.machine.site;
    let installed = manager.run("retryd service install");
    assert!(installed.status.success() && installed.stderr.contains("enable-linger tester"), "{installed:?}");
    assert_eq!(manager.ok("systemctl --user is-enabled retryd.socket retryd.service"), "enabled\nenabled");
    assert_eq!(manager.property("ActiveState"), "inactive");

    let id = manager.ok("retryd submit --wait --sleep 0 --shell '[ $RETRYD_ATTEMPT = 2 ]'");
    assert_eq!(outcomes(&manager.job(&id)), ["exit:1", "ok"]);
    until("systemd has heard that it is ready", || manager.property("ActiveState") == "active");
    let pid = manager.property("MainPID");

    site.write(CONFIG, "[queue.new]");
    manager.ok("systemctl --user reload retryd.service");
    site.write(CONFIG, "[qeue.bad]");
    manager.run("systemctl --user reload retryd.service").fails(1);
    let kept = manager.ok("retryd submit --queue new --delay 1h true");
    until("the status line shows the job", || manager.property("StatusText").starts_with("1 waiting"));
    until("the reload is over", || manager.property("ActiveState") == "active");
    assert_eq!(manager.property("MainPID"), pid);

    site.write(CONFIG, "");
    manager.ok("retryd service uninstall");
    assert_eq!(manager.property("LoadState"), "not-found");
    assert!(!is_alive(pid.parse().unwrap()));
    manager.run("retryd list").fails(69);

    // With a job in the store, the daemon does not wait for a client.
    manager.ok("retryd service install");
    assert_eq!(manager.property("ActiveState"), "active");
    manager.ok("retryd service install --socket moved.sock");
    assert_eq!(manager.job(&format!("--socket moved.sock {kept}"))["state"], "waiting");
}

#[test]
#[ignore = "needs root and systemd"]
fn restarts_under_load_fail_no_client_and_lose_no_job() {
    let manager = Manager::start();
    manager.ok("retryd service install");
    let ids = Mutex::new(Vec::<u64>::new());
    let count = || ids.lock().unwrap().len();
    std::thread::scope(|scope| {
        let restarts = scope.spawn(|| {
            // More of them than systemd allows by default, and an upgrade.
            for line in ["systemctl --user restart retryd.service"; 6].into_iter().chain(["retryd service install"]) {
                let before = count();
                until("more jobs have come", || count() >= before + 4);
                manager.ok(line);
            }
        });
        let restarts = std::sync::Arc::new(restarts);
        for flag in ["", "", "--wait"] {
            let restarts = restarts.clone();
            let manager = &manager;
            let ids = &ids;
            scope.spawn(move || {
                while !restarts.is_finished() {
                    let id =
                        manager.ok(&format!("retryd submit {flag} --shell 'sleep 0.01; echo $RETRYD_JOB_ID >> ran'"));
                    ids.lock().unwrap().push(id.parse().unwrap());
                }
            });
        }
    });
    manager.ok("retryd wait --timeout 1m --queue default");
    let mut ids = ids.into_inner().unwrap();
    let mut ran: Vec<u64> = manager.machine.site.read("home/ran").lines().map(|id| id.parse().unwrap()).collect();
    ids.sort_unstable();
    ran.sort_unstable();
    assert_eq!(ran, ids);
}

#[test]
#[ignore = "needs root and systemd"]
fn a_stop_drains_and_a_crash_is_followed_by_a_restart() {
    let manager = Manager::start();
    let site = &manager.machine.site;
    site.write(CONFIG, "workers.grace = '1h'");
    manager.ok("retryd service install && touch hold");
    let waiter =
        background(site, &mut manager.shell(&format!("exec retryd submit --wait --sleep 0 --shell '{HELD}'")), "id");
    until("the job has begun", || site.read("home/starts") == "1\n");
    manager.ok(&format!("kill -9 {}", manager.property("MainPID")));
    until("the job has begun again", || site.read("home/starts") == "1\n2\n");
    assert_eq!(manager.property("NRestarts"), "1");

    manager.ok("systemctl --user restart --no-block retryd.service");
    until("the daemon is stopping", || manager.property("StatusText").contains("stopping"));
    manager.ok("rm hold");
    assert!(waiter.ended().success());
    assert_eq!(outcomes(&manager.job("1")), ["lost", "ok"]);
}
