//! Which socket a client picks when none is named, and whether it trusts it.

use std::io::Read;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Stdio};

use super::machine::{ANN, BOB, Machine, SERVICE, acting_as, set_mode};
use crate::support::{Daemon, Ran, Site, until};

fn run(command: &mut Command) -> Ran {
    Ran::of(command, b"")
}

/// Starts a daemon, and waits until it listens on `socket` in the site.
fn serve(site: &Site, command: &mut Command, socket: &str) -> Daemon {
    let daemon = Daemon(command.stdin(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    until("the daemon listens", || UnixStream::connect(site.path(socket)).is_ok());
    daemon
}

/// The system's daemon, with a template that all may submit.
fn serve_system(machine: &Machine) -> Daemon {
    machine.site.write("etc/retryd/retryd.toml", "template.t = { task = 1, allow = '*' }");
    let daemon = serve(&machine.site, &mut machine.private(0, &["serve", "--system"]), "run/retryd.sock");
    set_mode(&machine.site.path("run/retryd.sock"), 0o666);
    daemon
}

#[test]
fn a_users_daemon_is_found_in_their_own_places() {
    let site = Site::new("");
    // With this folder there, no client looks for the machine's daemon.
    site.write(".local/state/retryd/mine", "");
    let retryd = |args: &[&str], runtime: Option<&str>| {
        let mut command = site.command(args);
        command.env_clear().env("HOME", site.root()).envs(runtime.map(|name| ("XDG_RUNTIME_DIR", site.path(name))));
        command
    };
    let daemon = serve(&site, &mut retryd(&["serve"], Some("run")), "run/retryd/retryd.sock");
    assert_eq!(run(&mut retryd(&["submit", "--task", "1"], Some("run"))).ok(), "1\n");
    let mode = |name| site.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(["run/retryd/retryd.sock", "run/retryd", ".local/state/retryd"].map(mode), [0o600, 0o700, 0o700]);
    daemon.stop();
    assert!(run(&mut retryd(&["list"], Some("run"))).fails(69).contains("run/retryd/retryd.sock"));

    // One that was started with no runtime folder is found with or without one.
    let _daemon = serve(&site, &mut retryd(&["serve"], None), ".local/state/retryd/retryd.sock");
    assert_eq!(run(&mut retryd(&["submit", "--task", "1"], None)).ok(), "2\n");
    assert_eq!(run(&mut retryd(&["submit", "--task", "1"], Some("run"))).ok(), "3\n");
}

#[test]
#[ignore = "needs root"]
fn only_a_user_who_never_had_a_daemon_reaches_the_systems() {
    let machine = Machine::new("");
    let system = serve_system(&machine);
    let submit = |uid, flags: &[&str]| run(machine.private(uid, &["submit", "--template", "t"]).args(flags));
    assert_eq!(submit(ANN, &[]).ok(), "1\n");
    assert!(run(&mut machine.private(ANN, &["check"])).ok().contains("/etc/retryd/retryd.toml"));

    let runtime = machine.folder(&format!("run/user/{ANN}"), ANN);
    let mut own = machine.private(ANN, &["serve"]);
    let own = serve(&machine.site, own.env("XDG_RUNTIME_DIR", runtime), &format!("run/user/{ANN}/retryd/retryd.sock"));
    // Her own daemon answers, though this shell has no runtime folder.
    assert!(submit(ANN, &[]).fails(1).contains("no template 't'"));
    own.stop();
    assert!(submit(ANN, &[]).fails(69).contains(&format!("home/{ANN}")));
    assert_eq!(submit(ANN, &["--system"]).ok(), "2\n");

    set_mode(&machine.site.path("run/retryd.sock"), 0o660);
    assert!(submit(BOB, &[]).fails(1).contains("group retryd"));
    system.stop();
    assert!(submit(BOB, &[]).fails(69).contains("/run/retryd.sock"));
}

#[test]
#[ignore = "needs root"]
fn nothing_is_sent_to_a_default_socket_in_anothers_hands() {
    // Who listens, and whose file it is.
    for (listener, owner) in [(BOB, BOB), (BOB, 0), (0, BOB)] {
        let machine = Machine::new("");
        let path = machine.folder("run", BOB).join("retryd.sock");
        let socket = acting_as(listener, &[listener], || UnixListener::bind(&path).unwrap());
        chown(&path, Some(owner), None).unwrap();
        set_mode(&path, 0o666);
        for uid in [ANN, 0] {
            let complaint = run(&mut machine.private(uid, &["submit", "--task", "1"])).fails(1);
            assert!(complaint.contains(&format!("belongs to user {BOB}")), "{complaint}");
            assert_eq!(socket.accept().unwrap().0.read(&mut [0]).unwrap(), 0);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn the_services_user_and_a_named_socket_are_trusted() {
    for (uid, flags) in [(SERVICE, &[][..]), (BOB, &["--socket", "/run/retryd.sock"])] {
        let machine = Machine::new("");
        let mut daemon = machine.private(uid, &["serve", "--system"]);
        machine.folder("lib/retryd", uid);
        set_mode(&machine.site.path("run"), 0o777);
        let _daemon = serve(&machine.site, &mut daemon, "run/retryd.sock");
        assert_eq!(run(machine.private(0, &["submit", "--task", "1"]).args(flags)).ok(), "1\n");
    }
}
