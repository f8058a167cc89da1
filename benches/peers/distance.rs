//! A node whose database is some milliseconds away.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::cluster::Database;
use crate::load::{Step, rate_over};
use crate::server::{Kind, Server};
use crate::{ROUNDS, medians, row};

/// Passes each piece on `delay` after it has come, however many are on their way.
fn carry(mut from: impl Read + Send + 'static, mut to: impl Write + Send + 'static, delay: Duration) {
    let (sender, pieces) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(len @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + delay, buffer[..len].to_vec())).is_ok()
        {}
    });
    std::thread::spawn(move || {
        for (due, piece) in pieces {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&piece).is_err() {
                break;
            }
        }
    });
}

/// A daemon that reaches the database with this round trip.
fn node(database: &Database, round_trip: Duration, store_keys: &str) -> Server {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://retryd@{}/postgres", listener.local_addr().unwrap());
    let socket = database.socket();
    std::thread::spawn(move || {
        for node in listener.incoming().map(Result::<TcpStream, _>::unwrap) {
            let Ok(server) = UnixStream::connect(&socket) else { break };
            node.set_nodelay(true).unwrap();
            carry(node.try_clone().unwrap(), server.try_clone().unwrap(), round_trip / 2);
            carry(server, node, round_trip / 2);
        }
    });
    Server::with_config(Kind::Retryd, &format!("[store]\npostgres = '{url}'\n{store_keys}"))
}

pub fn sets() {
    let database = Database::start();
    let server = node(&database, Duration::from_millis(5), "");
    // Gives the milliseconds of one request, out of a job's whole life.
    let time = |timed: usize, count: usize| {
        let mut line = server.line();
        line.call(&json!({"request": "submit", "jobs": vec![json!({"task": 1}); count]}));
        let filter = json!({"state": ["waiting", "cancelled"]});
        let steps = ["list", "cancel", "retry", "cancel", "remove"].map(|request| {
            let mut request = json!({"request": request, "filter": filter});
            if request["request"] == "list" {
                request["limit"] = 1000.into();
            }
            let began = Instant::now();
            line.call(&request);
            began.elapsed().as_secs_f64() * 1e3
        });
        steps[timed]
    };
    for (timed, request) in [(0, "list"), (1, "cancel"), (2, "retry"), (4, "remove")] {
        let [many, few] = medians(ROUNDS, [&mut || time(timed, 250), &mut || time(timed, 5)]);
        row(&format!("`{request}` of 250 jobs, PostgreSQL 5 ms away"), " ms", many, &[("of 5", few)]);
    }
}

pub fn retention() {
    let tasks = |store_keys| {
        let database = Database::start();
        let server = node(&database, Duration::from_millis(2), store_keys);
        rate_over(Duration::from_secs(8), &server, 256, &[Step::Submit(1, 0, false), Step::Lease, Step::Finish])
    };
    let [with, without] = medians(3, [&mut || tasks("keep_succeeded = 1"), &mut || tasks("")]);
    row(
        "tasks of 256 clients, PostgreSQL 2 ms away, retention keeping pace",
        "/s",
        with,
        &[("before it begins", without)],
    );
}
