//! The store as its thread has it, and its transactions.

use std::io;
use std::path::PathBuf;

use serde::Serialize;

use super::dedup;
use super::folder::Folder;
use super::lite::Log;
use super::operations::AtHand;
use super::output::Logs;
use super::postgres::{Epoch, Session};
use super::sql::{AsJson, Sql};
use super::streams::Streams;
use super::tally::Tallies;
use crate::config::Postgres;
use crate::time::{Anchor, Span};

/// Each step takes a store from the format of its index to the next. A released step never changes.
/// They run on PostgreSQL too, with its own names for the types.
pub(super) const MIGRATIONS: &[&str] = &[include_str!("schema.sql")];
/// A statement that PostgreSQL has not answered by then is given up, and so is the lead.
const SILENCE: Span = Span::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// There was no room. `maybe_logged` says that the commit may have reached the log all the same.
    #[error("{cause}")]
    Full { cause: String, maybe_logged: bool },
    /// PostgreSQL will not have us, and waiting does not help.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Other(String),
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        Self::Other(error.to_string())
    }
}

pub(super) fn damaged(how: &str) -> StoreError {
    StoreError::Other(format!("it is damaged ({how}); restore a backup, or move the folder away to start with no jobs"))
}

pub type Result<T> = std::result::Result<T, StoreError>;

/// Where a second connection finds the store.
pub struct Location {
    pub folder: PathBuf,
    pub postgres: Option<Postgres>,
}

/// What makes this daemon the store's only writer.
pub(super) enum Keeper {
    Folder(Folder),
    Lead(Epoch),
}

pub struct Db {
    pub(super) sql: Sql,
    pub(super) logs: Logs,
    pub(super) tallies: Tallies,
    pub(super) anchor: Anchor,
    pub(super) output_limit: u64,
    /// False only if no job has an `after` that is still to be met.
    pub(super) has_edges: bool,
    pub(super) last_token: i64,
    pub(super) log: Option<Log>,
    pub(super) at_hand: AtHand,
    pub(super) dedup: dedup::Rows,
    /// Last, so that a folder's lock outlasts the connection.
    pub(super) keeper: Keeper,
}

impl Location {
    pub(super) fn connect(&self) -> Result<Sql> {
        Ok(match &self.postgres {
            Some(settings) => Sql::Postgres(Box::new(Session::open(settings, SILENCE)?)),
            None => Sql::Lite(super::lite::connect(&Db::file(&self.folder))?),
        })
    }
}

impl Db {
    /// A cluster's store, for as long as the lead has this epoch.
    pub fn lead(location: &Location, epoch: Epoch) -> Result<Self> {
        Self::over(location.connect()?, Logs::of_node(&location.folder), Keeper::Lead(epoch))
    }

    pub(super) fn over(sql: Sql, logs: Logs, keeper: Keeper) -> Result<Self> {
        let last_token =
            sql.one("SELECT seq FROM tokens ORDER BY seq DESC LIMIT 1", (), |row| row.get(0))?.unwrap_or(0);
        Ok(Self {
            tallies: Tallies::read(&sql)?,
            sql,
            logs,
            anchor: Anchor::default(),
            output_limit: u64::MAX,
            has_edges: true,
            last_token,
            log: None,
            at_hand: AtHand::default(),
            dedup: dedup::Rows::default(),
            keeper,
        })
    }

    pub(super) fn streams(&self) -> Streams<'_> {
        Streams { sql: &self.sql, logs: &self.logs }
    }

    pub fn begin(&mut self) -> Result<()> {
        let (Sql::Postgres(session), Keeper::Lead(epoch)) = (&self.sql, &self.keeper) else {
            return self.sql.run("BEGIN", ());
        };
        session.begin(*epoch);
        Ok(())
    }

    pub fn commit(&mut self) -> Result<()> {
        self.tallies.write(&self.sql)?;
        match &self.sql {
            Sql::Lite(sql) => {
                self.sql.run("COMMIT", ())?;
                self.log.iter_mut().try_for_each(|log| log.sync(sql))
            }
            Sql::Postgres(session) => self.dedup.write(&self.sql).and_then(|()| session.commit()),
        }
    }

    /// Whether the disk has room to work in, with the reserve set aside.
    pub fn has_room(&self) -> bool {
        if let Keeper::Folder(folder) = &self.keeper { folder.fill_reserve().is_ok() } else { true }
    }

    pub(super) fn set_meta(&self, key: &str, value: &impl Serialize) -> Result<()> {
        self.sql.run(
            "INSERT INTO meta VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET value = ?2 WHERE meta.value != ?2",
            (key, AsJson(value)),
        )
    }
}
