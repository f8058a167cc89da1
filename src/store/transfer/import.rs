//! Stores an export that has been checked, all in one commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::check::lines;
use super::{Import, JobLine, Line, OutputLine, Running, Standing};
use crate::job::{Attempt, Grant, JobId, KeyHash, Lease, Links, Mark, Profile, Record, Route, StoredOutput, Timing};
use crate::problem::{Code, Problem};
use crate::scheduler::{Change, Ending, Outage, StoredState};
use crate::store::api::Load;
use crate::store::backend::{AsJson, Edit, Select, values};
use crate::store::error::{Result, StoreError};
use crate::store::rows::{Operation, kept_keys, memos, tokens};
use crate::store::write::{Db, NewJob, ROW, begin_stream};
use crate::time::{Anchor, Instant, Timestamp};

/// Every id grows by the highest that this store has ever held. Gives the reason if nothing was stored.
pub fn store(db: &mut Db, import: &Import, load: &mut Load) -> Result<Option<Problem>> {
    if let Some(id) = rival(db, import)? {
        let cause = "is running, and so was a job of the export with the same order key";
        return Ok(Some(Problem::new(
            Code::WrongState,
            format!("job {id} {cause}; import once its attempt has ended"),
        )));
    }
    let added = Arc::new(load.config.rules.added().or(&import.definitions().added));
    load.config = load.config.clone().remembering(import.definitions()).with_added(&added);
    db.configure(&load.config)?;
    let mut importer = Importer::new(db, import, load)?;
    let mut failure = None;
    let read = lines(&import.file, |line| importer.put(line).map_err(|error| failure.insert(error).to_string()));
    if let Err(cause) = read {
        return Err(failure.unwrap_or(StoreError::Other(cause)));
    }
    let last_id = importer.moved(import.header.last_id);
    db.gathered.last_id = last_id;
    db.gathered.set_meta("last_id", &last_id);
    Ok(None)
}

/// A job that is running here under the same `order` key as one that is running in the export.
fn rival(db: &mut Db, import: &Import) -> Result<Option<JobId>> {
    let rivals = db.reader()?.all(Select::Grants, |row| {
        let id = row.take()?;
        row.split(2);
        let order = row.try_take::<AsJson<Links>>().and_then(|links| links.0.order);
        Ok(order.is_some_and(|key| import.running_orders.contains(&key)).then_some(id))
    })?;
    Ok(rivals.into_iter().flatten().next())
}

/// A job whose lines of output may still follow.
struct OpenJob {
    id: JobId,
    /// Those that no output has been given for.
    attempts: BTreeMap<u32, Attempt>,
    /// The attempt that pieces belong to.
    streaming: u32,
    standing: LastRow,
}

/// It is written after the job's attempts, since the totals need the last outcome.
enum LastRow {
    Final(Ending),
    Unfinished(Record),
}

struct Importer<'a> {
    db: &'a mut Db,
    import: &'a Import,
    offset: JobId,
    anchor: Anchor,
    now: Instant,
    own_memos: HashMap<String, StoredState>,
    own_keys: HashMap<KeyHash, Instant>,
    /// The submit tokens that this store still honours, with their sequences. Only a higher one changes their meaning.
    own_tokens: HashMap<KeyHash, u64>,
    open: Option<OpenJob>,
}

impl<'a> Importer<'a> {
    fn new(db: &'a mut Db, import: &'a Import, load: &Load) -> Result<Self> {
        let reader = db.reader()?;
        let anchor = reader.meta("anchor")?.unwrap_or(load.anchor);
        let own_memos = memos(reader)?.into_iter().map(|memo| (memo.key(), memo)).collect();
        let own_keys = kept_keys(reader)?.into_iter().map(|(key, _, until)| (key, until)).collect();
        let live_tokens = tokens(reader)?.into_iter().filter(|(until, _)| load.now < *until);
        let own_tokens = live_tokens.map(|(_, token)| (token.key, token.sequence)).collect();
        Ok(Self {
            offset: db.gathered.last_id,
            db,
            import,
            anchor,
            now: load.now,
            own_memos,
            own_keys,
            own_tokens,
            open: None,
        })
    }

    fn moved(&self, id: JobId) -> JobId {
        JobId(id.0.saturating_add(self.offset.0))
    }

    fn steady(&self, at: Option<Timestamp>) -> Instant {
        at.map_or(Instant::NEVER, |at| self.anchor.steady(at))
    }

    fn put(&mut self, line: Line) -> Result<()> {
        if !matches!(line, Line::Output(_) | Line::Piece(_)) {
            self.close_job()?;
        }
        match line {
            Line::Job(job) => self.open_job(*job),
            Line::Output(output) => self.put_output(output),
            Line::Piece(piece) => {
                if let Some(job) = &self.open {
                    self.db.gathered.changes.put_piece(job.id, job.streaming, piece.stream, piece.at, piece.data.0);
                }
            }
            Line::KeptResult { id, cause, result } => {
                let row = values![self.moved(id), cause, result.as_ref().map(|result| result.as_str())];
                self.db.gathered.changes.edits.push(Edit::AddKeptResult, row);
            }
            Line::Memo(memo) => self.put_memo(memo)?,
            Line::Key { key, id, until } => {
                let until = self.anchor.steady(until);
                if self.own_keys.get(&key).is_none_or(|own| *own < until) {
                    self.db.apply(Change::KeyKept { key, id: self.moved(id), until, now: self.now })?;
                }
            }
            Line::Token { token, .. } if self.own_tokens.get(&token.key) >= Some(&token.sequence) => {}
            Line::Token { mut token, until } => {
                for id in token.ids.iter_mut().map(|(id, _)| id).chain(&mut token.first_new) {
                    *id = self.moved(*id);
                }
                self.db.gathered.add_token(&token, self.anchor.steady(until), self.now);
            }
            Line::Retryd(_) | Line::Damaged { .. } | Line::End { .. } => {}
        }
        self.db.flush_if_large()
    }

    /// An import lifts no pause and opens no gate. A store that has had jobs keeps its schedules' marks.
    /// Learned limits are left behind, since they may have applied to another machine's address.
    fn put_memo(&mut self, mut memo: StoredState) -> Result<()> {
        let rebased = |at: Instant| self.anchor.steady(self.import.header.anchor.wall(at));
        let rebase_outage = |outage: &mut Option<Outage>| {
            if let Some(outage) = outage {
                outage.since = rebased(outage.since);
                outage.next_probe = rebased(outage.next_probe);
            }
        };
        let own = self.own_memos.get(&memo.key()).cloned();
        match &mut memo {
            StoredState::Queue { paused, last_start, .. } => {
                *last_start = last_start.map(rebased);
                if let Some(StoredState::Queue { paused: held, last_start: own, .. }) = own {
                    *paused |= held;
                    *last_start = own.max(*last_start);
                }
            }
            StoredState::Tenant { last_start, .. } => {
                *last_start = last_start.map(rebased);
                if let Some(StoredState::Tenant { last_start: own, .. }) = own {
                    *last_start = own.max(*last_start);
                }
            }
            StoredState::PausedTenant { queues, .. } => {
                if let Some(StoredState::PausedTenant { queues: own, .. }) = own {
                    queues.extend(own);
                }
            }
            StoredState::Target { outage, last_start, suspects, pace, .. } => {
                *last_start = last_start.map(rebased);
                rebase_outage(outage);
                *pace = None;
                if let Some(StoredState::Target {
                    outage: held, last_start: own, suspects: known, pace: learned, ..
                }) = own
                {
                    if held.is_some() {
                        *outage = held;
                        *suspects = known;
                    }
                    *last_start = own.max(*last_start);
                    *pace = learned;
                }
            }
            StoredState::Flow { .. } if own.is_some() => return Ok(()),
            StoredState::Flow { name, outage, pace, .. } => {
                name.job = self.moved(name.job);
                rebase_outage(outage);
                *pace = None;
            }
            StoredState::Schedule { mark: None, .. } | StoredState::Boot { .. } => return Ok(()),
            StoredState::Schedule { mark: Some(mark), .. } => {
                for id in mark.ids_mut() {
                    *id = self.moved(*id);
                }
                if let Some(StoredState::Schedule { mark: Some(mut other), .. }) = own {
                    if self.offset != JobId::FIRST {
                        std::mem::swap(mark, &mut other);
                    }
                    mark.add_holds_of(&other);
                }
            }
        }
        self.db.apply(Change::StateSet(memo))
    }

    fn open_job(&mut self, job: JobLine) {
        let JobLine { mut spec, owner, last_attempt: attempts, .. } = job;
        for id in [&mut spec.after, &mut spec.after_any].into_iter().flatten().flat_map(|ids| &mut ids.0) {
            *id = self.moved(*id);
        }
        if spec.command.is_some() {
            spec.node = spec.node.take().or_else(|| self.import.home.clone());
        }
        let id = self.moved(job.id);
        let hook_of = job.hook_of.map(|id| self.moved(id));
        let profile = Arc::new(Profile::of(&spec, owner, hook_of.is_some()));
        let route = Route::of(&spec, profile.own_role());
        let operation = Operation { spec, nonce: job.idempotency_key };
        self.db.gathered.add_job(NewJob {
            id,
            at: job.submitted_at,
            profile: &profile,
            route: &route,
            hook_of,
            operation: &operation,
        });
        if job.progress.is_some() {
            self.db.gathered.changes.set_progress(id, job.progress);
        }
        for (parent, any) in job.awaits {
            self.db.gathered.add_edge(self.moved(parent), id, any);
        }
        let standing = match job.standing {
            Standing::Final { cause, at, culprit } => {
                let culprit = culprit.map(|id| self.moved(id));
                LastRow::Final(Ending { id, profile, target: route.target, cause, culprit, attempts, at })
            }
            Standing::Unfinished { born, next_event, horizon, previous, spent, at, running } => {
                let timing = Timing {
                    born: self.steady(born),
                    next_event: self.anchor.steady(next_event),
                    horizon: self.steady(horizon),
                    previous,
                    attempts,
                    spent,
                    at: at.filter(|_| running.is_none()),
                };
                LastRow::Unfinished(Record {
                    id,
                    links: Links::of(&operation.spec, &profile),
                    profile,
                    route,
                    priority: operation.spec.priority.unwrap_or_default(),
                    timing,
                    parents: Vec::new(),
                    grant: running.map(|running| self.grant(running)),
                })
            }
        };
        let attempts = job.attempts.into_iter().map(|attempt| (attempt.n, attempt)).collect();
        self.open = Some(OpenJob { id, attempts, streaming: 0, standing });
    }

    fn grant(&self, running: Running) -> Grant {
        Grant {
            // A command's own mark could make this daemon end the other daemon's processes.
            mark: running.lease.as_ref().map_or_else(|| Mark(rand::random()), |lease| lease.mark),
            started: self.anchor.steady(running.started_at),
            started_at: running.started_at,
            lease: running.lease.map(|lease| Lease {
                duration: lease.duration,
                until: self.anchor.steady(lease.until),
                timeout: self.steady(lease.timeout),
            }),
            cancelled: running.cancelled,
            holder: None,
        }
    }

    fn put_output(&mut self, output: OutputLine) {
        let Some(job) = &mut self.open else { return };
        let Some(attempt) = job.attempts.remove(&output.attempt) else { return };
        job.streaming = attempt.n;
        let gathered = &mut self.db.gathered;
        let mut bytes = ROW;
        for (stream, layout) in &output.streams {
            begin_stream(&mut gathered.changes, job.id, attempt.n, *stream, *layout);
            bytes += layout.head + layout.tail;
        }
        let kept = match (output.reply, [output.stdout, output.stderr]) {
            (Some(reply), _) => Some(StoredOutput::Inline(reply)),
            (None, [None, None]) => (!output.streams.is_empty()).then_some(StoredOutput::Files(bytes)),
            (None, [stdout, stderr]) => Some(StoredOutput::Streams(Box::new([stdout, stderr, None]))),
        };
        gathered.add_attempt(job.id, attempt, kept, None);
    }

    fn close_job(&mut self) -> Result<()> {
        let Some(job) = self.open.take() else { return Ok(()) };
        for attempt in job.attempts.into_values() {
            self.db.gathered.add_attempt(job.id, attempt, Some(StoredOutput::Nothing), None);
        }
        match job.standing {
            LastRow::Final(ending) => self.db.apply(Change::Finished(ending))?,
            LastRow::Unfinished(record) => self.db.gathered.changes.add_timer(record),
        }
        Ok(())
    }
}
