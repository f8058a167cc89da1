//! Where the output of finished commands is: in files on one machine, in the database for several.

use super::db::{Result, StoreError};
use super::output::{Logs, Piece};
use super::sql::Sql;
use crate::job::{Bytes, JobId, Kept, Stream, Whole};

pub struct Streams<'a> {
    pub sql: &'a Sql,
    pub logs: &'a Logs,
}

impl Streams<'_> {
    fn are_files(&self) -> bool {
        matches!(self.sql, Sql::Lite(_))
    }

    pub fn exist(&self, id: JobId, n: u32) -> Result<bool> {
        if self.are_files() {
            return Ok(self.logs.size(id, n) != Kept::Nothing);
        }
        Ok(self.sql.one("SELECT 1 FROM streams WHERE id = ? AND n = ? LIMIT 1", (id, n), |_| Ok(()))?.is_some())
    }

    /// A file that cannot be read is the request's trouble, and not the store's.
    pub fn read(&self, id: JobId, n: u32, stream: Stream, offset: u64, most: u64) -> Result<std::io::Result<Piece>> {
        if self.are_files() {
            return Ok(self.logs.read(id, n, stream, offset, most));
        }
        let select = "SELECT CASE WHEN at < length(head) THEN 0 ELSE greatest(length(head) + cut - at, 0) END,
                             CASE WHEN at < length(head) THEN substr(head, at::int + 1, most::int)
                                  ELSE substr(tail, least(greatest(at - length(head) - cut, 0), length(tail))::int + 1, most::int) END
                      FROM streams, (SELECT ?4::bigint AS at, ?5::bigint AS most) AS asked WHERE id = ?1 AND n = ?2 AND stream = ?3";
        let params = (id, n, stream.as_str(), offset.min(1 << 60) as i64, most as i64);
        Ok(Ok(self
            .sql
            .one(select, params, |row| Ok(Piece { cut: row.get::<i64>(0)?.unsigned_abs(), data: row.get(1)? }))?
            .unwrap_or_default()))
    }

    pub fn tail(&self, id: JobId, n: u32, stream: Stream, most: u64) -> Result<Vec<u8>> {
        if self.are_files() {
            return Ok(self.logs.tail(id, n, stream, most).unwrap_or_default());
        }
        let Whole { head, tail, .. } = self.whole(id, n, stream)?.unwrap_or_default();
        let mut all = [head.0, tail.0].concat();
        Ok(all.split_off(all.len().saturating_sub(most as usize)))
    }

    pub fn whole(&self, id: JobId, n: u32, stream: Stream) -> Result<Option<Whole>> {
        if self.are_files() {
            return Ok(self.logs.whole(id, n, stream)?);
        }
        self.sql.one(
            "SELECT head, cut, tail FROM streams WHERE id = ? AND n = ? AND stream = ?",
            (id, n, stream.as_str()),
            |row| {
                Ok(Whole { head: Bytes(row.get(0)?), cut: row.get::<i64>(1)?.unsigned_abs(), tail: Bytes(row.get(2)?) })
            },
        )
    }

    /// Gives the room that they take.
    pub fn put(&self, id: JobId, n: u32, streams: &[Option<Whole>; 2]) -> Result<u64> {
        let mut bytes = 0;
        for (stream, whole) in
            Stream::ALL.iter().zip(streams).filter_map(|(stream, whole)| Some((*stream, whole.as_ref()?)))
        {
            bytes += (whole.head.0.len() + whole.tail.0.len()) as u64;
            if self.are_files() {
                self.logs
                    .put(id, n, stream, whole)
                    .map_err(|error| StoreError::Full { cause: error.to_string(), maybe_logged: false })?;
            } else {
                let row = (id, n, stream.as_str(), whole.cut.min(1 << 59) as i64, &whole.head.0, &whole.tail.0);
                self.sql.run_for(id, "INSERT INTO streams VALUES (?, ?, ?, ?, ?, ?)", row)?;
            }
        }
        Ok(
            if let Kept::Files(size) = self.logs.size(id, n)
                && self.are_files()
            {
                size
            } else {
                bytes
            },
        )
    }

    pub fn remove(&self, id: JobId, n: u32) -> Result<()> {
        if self.are_files() {
            self.logs.remove(id, n);
            return Ok(());
        }
        self.sql.run("DELETE FROM streams WHERE id = ? AND n = ?", (id, n))
    }
}
