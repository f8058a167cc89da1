//! A node's workers. It keeps each result until the leader says that it is stored.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::letters::Up;
use crate::job::{JobId, JobSpec, Kept, Kind, Mark, Report, Stream};
use crate::outcome::Outcome;
use crate::scheduler::Start;
use crate::store::Logs;
use crate::worker::{Done, Leftovers, Order, Pool, Setup, Stop, Trouble, Work, end_leftovers};

struct Live {
    id: JobId,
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
}

/// Moves an attempt's output from this node's files into its report.
fn gather(logs: &Logs, mut done: Done) -> Done {
    if let Some(report) = done.result.as_mut().ok().filter(|report| matches!(report.output, Kept::Files(_))) {
        let streams = [Stream::Stdout, Stream::Stderr]
            .map(|stream| logs.whole(done.start.id, done.start.n, stream).ok().flatten());
        report.output = Kept::Streams(Box::new(streams));
        logs.remove(done.start.id, done.start.n);
    }
    done
}

impl Agent {
    /// Returns once all that the last daemon of this folder left running has ended.
    pub fn new(
        setup: Arc<Setup>,
        state_dir: &Path,
        tell: impl Fn(Done) + Clone + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let marks = state_dir.join("marks");
        fs::create_dir_all(&marks)?;
        let left: Vec<Mark> =
            fs::read_dir(&marks)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
        end_leftovers(&left, &Leftovers::read(&setup.host, |mark| left.contains(&mark)))?;
        left.iter().try_for_each(|mark| fs::remove_file(marks.join(mark.to_string())))?;
        let logs = Logs::of_node(state_dir);
        logs.clear();
        let pools = [Kind::Command, Kind::Http].map(|kind| {
            let (logs, tell) = (logs.clone(), tell.clone());
            Pool::new(kind, move |done| tell(gather(&logs, done)))
        });
        Ok(Self { setup, pools, threads_in_use: [0; 2], live: BTreeMap::new(), marks })
    }

    pub fn begin(&mut self, start: Start, spec: Box<JobSpec>, nonce: Option<Mark>) -> Result<(), Trouble> {
        let (kind, mark, stop) = (usize::from(start.kind == Kind::Http), start.grant.mark, Arc::<Stop>::default());
        self.pools[kind].staff(self.threads_in_use[kind] + 1)?;
        if start.kind == Kind::Command {
            fs::create_dir_all(&self.marks).and_then(|()| fs::File::create(self.marks.join(mark.to_string())))?;
        }
        self.threads_in_use[kind] += 1;
        self.live.insert(mark, Live { id: start.id, kind: start.kind, stop: Arc::clone(&stop), result: None });
        drop(self.pools[kind].inbox().send(Work {
            start,
            order: Order::Attempt { spec, nonce },
            stop,
            setup: Arc::clone(&self.setup),
        }));
        Ok(())
    }

    /// Gives the letter that reports it, unless it was given up.
    pub fn ended(&mut self, Done { start, result }: Done) -> Option<Up> {
        self.threads_in_use[usize::from(start.kind == Kind::Http)] -= 1;
        if start.kind == Kind::Command {
            drop(fs::remove_file(self.marks.join(start.grant.mark.to_string())));
        }
        self.conclude(start.grant.mark, result.ok())
    }

    fn conclude(&mut self, mark: Mark, report: Option<Report>) -> Option<Up> {
        let live = self.live.get_mut(&mark).filter(|live| live.result.is_none())?;
        Some(Up::Done { id: live.id, mark, report: live.result.insert(report.map(Box::new)).clone() })
    }

    pub fn stop(&self, mark: Mark, outcome: Outcome) {
        self.live.get(&mark).into_iter().for_each(|live| live.stop.ask(outcome.clone()));
    }

    pub fn stored(&mut self, mark: Mark) {
        self.live.remove(&mark);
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

    pub fn results(&self) -> Vec<Up> {
        self.live
            .iter()
            .filter_map(|(mark, live)| Some(Up::Done { id: live.id, mark: *mark, report: live.result.clone()? }))
            .collect()
    }

    pub fn running(&self) -> usize {
        self.live.values().filter(|live| live.result.is_none()).count()
    }

    pub fn is_idle(&self) -> bool {
        self.live.is_empty()
    }
}
