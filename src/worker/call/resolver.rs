//! Looks hosts up through the C library, and remembers the answers briefly.
//!
//! A look-up blocks and cannot be interrupted, so each has a thread. All calls to one name share a look-up, so a name
//! that hangs holds one thread however many calls wait for it.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, watch};

const REMEMBER_FOR: Duration = Duration::from_secs(10);

/// The bound is on the process, since look-ups outlive a reload.
static THREADS: Semaphore = Semaphore::const_new(256);

struct Answer {
    addresses: io::Result<Vec<SocketAddr>>,
    at: Instant,
}

/// This holds nothing until the look-up has ended.
type LookUp = watch::Receiver<Option<Answer>>;

#[derive(Clone, Default)]
pub struct Resolver(Arc<Mutex<HashMap<String, LookUp>>>);

impl Resolver {
    /// The addresses have no port yet.
    pub async fn resolve(&self, host: &str) -> io::Result<Vec<SocketAddr>> {
        if let Ok(address) = host.parse::<IpAddr>() {
            return Ok(vec![(address, 0).into()]);
        }
        let mut look_up = self.join_or_start(host);
        let answer = look_up.wait_for(Option::is_some).await;
        match answer.as_ref().ok().and_then(|answer| answer.as_ref()).map(|answer| &answer.addresses) {
            Some(Ok(addresses)) => Ok(addresses.clone()),
            Some(Err(error)) => Err(copy(error)),
            None => Err(io::Error::other("the look-up ended with no answer")),
        }
    }

    fn join_or_start(&self, host: &str) -> LookUp {
        let mut look_ups = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(look_up) = look_ups.get(host).filter(|look_up| is_usable(look_up)) {
            return look_up.clone();
        }
        // Old answers are dropped only when the map would grow, which keeps the cost for each look-up constant.
        if look_ups.len() == look_ups.capacity() {
            look_ups.retain(|_, look_up| is_usable(look_up));
            let kept = look_ups.len();
            look_ups.reserve(kept);
        }
        let (sender, look_up) = watch::channel(None);
        tokio::spawn(start(host.to_owned(), sender));
        look_ups.insert(host.to_owned(), look_up.clone());
        look_up
    }
}

/// Whether a look-up is under way, or has lately succeeded.
fn is_usable(look_up: &LookUp) -> bool {
    let has_sender = look_up.has_changed().is_ok();
    match &*look_up.borrow() {
        Some(answer) => answer.addresses.is_ok() && answer.at.elapsed() < REMEMBER_FOR,
        None => has_sender,
    }
}

async fn start(host: String, sender: watch::Sender<Option<Answer>>) {
    let permit = THREADS.acquire().await;
    // The map holds one receiver. With no other, every call for this name has ended meanwhile.
    if sender.receiver_count() <= 1 {
        return;
    }
    let answer = move |addresses| drop(sender.send(Some(Answer { addresses, at: Instant::now() })));
    let from_thread = answer.clone();
    let spawned = std::thread::Builder::new().name("look-up".to_owned()).spawn(move || {
        from_thread(look_up(&host));
        drop(permit);
    });
    if let Err(error) = spawned {
        answer(Err(error));
    }
}

fn look_up(host: &str) -> io::Result<Vec<SocketAddr>> {
    let found = (host, 0).to_socket_addrs();
    if found.is_err() {
        // With too few descriptors, the C library reports a host as unknown. This reports the shortage instead.
        drop((io::pipe()?, io::pipe()?));
    }
    Ok(found?.collect())
}

fn copy(error: &io::Error) -> io::Error {
    error.raw_os_error().map_or_else(|| io::Error::other(error.to_string()), io::Error::from_raw_os_error)
}
