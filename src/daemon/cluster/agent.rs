//! A node's workers. It keeps each result until the leader says that it is stored.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::letters::Up;
use super::uploads::Uploads;
use crate::job::{JobId, JobSpec, Kept, Kind, Mark, Report, Stream};
use crate::outcome::Outcome;
use crate::scheduler::Start;
use crate::store::Logs;
use crate::worker::{Done, Leftovers, Order, Pool, Setup, Stop, Trouble, Work, end_leftovers};

/// Output that takes no more room than this goes in the same letter as its result.
const SMALL: u64 = 64 << 10;

struct Live {
    id: JobId,
    n: u32,
    kind: Kind,
    stop: Arc<Stop>,
    /// Set once it has ended. With no report, it never began.
    result: Option<Option<Box<Report>>>,
}

pub struct Agent {
    pub setup: Arc<Setup>,
    pools: [Pool; 2],
    /// By kind. A call that was given up still has its thread.
    threads_in_use: [u32; 2],
    live: BTreeMap<Mark, Live>,
    /// Holds a file for each command that may be running. The store cannot say which those are,
    /// since the leader gives up on a dead node's attempts.
    marks: PathBuf,
    /// An attempt's files stay until its result is stored.
    pub logs: Logs,
    uploads: Uploads,
}

/// Copies a small output from this node's files into its report.
fn gather(logs: &Logs, id: JobId, n: u32, mut report: Report) -> Report {
    if matches!(report.output, Kept::Files(..=SMALL)) {
        let streams = [Stream::Stdout, Stream::Stderr].map(|stream| logs.whole(id, n, stream).ok().flatten());
        report.output = Kept::Streams(Box::new(streams));
    }
    report
}

fn mark_name(mark: Mark, id: JobId, n: u32) -> String {
    format!("{mark}-{id}-{n}")
}

fn parse_mark_name(name: &str) -> Option<(Mark, JobId, u32)> {
    let mut parts = name.split('-');
    Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}

impl Agent {
    /// Returns once all that the last daemon of this folder left running has ended. Those attempts are lost.
    pub fn new(
        setup: Arc<Setup>,
        state_dir: &Path,
        tell: impl Fn(Done) + Clone + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let marks = state_dir.join("marks");
        fs::create_dir_all(&marks)?;
        let left: Vec<_> =
            fs::read_dir(&marks)?.filter_map(|entry| parse_mark_name(entry.ok()?.file_name().to_str()?)).collect();
        let unfinished: Vec<_> = left.iter().map(|(mark, ..)| *mark).collect();
        end_leftovers(&unfinished, &Leftovers::read(&setup.host, |mark| unfinished.contains(&mark)))?;
        let (logs, mut live) = (Logs::of_node(state_dir), BTreeMap::new());
        logs.keep_only(left.iter().map(|(_, id, n)| (*id, *n)));
        for (mark, id, n) in left {
            fs::remove_file(marks.join(mark_name(mark, id, n)))?;
            let lost = Report::saying(Outcome::Lost, "the daemon died during this attempt");
            let result = Some(Some(Box::new(gather(&logs, id, n, Report { output: logs.size(id, n), ..lost }))));
            live.insert(mark, Live { id, n, kind: Kind::Command, stop: Arc::default(), result });
        }
        let pools = [Kind::Command, Kind::Http].map(|kind| {
            let (logs, tell) = (logs.clone(), tell.clone());
            Pool::new(kind, move |Done { start, result }| {
                tell(Done { start, result: result.map(|report| gather(&logs, start.id, start.n, report)) })
            })
        });
        Ok(Self { setup, pools, threads_in_use: [0; 2], live, marks, logs, uploads: Uploads::default() })
    }

    pub fn begin(&mut self, start: Start, spec: Box<JobSpec>, nonce: Option<Mark>) -> Result<(), Trouble> {
        let (kind, mark, stop) = (usize::from(start.kind == Kind::Http), start.grant.mark, Arc::<Stop>::default());
        self.pools[kind].staff(self.threads_in_use[kind] + 1)?;
        if start.kind == Kind::Command {
            let path = self.marks.join(mark_name(mark, start.id, start.n));
            fs::create_dir_all(&self.marks).and_then(|()| fs::File::create(path))?;
        }
        self.threads_in_use[kind] += 1;
        self.live
            .insert(mark, Live { id: start.id, n: start.n, kind: start.kind, stop: Arc::clone(&stop), result: None });
        drop(self.pools[kind].inbox().send(Work {
            start,
            order: Order::Attempt { spec, nonce },
            stop,
            setup: Arc::clone(&self.setup),
        }));
        Ok(())
    }

    /// Gives the letter that reports it, unless it was given up or its output has to go first.
    pub fn ended(&mut self, Done { start, result }: Done) -> Option<Up> {
        self.threads_in_use[usize::from(start.kind == Kind::Http)] -= 1;
        if start.kind == Kind::Command {
            drop(fs::remove_file(self.marks.join(mark_name(start.grant.mark, start.id, start.n))));
        }
        self.conclude(start.grant.mark, result.ok())
    }

    fn conclude(&mut self, mark: Mark, report: Option<Report>) -> Option<Up> {
        self.live.get_mut(&mark).filter(|live| live.result.is_none())?.result = Some(report.map(Box::new));
        self.report(mark)
    }

    fn report(&mut self, mark: Mark) -> Option<Up> {
        let Live { id, n, result, .. } = self.live.get(&mark)?;
        let report = result.clone()?;
        let is_large = report.as_ref().is_some_and(|report| matches!(report.output, Kept::Files(_)));
        let done = Up::Done { id: *id, mark, report };
        if !is_large {
            return Some(done);
        }
        self.uploads.add(*id, *n, mark, done);
        None
    }

    /// The pieces of large outputs that may go now, and the results that follow them.
    pub fn uploads(&mut self) -> impl Iterator<Item = Up> {
        std::iter::from_fn(|| self.uploads.next(&self.logs))
    }

    pub fn output_stored(&mut self) {
        self.uploads.piece_stored();
    }

    pub fn stop(&self, mark: Mark, outcome: Outcome) {
        self.live.get(&mark).into_iter().for_each(|live| live.stop.ask(outcome.clone()));
    }

    pub fn stored(&mut self, mark: Mark) {
        if let Some(Live { id, n, kind: Kind::Command, result: Some(Some(report)), .. }) = self.live.remove(&mark)
            && report.output != Kept::Nothing
        {
            self.logs.remove(id, n);
        }
    }

    /// A command is ended by its worker. A call cannot be, and is reported at once.
    pub fn interrupt_all(&mut self) -> Vec<Up> {
        self.live.values().for_each(|live| live.stop.ask(Outcome::Interrupted));
        let calls: Vec<_> =
            self.live.iter().filter(|(_, live)| live.kind == Kind::Http).map(|(mark, _)| *mark).collect();
        calls.into_iter().filter_map(|mark| self.conclude(mark, Some(Report::new(Outcome::Interrupted)))).collect()
    }

    pub fn marks(&self) -> Vec<Mark> {
        self.live.keys().copied().collect()
    }

    /// Reports all results anew, for a new session.
    pub fn results(&mut self) -> Vec<Up> {
        self.uploads = Uploads::default();
        self.marks().into_iter().filter_map(|mark| self.report(mark)).collect()
    }

    pub fn running(&self) -> usize {
        self.live.values().filter(|live| live.result.is_none()).count()
    }

    pub fn is_idle(&self) -> bool {
        self.live.is_empty()
    }
}
