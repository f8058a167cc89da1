//! The scheduler alone, for its benchmark.

use crate::backoff::Backoffs;
use crate::config::Config;
use crate::job::{JobSpec, Report};
use crate::outcome::Outcome;
use crate::rules::Admitted;
use crate::scheduler::{FinalStates, Scheduler};
use crate::time::{Anchor, Instant, Span};

/// A scheduler with no store and no workers.
pub struct SchedulerBench {
    scheduler: Scheduler,
    now: Instant,
}

impl SchedulerBench {
    /// With so many jobs that never fall due.
    pub fn new(waiting: u32) -> Self {
        let rules = Config::built_in(&Backoffs::new()).expect("the defaults are valid").rules;
        let mut scheduler = Scheduler::new(rules, Anchor::default(), [0; 32]);
        let job = Admitted::trusted(JobSpec { delay: Some(Span::LONGEST), ..JobSpec::command(["true"]) }, None, false);
        for _ in 0..waiting {
            scheduler.submit(job.clone(), &FinalStates::default(), Instant::ZERO);
            scheduler.take_changes();
        }
        Self { scheduler, now: Instant::ZERO }
    }

    /// Takes one job from its submit, through a failure, to its success. Counts the changes.
    pub fn run_one_job(&mut self) -> usize {
        let id = self
            .scheduler
            .submit(Admitted::trusted(JobSpec::command(["true"]), None, false), &FinalStates::default(), self.now)
            .id;
        for outcome in [Outcome::Exit(1), Outcome::Ok] {
            self.scheduler.advance(self.now);
            self.scheduler.report(id, Report::new(outcome), self.now);
            self.now = self.now + Span::from_secs(1);
        }
        assert_eq!(self.scheduler.state(id), None);
        self.scheduler.take_changes().len()
    }
}
