//! Where the store is, and the choice of its backend.

use std::path::{Path, PathBuf};

use super::error::Result;
use super::folder::Folder;
use super::postgres::{self, Epoch};
use super::sqlite;
use super::write::Db;
use crate::config::Postgres;

pub struct Location {
    pub folder: PathBuf,
    pub postgres: Option<Postgres>,
}

impl Db {
    pub fn file(folder: &Path) -> PathBuf {
        sqlite::file(folder)
    }

    /// The write-ahead log, which is there for as long as the store is open.
    pub fn log_file(folder: &Path) -> PathBuf {
        sqlite::log_file(folder)
    }

    /// Opens the folder's store, or makes one if it has never had any. A store that cannot be
    /// trusted is refused, and left as it is.
    pub fn open(folder: Folder) -> Result<Self> {
        Self::over(Box::new(sqlite::Writer::open(folder)?))
    }

    /// A cluster's store, for as long as the lead has this epoch.
    pub fn lead(location: &Location, epoch: Epoch) -> Result<Self> {
        let no_database = || super::StoreError::Other("store.postgres is not set".to_owned());
        Self::over(Box::new(postgres::Writer::open(location.postgres.as_ref().ok_or_else(no_database)?, epoch)?))
    }

    #[cfg(test)]
    pub fn in_memory(folder: &Path) -> Self {
        Self::over(Box::new(sqlite::Writer::in_memory(folder))).unwrap()
    }

    /// Answers reads as the reader's thread would, but at once and on the writer's connection.
    #[cfg(test)]
    pub fn answer(&mut self, reads: Vec<(super::QueryId, super::Read)>) -> Vec<(super::QueryId, super::Answer)> {
        super::read::answer_within_budget(reads, |read| super::read::answer(self.reader().unwrap(), read).unwrap())
    }

    #[cfg(test)]
    pub fn job(&mut self, id: crate::job::JobId) -> Result<Option<crate::job::Job>> {
        Ok(super::read::jobs::views(self.reader()?, &[id])?.pop())
    }
}
