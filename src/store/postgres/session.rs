//! One connection to PostgreSQL, used as if it blocked. Its runtime runs only inside these calls.

use std::cell::RefCell;
use std::error::Error;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::TryStreamExt;
use futures_util::future::{maybe_done, poll_fn};
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{AsyncMessage, Client, Notification, Statement};

use super::connect::connect;
use crate::config::Postgres;
use crate::store::backend::{Row, Value};
use crate::store::error::{Result, StoreError};
use crate::time::Span;

/// Plans are kept for good, so none may rest on a table's being small when it was made. A frozen
/// leader's transaction must end before the lead can pass, also if the server is stuck writing to it.
const SETTINGS: &str = "SET search_path = retryd; SET default_transaction_isolation = 'read committed'; SET statement_timeout = 0;
    SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off;
    SET enable_mergejoin = off; SET enable_material = off; SET jit = off; SET max_parallel_workers_per_gather = 0;
    SET idle_in_transaction_session_timeout = '4s'; SET tcp_user_timeout = '4s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
const SETTINGS_TIMEOUT: Span = Span::from_secs(3);
/// How many prepared statements are kept. A steady load needs a few dozen.
const STATEMENTS: usize = 256;

#[cfg(test)]
thread_local! {
    pub static ROUND_TRIPS: std::cell::Cell<u32> = const { std::cell::Cell::new(0) };
}

pub type Param = Box<dyn ToSql + Send + Sync>;
type Rows = Vec<tokio_postgres::Row>;

pub struct Session {
    client: Client,
    statements: RefCell<HashMap<String, Statement>>,
    queued: RefCell<Vec<(Statement, Vec<Param>)>>,
    /// It closes with the connection.
    notices: RefCell<UnboundedReceiver<Notification>>,
    timeout: Span,
    runtime: Runtime,
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            let cause = error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
            // Waiting does not help a certificate that is not trusted, or a password that is missing.
            return if cause.contains("TLS") || cause.contains("invalid configuration") {
                Self::Refused(cause)
            } else {
                Self::Other(cause)
            };
        };
        let lasting = [
            SqlState::INVALID_PASSWORD,
            SqlState::INVALID_AUTHORIZATION_SPECIFICATION,
            SqlState::INVALID_CATALOG_NAME,
            SqlState::INSUFFICIENT_PRIVILEGE,
        ];
        // Only the message: the details can quote a job.
        if lasting.contains(refusal.code()) {
            Self::Refused(refusal.message().to_owned())
        } else {
            Self::Other(refusal.message().to_owned())
        }
    }
}

impl Session {
    /// A statement that is not answered within `timeout` fails. After any error, the session is of no more use.
    pub fn open(settings: &Postgres, timeout: Span) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (client, mut connection) = runtime.block_on(connect(settings))?;
        let (notify, notices) = unbounded_channel();
        runtime.spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notification(notice) = message {
                    drop(notify.send(notice));
                }
            }
        });
        let (statements, queued) = Default::default();
        let session = Self { client, statements, queued, notices: notices.into(), timeout: SETTINGS_TIMEOUT, runtime };
        session.script(SETTINGS)?;
        Ok(Self { timeout, ..session })
    }

    fn wait<T>(&self, work: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>) -> Result<T> {
        #[cfg(test)]
        ROUND_TRIPS.set(ROUND_TRIPS.get() + 1);
        let done = self.runtime.block_on(async { tokio::time::timeout(self.timeout.into(), work).await });
        Ok(done.map_err(|_| StoreError::Other(format!("no answer within {}", self.timeout)))??)
    }

    fn prepare(&self, sql: &str) -> Result<Statement> {
        let mut statements = self.statements.borrow_mut();
        if let Some(statement) = statements.get(sql) {
            return Ok(statement.clone());
        }
        if statements.len() >= STATEMENTS {
            statements.clear();
        }
        let statement = self.wait(self.client.prepare(sql))?;
        statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    /// The statement goes with the next [`send`](Self::send), and any error shows there.
    pub fn queue(&self, sql: &str, params: impl IntoIterator<Item = Value<'static>>) -> Result<()> {
        self.queue_params(sql, params.into_iter().map(|value| Box::new(value) as Param).collect())
    }

    pub fn queue_params(&self, sql: &str, params: Vec<Param>) -> Result<()> {
        self.queued.borrow_mut().push((self.prepare(sql)?, params));
        Ok(())
    }

    /// Sends what is queued in one round trip, and gives each statement's rows.
    pub fn send(&self) -> Result<Vec<Rows>> {
        let queued = self.queued.take();
        if queued.is_empty() {
            return Ok(Vec::new());
        }
        let run = async |(statement, params): &(Statement, Vec<Param>)| {
            let params = params.iter().map(|param| &**param as &dyn ToSql);
            self.client.query_raw(statement, params).await?.try_collect::<Rows>().await
        };
        self.wait(tokio::task::unconstrained(async {
            // The driver sends a statement when its future is first polled, so they are first polled in order.
            let mut running: Vec<_> = queued.iter().map(|bound| Box::pin(maybe_done(run(bound)))).collect();
            poll_fn(|context| {
                for statement in &mut running {
                    _ = statement.as_mut().poll(context);
                }
                std::task::Poll::Ready(())
            })
            .await;
            let mut results = Vec::with_capacity(running.len());
            for statement in &mut running {
                statement.as_mut().await;
                results.extend(statement.as_mut().take_output().transpose()?);
            }
            Ok(results)
        }))
    }

    /// Sends what is queued, and this statement with it.
    pub fn all<T>(
        &self,
        sql: &str,
        params: impl IntoIterator<Item = Value<'static>>,
        mut read: impl FnMut(&mut Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.queue(sql, params)?;
        self.send()?.pop().unwrap_or_default().iter().map(|row| read(&mut Row::new(row))).collect()
    }

    /// As [`all`](Self::all), for a statement that has one row at most.
    pub fn one<T>(
        &self,
        sql: &str,
        params: impl IntoIterator<Item = Value<'static>>,
        read: impl FnMut(&mut Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.all(sql, params, read)?.pop())
    }

    pub fn script(&self, sql: &str) -> Result<()> {
        self.send()?;
        self.wait(self.client.batch_execute(sql))
    }

    /// Waits for a notification, for `waker`, or for that long.
    pub fn listen(&self, waker: &tokio::sync::Notify, at_most: Duration) -> Result<Vec<Notification>> {
        let mut notices = self.notices.borrow_mut();
        let first = self.runtime.block_on(async {
            tokio::select! {
                biased;
                notice = notices.recv() => notice.map(Some).ok_or_else(|| StoreError::Other("the connection was closed".to_owned())),
                () = waker.notified() => Ok(None),
                () = tokio::time::sleep(at_most) => Ok(None),
            }
        })?;
        Ok(first.into_iter().chain(std::iter::from_fn(|| notices.try_recv().ok())).collect())
    }
}
