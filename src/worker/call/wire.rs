//! The sockets under the HTTP client, each wait of which ends at the call's deadline or at a stop.
//!
//! ureq's own cannot be stopped. Its timeout for one request also costs a thread for every call,
//! to look up the host, and a new TLS setup for every connection.

use std::cell::RefCell;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Uri;
use mio::net::TcpStream;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use ureq::config::Config;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectProxyConnector, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout, RustlsConnector,
    Transport,
};
use ureq::{Agent, Error, Timeout};

use crate::worker::CannotStart;

/// How long one of a host's addresses is tried alone before the next is tried too.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 8;
/// How many DNS look-ups may outlive their calls. A look-up cannot be interrupted.
const MAX_ABANDONED: usize = 256;

thread_local! {
    /// The deadline and stop descriptor of this thread's call. A pooled connection outlives a call, so cannot hold
    /// them.
    static CALL: RefCell<(Option<Instant>, Option<Arc<OwnedFd>>)> = RefCell::default();
}

pub fn agent(config: Config, workers: usize) -> Agent {
    let dialer = Dialer { look_ups: Arc::default(), max_look_ups: workers + MAX_ABANDONED };
    let connector = ().chain(ConnectProxyConnector::default()).chain(dialer).chain(RustlsConnector::default());
    Agent::with_parts(config, connector, NoResolver)
}

/// Runs `call`, whose waits fail once `timeout` has passed or `stop_fd` is readable.
pub fn within<T>(timeout: Option<Duration>, stop_fd: Arc<OwnedFd>, call: impl FnOnce() -> T) -> T {
    CALL.set((timeout.and_then(|timeout| Instant::now().checked_add(timeout)), Some(stop_fd)));
    let ended = call();
    CALL.take();
    ended
}

/// Returns the first of `fds` that is ready, or nothing after `patience`.
fn wait(fds: &[BorrowedFd<'_>], flags: PollFlags, patience: Option<Duration>) -> Result<Option<usize>, Error> {
    let (deadline, stop_fd) = CALL.with_borrow(Clone::clone);
    let until = patience.and_then(|patience| Instant::now().checked_add(patience));
    let mut polled: Vec<_> = fds.iter().map(|fd| PollFd::new(fd, flags)).collect();
    if let Some(stop_fd) = &stop_fd {
        polled.push(PollFd::new(stop_fd, PollFlags::IN));
    }
    loop {
        let now = Instant::now();
        if deadline.is_some_and(|deadline| deadline <= now) {
            return Err(Error::Timeout(Timeout::Global));
        }
        if until.is_some_and(|until| until <= now) {
            return Ok(None);
        }
        let left = deadline.into_iter().chain(until).min().and_then(|end| (end - now).try_into().ok());
        match poll(&mut polled, left.as_ref()) {
            Ok(0) | Err(Errno::INTR) => {}
            Err(error) => return Err(Error::Io(error.into())),
            Ok(_) if polled[fds.len()..].iter().any(|stop_fd| !stop_fd.revents().is_empty()) => {
                return Err(Error::Io(io::Error::other("the call was stopped")));
            }
            Ok(_) => return Ok(polled.iter().position(|fd| !fd.revents().is_empty())),
        }
    }
}

/// A resolver that does nothing. ureq resolves before it checks its pool, but only a new connection needs an address.
#[derive(Debug)]
struct NoResolver;

impl Resolver for NoResolver {
    fn resolve(&self, _: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, Error> {
        Ok(self.empty())
    }
}

#[derive(Debug)]
struct Dialer {
    /// Each look-up's thread holds a clone, so the reference count tells how many are running.
    look_ups: Arc<()>,
    max_look_ups: usize,
}

impl Dialer {
    fn addresses(&self, uri: &Uri) -> Result<Vec<SocketAddr>, Error> {
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
        if let Ok(ip) = host.parse::<IpAddr>() {
            return Ok(vec![(ip, port).into()]);
        }
        if Arc::strong_count(&self.look_ups) > self.max_look_ups {
            return Err(Error::Io(Errno::AGAIN.into()));
        }
        let (ended, running) = io::pipe()?;
        let held = (running, Arc::clone(&self.look_ups));
        let thread = std::thread::Builder::new().name("look-up".to_owned()).spawn(move || {
            let _held = held;
            (host, port).to_socket_addrs()
        })?;
        wait(&[ended.as_fd()], PollFlags::IN, None)?;
        Ok(thread.join().map_err(|_| Error::HostNotFound)??.take(MAX_ADDRESSES).collect())
    }
}

/// Uses the first address that accepts the connection, so one that drops packets costs little.
fn dial(addresses: &[SocketAddr]) -> Result<TcpStream, Error> {
    let mut untried = addresses.iter();
    let mut pending = Vec::new();
    let mut last = Error::HostNotFound;
    loop {
        match untried.next().map(|address| TcpStream::connect(*address)) {
            Some(Ok(stream)) => pending.push(stream),
            Some(Err(error)) if CannotStart::is_shortage(&error) => return Err(error.into()),
            Some(Err(error)) => {
                last = error.into();
                continue;
            }
            None if pending.is_empty() => return Err(last),
            None => {}
        }
        let fds: Vec<_> = pending.iter().map(AsFd::as_fd).collect();
        if let Some(ready) = wait(&fds, PollFlags::OUT, (untried.len() > 0).then_some(HEAD_START))? {
            let stream = pending.swap_remove(ready);
            match stream.take_error()? {
                Some(error) => last = error.into(),
                None => return Ok(stream),
            }
        }
    }
}

impl<In: Transport> Connector<In> for Dialer {
    type Out = Either<In, Connection>;

    fn connect(&self, details: &ConnectionDetails<'_>, proxied: Option<In>) -> Result<Option<Self::Out>, Error> {
        if let Some(proxied) = proxied {
            return Ok(Some(Either::A(proxied)));
        }
        let stream = dial(&self.addresses(details.uri)?)?;
        stream.set_nodelay(true)?;
        let buffers = LazyBuffers::new(details.config.input_buffer_size(), details.config.output_buffer_size());
        Ok(Some(Either::B(Connection { stream, buffers })))
    }
}

#[derive(Debug)]
struct Connection {
    stream: TcpStream,
    buffers: LazyBuffers,
}

impl Transport for Connection {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, _: NextTimeout) -> Result<(), Error> {
        let mut left = &self.buffers.output()[..amount];
        while !left.is_empty() {
            match self.stream.write(left) {
                Ok(sent) => left = &left[sent..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    wait(&[self.stream.as_fd()], PollFlags::OUT, None)?;
                }
                // A server may reply, say with 413, and close without reading. The next read gets the reply or error.
                Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// ureq has a `timeout` of its own only while it waits for a `100 Continue`.
    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        loop {
            let patience = timeout.not_zero().map(|after| *after);
            wait(&[self.stream.as_fd()], PollFlags::IN, patience)?.ok_or(Error::Timeout(timeout.reason))?;
            match self.stream.read(self.buffers.input_append_buf()) {
                Ok(amount) => {
                    self.buffers.input_appended(amount);
                    return Ok(amount > 0);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn is_open(&mut self) -> bool {
        self.stream.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

#[cfg(test)]
mod tests {
    use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

    use super::*;

    #[test]
    fn an_address_that_refuses_gives_way_to_the_next() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let open = listener.local_addr().unwrap();
        // This socket reserves a port without listening on it.
        let holder = net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
        net::bind(&holder, &SocketAddr::new(open.ip(), 0)).unwrap();
        let shut: SocketAddr = net::getsockname(&holder).unwrap().try_into().unwrap();
        assert_eq!(dial(&[shut, open]).unwrap().peer_addr().unwrap(), open);
        assert!(matches!(dial(&[shut]), Err(Error::Io(error)) if error.kind() == ErrorKind::ConnectionRefused));
    }
}
