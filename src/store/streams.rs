//! Where the output of finished commands is: in files on one machine, in the database for several.

use super::db::{Result, StoreError};
use super::output::{Logs, PIECE, Piece};
use super::sql::Sql;
use crate::job::{Bytes, JobId, StoredOutput, Stream, Whole};

pub struct Streams<'a> {
    pub sql: &'a Sql,
    pub logs: &'a Logs,
}

impl Streams<'_> {
    pub fn are_files(&self) -> bool {
        matches!(self.sql, Sql::Lite(_))
    }

    pub fn exist(&self, id: JobId, n: u32) -> Result<bool> {
        if self.are_files() {
            return Ok(self.logs.size(id, n) != StoredOutput::Nothing);
        }
        Ok(self.sql.one("SELECT 1 FROM streams WHERE id = ? AND n = ? LIMIT 1", (id, n), |_| Ok(()))?.is_some())
    }

    /// Those of a job's `attempts` that have streams, with nothing cut from them.
    pub fn uncut(&self, id: JobId, mut attempts: Vec<u32>) -> Result<Vec<u32>> {
        if self.are_files() {
            attempts.retain(|n| self.logs.is_cut(id, *n) == Some(false));
        } else if !attempts.is_empty() {
            // A cut is a gap between a stream's pieces.
            let select =
                "SELECT n, max(at + length(data)) > sum(length(data)) FROM streams WHERE id = ? GROUP BY n, stream";
            let streams: Vec<(u32, bool)> = self.sql.all(select, [id], |row| row.try_into())?;
            attempts.retain(|n| streams.contains(&(*n, false)) && !streams.contains(&(*n, true)));
        }
        Ok(attempts)
    }

    /// A file that cannot be read is the request's trouble, and not the store's.
    pub fn read(&self, id: JobId, n: u32, stream: Stream, offset: u64, most: u64) -> Result<std::io::Result<Piece>> {
        if self.are_files() {
            return Ok(self.logs.read(id, n, stream, offset, most));
        }
        let select = "SELECT at, data FROM streams
                      WHERE id = ?1 AND n = ?2 AND stream = ?3 AND at > ?4 AND at + length(data) > ?5 ORDER BY at LIMIT 1";
        let offset = offset.min(1 << 60) as i64;
        let found =
            self.sql.one(select, (id, n, stream.as_str(), offset - PIECE as i64, offset), |row| row.try_into())?;
        let (at, mut data): (i64, Vec<u8>) = found.unwrap_or_default();
        data.drain(..data.len().min((offset - at).max(0) as usize));
        data.truncate(most as usize);
        Ok(Ok(Piece { cut: (at - offset).max(0).unsigned_abs(), data }))
    }

    /// `most` is less than a piece.
    pub fn tail(&self, id: JobId, n: u32, stream: Stream, most: u64) -> Result<Vec<u8>> {
        if self.are_files() {
            return Ok(self.logs.tail(id, n, stream, most).unwrap_or_default());
        }
        // Only three pieces of a stream can be short: the last of its head, and two where its ring wraps and ends.
        let select = "SELECT data FROM streams WHERE id = ? AND n = ? AND stream = ? ORDER BY at DESC LIMIT 4";
        let pieces = self.sql.all(select, (id, n, stream.as_str()), |row| row.get::<Vec<u8>>(0))?;
        let mut all: Vec<u8> = pieces.into_iter().rev().flatten().collect();
        Ok(all.split_off(all.len().saturating_sub(most as usize)))
    }

    pub fn whole(&self, id: JobId, n: u32, stream: Stream) -> Result<Option<Whole>> {
        if self.are_files() {
            return Ok(self.logs.whole(id, n, stream)?);
        }
        let (mut whole, mut end) = (None::<Whole>, 0);
        let select = "SELECT at, data FROM streams WHERE id = ? AND n = ? AND stream = ? ORDER BY at";
        self.sql.each(select, (id, n, stream.as_str()), |row| {
            let (at, data): (i64, Vec<u8>) = row.try_into()?;
            let whole = whole.get_or_insert_default();
            (whole.cut, end) = (whole.cut + at.abs_diff(end), at + data.len() as i64);
            if whole.cut == 0 { &mut whole.head } else { &mut whole.tail }.0.extend(data);
            Ok(())
        })?;
        Ok(whole)
    }

    /// Only in the database. A piece that comes again is the same piece.
    pub fn put_piece(&self, id: JobId, n: u32, stream: Stream, at: u64, data: &[u8]) -> Result<()> {
        let insert = "INSERT INTO streams VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING";
        self.sql.run_for(id, insert, (id, n, stream.as_str(), at as i64, data.to_vec()))
    }

    /// Gives the room that they take.
    pub fn put(&self, id: JobId, n: u32, streams: &[Option<Whole>; 2]) -> Result<u64> {
        let mut given = Stream::ALL.iter().zip(streams).filter_map(|(stream, whole)| Some((*stream, whole.as_ref()?)));
        if self.are_files() {
            self.logs.clear(id, n);
            let put = given.try_for_each(|(stream, whole)| self.logs.put(id, n, stream, whole));
            put.map_err(|error| StoreError::Full { cause: error.to_string(), maybe_logged: false })?;
            return Ok(if let StoredOutput::Files(size) = self.logs.size(id, n) { size } else { 0 });
        }
        let mut bytes = 0;
        for (stream, whole) in given {
            bytes += (whole.head.0.len() + whole.tail.0.len()) as u64;
            let tail_at = whole.head.0.len() as u64 + whole.cut.min(1 << 59);
            for (start, Bytes(part)) in [(0, &whole.head), (tail_at, &whole.tail)] {
                for (data, at) in part.chunks(PIECE as usize).zip((start..).step_by(PIECE as usize)) {
                    self.put_piece(id, n, stream, at, data)?;
                }
            }
        }
        Ok(bytes)
    }

    pub fn remove(&self, id: JobId, n: u32) -> Result<()> {
        if self.are_files() {
            self.logs.remove(id, n);
            return Ok(());
        }
        self.sql.run_for(id, "DELETE FROM streams WHERE id = ? AND n = ?", (id, n))
    }
}
