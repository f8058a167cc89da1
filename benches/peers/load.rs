//! The load client: one thread, and connections that each wait for their replies before they go on.

use std::io::{ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use mio::event::Source;
use mio::net::{TcpStream, UnixStream};
use mio::{Events, Interest, Poll, Token};
use serde_json::json;

use crate::server::{Kind, Server, TOKEN};

/// About 100 bytes, and JSON.
const PAYLOAD: &str =
    r#"{"to":"someone@example.com","template":"welcome","locale":"en","user":1234567,"campaign":"spring"}"#;
const TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Step {
    /// So many jobs at once, with this delay in seconds. With `true`, each has a random priority.
    Submit(u32, u32, bool),
    Lease,
    Finish,
    Fail,
}

trait Stream: Read + Write + Source {}
impl<T: Read + Write + Source> Stream for T {}

fn connect(server: &Server) -> Box<dyn Stream> {
    if server.kind != Kind::RetrydApi {
        return Box::new(UnixStream::connect(server.socket()).unwrap());
    }
    let stream = std::net::TcpStream::connect(server.api_address()).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_nonblocking(true).unwrap();
    Box::new(TcpStream::from_std(stream))
}

struct Client {
    kind: Kind,
    stream: Box<dyn Stream>,
    step: usize,
    output: Vec<u8>,
    input: Vec<u8>,
    /// Lines of reply that are still to come, or whole replies over HTTP.
    owed: usize,
}

impl Client {
    /// Queues a step's requests. What it needs of the last reply is still in `input`.
    fn ask(&mut self, step: Step, serial: &mut u64) {
        let kind = self.kind;
        let reply = String::from_utf8_lossy(&self.input);
        let out = &mut self.output;
        let word = |separator, n| reply.split(separator).nth(n).unwrap_or_else(|| panic!("no job was leased: {reply}"));
        self.owed = 1;
        match (step, kind) {
            (Step::Submit(count, delay, is_shuffled), _) => {
                self.owed = count as usize * if kind == Kind::Redis { 2 } else { 1 };
                for _ in 0..count {
                    *serial += 1;
                    submit(out, kind, *serial, delay, if is_shuffled { rand::random_range(1..1 << 30) } else { 0 })
                        .unwrap();
                }
                Ok(())
            }
            (Step::Lease, Kind::Retryd) => writeln!(out, r#"{{"request":"lease","queue":"default","wait":5}}"#),
            (Step::Finish, Kind::Retryd) => {
                writeln!(out, r#"{{"request":"finish","lease":"{}","outcome":"ok"}}"#, word('"', 7))
            }
            (Step::Fail, Kind::Retryd) => writeln!(
                out,
                r#"{{"request":"finish","lease":"{}","outcome":"error:Busy","retry_after":3600}}"#,
                word('"', 7)
            ),
            (Step::Lease, _) => {
                self.owed = 2;
                write!(out, "reserve\r\n")
            }
            (Step::Finish, _) => write!(out, "delete {}\r\n", word(' ', 1)),
            (Step::Fail, _) => write!(out, "release {} 0 3600\r\n", word(' ', 1)),
        }
        .unwrap();
        self.input.clear();
    }

    /// Says whether the step's replies have all come.
    fn pump(&mut self, buffer: &mut [u8], may_read: bool) -> bool {
        while !self.output.is_empty() {
            match self.stream.write(&self.output) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                written => drop(self.output.drain(..written.unwrap())),
            }
        }
        while may_read && self.owed > 0 {
            match self.stream.read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Ok(0) | Err(_) => panic!("the daemon has closed the connection"),
                Ok(len) => {
                    // The API's reply to a submit ends with its one closing brace.
                    let end = if self.kind == Kind::RetrydApi { b'}' } else { b'\n' };
                    self.owed -= buffer[..len].iter().filter(|byte| **byte == end).count();
                    self.input.extend(&buffer[..len]);
                }
            }
        }
        self.owed == 0
    }

    fn check(&self) {
        let good = ["{\"ok\":true", "+OK", ":1", "INSERTED", "RESERVED", "DELETED", "RELEASED", PAYLOAD];
        let is_good = |line: &[u8]| good.iter().any(|start| line.starts_with(start.as_bytes()));
        let is_accepted = match self.kind {
            Kind::RetrydApi => self.input.trim_ascii_start().starts_with(b"HTTP/1.1 200 "),
            _ => self.input.split_inclusive(|byte| *byte == b'\n').all(is_good),
        };
        assert!(is_accepted, "refused: {}", String::from_utf8_lossy(&self.input));
    }
}

fn submit(out: &mut Vec<u8>, kind: Kind, serial: u64, delay: u32, priority: u32) -> std::io::Result<()> {
    match kind {
        Kind::Retryd if delay > 0 => {
            writeln!(out, r#"{{"request":"submit","job":{{"task":{PAYLOAD},"delay":{delay}}}}}"#)
        }
        Kind::Retryd if priority > 0 => {
            writeln!(out, r#"{{"request":"submit","job":{{"task":{PAYLOAD},"priority":{priority}}}}}"#)
        }
        Kind::Retryd => writeln!(out, r#"{{"request":"submit","job":{{"task":{PAYLOAD}}}}}"#),
        Kind::RetrydApi => {
            let body = format!(r#"{{"job":{{"task":{PAYLOAD}}}}}"#);
            write!(out, "POST /v1/submit HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n")?;
            write!(out, "Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}", body.len())
        }
        Kind::Redis => {
            let key = format!("job:{serial}");
            let due = (1_800_000_000_000 + serial).to_string();
            for words in [&["SET", &key, PAYLOAD][..], &["ZADD", "due", &due, &key]] {
                write!(out, "*{}\r\n", words.len())?;
                for word in words {
                    write!(out, "${}\r\n{word}\r\n", word.len())?;
                }
            }
            Ok(())
        }
        Kind::Beanstalkd | Kind::HastyBeanstalkd => {
            write!(out, "put {priority} {delay} 60 {}\r\n{PAYLOAD}\r\n", PAYLOAD.len())
        }
    }
}

/// Each client goes round `steps` while `goes_on` allows. Gives the rounds a second.
fn drive(server: &Server, clients: usize, steps: &[Step], mut goes_on: impl FnMut(u64, Duration) -> bool) -> f64 {
    static SERIAL: std::sync::Mutex<u64> = std::sync::Mutex::new(0);
    let only_submits = steps.iter().all(|step| matches!(step, Step::Submit(..)));
    assert!(only_submits || server.kind != Kind::RetrydApi, "tasks are leased on the socket");
    let mut poll = Poll::new().unwrap();
    let mut events = Events::with_capacity(64);
    let mut buffer = vec![0; 1 << 16];
    let mut serial = SERIAL.lock().unwrap();
    let new_client = |i| {
        let mut stream = connect(server);
        // Only a deep pipeline can fill the socket, and being told of room costs every side a wake-up.
        let interest = if matches!(steps[0], Step::Submit(2.., ..)) {
            Interest::READABLE | Interest::WRITABLE
        } else {
            Interest::READABLE
        };
        poll.registry().register(&mut stream, Token(i), interest).unwrap();
        Client { kind: server.kind, stream, step: 0, output: Vec::new(), input: Vec::new(), owed: 0 }
    };
    let mut clients: Vec<_> = (0..clients).map(new_client).collect();
    let began = Instant::now();
    let mut rounds = 0;
    let mut busy = clients.len();
    for client in &mut clients {
        client.ask(steps[0], &mut serial);
        client.pump(&mut buffer, false);
    }
    while busy > 0 {
        poll.poll(&mut events, Some(Duration::from_secs(60))).unwrap();
        assert!(!events.is_empty(), "the daemon has stopped answering");
        for event in &events {
            let client = &mut clients[event.token().0];
            if client.owed == 0 || !client.pump(&mut buffer, event.is_readable()) {
                continue;
            }
            client.check();
            client.step = (client.step + 1) % steps.len();
            rounds += u64::from(client.step == 0);
            if client.step == 0 && !goes_on(rounds, began.elapsed()) {
                busy -= 1;
                continue;
            }
            client.ask(steps[client.step], &mut serial);
            client.pump(&mut buffer, false);
        }
    }
    rounds as f64 / began.elapsed().as_secs_f64()
}

pub fn rate(server: &Server, clients: usize, steps: &[Step]) -> f64 {
    rate_over(TIME, server, clients, steps)
}

pub fn rate_over(time: Duration, server: &Server, clients: usize, steps: &[Step]) -> f64 {
    drive(server, clients, steps, |_, elapsed| elapsed < time)
}

/// The rate of single submits to a new retryd, which must then hold every job that it has acknowledged.
pub fn checked_submit_rate(server: &Server, clients: usize) -> f64 {
    let mut acknowledged = 0;
    let rate = drive(server, clients, &[Step::Submit(1, 0, false)], |rounds, elapsed| {
        acknowledged = rounds;
        elapsed < TIME
    });
    assert_eq!(server.line().call(&json!({"request": "count"}))["count"], acknowledged);
    rate
}

/// Submits `jobs`, a multiple of 100, and gives the seconds that it took.
pub fn fill(server: &Server, jobs: u32, delay: u32, is_shuffled: bool) -> f64 {
    let depth = jobs.min(1000);
    let rounds = u64::from(jobs / depth);
    rounds as f64 / drive(server, 1, &[Step::Submit(depth, delay, is_shuffled)], |done, _| done < rounds)
}
