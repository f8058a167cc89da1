//! An open connection as hyper uses it. It tells apart the ways in which a server can hang up.

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper_util::client::legacy::connect::{self, Connected};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

/// A socket, under any layers of TLS.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {
    fn socket(&self) -> &TcpStream;
}

impl Transport for TcpStream {
    fn socket(&self) -> &TcpStream {
        self
    }
}

impl Transport for TlsStream<Box<dyn Transport>> {
    fn socket(&self) -> &TcpStream {
        self.get_ref().0.socket()
    }
}

/// How the server ended an HTTP/1 connection that it had used before, with no reply to the latest request.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Stale {
    /// It closed before the whole request had reached its machine.
    #[error("the connection was closed before the request arrived")]
    Closed,
    /// It has probably closed with the request unread, but it may have read it.
    #[error("the connection was reset before a reply came")]
    Reset,
}

#[derive(PartialEq)]
enum Phase {
    /// No reply has come yet.
    New,
    /// The server spoke last.
    Answered,
    /// A request has followed a reply.
    Reused,
}

/// What a pool must know of a connection.
#[derive(Default)]
pub struct Properties {
    /// Whether it leads to a proxy, which needs each request's whole URL.
    pub is_proxy: bool,
    pub is_http2: bool,
    pub is_single_use: bool,
}

pub struct Connection {
    transport: Box<dyn Transport>,
    properties: Properties,
    phase: Phase,
}

impl Connection {
    pub fn new(transport: Box<dyn Transport>, properties: Properties) -> Self {
        Self { transport, properties, phase: Phase::New }
    }

    /// A segment that closes a connection also acknowledges all that its sender had received by then.
    fn has_unacknowledged_bytes(&self) -> bool {
        let mut bytes: libc::c_int = 0;
        // SAFETY: the socket is open, and this request writes one `int`.
        let status = unsafe { libc::ioctl(self.transport.socket().as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
        status == 0 && bytes > 0
    }
}

/// A server may reply, say with 413, and close without reading. So a write that meets this counts as done, and the next
/// read gets the reply or the end.
fn unless_hung_up<T>(result: io::Result<T>, done: impl FnOnce() -> T) -> io::Result<T> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => Ok(done()),
        other => other,
    }
}

impl connect::Connection for Connection {
    fn connected(&self) -> Connected {
        let connected = Connected::new().proxy(self.properties.is_proxy);
        // An HTTP/2 server says which requests it has taken before it closes, so that connection can always be shared.
        if self.properties.is_http2 {
            return connected.negotiated_h2();
        }
        if self.properties.is_single_use {
            connected.poison();
        }
        connected
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let result = match ready!(Pin::new(&mut self.transport).poll_read(cx, buffer)) {
            // Many servers close without TLS's last message. HTTP's own framing still shows a body that is cut short.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(()),
            other => other,
        };
        if buffer.filled().len() > before {
            self.phase = Phase::Answered;
        }
        if self.phase != Phase::Reused || self.properties.is_http2 {
            return Poll::Ready(result);
        }
        Poll::Ready(match result {
            Ok(()) if self.has_unacknowledged_bytes() => Err(io::Error::other(Stale::Closed)),
            Err(error) if error.kind() == ErrorKind::ConnectionReset => Err(io::Error::other(Stale::Reset)),
            other => other,
        })
    }
}

impl AsyncWrite for Connection {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.phase == Phase::Answered {
            self.phase = Phase::Reused;
        }
        let written = ready!(Pin::new(&mut self.transport).poll_write_vectored(cx, parts));
        Poll::Ready(unless_hung_up(written, || parts.iter().map(|part| part.len()).sum()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_flush(cx).map(|flushed| unless_hung_up(flushed, || ()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_shutdown(cx)
    }
}
