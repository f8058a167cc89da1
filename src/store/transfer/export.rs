//! Writes a store out.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use super::{FORMAT, Header, JobLine, LeaseLine, Line, OutputLine, Running, Standing};
use crate::job::{Attempt, Bytes, Grant, JobId, Stream};
use crate::store::db::{Db, Location, Result, damaged};
use crate::store::output::Logs;
use crate::store::restore::timing;
use crate::store::sql::{AsJson, Row, Sql};
use crate::store::streams::Streams;
use crate::time::{Anchor, Instant, Timestamp};

struct Exporter {
    sql: Sql,
    logs: Logs,
    anchor: Anchor,
}

impl Db {
    /// Writes the store as of one moment into a file with no name. It runs beside the daemon's own
    /// connection, on any thread.
    pub fn export(location: &Location) -> Result<File> {
        let (sql, folder) = (location.connect()?, &location.folder);
        match &sql {
            Sql::Lite(_) => sql.run("BEGIN", ())?,
            // It holds off no takeover, so it may pause for as long as writing a large output takes.
            Sql::Postgres(session) => session.script(
                "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET idle_in_transaction_session_timeout = '10min'",
            )?,
        }
        let anchor = sql.meta("anchor")?.unwrap_or_default();
        let mut out = BufWriter::new(tempfile::tempfile_in(folder)?);
        Exporter { sql, logs: Logs::of(folder), anchor }.write(&mut |line| {
            serde_json::to_writer(&mut out, &line).map_err(io::Error::from)?;
            Ok(out.write_all(b"\n")?)
        })?;
        Ok(out.into_inner().map_err(io::Error::from)?)
    }
}

impl Exporter {
    fn write(&self, put: &mut dyn FnMut(Line) -> Result<()>) -> Result<()> {
        let (sql, anchor) = (&self.sql, self.anchor);
        put(Line::Retryd(Header {
            format: FORMAT,
            last_id: sql.last_id()?,
            anchor,
            definitions: sql.meta("definitions")?.unwrap_or_default(),
        }))?;
        let mut jobs = 0;
        sql.walk("SELECT id, submitted, owner, hook_of, nonce, spec FROM jobs", 64, |row| {
            jobs += 1;
            put(Line::Job(Box::new(self.job(row)?)))?;
            self.outputs(row.get(0)?, put)
        })?;
        sql.each("SELECT memo FROM memos", (), |row| put(Line::Memo(row.get::<AsJson<_>>(0)?.0)))?;
        sql.each("SELECT key, id, until FROM keys", (), |row| {
            put(Line::Key { key: row.get(0)?, id: row.get(1)?, until: anchor.wall(row.get(2)?) })
        })?;
        sql.each("SELECT token, until FROM tokens ORDER BY seq", (), |row| {
            put(Line::Token { token: row.get::<AsJson<_>>(0)?.0, until: anchor.wall(row.get(1)?) })
        })?;
        put(Line::End { jobs })
    }

    fn job(&self, row: &Row<'_>) -> Result<JobLine> {
        let (id, submitted_at, owner, hook_of, idempotency_key, AsJson(spec)): (JobId, _, _, _, _, _) =
            row.try_into()?;
        let awaits =
            self.sql
                .all("SELECT parent, any_end FROM edges WHERE child = ? ORDER BY parent", [id], |row| row.try_into())?;
        let select =
            "SELECT n, started, ended, outcome, message, note, result, node FROM attempts WHERE id = ? ORDER BY n";
        let attempts = self.sql.all(select, [id], |row| {
            Ok(Attempt {
                n: row.get(0)?,
                started_at: row.get(1)?,
                ended_at: row.get(2)?,
                outcome: row.get(3)?,
                message: row.get(4)?,
                note: row.get(5)?,
                result: row.json(6)?,
                node: row.get(7)?,
                truncated: false,
            })
        })?;
        let ended = |row: &Row<'_>| {
            Ok((row.get(0)?, Standing::Final { cause: row.get(1)?, at: row.get(2)?, culprit: row.get(3)? }))
        };
        let (last_attempt, standing) =
            match self.sql.one("SELECT attempts, cause, at, culprit FROM ends WHERE id = ?", [id], ended)? {
                Some(ended) => ended,
                None => self
                    .sql
                    .one("SELECT * FROM timers LEFT JOIN grants USING (id) WHERE id = ?", [id], |row| {
                        self.unfinished(row)
                    })?
                    .ok_or_else(|| damaged("a job has neither a timer nor an end"))?,
            };
        Ok(JobLine {
            id,
            submitted_at,
            spec,
            owner,
            hook_of,
            idempotency_key,
            awaits,
            last_attempt,
            attempts,
            standing,
        })
    }

    fn wall(&self, at: Instant) -> Option<Timestamp> {
        (at != Instant::NEVER).then(|| self.anchor.wall(at))
    }

    fn unfinished(&self, row: &Row<'_>) -> Result<(u32, Standing)> {
        let timing = timing(row, row.get(11)?)?;
        let running = row.json(12)?.map(|Grant { mark, started_at, lease, cancelled, .. }| {
            let lease = lease.map(|lease| LeaseLine {
                mark,
                duration: lease.duration,
                until: self.anchor.wall(lease.until),
                timeout: self.wall(lease.timeout),
            });
            Running { started_at, cancelled, lease }
        });
        let (born, next_event, horizon) =
            (self.wall(timing.born), self.anchor.wall(timing.next_event), self.wall(timing.horizon));
        Ok((
            timing.attempts,
            Standing::Unfinished {
                born,
                next_event,
                horizon,
                previous: timing.previous,
                spent: timing.spent,
                at: timing.at,
                running,
            },
        ))
    }

    fn outputs(&self, id: JobId, put: &mut dyn FnMut(Line) -> Result<()>) -> Result<()> {
        let select =
            "SELECT n, inline FROM attempts LEFT JOIN outputs USING (id, n) WHERE id = ? AND had_output ORDER BY n";
        let streams = Streams { sql: &self.sql, logs: &self.logs };
        for (attempt, reply) in self.sql.all(select, [id], |row| <(u32, Option<Vec<u8>>)>::try_from(row))? {
            let (stdout, stderr) =
                (streams.whole(id, attempt, Stream::Stdout)?, streams.whole(id, attempt, Stream::Stderr)?);
            put(Line::Output(OutputLine { id, attempt, reply: reply.map(Bytes), stdout, stderr }))?;
        }
        Ok(())
    }
}
