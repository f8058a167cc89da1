//! Calls to a server on loopback that answers at once.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::server::{Kind, Server};
use crate::{ROUNDS, medians, row};

const CALLS: usize = 32_000;
/// What one target gets of the daemon by default.
const AT_ONCE: usize = 32;

fn serve() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/hook", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            std::thread::spawn(move || {
                let mut buffer = [0; 4096];
                // Each request ends with its body's one closing brace.
                while let Ok(len @ 1..) = stream.read(&mut buffer) {
                    if buffer[len - 1] == b'}'
                        && stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok").is_err()
                    {
                        break;
                    }
                }
            });
        }
    });
    url
}

pub fn calls() {
    let url = serve();
    let body = json!({"event": "x".repeat(88)}).to_string();
    let mut ours = || {
        let server = Server::start(Kind::Retryd);
        let mut line = server.line();
        let batch =
            json!({"request": "submit", "jobs": vec![json!({"http": {"url": url, "body": body}}); 1000]}).to_string();
        let began = Instant::now();
        for _ in 0..CALLS / 1000 {
            assert!(line.ask(&batch).starts_with("{\"ok\":true"));
        }
        line.call(&json!({"request": "wait", "id": CALLS}));
        while line.call(&json!({"request": "status"}))["counts"]["succeeded"] != CALLS {
            std::thread::sleep(Duration::from_millis(1));
        }
        CALLS as f64 / began.elapsed().as_secs_f64()
    };
    let bare = |threads: usize| {
        let agent: ureq::Agent = ureq::Agent::config_builder()
            .proxy(None)
            .max_idle_connections(AT_ONCE)
            .max_idle_connections_per_host(AT_ONCE)
            .build()
            .into();
        let call = || assert_eq!(agent.post(&url).send(&body).unwrap().body_mut().read_to_vec().unwrap(), b"ok");
        let began = Instant::now();
        std::thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| {
                    for _ in 0..CALLS / threads {
                        call();
                    }
                });
            }
        });
        CALLS as f64 / began.elapsed().as_secs_f64()
    };
    let [ours, wide, single] = medians(ROUNDS, [&mut ours, &mut || bare(AT_ONCE), &mut || bare(1)]);
    row(
        "HTTP calls to a loopback server, submit included",
        "/s",
        ours,
        &[("32 bare loops", wide), ("one bare loop", single)],
    );
}
