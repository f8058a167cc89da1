//! Ways to make the machine bad for one daemon, and to see what that daemon uses.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};

use crate::support::{Daemon, Ran, Site, until};

/// `retryd serve` with `shim.c` loaded, which files in the site's folder then drive.
pub fn shimmed(site: &Site) -> Command {
    site.write("shim.c", include_str!("shim.c"));
    Ran::of(site.program("cc").args(["-shared", "-fPIC", "-o", "shim.so", "shim.c"]), b"").ok();
    let mut command = site.command(&["serve"]);
    command.env("LD_PRELOAD", site.path("shim.so"));
    command
}

fn soft(resource: Resource, limit: Option<u64>) -> Rlimit {
    let maximum = getrlimit(resource).maximum;
    Rlimit { current: limit.or(maximum), maximum }
}

/// Gives the command a soft limit.
pub fn limited(command: &mut Command, resource: Resource, limit: u64) -> &mut Command {
    let limit = soft(resource, Some(limit));
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(move || Ok(setrlimit(resource, limit)?)) }
}

/// Sets a running daemon's soft limit, or with none lifts it. Only its own user is sure to be
/// allowed to, so a child of that user does it.
pub fn relimit(daemon: &Daemon, resource: Resource, limit: Option<u64>) {
    let pid = Pid::from_child(&daemon.0);
    let limit = soft(resource, limit);
    let mut command = Command::new("/bin/sh");
    command.args(["-c", ":"]).uid(daemon.figure("Uid") as u32).gid(daemon.figure("Gid") as u32);
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(move || Ok(prlimit(Some(pid), resource, limit).map(drop)?)) };
    assert!(command.status().unwrap().success());
}

/// A daemon that dies if it asks for more than 256 MiB.
pub fn capped(site: &Site) -> Daemon {
    site.serve_with(limited(&mut site.command(&["serve"]), Resource::Data, 256 << 20))
}

/// Waits for a fifth of a second in which the daemon hardly runs. One that spins never has that.
#[track_caller]
pub fn assert_rests(daemon: &Daemon) {
    let ticks = || {
        let stat = fs::read_to_string(format!("/proc/{}/stat", daemon.pid())).unwrap();
        let fields: Vec<_> = stat.rsplit(") ").next().unwrap().split(' ').collect();
        assert_ne!(fields[0], "Z", "the daemon has ended");
        fields[11..13].iter().map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
    };
    until("the daemon rests", || {
        let before = ticks();
        std::thread::sleep(Duration::from_millis(200));
        ticks() == before
    });
}

pub fn descriptors(daemon: &Daemon) -> usize {
    fs::read_dir(format!("/proc/{}/fd", daemon.pid())).unwrap().count()
}
