//! Work that reads final jobs from the store and then acts on what it has read.
//!
//! Errands run one at a time, so that none acts on a job that another has just removed or revived.

use std::collections::VecDeque;

use super::journal::Then;
use super::server::Server;
use crate::job::{JobId, State};
use crate::scheduler::Known;
use crate::store::{Db, StoreError};
use crate::time::{Instant, Span};

/// Retention waits this long after a job has run out, so that one round takes many.
const PRUNE_DELAY: Span = Span::from_secs(1);

#[derive(Default)]
pub struct Errands {
    waiting: VecDeque<Then>,
    /// Set while an errand is at the store: the jobs that have ended since it left.
    ended: Option<Known>,
    prune_at: Option<Instant>,
    /// The last outcome of each job that has been attempted since the errand left.
    pub tried: foldhash::HashMap<JobId, crate::outcome::Outcome>,
    /// How many jobs each bulk request will have changed by each commit.
    pub counts:
        std::collections::BTreeMap<super::clients::Caller, Vec<(crate::store::Seq, super::requests::Action, u64)>>,
}

impl Errands {
    pub fn saw_end(&mut self, id: JobId, state: State) {
        if let Some(ended) = &mut self.ended {
            ended.insert(id, state);
        }
    }

    pub fn saw_attempt(&mut self, id: JobId, outcome: Option<&crate::outcome::Outcome>) {
        if let (Some(_), Some(outcome)) = (&self.ended, outcome) {
            self.tried.insert(id, outcome.clone());
        }
    }

    /// Notes that a job outlives its retention at `at`.
    pub fn prune_by(&mut self, at: Instant) {
        self.prune_at = Some(self.next_wake().min(at + PRUNE_DELAY));
    }

    pub fn prune_now(&mut self, now: Instant) {
        self.prune_at = Some(now);
    }

    pub fn next_wake(&self) -> Instant {
        self.prune_at.unwrap_or(Instant::NEVER)
    }
}

impl Server {
    /// `then` also gets the jobs that ended after `ask` had its turn.
    pub fn errand<T: Send + 'static>(
        &mut self,
        ask: impl FnOnce(&mut Db) -> Result<T, StoreError> + Send + 'static,
        then: impl FnOnce(&mut Self, T, Known) + Send + 'static,
    ) {
        self.alone(|server| {
            server.ask(ask, |server, answer| {
                server.absorb();
                let ended = server.errands.ended.replace(Known::default()).unwrap_or_default();
                then(server, answer, ended);
                server.end_errand();
            });
        });
    }

    /// Begins an errand once it is its turn. It lasts until [`end_errand`](Self::end_errand).
    pub fn alone(&mut self, begin: impl FnOnce(&mut Self) + Send + 'static) {
        self.errands.waiting.push_back(Box::new(begin));
        self.next_errand();
    }

    pub fn end_errand(&mut self) {
        self.errands.ended = None;
        self.errands.tried.clear();
        self.next_errand();
    }

    fn next_errand(&mut self) {
        if self.errands.ended.is_none()
            && let Some(errand) = self.errands.waiting.pop_front()
        {
            self.absorb();
            self.errands.ended = Some(Known::default());
            errand(self);
        }
    }

    pub fn mind_retention(&mut self) {
        if self.errands.prune_at.take_if(|at| *at <= self.clock.now()).is_none() {
            return;
        }
        let (retention, wall) = (self.config.retention, self.wall());
        self.errand(
            move |db| db.prune(retention, wall),
            move |server, next, _| match next {
                Some(next) if next <= wall => server.errands.prune_now(server.clock.now()),
                Some(next) => server.errands.prune_by(server.scheduler.anchor().steady(next)),
                None => {}
            },
        );
    }
}
