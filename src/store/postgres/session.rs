//! One connection to PostgreSQL, used as if it blocked. Its runtime runs only inside these calls.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use foldhash::HashMap;
use futures_util::future::{maybe_done, poll_fn};
use rusqlite::types::Value as Owned;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{AsyncMessage, Client, Notification, Statement};

use super::Epoch;
use super::connect::connect;
use super::writes::{Step, Table, Write, Writes, join};
use crate::config::Postgres;
use crate::store::db::{Result, StoreError};
use crate::store::sql::{Params, Value};
use crate::time::Span;

const CONNECTING: Duration = Duration::from_secs(3);
/// Plans are kept for good, so none may rest on a table's being small when it was made. A frozen
/// leader's transaction must end before the lead can pass, also if the server is stuck writing to it.
const SETTINGS: &str = "SET search_path = retryd; SET default_transaction_isolation = 'read committed'; SET statement_timeout = 0;
    SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off;
    SET enable_mergejoin = off; SET jit = off; SET idle_in_transaction_session_timeout = '4s'; SET tcp_user_timeout = '4s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// How many joined statements are kept. A steady load needs a dozen.
const JOINED: usize = 256;

type Values = Vec<Value<'static>>;
type Bound = (Statement, Vec<Box<dyn ToSql>>);

struct Prepared {
    statement: Statement,
    text: String,
    table: Table,
}

pub struct Session {
    client: Client,
    statements: RefCell<HashMap<String, Arc<Prepared>>>,
    /// By the addresses of their parts, which `statements` keeps for good, and by whether they fence.
    joined: RefCell<HashMap<(Vec<usize>, bool), Statement>>,
    queued: RefCell<Writes<Prepared>>,
    /// The epoch of a transaction of which nothing has been sent.
    unbegun: Cell<Option<Epoch>>,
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

/// Text in PostgreSQL cannot hold NUL, and a job's name can.
fn escape(text: &str) -> String {
    text.replace('\u{1}', "\u{1}1").replace('\0', "\u{1}0")
}

fn unescape(text: String) -> String {
    if text.contains('\u{1}') { text.replace("\u{1}0", "\0").replace("\u{1}1", "\u{1}") } else { text }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, column: &Type, out: &mut BytesMut) -> std::result::Result<IsNull, Box<dyn Error + Sync + Send>> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(integer) if *column == Type::BOOL => (*integer != 0).to_sql(column, out),
            Self::Integer(integer) if *column == Type::INT4 => i32::try_from(*integer)?.to_sql(column, out),
            Self::Integer(integer) => integer.to_sql_checked(column, out),
            Self::Text(text) => text.to_sql_checked(column, out),
            Self::Blob(bytes) => bytes.to_sql_checked(column, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

fn values(params: &impl Params) -> Result<Values> {
    let mut values = Vec::with_capacity(12);
    params.each(&mut |value| {
        values.push(match value {
            Value::Null => Value::Null,
            Value::Integer(integer) => Value::Integer(integer),
            Value::Text(text) if text.contains('\0') || text.contains('\u{1}') => Value::Text(escape(&text).into()),
            Value::Text(text) => Value::Text(text.into_owned().into()),
            Value::Blob(bytes) => Value::Blob(bytes.into_owned().into()),
        });
        Ok(())
    })?;
    Ok(values)
}

fn read(row: &tokio_postgres::Row) -> Result<Vec<Owned>> {
    let value = |(i, column): (usize, &tokio_postgres::Column)| {
        Ok(match *column.type_() {
            Type::BOOL => row.try_get::<_, Option<bool>>(i)?.into(),
            Type::INT4 => row.try_get::<_, Option<i32>>(i)?.into(),
            Type::INT8 => row.try_get::<_, Option<i64>>(i)?.into(),
            Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(i)?.into(),
            _ => row.try_get::<_, Option<String>>(i)?.map(unescape).into(),
        })
    };
    row.columns().iter().enumerate().map(value).collect()
}

/// From SQLite's dialect: `?` and `?1` become `$1`, and the planner needs no hint.
fn translate(sql: &str) -> String {
    let sql = sql.replace(" INDEXED BY ends_given_up", "");
    let mut parts = sql.split('?');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.zip(1..).fold(first, |sql, (part, n)| {
        if part.starts_with(|c: char| c.is_ascii_digit()) {
            format!("{sql}${part}")
        } else {
            format!("{sql}${n}{part}")
        }
    })
}

fn within<T>(
    runtime: &Runtime,
    timeout: Duration,
    work: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
) -> Result<T> {
    let done = runtime.block_on(async { tokio::time::timeout(timeout, work).await });
    Ok(done.map_err(|_| StoreError::Other(format!("no answer within {}", Span::from(timeout))))??)
}

impl Session {
    /// After any error, the session is of no more use.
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
        within(&runtime, CONNECTING, client.batch_execute(SETTINGS))?;
        Ok(Self {
            client,
            statements: RefCell::default(),
            joined: RefCell::default(),
            unbegun: Cell::default(),
            queued: RefCell::default(),
            notices: notices.into(),
            timeout,
            runtime,
        })
    }

    fn wait<T>(&self, work: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>) -> Result<T> {
        within(&self.runtime, self.timeout.into(), work)
    }

    fn prepare(&self, sql: &str) -> Result<Arc<Prepared>> {
        if let Some(prepared) = self.statements.borrow().get(sql) {
            return Ok(Arc::clone(prepared));
        }
        let text = translate(sql);
        let prepared =
            Arc::new(Prepared { statement: self.wait(self.client.prepare(&text))?, table: Table::of(&text), text });
        self.statements.borrow_mut().insert(sql.to_owned(), Arc::clone(&prepared));
        Ok(prepared)
    }

    /// One statement for all of these writes, which takes each one's columns and then `fence`'s epoch.
    fn prepare_joined(&self, writes: &[Write<Prepared>], fence: Option<Epoch>) -> Result<Statement> {
        let key = (writes.iter().map(|write| Arc::as_ptr(&write.statement).addr()).collect(), fence.is_some());
        let mut known = self.joined.borrow_mut();
        if let Some(statement) = known.get(&key) {
            return Ok(statement.clone());
        }
        if known.len() >= JOINED {
            known.clear();
        }
        let parts = writes.iter().map(|write| (write.statement.text.as_str(), write.statement.statement.params()));
        let statement = self.wait(self.client.prepare(&join(parts, fence.is_some())))?;
        Ok(known.entry(key).or_insert(statement).clone())
    }

    /// See [`Writes::push`] for `key`.
    pub fn queue(&self, sql: &str, key: Option<i64>, params: &impl Params) -> Result<()> {
        let prepared = self.prepare(sql)?;
        let key = key.map(|key| (prepared.table, key));
        self.queued.borrow_mut().push(prepared, key, values(params)?);
        if self.queued.borrow().is_full() { self.flush() } else { Ok(()) }
    }

    /// What follows is a transaction, which fails unless the lead still has this epoch.
    pub fn begin(&self, lead: Epoch) {
        self.unbegun.set(Some(lead));
    }

    /// Most transactions come to one statement, which needs no `BEGIN` or `COMMIT`.
    pub fn commit(&self) -> Result<()> {
        if self.unbegun.get().is_none() || !self.queued.borrow().is_one_statement() {
            self.queue("COMMIT", None, &())?;
            return self.flush();
        }
        let step = self.queued.take().into_steps().pop().unwrap_or(Step::Joined(Vec::new()));
        self.execute(vec![self.bind(step, self.unbegun.take())?], async { Ok(()) })
    }

    fn bind(&self, step: Step<Prepared>, fence: Option<Epoch>) -> Result<Bound> {
        Ok(match step {
            Step::Alone(prepared, values) => {
                (prepared.statement.clone(), values.into_iter().map(|value| Box::new(value) as _).collect())
            }
            Step::Joined(mut writes) => {
                writes.sort_by_key(|write| Arc::as_ptr(&write.statement));
                let statement = self.prepare_joined(&writes, fence)?;
                let columns = writes.into_iter().flat_map(|write| write.columns).map(|column| Box::new(column) as _);
                (statement, columns.chain(fence.map(|epoch| Box::new(epoch.0) as _)).collect())
            }
        })
    }

    /// Sends what is queued and then `last`.
    fn send<T>(&self, last: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>) -> Result<T> {
        let mut bound = Vec::new();
        if let Some(lead) = self.unbegun.take() {
            bound.push(self.bind(Step::Alone(self.prepare("BEGIN")?, Vec::new()), None)?);
            bound.push(self.bind(Step::Joined(Vec::new()), Some(lead))?);
        }
        for step in self.queued.take().into_steps() {
            bound.push(self.bind(step, None)?);
        }
        self.execute(bound, last)
    }

    /// There is no wait between the statements. The driver sends one when its future is first polled,
    /// and these are first polled in order.
    fn execute<T>(
        &self,
        bound: Vec<Bound>,
        last: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        self.wait(tokio::task::unconstrained(async {
            let mut writes: Vec<_> = bound
                .iter()
                .map(|(statement, params)| {
                    Box::pin(maybe_done(self.client.execute_raw(statement, params.iter().map(|param| &**param))))
                })
                .collect();
            let mut last = Box::pin(maybe_done(last));
            poll_fn(|context| {
                writes.iter_mut().for_each(|write| _ = write.as_mut().poll(context));
                _ = last.as_mut().poll(context);
                std::task::Poll::Ready(())
            })
            .await;
            for write in &mut writes {
                write.as_mut().await;
                write.as_mut().take_output().transpose()?;
            }
            last.as_mut().await;
            last.as_mut().take_output().expect("it has just been awaited")
        }))
    }

    pub fn flush(&self) -> Result<()> {
        self.send(async { Ok(()) })
    }

    pub fn query(&self, sql: &str, params: &impl Params) -> Result<Vec<Vec<Owned>>> {
        let (statement, values) = (self.prepare(sql)?, values(params)?);
        let values: Vec<&(dyn ToSql + Sync)> = values.iter().map(|value| value as _).collect();
        self.send(self.client.query(&statement.statement, &values))?.iter().map(read).collect()
    }

    pub fn script(&self, sql: &str) -> Result<()> {
        self.send(self.client.batch_execute(sql))
    }

    /// Waits for a notification, for `bell`, or for that long.
    pub fn listen(&self, bell: &tokio::sync::Notify, at_most: Duration) -> Result<Vec<Notification>> {
        let mut notices = self.notices.borrow_mut();
        let first = self.runtime.block_on(async {
            tokio::select! {
                biased;
                notice = notices.recv() => notice.map(Some).ok_or_else(|| StoreError::Other("the connection was closed".to_owned())),
                () = bell.notified() => Ok(None),
                () = tokio::time::sleep(at_most) => Ok(None),
            }
        })?;
        Ok(first.into_iter().chain(std::iter::from_fn(|| notices.try_recv().ok())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_numbered_and_any_text_comes_back() {
        assert_eq!(translate("a = ? AND b = ?"), "a = $1 AND b = $2");
        assert_eq!(translate("(?1, ?2) SET b = ?2"), "($1, $2) SET b = $2");
        for text in ["\0", "\u{1}0", "\u{1}\0\u{1}1"] {
            assert!(!escape(text).contains('\0') && unescape(escape(text)) == text);
        }
    }
}
