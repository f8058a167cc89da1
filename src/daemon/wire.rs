//! What a connection's bytes come over.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};

use mio::net::UnixStream;

/// How much of a client's replies may be at its node, or on the way there. A longer line goes whole.
pub const WINDOW: usize = 256 << 10;

pub enum Wire {
    Socket(UnixStream),
    /// Another node has the socket, and holds the client to its limits.
    Relayed {
        inbound: VecDeque<u8>,
        outbound: Vec<u8>,
        has_ended: bool,
        /// Bytes of replies that the client is not known to have taken.
        untaken: usize,
    },
}

impl Wire {
    pub fn relayed() -> Self {
        Self::Relayed { inbound: VecDeque::new(), outbound: Vec::new(), has_ended: false, untaken: 0 }
    }
}

impl Read for Wire {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Socket(socket) => socket.read(buffer),
            Self::Relayed { inbound, has_ended: false, .. } if inbound.is_empty() => Err(ErrorKind::WouldBlock.into()),
            Self::Relayed { inbound, .. } => {
                // A short read must mean that there is no more.
                inbound.make_contiguous();
                inbound.read(buffer)
            }
        }
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Socket(socket) => socket.write(bytes),
            Self::Relayed { untaken: WINDOW.., .. } => Err(ErrorKind::WouldBlock.into()),
            Self::Relayed { outbound, untaken, .. } => {
                let last = WINDOW - *untaken - 1;
                let rest_of_line = bytes.iter().skip(last).position(|byte| *byte == b'\n');
                let len = rest_of_line.map_or(bytes.len(), |rest| last + rest + 1);
                *untaken += len;
                outbound.write(&bytes[..len])
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
