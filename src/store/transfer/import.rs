//! Reads an export in: first all of it is checked, and then all of it is stored in one commit.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::sync::Arc;

use super::{FORMAT, Header, JobLine, Line, OutputLine, Standing};
use crate::job::{Attempt, Grant, JobId, Kept, Kind, Lease, Links, Mark, Parent, Profile, Record, Stream, Timing};
use crate::problem::{Code, Problem};
use crate::rules::Definitions;
use crate::scheduler::{Change, Ending, Memo};
use crate::store::db::{Db, Result, StoreError};
use crate::store::sql::Cached;
use crate::text::shorten;
use crate::time::{Instant, Timestamp};

const MAX_LINE: u64 = 256 << 20;
/// Far more than any store reaches, and far from overflow when ids are added up.
const MAX_ID: JobId = JobId(1 << 53);

/// An export that has been checked.
pub struct Import {
    file: Arc<File>,
    header: Header,
    pub jobs: u64,
    /// Those that count against the limit on jobs.
    pub held: u64,
}

fn lines(
    mut file: &File,
    mut take: impl FnMut(Line) -> std::result::Result<(), String>,
) -> std::result::Result<(), String> {
    file.rewind().map_err(|error| error.to_string())?;
    let (mut reader, mut text) = (BufReader::new(file), Vec::new());
    for number in 1.. {
        text.clear();
        let read = match reader
            .by_ref()
            .take(MAX_LINE)
            .read_until(b'\n', &mut text)
            .map_err(|error| error.to_string())? as u64
        {
            0 => break,
            MAX_LINE => Err("a line is limited to 256 MiB".to_owned()),
            _ if text.trim_ascii().is_empty() => Ok(()),
            _ => serde_json::from_slice(&text)
                .map_err(|error| format!("it is not a line of an export: {}", shorten(&error.to_string(), 200)))
                .and_then(&mut take),
        };
        read.map_err(|cause| format!("line {number}: {cause}"))?;
    }
    Ok(())
}

/// What the lines so far have held.
#[derive(Default)]
struct Checker {
    header: Option<Header>,
    last: JobId,
    /// Those of the latest job that no output has been given for.
    attempts: BTreeSet<u32>,
    unfinished: BTreeSet<JobId>,
    jobs: u64,
    held: u64,
    has_ended: bool,
}

impl Checker {
    fn take(&mut self, line: Line) -> std::result::Result<(), String> {
        let wrong = match (line, self.header.as_ref().map(|header| header.last_id)) {
            (Line::Retryd(Header { format: FORMAT, .. }), _) if self.header.is_some() => {
                "a second export begins here; import each on its own"
            }
            (Line::Retryd(header), _) if header.format == FORMAT && header.last_id <= MAX_ID => {
                self.header = Some(header);
                return Ok(());
            }
            (Line::Retryd(_), _) => "a newer retryd wrote this export; upgrade retryd",
            (_, None) => "an export begins with a line that has the key 'retryd'",
            _ if self.has_ended => "the export has already ended",
            (Line::Job(job), Some(last_id)) if self.last < job.id && job.id <= last_id => return self.job(&job),
            (Line::Job(_), _) => "jobs must be in the order of their ids, up to the header's last_id",
            (Line::Output(output), _) if output.id != self.last || !self.attempts.remove(&output.attempt) => {
                "this output is not of an attempt of the job before it"
            }
            (Line::End { jobs }, _) if jobs != self.jobs => {
                "the count of jobs is off; if you have taken jobs out, change it to match"
            }
            (line, _) => {
                self.has_ended = matches!(line, Line::End { .. });
                return Ok(());
            }
        };
        Err(wrong.to_owned())
    }

    fn job(&mut self, job: &JobLine) -> std::result::Result<(), String> {
        job.spec.check().map_err(|problem| problem.message)?;
        let (is_unfinished, running) = match &job.standing {
            Standing::Unfinished { running, .. } => (true, running.as_ref()),
            Standing::Final { .. } => (false, None),
        };
        let numbers = job.attempts.iter().map(|attempt| attempt.n).chain(running.map(|_| job.last_attempt));
        let is_whole = job.attempts.iter().all(|attempt| attempt.ended_at.is_some() && attempt.outcome.is_some())
            && numbers.clone().is_sorted_by(|a, b| a < b)
            && numbers.max().unwrap_or(0) == job.last_attempt
            && job.last_attempt < u32::MAX / 2
            && job.idempotency_key.is_some() == (job.spec.kind() == Kind::Http)
            && job.spec.queue.as_ref().is_none_or(|queue| !queue.is_empty())
            && running.is_none_or(|running| {
                running.lease.is_some() == (job.spec.kind() == Kind::Task) && job.awaits.is_empty()
            })
            && job.awaits.is_sorted_by(|a, b| a.0 < b.0)
            && job
                .awaits
                .iter()
                .all(|(parent, _)| *parent < job.id && (!is_unfinished || self.unfinished.contains(parent)));
        self.unfinished.extend(is_unfinished.then_some(job.id));
        self.held += u64::from(
            !matches!(job.standing, Standing::Final { cause, .. } if !crate::job::State::from(cause).is_given_up()),
        );
        (self.last, self.jobs, self.attempts) =
            (job.id, self.jobs + 1, job.attempts.iter().map(|attempt| attempt.n).collect());
        is_whole
            .then_some(())
            .ok_or_else(|| format!("the attempts, parents and standing of job {} do not fit together", job.id))
    }
}

impl Import {
    pub fn check(file: Arc<File>) -> std::result::Result<Self, Problem> {
        let mut checker = Checker::default();
        let header = lines(&file, |line| checker.take(line)).and_then(|()| {
            checker
                .header
                .filter(|_| checker.has_ended)
                .ok_or_else(|| "the export is cut short, since it has no line with the key 'end'".to_owned())
        });
        let header = header.map_err(|cause| Problem::new(Code::Invalid, format!("{cause}; nothing was imported")))?;
        Ok(Self { file, header, jobs: checker.jobs, held: checker.held })
    }

    pub fn definitions(&self) -> &Definitions {
        &self.header.definitions
    }
}

impl Db {
    /// Every id grows by the highest that this store has ever held.
    pub fn import(&mut self, import: &Import, now: Instant) -> Result<()> {
        let offset = self.sql.last_id()?;
        let (mut attempts, mut failure) = (Vec::new(), None);
        let read = lines(&import.file, |line| {
            self.put(line, &import.header, offset, &mut attempts, now)
                .map_err(|error| failure.insert(error).to_string())
        });
        read.map_err(|cause| failure.unwrap_or(StoreError::Other(cause)))?;
        self.set_meta("last_id", &JobId(import.header.last_id.0 + offset.0))
    }

    fn put(
        &mut self,
        line: Line,
        header: &Header,
        offset: JobId,
        attempts: &mut Vec<Attempt>,
        now: Instant,
    ) -> Result<()> {
        let (moved, anchor) = (|id: JobId| JobId(id.0.saturating_add(offset.0)), self.anchor);
        let rebased = |at: Instant| anchor.steady(header.anchor.wall(at));
        match line {
            Line::Job(job) => *attempts = self.put_job(*job, moved)?,
            Line::Output(output) => self.put_output(moved(output.id), output, attempts)?,
            Line::Memo(mut memo) => {
                match &mut memo {
                    Memo::Queue { last_start, .. } => *last_start = last_start.map(rebased),
                    Memo::Target { outage, last_start, .. } => {
                        *last_start = last_start.map(rebased);
                        outage.iter_mut().for_each(|outage| {
                            (outage.since, outage.next_probe) = (rebased(outage.since), rebased(outage.next_probe))
                        });
                    }
                    Memo::Schedule { mark, .. } => {
                        mark.iter_mut().for_each(|mark| mark.last_job = mark.last_job.map(moved))
                    }
                }
                self.apply(Change::Noted(memo))?;
            }
            Line::Key { key, id, until } => {
                self.apply(Change::KeyKept { key, id: moved(id), until: anchor.steady(until), now })?
            }
            Line::Token { mut token, until } => {
                token.ids.iter_mut().for_each(|(id, _)| *id = moved(*id));
                self.add_token(&token, anchor.steady(until), now)?;
            }
            Line::Retryd(_) | Line::End { .. } => {}
        }
        Ok(())
    }

    fn put_job(&mut self, mut job: JobLine, moved: impl Fn(JobId) -> JobId) -> Result<Vec<Attempt>> {
        [&mut job.spec.after, &mut job.spec.after_any]
            .into_iter()
            .flatten()
            .flat_map(|ids| &mut ids.0)
            .for_each(|id| *id = moved(*id));
        let (id, anchor, profile) =
            (moved(job.id), self.anchor, Arc::new(Profile::of(&job.spec, job.owner, job.hook_of.is_some())));
        let parents: Vec<_> = job.awaits.iter().map(|(id, any)| Parent { id: moved(*id), any: *any }).collect();
        self.add_job(id, job.submitted_at, &job.spec, &profile, job.hook_of.map(&moved), job.idempotency_key)?;
        self.add_edges(id, &parents)?;
        job.attempts.iter().try_for_each(|attempt| self.add_attempt(id, attempt, &Kept::Nothing))?;
        let steady = |at: Option<Timestamp>| at.map_or(Instant::NEVER, |at| anchor.steady(at));
        match job.standing {
            Standing::Final { cause, at, culprit } => self.apply(Change::Finished(Ending {
                id,
                profile,
                cause,
                culprit: culprit.map(moved),
                attempts: job.last_attempt,
                at,
            }))?,
            Standing::Unfinished { born, next_event, horizon, previous, spent, at, running } => {
                let at = at.filter(|_| running.is_none());
                let timing = Timing {
                    born: steady(born),
                    next_event: anchor.steady(next_event),
                    horizon: steady(horizon),
                    previous,
                    attempts: job.last_attempt,
                    spent,
                    at,
                };
                let grant = running.map(|running| Grant {
                    // A command's own mark could make this daemon end the other daemon's processes.
                    mark: running.lease.as_ref().map_or_else(|| Mark(rand::random()), |lease| lease.mark),
                    started: anchor.steady(running.started_at),
                    started_at: running.started_at,
                    lease: running.lease.map(|lease| Lease {
                        duration: lease.duration,
                        until: anchor.steady(lease.until),
                        timeout: steady(lease.timeout),
                    }),
                    cancelled: running.cancelled,
                });
                self.add_timer(&Record {
                    id,
                    links: Links::of(&job.spec, &profile),
                    profile,
                    priority: job.spec.priority.unwrap_or_default(),
                    timing,
                    parents,
                    grant,
                })?;
            }
        }
        Ok(job.attempts)
    }

    fn put_output(&mut self, id: JobId, output: OutputLine, attempts: &[Attempt]) -> Result<()> {
        let Some(attempt) = attempts.iter().find(|attempt| attempt.n == output.attempt) else { return Ok(()) };
        self.sql.run("UPDATE attempts SET had_output = TRUE WHERE id = ? AND n = ?", (id, attempt.n))?;
        for (stream, whole) in Stream::ALL.iter().zip([output.stdout, output.stderr]) {
            let written = whole.map_or(Ok(()), |whole| self.logs.put(id, attempt.n, *stream, &whole));
            written.map_err(|error| StoreError::Full { cause: error.to_string(), maybe_logged: false })?;
        }
        self.keep_output(id, attempt, &output.reply.map_or_else(|| self.logs.size(id, attempt.n), Kept::Inline))
    }
}
