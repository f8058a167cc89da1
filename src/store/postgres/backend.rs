//! The leader's connections for the jobs: the writer's, and those of its readers.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use super::{Epoch, Session, edits, selects};
use crate::config::Postgres;
use crate::store::backend::{Backend, Connector, Dump, EachRow, Edits, Reader, Row, Select, SideReader};
use crate::store::error::{Result, StoreError};
use crate::time::{Instant, Span};

/// A statement that PostgreSQL has not answered by then is given up, and for the writer so is the lead.
const SILENCE: Span = Span::from_secs(60);
const VACUUMING: Span = Span::from_secs(6 * 3600);
/// Edits are sent ahead of their commit once they take this much memory.
const UNSENT_BYTES: usize = 1 << 20;
/// The size is asked for at most this often, since it costs the writer a round trip.
const SIZE_HOLDS: Duration = Duration::from_secs(5);
const LOOK_AT_VACUUM: Duration = Duration::from_millis(50);

/// Sends the selects, behind whatever the session has queued.
fn select(session: &Session, selects: &[Select<'_>], each: &mut EachRow<'_>) -> Result<()> {
    for select in selects {
        session.queue(&selects::statement(*select), select.params())?;
    }
    let results = session.send()?;
    for (nth, rows) in results[results.len() - selects.len()..].iter().enumerate() {
        for row in rows {
            each(nth, &mut Row::new(row))?;
        }
    }
    Ok(())
}

pub struct Writer {
    session: Session,
    server: Arc<Server>,
    lead: Epoch,
    unsent: Vec<Edits>,
    is_in_transaction: bool,
    /// With the time at which it was read.
    size: Option<(u64, std::time::Instant)>,
    /// With the time at which to see whether it has ended.
    vacuum: Option<(std::io::Result<JoinHandle<Result<()>>>, std::time::Instant)>,
}

impl Writer {
    pub fn open(settings: &Postgres, lead: Epoch) -> Result<Self> {
        Ok(Self {
            session: Session::open(settings, SILENCE)?,
            server: Arc::new(Server(settings.clone())),
            lead,
            unsent: Vec::new(),
            is_in_transaction: false,
            size: None,
            vacuum: None,
        })
    }

    fn queue(&self, edits: Edits) -> Result<()> {
        self.session.queue_params(&edits::statement(edits.rows.keys().copied()), edits::params(edits, self.lead))
    }

    /// Queues the unsent edits as part of a transaction.
    fn queue_unsent(&mut self) -> Result<()> {
        for edits in std::mem::take(&mut self.unsent) {
            if !std::mem::replace(&mut self.is_in_transaction, true) {
                self.session.queue("BEGIN", [])?;
            }
            self.queue(edits)?;
        }
        Ok(())
    }
}

impl Reader for Writer {
    fn select(&mut self, selects: &[Select<'_>], each: &mut EachRow<'_>) -> Result<()> {
        if selects.is_empty() {
            return Ok(());
        }
        self.queue_unsent()?;
        select(&self.session, selects, each)
    }
}

impl Backend for Writer {
    fn write(&mut self, edits: Edits) -> Result<()> {
        self.unsent.push(edits);
        if self.unsent.iter().map(|edits| edits.bytes).sum::<usize>() >= UNSENT_BYTES {
            self.queue_unsent()?;
            self.session.send()?;
        }
        Ok(())
    }

    /// Most transactions come to one statement, which needs no `BEGIN` or `COMMIT`. One with no edits is fenced too.
    fn commit(&mut self) -> Result<()> {
        if !self.is_in_transaction && self.unsent.len() <= 1 {
            let edits = self.unsent.pop().unwrap_or_default();
            self.queue(edits)?;
        } else {
            self.queue_unsent()?;
            self.session.queue("COMMIT", [])?;
            self.is_in_transaction = false;
        }
        self.session.send().map(drop)
    }

    /// A server whose disk is full fails a commit like any other, so this is never called.
    fn roll_back(&mut self, _: bool) -> Result<()> {
        Err(StoreError::Other("the database is full".to_owned()))
    }

    fn has_room(&mut self) -> bool {
        true
    }

    fn trust(&mut self) -> Result<()> {
        Ok(())
    }

    fn shared_now(&mut self) -> Result<Option<Instant>> {
        self.session.one("SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint", [], |row| row.take())
    }

    fn size(&mut self) -> Result<u64> {
        if let Some((size, _)) = self.size.filter(|(_, at)| at.elapsed() < SIZE_HOLDS) {
            return Ok(size);
        }
        let select = "SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
                      WHERE relnamespace = 'retryd'::regnamespace AND relkind = 'r'";
        let size = self.session.one(select, [], |row| row.take())?.unwrap_or(0);
        self.size = Some((size, std::time::Instant::now()));
        Ok(size)
    }

    /// `VACUUM FULL` would stop the cluster for as long as it runs, so this is a plain one.
    fn begin_compaction(&mut self) {
        let server = Arc::clone(&self.server);
        let vacuum = move || {
            let tables = "jobs, timers, grants, attempts, ends, edges, streams, keys, tokens, blocks, ledger";
            Session::open(&server.0, VACUUMING)?.script(&format!("VACUUM {tables}"))
        };
        let start = || (std::thread::Builder::new().name("vacuum".to_owned()).spawn(vacuum), std::time::Instant::now());
        self.vacuum.get_or_insert_with(start);
    }

    fn next_upkeep(&self) -> Option<std::time::Instant> {
        self.vacuum.as_ref().map(|(_, at)| *at)
    }

    fn upkeep(&mut self) -> Option<Result<()>> {
        let thread = match self.vacuum.take()?.0 {
            Ok(thread) if thread.is_finished() => thread,
            Ok(thread) => {
                self.vacuum = Some((Ok(thread), std::time::Instant::now() + LOOK_AT_VACUUM));
                return None;
            }
            Err(error) => return Some(Err(error.into())),
        };
        self.size = None;
        Some(thread.join().unwrap_or_else(|_| Err(StoreError::Other("its thread panicked".to_owned()))))
    }

    fn connector(&self) -> Arc<dyn Connector> {
        Arc::clone(&self.server) as _
    }
}

struct Server(Postgres);

impl Connector for Server {
    fn connect(&self) -> Result<Box<dyn SideReader>> {
        let session = Session::open(&self.0, SILENCE)?;
        // A reader holds off no takeover, so an export may pause for as long as writing a large output takes.
        session.script("SET idle_in_transaction_session_timeout = '10min'; SET default_transaction_read_only = on")?;
        Ok(Box::new(Side { session, has_snapshot: false }))
    }

    fn backup(&self) -> Result<Arc<dyn Dump>> {
        Err(StoreError::Other("it is in PostgreSQL; use pg_dump or export".to_owned()))
    }
}

struct Side {
    session: Session,
    has_snapshot: bool,
}

impl Reader for Side {
    fn select(&mut self, selects: &[Select<'_>], each: &mut EachRow<'_>) -> Result<()> {
        select(&self.session, selects, each)
    }
}

impl SideReader for Side {
    fn begin_snapshot(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.has_snapshot, true) {
            self.session.queue("BEGIN ISOLATION LEVEL REPEATABLE READ", [])?;
        }
        Ok(())
    }

    fn end_snapshot(&mut self) -> Result<()> {
        if std::mem::take(&mut self.has_snapshot) {
            self.session.script("COMMIT")?;
        }
        Ok(())
    }
}
