//! `retryd service`, with a `systemctl` that only notes what it is asked.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::access::machine::{ANN, Machine};
use crate::support::{BINARY, Ran, Site};

const UNITS: &str = ".config/systemd/user";

fn stand_in(site: &Site, script: &str) -> String {
    // Another process writes it, or a child of another test could hold it open and make it busy.
    let script = format!("#!/bin/sh\necho \"$*\" >> '{}'\n{script}\n", site.path("asked").display());
    Ran::of(site.program("install").args(["-D", "/dev/stdin", "tools/systemctl"]), script.as_bytes()).ok();
    format!("{}:{}", site.path("tools").display(), std::env::var("PATH").unwrap())
}

/// Nothing is active, and all else succeeds.
fn idle_systemd(site: &Site) -> String {
    stand_in(site, r#"case "$*" in *is-active*) exit 3; esac"#)
}

fn service(site: &Site, path: &str, args: &[&str]) -> Command {
    let mut command = site.command(&["service"]);
    command.args(args).env_clear().env("HOME", site.root()).env("PATH", path);
    command
}

fn run(command: &mut Command) -> Ran {
    Ran::of(command, b"")
}

#[test]
fn the_units_name_this_binary_and_the_places_in_use() {
    let site = Site::new("");
    let path = idle_systemd(&site);
    let root = site.root().display();
    site.write("my 100%.toml", "");
    let args = ["install", "--config", "my 100%.toml", "--socket", "s"];
    run(service(&site, &path, &args).env("XDG_STATE_HOME", site.path("moved"))).ok();
    let unit = site.read(&format!("{UNITS}/retryd.service"));
    let binary = fs::canonicalize(BINARY).unwrap();
    let binary = binary.display();
    for line in [
        format!(r#"ExecStart="{binary}" serve --config "{root}/my 100%%.toml" --state-dir "{root}/moved/retryd""#),
        format!(r#"ExecReload="{binary}" reload --socket "{root}/s""#),
    ] {
        assert!(unit.lines().any(|have| have == line), "{line}\n{unit}");
    }
    assert!(site.read(&format!("{UNITS}/retryd.socket")).contains(&format!("ListenStream={root}/s\n")));
    assert!(site.read("asked").contains("--user enable retryd.socket retryd.service\n"));
}

#[test]
fn the_daemon_is_started_at_once_only_if_it_has_work() {
    let site = Site::new("");
    let path = idle_systemd(&site);
    for (config, verb) in
        [("[queue.q]", "try-restart"), ("schedule.s = { every = '1h', command = ['true'] }", "restart")]
    {
        site.write(".config/retryd/retryd.toml", config);
        run(&mut service(&site, &path, &["install"])).ok();
        assert!(site.read("asked").ends_with(&format!("--user {verb} retryd.service\n")), "{}", site.read("asked"));
    }
}

#[test]
fn an_install_that_cannot_work_writes_no_unit() {
    let site = Site::new("");
    let refused = |path: &str, args: &[&str], cause: &str| {
        let complaint = run(service(&site, path, &["install"]).args(args)).fails(1);
        assert!(complaint.contains(cause), "{complaint}");
        assert!(!site.path(UNITS).join("retryd.socket").exists());
    };
    refused("/nonexistent", &[], "without systemd, run `retryd serve`");
    refused(&stand_in(&site, "echo no bus >&2; exit 1"), &[], "no bus");
    let path = idle_systemd(&site);
    site.write("bad.toml", "wrokers = 1");
    refused(&path, &["--config", "bad.toml"], "bad.toml:1");
    refused(&path, &["--state-dir", "a$b"], "systemd cannot take the path");
    let _daemon = site.serve();
    refused(&path, &["--socket", "socket"], "started by hand");
    fs::create_dir_all(site.path(UNITS)).unwrap();
    symlink("/dev/null", site.path(UNITS).join("retryd.service")).unwrap();
    refused(&path, &[], "masked");
}

#[test]
#[ignore = "needs root and systemd-sysusers"]
fn the_system_install_makes_the_user_and_uninstall_keeps_the_data() {
    let machine = Machine::new("");
    let site = &machine.site;
    let path = idle_systemd(&machine.site);
    site.write("etc/passwd", "root:x:0:0::/:/bin/sh\n");
    site.write("etc/group", "root:x:0:\n");
    let service = |uid, verb| run(machine.private(uid, &["service", verb, "--system"]).env("PATH", &path));
    assert!(service(ANN, "install").fails(1).contains("only root"));
    let installed = service(0, "install");
    assert!(installed.status.success() && !installed.stderr.contains("linger"), "{installed:?}");
    assert!(site.read("etc/passwd").contains(":/var/lib/retryd/home:") && site.read("etc/group").contains("retryd:"));
    let unit = site.read("etc/systemd/system/retryd.service");
    assert!(unit.contains(&format!("ExecStart=\"{}\" serve --system\n", machine.binary().display())), "{unit}");
    assert!(site.read("asked").ends_with("\nstart retryd.socket\nrestart retryd.service\n"));

    let store = site.write("lib/retryd/retryd.db", "");
    assert!(service(0, "uninstall").ok().contains("/var/lib/retryd"));
    assert!(site.read("asked").contains("\ndisable --now retryd.socket retryd.service\n"));
    assert!(store.exists() && fs::read_dir(site.path("etc/systemd/system")).unwrap().next().is_none());
}
