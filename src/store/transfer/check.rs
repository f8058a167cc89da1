//! Vouches for an export before any of it is stored. People may have cut or edited it.

use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::sync::Arc;

use serde_json::Value;

use super::{FORMAT, Header, Import, JobLine, Line, OutputLine, PieceLine, Standing};
use crate::job::{JobId, KeyHash, Kind, Links, Profile, State, Stream};
use crate::problem::{Code, Problem, without_position};
use crate::protocol::MAX_BATCH;
use crate::scheduler::StoredState;
use crate::store::Token;
use crate::store::output::{Layout, PIECE};
use crate::text::{shorten, steers};

const MAX_LINE: u64 = 256 << 20;
/// Format 1 has all of an attempt's output in one line, where a byte can take six.
const MAX_LINE_OF_FORMAT_1: u64 = 16 << 30;
/// Far more than any store reaches, and far from overflow when ids or counts are added up.
const MAX_ID: JobId = JobId(1 << 53);
const NEWER: &str = "a newer retryd wrote this export; upgrade retryd";

type Checked<T = ()> = Result<T, String>;

/// Gives `take` each line that is not blank. An error names the line.
pub(super) fn lines(mut file: &File, mut take: impl FnMut(Line) -> Checked) -> Checked {
    file.rewind().map_err(|error| error.to_string())?;
    let (mut reader, mut text) = (BufReader::new(file), Vec::new());
    let mut limit = MAX_LINE;
    for number in 1_u64.. {
        text.clear();
        let len = reader.by_ref().take(limit).read_until(b'\n', &mut text).map_err(|error| error.to_string())?;
        let read = match len as u64 {
            0 => break,
            len if len == limit => Err(format!("a line is limited to {} MiB", limit >> 20)),
            _ if text.trim_ascii().is_empty() => Ok(()),
            _ => serde_json::from_slice(&text).map_err(|error| unreadable(&text, &error)).and_then(|line| {
                if matches!(&line, Line::Retryd(header) if header.format == 1) {
                    limit = MAX_LINE_OF_FORMAT_1;
                }
                take(line)
            }),
        };
        read.map_err(|cause| format!("line {number}: {cause}"))?;
    }
    Ok(())
}

fn unreadable(line: &[u8], error: &serde_json::Error) -> String {
    // A newer header may have any other keys.
    let format = || serde_json::from_slice::<Value>(line).ok()?.pointer("/retryd/format")?.as_u64();
    if line.contains(&0) {
        "it holds NUL bytes; save the file as UTF-8".to_owned()
    } else if error.is_eof() {
        "it is cut short; an export has one whole JSON object a line".to_owned()
    } else if line.trim_ascii().windows(2).any(|pair| pair == b"}\r") {
        "lines end in a bare carriage return; save the file with Unix or Windows line ends".to_owned()
    } else if line.len() < 1 << 20 && format().is_some_and(|format| format > FORMAT.into()) {
        NEWER.to_owned()
    } else {
        format!("it is not a line of an export: {}", shorten(&without_position(error), 200))
    }
}

fn require(holds: bool, otherwise: &str) -> Checked {
    if holds { Ok(()) } else { Err(otherwise.to_owned()) }
}

fn check_queue_name(name: &str) -> Checked {
    require(
        (1..=255).contains(&name.len()) && !name.contains(steers),
        "a queue's name must be 1 to 255 bytes of plain text",
    )
}

/// What the lines so far have held.
#[derive(Default)]
struct Checker {
    header: Option<Header>,
    last: JobId,
    last_kept_result: JobId,
    /// Those of the latest job that no output has been given for.
    attempts: BTreeSet<u32>,
    /// The parts of the latest output that pieces have yet to give.
    parts: VecDeque<(Stream, std::ops::Range<u64>)>,
    unfinished: BTreeSet<JobId>,
    running_orders: BTreeSet<KeyHash>,
    jobs: u64,
    held: u64,
    has_ended: bool,
}

impl Checker {
    fn take(&mut self, line: Line) -> Checked {
        if !matches!(line, Line::Output(_) | Line::Piece(_)) {
            self.attempts.clear();
        }
        match (line, self.header.as_ref().map(|header| header.last_id)) {
            (Line::Retryd(header), None) => self.header(header),
            (Line::Retryd(_), _) => Err("a second export begins here; import each on its own".to_owned()),
            (_, None) => Err("an export begins with a line that has the key 'retryd'".to_owned()),
            _ if self.has_ended => Err("the export has already ended".to_owned()),
            (Line::Piece(piece), _) => self.piece(&piece),
            _ if !self.parts.is_empty() => Err("the output before this line lacks some of its pieces".to_owned()),
            (Line::Damaged { .. }, _) => Ok(()),
            (Line::Job(job), Some(last_id)) => {
                let is_next = self.last < job.id && job.id <= last_id;
                require(is_next, "jobs must be in the order of their ids, up to the header's last_id")?;
                self.job(&job).map_err(|cause| format!("job {}: {cause}", job.id))
            }
            (Line::Output(output), _) => self.output(&output),
            (Line::KeptResult { id, .. }, Some(last_id)) => {
                let is_next = std::mem::replace(&mut self.last_kept_result, id) < id && id <= last_id;
                require(is_next, "kept results must be in the order of their ids, up to the header's last_id")
            }
            (Line::Memo(StoredState::Queue { name, .. }), _) => check_queue_name(&name),
            (Line::Memo(StoredState::Schedule { mark: Some(mark), .. }), _) => {
                require(mark.skipped.max(mark.skipped_on_request) <= MAX_ID.0, "the count of skipped runs is too high")
            }
            (Line::Memo(_), _) => Ok(()),
            (Line::Key { id, .. }, Some(last_id)) => require(id <= last_id, "this key's job is past last_id"),
            (Line::Token { token, .. }, Some(last_id)) => check_token(&token, last_id),
            (Line::End { jobs }, _) => {
                self.has_ended = true;
                require(jobs == self.jobs, "the count of jobs is off; if you have taken jobs out, change it to match")
            }
        }
    }

    fn header(&mut self, header: Header) -> Checked {
        require(header.format <= FORMAT, NEWER)?;
        require(header.format > 0, "no export has the format 0")?;
        require(header.last_id <= MAX_ID, "last_id is limited to 2^53")?;
        for (name, queue) in &header.definitions.queue {
            check_queue_name(name)?;
            require(queue.concurrency != Some(0), "a queue's concurrency must be at least 1")?;
        }
        self.header = Some(header);
        Ok(())
    }

    fn job(&mut self, job: &JobLine) -> Checked {
        job.spec.check().map_err(|problem| problem.message)?;
        job.spec.queue.as_deref().map_or(Ok(()), check_queue_name)?;
        let kind = job.spec.kind();
        require(job.idempotency_key.is_some() == (kind == Kind::Http), "only a call has an idempotency_key, and must")?;
        let has_ended = job.attempts.iter().all(|attempt| attempt.ended_at.is_some() && attempt.outcome.is_some());
        require(has_ended, "each of its attempts needs an ended_at and an outcome")?;
        let is_running = matches!(job.standing, Standing::Unfinished { running: Some(_), .. });
        let numbers = job.attempts.iter().map(|attempt| attempt.n).chain(is_running.then_some(job.last_attempt));
        let is_numbered = std::iter::once(0).chain(numbers.clone()).is_sorted_by(|a, b| a < b)
            && numbers.max().unwrap_or(0) == job.last_attempt
            && job.last_attempt < u32::MAX / 2;
        require(is_numbered, "the numbers of its attempts must rise to last_attempt")?;
        let parents = job.awaits.iter().map(|(parent, _)| *parent);
        require(parents.chain([job.id]).is_sorted_by(|a, b| a < b), "it must await earlier jobs, in their order")?;
        match &job.standing {
            Standing::Final { cause, .. } => self.held += u64::from(State::from(*cause).is_given_up()),
            Standing::Unfinished { born, spent, running, .. } => {
                // A job that needs the success of one that has ended has yet to fail for it, and does once imported.
                let must_be_unfinished = job.awaits.iter().filter(|(parent, any)| *any || *parent == JobId::FIRST);
                if let Some(parent) = must_be_unfinished.map(|it| it.0).find(|it| !self.unfinished.contains(it)) {
                    return Err(format!("it awaits job {parent}, which is final or is not in the export"));
                }
                require(*spent <= job.last_attempt, "it has spent more attempts than it has had")?;
                if let Some(running) = running {
                    require(born.is_some() && job.awaits.is_empty(), "it is running, but has yet to get its timer")?;
                    require(running.lease.is_some() == (kind == Kind::Task), "only a task has a lease, and must")?;
                    let links = Links::of(&job.spec, &Profile::of(&job.spec, job.owner.clone(), false));
                    let is_alone = links.and_then(|links| links.order).is_none_or(|it| self.running_orders.insert(it));
                    require(is_alone, "another job with its order key is running too")?;
                }
                self.unfinished.insert(job.id);
                self.held += 1;
            }
        }
        self.last = job.id;
        self.jobs += 1;
        self.attempts = job.attempts.iter().map(|attempt| attempt.n).collect();
        Ok(())
    }

    fn output(&mut self, output: &OutputLine) -> Checked {
        let is_due = output.id == self.last && self.attempts.remove(&output.attempt);
        require(is_due, "this output is not of an attempt of the job before it")?;
        let has_files = output.stdout.is_some() || output.stderr.is_some();
        let kinds = [has_files, output.reply.is_some(), !output.streams.is_empty()];
        let is_one_kind = kinds.into_iter().filter(|is_given| *is_given).count() <= 1;
        require(is_one_kind, "output is a call's reply or a command's streams, not both")?;
        for (&stream, &Layout { head, cut, tail }) in &output.streams {
            let is_possible = head.max(cut).max(tail) < 1 << 59 && (cut == 0 || tail > 0);
            require(Stream::WITH_ORDER.contains(&stream), "only stdout, stderr and their order are stored")?;
            require(is_possible, "a stream cannot have these lengths")?;
            let parts = [0..head, head + cut..head + cut + tail];
            self.parts.extend(parts.into_iter().filter(|part| !part.is_empty()).map(|part| (stream, part)));
        }
        Ok(())
    }

    fn piece(&mut self, piece: &PieceLine) -> Checked {
        let length = piece.data.0.len() as u64;
        match self.parts.front_mut() {
            Some((stream, part))
                if (*stream, part.start) == (piece.stream, piece.at) && length == PIECE.min(part.end - part.start) =>
            {
                part.start += length;
                self.parts.pop_front_if(|(_, part)| part.is_empty());
                Ok(())
            }
            _ => Err("this piece is not the next of the output before it".to_owned()),
        }
    }
}

/// A resend is answered with each of these ids, so there can be no more than one submit has.
fn check_token(token: &Token, last_id: JobId) -> Checked {
    let count: u64 = token.ids.iter().map(|(_, len)| u64::from(*len)).sum();
    let exist = token.ids.iter().all(|(first, len)| first.0.saturating_add(u64::from(*len)) <= last_id.0 + 1)
        && token.first_new.is_none_or(|id| id <= last_id);
    require(exist && count <= MAX_BATCH as u64, "this token's ids are not those of one submit")
}

impl Import {
    pub fn check(file: Arc<File>) -> Result<Self, Problem> {
        let mut checker = Checker::default();
        let header = lines(&file, |line| checker.take(line)).and_then(|()| {
            let header = checker.header.filter(|_| checker.has_ended);
            header.ok_or_else(|| "the export is cut short, since it has no line with the key 'end'".to_owned())
        });
        let header = header.map_err(|cause| Problem::new(Code::Invalid, format!("{cause}; nothing was imported")))?;
        Ok(Self {
            file,
            header,
            home: None,
            running_orders: checker.running_orders,
            jobs: checker.jobs,
            held: checker.held,
        })
    }
}
