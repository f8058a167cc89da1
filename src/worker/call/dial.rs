//! Connects to the first of a host's addresses that answers, as Happy Eyeballs (RFC 8305) does.
//!
//! hyper-util's connector does the same, but gives no hold on a socket before it connects. Each must first be moved out
//! of the descriptors that commands need, since thousands may be waiting for hosts that do not answer.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use tokio::net::{TcpSocket, TcpStream};

use crate::worker::CannotStart;
use crate::worker::descriptors::leave_room;

/// How long one address is tried alone before the next is tried too.
const HEAD_START: Duration = Duration::from_millis(250);
/// Each holds a descriptor, so an address is given up once so many later ones have had their turn.
const MAX_PENDING: u32 = 4;
const MAX_ADDRESSES: usize = 16;

pub async fn dial(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut untried = interleave(addresses).into_iter().take(MAX_ADDRESSES);
    let mut pending = FuturesUnordered::new();
    let mut last_error = io::ErrorKind::AddrNotAvailable.into();
    loop {
        if let Some(address) = untried.next() {
            let limit = if untried.len() < MAX_PENDING as usize { Duration::MAX } else { HEAD_START * MAX_PENDING };
            pending.push(async move { tokio::time::timeout(limit, connect(address)).await? });
        }
        tokio::select! {
            biased;
            ended = pending.next() => match ended {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(error)) if CannotStart::is_shortage(&error) => return Err(error),
                Some(Err(error)) => last_error = error,
                None => return Err(last_error),
            },
            () = tokio::time::sleep(HEAD_START), if untried.len() > 0 => {}
        }
    }
}

/// Alternates between IPv6 and IPv4, starting with the family of the first address.
fn interleave(addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let starts_with_v6 = addresses.first().is_some_and(SocketAddr::is_ipv6);
    let (first, second): (Vec<_>, Vec<_>) = addresses.into_iter().partition(|it| it.is_ipv6() == starts_with_v6);
    let mut second = second.into_iter();
    let mut interleaved = Vec::new();
    for address in first {
        interleaved.push(address);
        interleaved.extend(second.next());
    }
    interleaved.extend(second);
    interleaved
}

async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let socket = socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    let socket = TcpSocket::from_std_stream(leave_room(socket)?.into());
    socket.set_nodelay(true)?;
    match socket.connect(address).await {
        // The machine has run out of local ports, which is a shortage. For IPv6 this error can also mean no address.
        Err(error) if address.is_ipv4() && error.kind() == io::ErrorKind::AddrNotAvailable => Err(Errno::AGAIN.into()),
        connected => connected,
    }
}
