//! The unfinished runs of each schedule.

use std::collections::{BTreeMap, BTreeSet};

use crate::job::JobId;

#[derive(Default)]
struct OfSchedule {
    all: BTreeSet<JobId>,
    /// Only these can expire when the schedule falls due, so runs that have piled up unstarted cost nothing then.
    started: BTreeSet<JobId>,
}

#[derive(Default)]
pub struct Runs(BTreeMap<String, OfSchedule>);

impl Runs {
    pub fn insert(&mut self, schedule: &str, id: JobId) {
        self.0.entry(schedule.to_owned()).or_default().all.insert(id);
    }

    /// Notes that a run has had an attempt.
    pub fn start(&mut self, schedule: &str, id: JobId) {
        if let Some(runs) = self.0.get_mut(schedule) {
            runs.started.insert(id);
        }
    }

    pub fn remove(&mut self, schedule: &str, id: JobId) {
        let Some(runs) = self.0.get_mut(schedule) else { return };
        runs.all.remove(&id);
        runs.started.remove(&id);
        if runs.all.is_empty() {
            self.0.remove(schedule);
        }
    }

    pub fn of(&self, schedule: &str) -> impl Iterator<Item = JobId> {
        self.0.get(schedule).into_iter().flat_map(|runs| &runs.all).copied()
    }

    /// The schedule's runs that have had an attempt.
    pub fn started(&self, schedule: &str) -> Vec<JobId> {
        self.0.get(schedule).into_iter().flat_map(|runs| &runs.started).copied().collect()
    }

    /// The runs of every schedule.
    pub fn all(&self) -> Vec<JobId> {
        self.0.values().flat_map(|runs| &runs.all).copied().collect()
    }
}
