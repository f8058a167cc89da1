//! Sends requests to the daemon. Each has a connection and a thread of its own, so that a restart needs no handling and
//! a slow request delays no other.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use super::reply::Refusal;
use crate::client::{Client, ClientError};
use crate::protocol::{MetricsReply, Request};

/// This is under Prometheus's default timeout of 10 s, so that a scrape of a stuck daemon gets a reason.
const REPLY_TIMEOUT: Duration = Duration::from_secs(8);
const READS_AT_ONCE: usize = 8;
const CHANGES_AT_ONCE: usize = 4;

/// Connects to the daemon, or says why it cannot.
pub type Connect = Box<dyn Fn() -> Result<Client, String> + Send + Sync>;

pub struct Upstream {
    connect: Arc<Connect>,
    reads: Arc<Semaphore>,
    changes: Arc<Semaphore>,
}

impl Upstream {
    pub fn new(connect: Connect) -> Self {
        let [reads, changes] = [READS_AT_ONCE, CHANGES_AT_ONCE].map(|most| Arc::new(Semaphore::new(most)));
        Self { connect: Arc::new(connect), reads, changes }
    }

    /// The daemon's reply, as it was sent.
    pub async fn read(&self, request: Request) -> Result<String, Refusal> {
        self.promptly(request).await.map(|reply: Box<RawValue>| reply.get().to_owned())
    }

    /// As [`read`](Self::read), but it waits for as long as the daemon works on it.
    pub async fn change(&self, request: Request) -> Result<String, Refusal> {
        self.call(&self.changes, request).await.map(|reply: Box<RawValue>| reply.get().to_owned())
    }

    pub async fn metrics(&self) -> Result<String, Refusal> {
        self.promptly(Request::METRICS).await.map(|measured: MetricsReply| measured.text)
    }

    async fn promptly<T: DeserializeOwned + Send + 'static>(&self, request: Request) -> Result<T, Refusal> {
        let reply = tokio::time::timeout(REPLY_TIMEOUT, self.call(&self.reads, request)).await;
        reply.map_err(|_| Refusal::away(format!("the daemon has not answered within {REPLY_TIMEOUT:?}")))?
    }

    async fn call<T: DeserializeOwned + Send + 'static>(
        &self,
        permits: &Arc<Semaphore>,
        request: Request,
    ) -> Result<T, Refusal> {
        let connect = Arc::clone(&self.connect);
        let permit = Arc::clone(permits).acquire_owned().await;
        let called = tokio::task::spawn_blocking(move || {
            // The thread keeps the permit, since it goes on after a timeout.
            let _seat = permit;
            connect().map_err(Refusal::away)?.with_patience(Duration::ZERO).call(&request).map_err(
                |error| match error {
                    ClientError::Refused(problem) => problem.into(),
                    error => Refusal::away(error.to_string()),
                },
            )
        });
        called.await.map_err(|error| Refusal::away(error.to_string()))?
    }
}
