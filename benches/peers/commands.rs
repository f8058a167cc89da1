//! Commands, from the command line.

use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use rustix::fs::{CWD, FileType, Mode, mknodat};
use tempfile::TempDir;

use crate::load::fill;
use crate::million::{DAY, MILLION};
use crate::server::{Kind, Server, scratch};
use crate::{ROUNDS, medians, row};

const JOBS: usize = 3000;
const TWO_AT_ONCE: &str = "[workers]\ncommands = 2";

/// task-spooler, with a server of its own.
struct Spooler(TempDir);

impl Spooler {
    fn start() -> Self {
        let spooler = Self(scratch());
        succeed(&mut spooler.command(&["-S", "2"]));
        spooler
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new("tsp");
        command.args(args).env("TS_SOCKET", self.0.path().join("s")).env("TMPDIR", self.0.path()).stdout(Stdio::null());
        command
    }
}

impl Drop for Spooler {
    fn drop(&mut self) {
        drop(self.command(&["-K"]).status());
    }
}

fn succeed(command: &mut Command) {
    assert!(command.status().unwrap_or_else(|error| panic!("{command:?}: {error}")).success(), "{command:?}");
}

/// Jobs a second, for a command that runs one for each line of its stdin.
fn each(command: &mut Command) -> f64 {
    let began = Instant::now();
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    child.stdin.take().unwrap().write_all("x\n".repeat(JOBS).as_bytes()).unwrap();
    assert!(child.wait().unwrap().success());
    JOBS as f64 / began.elapsed().as_secs_f64()
}

pub fn bulk() {
    let full = Server::with_config(Kind::Retryd, TWO_AT_ONCE);
    fill(&full, MILLION, DAY, false);
    let ours = |server: &Server| each(&mut server.cli(&["submit", "--each", "--wait", "true"]));
    let mut spooler = || {
        let spooler = Spooler::start();
        let began = Instant::now();
        for _ in 0..JOBS / 4 {
            succeed(&mut spooler.command(&["true"]));
        }
        succeed(&mut spooler.command(&["-w"]));
        (JOBS / 4) as f64 / began.elapsed().as_secs_f64()
    };
    let mut xargs = || each(Command::new("xargs").args(["-P2", "-n1", "true"]));
    let [empty, full, xargs, spooler] = medians(
        ROUNDS,
        [&mut || ours(&Server::with_config(Kind::Retryd, TWO_AT_ONCE)), &mut || ours(&full), &mut xargs, &mut spooler],
    );
    row("`true` commands in bulk, 2 at once", "/s", empty, &[("xargs", xargs), ("task-spooler", spooler)]);
    row("the same, with a million jobs waiting", "/s", full, &[("xargs", xargs)]);
}

pub fn start() {
    let server = Server::start(Kind::Retryd);
    let spooler = Spooler::start();
    let folder = scratch();
    let fifo = folder.path().join("fifo");
    mknodat(CWD, &fifo, FileType::Fifo, Mode::RWXU, 0).unwrap();
    // The command's first act is to open the pipe, which lets our own open return.
    let time = |mut submit: Command| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        let began = Instant::now();
        let mut child = submit.arg("tee").arg(&fifo).stdin(Stdio::null()).spawn().unwrap();
        let mut pipe = std::fs::File::open(&fifo).unwrap();
        let took = began.elapsed();
        pipe.read_to_end(&mut Vec::new()).unwrap();
        assert!(child.wait().unwrap().success());
        took.as_secs_f64() * 1e3
    };
    let [ours, theirs] =
        medians(201, [&mut || time(server.cli(&["submit", "--"])), &mut || time(spooler.command(&[]))]);
    row("from `retryd submit` to the command's start", " ms", ours, &[("task-spooler", theirs)]);
}
