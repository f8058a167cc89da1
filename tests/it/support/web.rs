//! An HTTP server on loopback that answers as a test tells it to, and notes each call.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rustix::net::{AddressFamily, Shutdown, SocketFlags, SocketType};

#[derive(Debug, Clone)]
pub struct Call {
    pub method: String,
    pub path: String,
    /// By name in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
    pub at: Instant,
    /// Which connection it came on, from 0.
    pub connection: usize,
}

impl Call {
    pub fn read(from: &mut impl BufRead, connection: usize) -> Option<Self> {
        let mut lines = from.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first = lines.next()?;
        let headers = lines.filter_map(|line| {
            line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().to_owned()))
        });
        let headers: BTreeMap<_, _> = headers.collect();
        let mut body = Vec::new();
        from.take(headers.get("content-length").map_or(0, |len| len.parse().unwrap())).read_to_end(&mut body).ok()?;
        let mut words = first.split(' ').map(str::to_owned);
        Some(Self { method: words.next()?, path: words.next()?, headers, body, at: Instant::now(), connection })
    }
}

pub struct Reply {
    status: u16,
    headers: String,
    body: String,
}

impl Reply {
    pub fn new(status: u16) -> Self {
        Self { status, headers: String::new(), body: String::new() }
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self { headers: format!("{}{name}: {value}\r\n", self.headers), ..self }
    }

    pub fn body(self, body: &str) -> Self {
        Self { body: body.to_owned(), ..self }
    }

    pub fn bytes(&self) -> Vec<u8> {
        format!(
            "HTTP/1.1 {} Test\r\n{}Content-Length: {}\r\n\r\n{}",
            self.status,
            self.headers,
            self.body.len(),
            self.body
        )
        .into_bytes()
    }
}

pub struct Web {
    socket: OwnedFd,
    pub address: SocketAddr,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Web {
    /// Holds a port, and refuses connections to it until [`start`](Self::start).
    pub fn down() -> Self {
        let socket =
            rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
        rustix::net::bind(&socket, &SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
        let address = rustix::net::getsockname(&socket).unwrap().try_into().unwrap();
        Self { socket, address, calls: Arc::default() }
    }

    pub fn new(answer: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Self {
        let web = Self::down();
        web.start(answer);
        web
    }

    pub fn start(&self, answer: impl Fn(&Call) -> Reply + Send + Sync + 'static) {
        let calls = Arc::clone(&self.calls);
        self.start_raw(move |stream, connection| {
            let mut stream = BufReader::new(stream);
            while let Some(call) = Call::read(&mut stream, connection) {
                calls.lock().unwrap().push(call.clone());
                drop(stream.get_mut().write_all(&answer(&call).bytes()));
            }
        });
    }

    /// Gives each connection, with its number, to `serve` on a thread of its own.
    pub fn start_raw(&self, serve: impl Fn(TcpStream, usize) + Send + Sync + 'static) {
        rustix::net::listen(&self.socket, 1024).unwrap();
        let listener = TcpListener::from(self.socket.try_clone().unwrap());
        let serve = Arc::new(serve);
        std::thread::spawn(move || {
            for (connection, stream) in listener.incoming().map_while(Result::ok).enumerate() {
                let serve = Arc::clone(&serve);
                std::thread::spawn(move || serve(stream, connection));
            }
        });
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        // This ends the thread that accepts.
        let _ = rustix::net::shutdown(&self.socket, Shutdown::Both);
    }
}
