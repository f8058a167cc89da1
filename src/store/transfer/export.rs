//! Writes a store out.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::Path;

use super::{FORMAT, Header, JobLine, LeaseLine, Line, OutputLine, PieceLine, Running, Standing};
use crate::job::{Bytes, Grant, JobId, Stream, Timing};
use crate::scheduler::StoredState;
use crate::store::PacedFile;
use crate::store::backend::{Connector, Detail, Index, Range, Reader, Select};
use crate::store::error::Result;
use crate::store::output::{Layout, PIECE};
use crate::store::read::jobs::{self, StoredJob};
use crate::store::read::{READ_BUDGET, output, results};
use crate::store::rows::{Summary, count_within, definitions, kept_keys, last_id, memos, tokens};
use crate::time::{Anchor, Instant, Timestamp};

const JOBS_AT_ONCE: usize = 1024;

struct Exporter<'a> {
    reader: &'a mut dyn Reader,
    out: BufWriter<PacedFile>,
    anchor: Anchor,
    jobs: u64,
    damaged: Vec<JobId>,
}

/// Writes the store as of one moment into a file with no name in `folder`. It also gives the damaged jobs, which
/// the file only names.
pub fn export(connector: &dyn Connector, folder: &Path) -> Result<(File, Vec<JobId>)> {
    let mut reader = connector.connect()?;
    reader.begin_snapshot()?;
    let reader: &mut dyn Reader = &mut *reader;
    let anchor = reader.meta("anchor")?.unwrap_or_default();
    let out = BufWriter::new(PacedFile::new(tempfile::tempfile_in(folder)?));
    let mut exporter = Exporter { reader, out, anchor, jobs: 0, damaged: Vec::new() };
    exporter.write()?;
    Ok((exporter.out.into_inner().map_err(io::Error::from)?.file, exporter.damaged))
}

fn put(out: &mut impl Write, line: &Line) -> Result<()> {
    serde_json::to_writer(&mut *out, line).map_err(io::Error::from)?;
    Ok(out.write_all(b"\n")?)
}

impl Exporter<'_> {
    fn write(&mut self) -> Result<()> {
        let anchor = self.anchor;
        let definitions = definitions(self.reader)?;
        put(
            &mut self.out,
            &Line::Retryd(Header { format: FORMAT, last_id: last_id(self.reader)?, anchor, definitions }),
        )?;
        self.write_jobs()?;
        self.write_kept_results()?;
        let out = &mut self.out;
        // A boot is a fact about this machine, which means nothing on another.
        for memo in memos(self.reader)?.into_iter().filter(|memo| !matches!(memo, StoredState::Boot { .. })) {
            put(out, &Line::Memo(memo))?;
        }
        for (key, id, until) in kept_keys(self.reader)? {
            put(out, &Line::Key { key, id, until: anchor.wall(until) })?;
        }
        for (until, token) in tokens(self.reader)? {
            put(out, &Line::Token { token, until: anchor.wall(until) })?;
        }
        put(out, &Line::End { jobs: self.jobs })
    }

    fn write_jobs(&mut self) -> Result<()> {
        let mut range = Range { low: JobId::FIRST, high: JobId::LAST, newest_first: false };
        loop {
            let scan = Select::Scan { index: Index::All, range, limit: JOBS_AT_ONCE, detail: Detail::Full };
            let stretch = self.reader.all(scan, Summary::read)?;
            let Some(last) = stretch.last() else { return Ok(()) };
            range.low = JobId(last.id.0 + 1);
            let mut rest = stretch.as_slice();
            while !rest.is_empty() {
                let (page, later) = rest.split_at(count_within(rest, |job| job.bytes, READ_BUDGET));
                rest = later;
                self.write_page(&page.iter().map(|job| job.id).collect::<Vec<_>>())?;
            }
        }
    }

    fn write_kept_results(&mut self) -> Result<()> {
        let mut after = JobId::FIRST;
        loop {
            let select = Select::KeptResults { after, limit: JOBS_AT_ONCE };
            let mut page = self.reader.all(select, |row| Ok((row.take()?, row.try_take(), row.try_take::<usize>())))?;
            let mut bytes = 0;
            page.retain(|(.., size)| {
                let has_room = bytes <= READ_BUDGET;
                bytes += size.unwrap_or(0);
                has_room
            });
            let ids: Vec<_> = page.iter().map(|(id, ..)| *id).collect();
            let Some(last) = ids.last() else { return Ok(()) };
            after = *last;
            let mut found = results::read(self.reader, &ids)?;
            for (id, cause, size) in page {
                let result = found.remove(&id);
                // One that cannot be read is left out, so that leases go on saying that it is missing.
                if let Some(cause) = cause.filter(|_| result.is_some() == size.is_some()) {
                    put(&mut self.out, &Line::KeptResult { id, cause, result })?;
                }
            }
        }
    }

    fn write_page(&mut self, ids: &[JobId]) -> Result<()> {
        let mut awaits: BTreeMap<JobId, Vec<(JobId, bool)>> = BTreeMap::new();
        self.reader.each(Select::Parents { children: ids, limit: usize::MAX }, |row| {
            awaits.entry(row.take()?).or_default().push((row.take()?, row.take()?));
            Ok(())
        })?;
        for job in jobs::stored(self.reader, ids, true)?.0 {
            let mut awaits = awaits.remove(&job.id).unwrap_or_default();
            awaits.sort_unstable();
            self.write_job(job, awaits)?;
        }
        Ok(())
    }

    fn write_job(&mut self, job: StoredJob, mut awaits: Vec<(JobId, bool)>) -> Result<()> {
        let id = job.id;
        let is_whole = !job.is_damaged();
        let standing = self.standing(&job);
        // A damaged parent counts as failed. So a job that needs its success fails once it is imported.
        awaits.retain(|(parent, any)| !any || self.damaged.binary_search(parent).is_err());
        let Some((operation, (last_attempt, standing))) = job.operation.zip(standing).filter(|_| is_whole) else {
            log::error!("job {id} is damaged, so the export has only its id");
            self.damaged.push(id);
            return put(&mut self.out, &Line::Damaged { id });
        };
        let with_output = job.attempts.iter().filter(|stored| stored.had_output);
        let outputs: Vec<_> = with_output.map(|stored| (stored.attempt.n, stored.has_reply)).collect();
        let line = JobLine {
            id,
            submitted_at: job.submitted,
            spec: operation.spec,
            owner: job.owner,
            hook_of: job.hook_of,
            idempotency_key: operation.nonce,
            awaits,
            last_attempt,
            attempts: job.attempts.into_iter().map(|stored| stored.attempt).collect(),
            progress: job.progress,
            standing,
        };
        self.jobs += 1;
        put(&mut self.out, &Line::Job(Box::new(line)))?;
        for (n, has_reply) in outputs {
            let reply = if has_reply { output::reply(self.reader, id, n)?.map(Bytes) } else { None };
            self.write_output(id, n, reply, job.layouts.of(n).collect())?;
        }
        Ok(())
    }

    fn write_output(
        &mut self,
        id: JobId,
        n: u32,
        reply: Option<Bytes>,
        streams: BTreeMap<Stream, Layout>,
    ) -> Result<()> {
        let start = if streams.is_empty() { 0 } else { self.out.stream_position()? };
        let line = OutputLine { id, attempt: n, reply, streams: streams.clone(), stdout: None, stderr: None };
        put(&mut self.out, &Line::Output(line))?;
        for (stream, Layout { head, cut, tail }) in streams {
            for part in [0..head, head + cut..head + cut + tail] {
                if !self.write_pieces(id, n, stream, part)? {
                    // Files are no part of the snapshot, so this one has been removed meanwhile.
                    self.out.seek(SeekFrom::Start(start))?;
                    self.out.get_ref().file.set_len(start)?;
                    return self.write_output(id, n, None, BTreeMap::new());
                }
            }
        }
        Ok(())
    }

    /// Says whether all of the part was there. The lines are cut at the same bytes, however the store has cut its own pieces.
    fn write_pieces(&mut self, id: JobId, n: u32, stream: Stream, part: std::ops::Range<u64>) -> Result<bool> {
        for at in part.clone().step_by(PIECE as usize) {
            let length = PIECE.min(part.end - at) as usize;
            let mut data = Vec::with_capacity(length);
            while data.len() < length {
                let piece = output::piece(self.reader, id, n, stream, at + data.len() as u64)?;
                if piece.data.is_empty() || piece.cut > 0 {
                    return Ok(false);
                }
                data.extend(piece.data);
            }
            data.truncate(length);
            put(&mut self.out, &Line::Piece(PieceLine { stream, at, data: Bytes(data) }))?;
        }
        Ok(true)
    }

    /// With the number of its latest attempt. It gives nothing if that cannot be read.
    fn standing(&self, job: &StoredJob) -> Option<(u32, Standing)> {
        Some(match job.standing {
            jobs::Standing::Final(end, culprit) => {
                (end.attempts, Standing::Final { cause: end.cause, at: end.at, culprit })
            }
            jobs::Standing::Unfinished(timing, grant) => (timing.attempts, self.unfinished(timing, grant)),
            jobs::Standing::Unreadable => return None,
        })
    }

    fn wall(&self, at: Instant) -> Option<Timestamp> {
        (at != Instant::NEVER).then(|| self.anchor.wall(at))
    }

    fn unfinished(&self, timing: Timing, grant: Option<Grant>) -> Standing {
        let running = grant.map(|Grant { mark, started_at, lease, cancelled, .. }| {
            let lease = lease.map(|lease| LeaseLine {
                mark,
                duration: lease.duration,
                until: self.anchor.wall(lease.until),
                timeout: self.wall(lease.timeout),
            });
            Running { started_at, cancelled, lease }
        });
        Standing::Unfinished {
            born: self.wall(timing.born),
            next_event: self.anchor.wall(timing.next_event),
            horizon: self.wall(timing.horizon),
            previous: timing.previous,
            spent: timing.spent,
            at: timing.at,
            running,
        }
    }
}
