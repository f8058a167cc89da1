//! A PostgreSQL server of a test's own, and a wire to it that can be cut.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex};

use crate::support::{Ran, Web};

pub struct Database {
    folder: tempfile::TempDir,
    pub address: SocketAddr,
    /// Keeps the port from others while the server is down.
    _port: std::os::fd::OwnedFd,
}

impl Database {
    pub fn start() -> Self {
        Self::start_with(|_| ())
    }

    /// `prepare` is given the server's data folder.
    pub fn start_with(prepare: impl FnOnce(PathBuf)) -> Self {
        use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, getsockname, socket_with, sockopt};
        let port = socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
        sockopt::set_socket_reuseaddr(&port, true).unwrap();
        bind(&port, &SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
        let database = Self {
            folder: tempfile::tempdir().unwrap(),
            address: getsockname(&port).unwrap().try_into().unwrap(),
            _port: port,
        };
        database.control("create").ok();
        prepare(database.folder.path().join("data"));
        database.control("start").ok();
        database
    }

    /// `start` or `stop`.
    pub fn control(&self, verb: &str) -> Ran {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/postgres");
        Ran::of(Command::new(script).arg(verb).arg(self.folder.path()).arg(self.address.port().to_string()), b"")
    }

    pub fn sql(&self, sql: &str) -> String {
        let mut psql = Command::new("psql");
        psql.args(["-XAtc", sql, "-U", "retryd", "-d", "postgres", "-p", &self.address.port().to_string(), "-h"])
            .arg(self.folder.path());
        Ran::of(&mut psql, b"").ok().trim().to_owned()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.control("stop");
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    /// Nothing passes, and nobody is told.
    Cut,
    /// The next transaction that stores a job is committed, and the connection breaks before its reply.
    LoseCommitReply,
}

type Shared = Arc<(Mutex<Fault>, Condvar)>;

pub struct Wire {
    listener: Web,
    fault: Shared,
}

fn carry(mut from: TcpStream, mut to: TcpStream, fault: &Shared, goes_to_database: bool, has_job: &Mutex<bool>) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(len @ 1..) = from.read(&mut buffer) {
        let holds = |text: &[u8]| buffer[..len].windows(text.len()).any(|part| part == text);
        let mut now = fault.1.wait_while(fault.0.lock().unwrap(), |fault| *fault == Fault::Cut).unwrap();
        if *now == Fault::LoseCommitReply {
            let mut has_job = has_job.lock().unwrap();
            *has_job |= goes_to_database && holds(br#"{"kind":"task"}"#);
            // The server is ready for a query, and in no transaction.
            if *has_job && !goes_to_database && holds(b"Z\0\0\0\x05I") {
                *now = Fault::None;
                break;
            }
        }
        drop(now);
        if to.write_all(&buffer[..len]).is_err() {
            break;
        }
    }
    drop((from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both)));
}

impl Wire {
    pub fn to(database: &Database) -> Self {
        let (listener, fault, address) =
            (Web::down(), Arc::new((Mutex::new(Fault::None), Condvar::new())), database.address);
        let shared = Arc::clone(&fault);
        listener.start_raw(move |node, _| {
            let (Ok(database), has_job) = (TcpStream::connect(address), Mutex::new(false)) else { return };
            [&node, &database].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
            std::thread::scope(|scope| {
                scope
                    .spawn(|| carry(node.try_clone().unwrap(), database.try_clone().unwrap(), &shared, true, &has_job));
                carry(database.try_clone().unwrap(), node.try_clone().unwrap(), &shared, false, &has_job);
            });
        });
        Self { listener, fault }
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    pub fn fault(&self) -> Fault {
        *self.fault.0.lock().unwrap()
    }

    pub fn set(&self, fault: Fault) {
        *self.fault.0.lock().unwrap() = fault;
        self.fault.1.notify_all();
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.set(Fault::None);
    }
}
