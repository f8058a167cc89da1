//! The dashboard: an HTTP server that is only a client of the daemon's socket.

mod api;
mod assets;
mod guard;
mod history;
mod reply;
mod routes;
mod upstream;

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{MissedTickBehavior, sleep, timeout};

use crate::time::Timestamp;
use history::History;
use upstream::Upstream;

pub use guard::{Guard, Token, host_name};
pub use upstream::Connect;

/// Further connections wait in the listener's backlog.
const CONNECTIONS: usize = 256;
const MAX_HEAD: usize = 64 << 10;
/// How long a client has for a request's head, and again for its body.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// The time limit of a connection. The slowest valid request is a change to a million jobs.
const LIFETIME: Duration = Duration::from_secs(15 * 60);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

struct Dashboard {
    guard: Guard,
    upstream: Upstream,
    history: Mutex<History>,
}

impl Dashboard {
    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The link that a browser on this machine opens.
pub fn link(mut address: SocketAddr, token: &Token) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    format!("http://{address}/?token={}", token.reveal())
}

/// Serves until the process ends.
pub fn serve(listener: std::net::TcpListener, guard: Guard, connect: Connect) -> io::Result<()> {
    let dashboard = Arc::new(Dashboard { guard, upstream: Upstream::new(connect), history: Mutex::default() });
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = TcpListener::from_std(listener)?;
        let permits = Arc::new(Semaphore::new(CONNECTIONS));
        tokio::spawn(sample(Arc::clone(&dashboard)));
        while let Ok(permit) = Arc::clone(&permits).acquire_owned().await {
            match listener.accept().await.and_then(|(stream, _)| Ok((stream.local_addr()?.ip(), stream))) {
                Ok((local, stream)) => {
                    let dashboard = Arc::clone(&dashboard);
                    tokio::spawn(async move {
                        converse(&dashboard, stream, local).await;
                        drop(permit);
                    });
                }
                Err(error) => {
                    log::debug!("cannot accept a connection: {error}");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
        Ok(())
    })
}

async fn converse(dashboard: &Dashboard, stream: TcpStream, local: IpAddr) {
    let service =
        service_fn(|request| async move { Ok::<_, Infallible>(routes::answer(dashboard, request, local).await) });
    let mut http = http1::Builder::new();
    // With one request a connection, a client with no token cannot hold one past the read timeouts.
    http.keep_alive(false).half_close(true);
    http.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT).max_buf_size(MAX_HEAD);
    if let Ok(Err(error)) = timeout(LIFETIME, http.serve_connection(TokioIo::new(stream), service)).await {
        log::debug!("a connection failed: {error}");
    }
}

/// Samples the metrics even while no page is open, so that the charts have a history.
async fn sample(dashboard: Arc<Dashboard>) {
    let mut ticker = tokio::time::interval(history::PERIOD.into());
    ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut was_away = false;
    loop {
        ticker.tick().await;
        let metrics = dashboard.upstream.metrics().await;
        match &metrics {
            Err(refusal) if !was_away => log::warn!("{}", refusal.message),
            Ok(_) if was_away => log::info!("the daemon answers"),
            _ => {}
        }
        was_away = metrics.is_err();
        if let Ok(text) = metrics {
            dashboard.history().record(&text, Timestamp::now());
        }
    }
}
