//! A PostgreSQL server of a test's own, and a wire to it that can be cut.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex};

use crate::support::{Ran, Web, until};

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

    fn has_lock(&self, granted: bool) -> bool {
        let select = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 1 AND granted =";
        self.sql(&format!("{select} {granted}")) == "1"
    }

    /// While `meanwhile` runs, holds advisory lock 1 and the locks that `statement` takes.
    pub fn hold(&self, statement: &str, meanwhile: impl FnOnce()) {
        self.sql("CREATE TABLE go ()");
        std::thread::scope(|scope| {
            scope.spawn(|| {
                self.sql(&format!(
                    "DO $$ BEGIN {statement}; PERFORM pg_advisory_xact_lock(1);
                     FOR i IN 1..6000 LOOP EXIT WHEN EXISTS (SELECT FROM go); PERFORM pg_sleep(0.01); END LOOP; END $$"
                ))
            });
            until("the lock is taken", || self.has_lock(true));
            meanwhile();
            self.sql("INSERT INTO go DEFAULT VALUES");
        });
    }

    /// Holds back the commit that `begin` leads to, at its first insert into `table`, until `meanwhile` has
    /// run. The insert then runs the statements of `after`.
    pub fn hold_commit(&self, table: &str, after: &str, begin: impl FnOnce(), meanwhile: impl FnOnce()) {
        self.sql(&format!(
            "CREATE FUNCTION held() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                 PERFORM pg_advisory_xact_lock(1); {after} RETURN NEW; END $$;
             CREATE TRIGGER held BEFORE INSERT ON retryd.{table} FOR EACH ROW EXECUTE FUNCTION held()"
        ));
        self.hold("NULL", || {
            begin();
            until("the commit waits for it", || self.has_lock(false));
            meanwhile();
        });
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
    /// It carries two megabytes a second.
    Slow,
    /// The next transaction that stores this text is committed, and the connection breaks before its reply.
    LoseCommitReply(&'static str),
}

type Shared = Arc<(Mutex<Fault>, Condvar)>;

pub struct Wire {
    listener: Web,
    fault: Shared,
}

fn carry(mut from: TcpStream, mut to: TcpStream, fault: &Shared, goes_to_database: bool, has_text: &Mutex<bool>) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(len @ 1..) = from.read(&mut buffer) {
        let holds = |text: &[u8]| buffer[..len].windows(text.len()).any(|part| part == text);
        let mut now = fault.1.wait_while(fault.0.lock().unwrap(), |fault| *fault == Fault::Cut).unwrap();
        if let Fault::LoseCommitReply(text) = *now {
            let mut has_text = has_text.lock().unwrap();
            *has_text |= goes_to_database && holds(text.as_bytes());
            // The server is ready for a query, and in no transaction.
            if *has_text && !goes_to_database && holds(b"Z\0\0\0\x05I") {
                *now = Fault::None;
                break;
            }
        }
        let delay = if *now == Fault::Slow { len as u64 / 2 } else { 0 };
        drop(now);
        std::thread::sleep(std::time::Duration::from_micros(delay));
        if to.write_all(&buffer[..len]).is_err() {
            break;
        }
    }
    drop((from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both)));
}

impl Wire {
    pub fn to(database: &Database) -> Self {
        let listener = Web::down();
        let fault = Arc::new((Mutex::new(Fault::None), Condvar::new()));
        let address = database.address;
        let shared = Arc::clone(&fault);
        listener.start_raw(move |node, _| {
            let (Ok(database), has_text) = (TcpStream::connect(address), Mutex::new(false)) else { return };
            for stream in [&node, &database] {
                stream.set_nodelay(true).unwrap();
            }
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    carry(node.try_clone().unwrap(), database.try_clone().unwrap(), &shared, true, &has_text)
                });
                carry(database.try_clone().unwrap(), node.try_clone().unwrap(), &shared, false, &has_text);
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
