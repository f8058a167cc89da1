//! What a connection's bytes come over.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};

use mio::net::UnixStream;

pub enum Wire {
    Socket(UnixStream),
    /// Another node has the socket, and holds the client to its limits.
    Relayed {
        inbound: VecDeque<u8>,
        outbound: Vec<u8>,
        has_ended: bool,
    },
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
            Self::Relayed { outbound, .. } => outbound.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
