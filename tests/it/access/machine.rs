//! A site that several users share. They are bare numbers, so the real machine gets no account.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{BINARY, Daemon, Link, Ran, Site};

/// The daemon's user. In a [`private`](Machine::private) view, this is `retryd`.
pub const SERVICE: u32 = 61_000;
pub const ANN: u32 = 61_001;
pub const BOB: u32 = 61_002;
pub const CAT: u32 = 61_003;

pub struct Machine {
    pub site: Site,
}

pub fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// Runs `act` on a thread that is this user. The first group is the primary one.
pub fn acting_as<T: Send>(uid: u32, groups: &[u32], act: impl FnOnce() -> T + Send) -> T {
    let change = move || {
        let gid = groups[0];
        let others = &groups[1..];
        // SAFETY: `others` is valid for its length. Unlike libc's wrappers, these change one thread.
        let results = unsafe {
            [
                libc::syscall(libc::SYS_setgroups, others.len(), others.as_ptr()),
                libc::syscall(libc::SYS_setresgid, gid, gid, gid),
                libc::syscall(libc::SYS_setresuid, uid, uid, uid),
            ]
        };
        assert_eq!(results, [0; 3]);
        act()
    };
    std::thread::scope(|scope| scope.spawn(change).join().unwrap())
}

impl Machine {
    pub fn new(config: &str) -> Self {
        assert!(rustix::process::geteuid().is_root(), "this test needs root");
        let site = Site::new(config);
        set_mode(site.root(), 0o777);
        // The build folder may be closed to other users.
        Ran::of(site.program("install").args(["-D", BINARY, "bin/retryd"]), b"").ok();
        site.write("etc/passwd", format!("root:x:0:0::/:/bin/sh\nretryd:x:{SERVICE}:{SERVICE}::/:/bin/sh\n"));
        Self { site }
    }

    pub fn binary(&self) -> PathBuf {
        self.site.path("bin/retryd")
    }

    fn command(&self, uid: u32, args: &[&str]) -> Command {
        let mut command = self.site.program(self.binary());
        command.args(args).uid(uid).gid(uid);
        command
    }

    pub fn run(&self, uid: u32, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(uid, args), b"")
    }

    /// Serves as [`SERVICE`], on a socket whose mode keeps nobody out.
    pub fn serve(&self) -> Daemon {
        let daemon = self.site.serve_with(&mut self.command(SERVICE, &["serve"]));
        set_mode(&self.site.socket(), 0o666);
        daemon
    }

    pub fn link(&self, uid: u32) -> Link {
        self.link_in(uid, &[uid])
    }

    pub fn link_in(&self, uid: u32, groups: &[u32]) -> Link {
        Link::over(acting_as(uid, groups, || UnixStream::connect(self.site.socket()).unwrap()))
    }

    /// Makes a folder of the site, for this user.
    pub fn folder(&self, name: &str, uid: u32) -> PathBuf {
        let path = self.site.path(name);
        fs::create_dir_all(&path).unwrap();
        chown(&path, Some(uid), Some(uid)).unwrap();
        path
    }

    /// `retryd` with no place named, where `/etc`, `/run` and `/var/lib` are the site's `etc`, `run` and `lib`.
    pub fn private(&self, uid: u32, args: &[&str]) -> Command {
        for name in ["run", "lib"] {
            self.folder(name, 0);
        }
        let script = r#"mount -n --bind run /run && mount -n --bind lib /var/lib && mount -n --bind etc /etc &&
            exec setpriv --reuid "$0" --regid "$0" --clear-groups "$@""#;
        let mut command = self.site.program("unshare");
        command.args(["--mount", "--propagation", "private", "sh", "-c", script, &uid.to_string()]);
        command.arg(self.binary()).args(args).env_clear().env("PATH", "/usr/bin:/bin");
        command.env("HOME", self.folder(&format!("home/{uid}"), uid));
        command
    }
}
