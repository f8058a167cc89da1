//! Keeps count of the output that is kept, and drops the least useful once there is too much.

use std::ops::RangeInclusive;

use super::db::{Db, Result};
use super::output::{PIECE, Piece};
use crate::job::{Attempt, Bytes, Job, JobId, StoredOutput, Stream};
use crate::outcome::Outcome;
use crate::problem::{Code, Problem};
use crate::protocol::{Logs, Output};

/// How much of a failed job's output its hook is given.
const LAST_WORDS: u64 = 4096;
/// What a row costs beside its bytes.
const ROW: u64 = 64;

impl Db {
    /// In a cluster, a large output is stored piece by piece ahead of its attempt's result.
    pub fn keep_piece(&self, id: JobId, n: u32, stream: Stream, at: u64, data: &[u8]) -> Result<()> {
        self.streams().put_piece(id, n, stream, at, data)
    }

    pub(super) fn keep_output(&mut self, id: JobId, attempt: &Attempt, output: &StoredOutput) -> Result<()> {
        let (bytes, inline) = match output {
            // Its node may have gone after sending some pieces.
            StoredOutput::Nothing
                if matches!(attempt.outcome, Some(Outcome::Lost | Outcome::Cancelled))
                    && !self.streams().are_files() =>
            {
                return self.streams().remove(id, attempt.n);
            }
            StoredOutput::Nothing => return Ok(()),
            StoredOutput::Files(bytes) => (*bytes, None),
            StoredOutput::Streams(streams) => (self.streams().put(id, attempt.n, streams)? + ROW, None),
            StoredOutput::Inline(Bytes(inline)) => (inline.len() as u64 + ROW, Some(inline)),
        };
        let rank = attempt.outcome != Some(Outcome::Ok);
        self.sql.run_for(
            id,
            "INSERT INTO outputs VALUES (?, ?, ?, ?, ?, ?)",
            (id, attempt.n, rank, attempt.ended_at, bytes as i64, inline),
        )?;
        self.tallies.output_bytes += bytes;
        // A limit that was lowered is reached in steps, so that no commit takes long.
        for _ in 0..4096 {
            if self.tallies.output_bytes <= self.output_limit {
                break;
            }
            let cheapest = "SELECT id, n FROM outputs WHERE NOT (id = ? AND n = ?) ORDER BY rank, at LIMIT 1";
            let Some((old, n)) = self.sql.one(cheapest, (id, attempt.n), |row| Ok((row.get(0)?, row.get(1)?)))? else {
                break;
            };
            self.drop_outputs(old, n..=n)?;
        }
        Ok(())
    }

    /// Once a job has succeeded, the output of its failures is among the first to go too.
    pub(super) fn cheapen_outputs(&self, id: JobId) -> Result<()> {
        self.sql.run_for(id, "UPDATE outputs SET rank = 0 WHERE id = ? AND rank != 0", [id])?;
        Ok(())
    }

    /// Files go before the commit: a row without its files reads as gone, but files without their
    /// row would stay for ever.
    pub(super) fn drop_outputs(&mut self, id: JobId, attempts: RangeInclusive<u32>) -> Result<()> {
        let range = (id, attempts.start(), attempts.end());
        let select = "SELECT n, bytes, inline IS NULL FROM outputs WHERE id = ? AND n BETWEEN ? AND ?";
        let rows: Vec<(u32, i64, bool)> = self.sql.all(select, range, |row| row.try_into())?;
        for (n, bytes, has_files) in &rows {
            self.tallies.output_bytes = self.tallies.output_bytes.saturating_sub(bytes.unsigned_abs());
            if *has_files {
                self.streams().remove(id, *n)?;
            }
        }
        if !rows.is_empty() {
            self.sql.run("DELETE FROM outputs WHERE id = ? AND n BETWEEN ? AND ?", range)?;
        }
        Ok(())
    }

    pub(super) fn inline(&self, id: JobId, n: u32) -> Result<Option<Vec<u8>>> {
        Ok(self.sql.one("SELECT inline FROM outputs WHERE id = ? AND n = ?", (id, n), |row| row.get(0))?.flatten())
    }

    /// The attempts of a job whose output is still kept, with nothing cut.
    pub(super) fn whole_outputs(&self, id: JobId) -> Result<Vec<u32>> {
        let marker = Attempt::REPLY_CUT.as_bytes();
        let select = format!("SELECT n, substr(inline, length(inline) - {}) FROM outputs WHERE id = ?", marker.len());
        let mut whole = Vec::new();
        let mut in_streams = Vec::new();
        for (n, reply_end) in self.sql.all(&select, [id], |row| <(u32, Option<Vec<u8>>)>::try_from(row))? {
            match reply_end {
                Some(end) if end.ends_with(marker) => {}
                Some(_) => whole.push(n),
                None => in_streams.push(n),
            }
        }
        whole.extend(self.streams().uncut(id, in_streams)?);
        Ok(whole)
    }

    pub fn output(&self, job: &Job, request: &Logs) -> Result<std::result::Result<Output, Problem>> {
        let (id, stream, from) = (job.id, request.stream.unwrap_or(Stream::Stdout), request.offset.unwrap_or(0));
        let latest = job.attempts.last().map_or(0, |attempt| attempt.n);
        let n = request.attempt.unwrap_or(latest);
        let attempt = job.attempts.iter().find(|attempt| attempt.n == n);
        if attempt.is_none() && request.attempt.is_some() {
            let cause = if (1..latest).contains(&n) {
                "its history keeps the first 10 and the last 90".to_owned()
            } else {
                format!("it has had {latest}")
            };
            return Ok(Err(Problem::new(Code::UnknownAttempt, format!("job {id} has no attempt {n}; {cause}"))));
        }
        let running = attempt.is_some_and(|attempt| attempt.outcome.is_none());
        let piece = match (self.inline(id, n)?, stream) {
            (Some(inline), Stream::Stdout) => {
                Ok(Piece { cut: 0, data: inline.get(from as usize..).unwrap_or_default().to_vec() })
            }
            (Some(_), Stream::Stderr) => Ok(Piece::default()),
            // Its node has all of it, and the database some at most.
            (None, _) if running && !self.streams().are_files() => Ok(Piece::default()),
            (None, _) => self.streams().read(id, n, stream, from, PIECE)?,
        };
        let had_output =
            self.sql.one("SELECT had_output FROM attempts WHERE id = ? AND n = ?", (id, n), |row| row.get(0))?;
        let gone = had_output == Some(true) && self.inline(id, n)?.is_none() && !self.streams().exist(id, n)?;
        Ok(match piece {
            Ok(Piece { cut, data }) => Ok(Output {
                attempt: n,
                cut,
                offset: from + cut + data.len() as u64,
                data: Bytes(data),
                running,
                state: job.state,
                gone,
            }),
            Err(error) => Err(Problem::new(Code::Internal, format!("cannot read the output of job {id}: {error}"))),
        })
    }

    /// The end of an attempt's output, or else its message.
    pub(super) fn last_words(&self, id: JobId, n: u32) -> Result<String> {
        let mut words = self.inline(id, n)?.unwrap_or_default();
        words.truncate(LAST_WORDS as usize);
        for stream in Stream::ALL {
            words.extend(self.streams().tail(id, n, *stream, LAST_WORDS)?);
        }
        if words.is_empty() {
            let message = self.sql.one("SELECT message FROM attempts WHERE id = ? AND n = ?", (id, n), |row| {
                row.get::<Option<String>>(0)
            })?;
            return Ok(message.flatten().unwrap_or_default());
        }
        Ok(String::from_utf8_lossy(&words[words.len().saturating_sub(LAST_WORDS as usize)..]).into_owned())
    }
}
