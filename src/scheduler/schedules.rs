//! All schedules, in the order in which they next need attention. Each change of one is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::runs::Runs;
use super::schedule_mark::{Pause, ScheduleMark};
use super::schedule_state::{Occurrence, ScheduleState};
use super::{Change, SchedulerEvent, StoredState};
use crate::job::{JobId, State};
use crate::rules::{Rules, Schedule};
use crate::status::{LastRun, RunResult, ScheduleStatus};
use crate::time::Timestamp;

/// A schedule that needs the scheduler now.
pub struct DueSchedule {
    pub name: String,
    pub schedule: Arc<Schedule>,
    pub need: Need,
}

pub enum Need {
    Occurrence(Occurrence),
    /// Its `expect_success` has run out, as this text tells.
    Alert(String),
    /// Its pause has run out.
    Resume(Timestamp),
}

/// Why a run was left out.
pub enum Skip {
    Requested,
    Missed,
    Blocked(String),
}

#[derive(Default)]
pub struct Schedules {
    slots: BTreeMap<String, ScheduleState>,
    by_wake: BTreeSet<(Timestamp, String)>,
    restored: BTreeMap<String, ScheduleMark>,
    /// When the daemon started. Whatever fell due before then was missed.
    up_since: Option<Timestamp>,
}

fn stored(name: &str, mark: Option<ScheduleMark>) -> Change {
    Change::StateSet(StoredState::Schedule { name: name.to_owned(), mark })
}

impl Schedules {
    pub fn restore(&mut self, name: String, mark: Option<ScheduleMark>) {
        if let Some(mark) = mark {
            self.restored.insert(name, mark);
        }
    }

    /// Takes up new rules, or a clock that has stepped.
    pub fn reload(&mut self, rules: &Rules, now: Timestamp, changes: &mut Vec<Change>) {
        self.up_since = Some(self.up_since.map_or(now, |since| since.min(now)));
        let names = self.restored.keys().chain(self.slots.keys()).chain(rules.schedules.keys());
        for name in BTreeSet::from_iter(names.cloned()) {
            self.reload_one(&name, rules, now, changes);
        }
    }

    pub fn reload_one(&mut self, name: &str, rules: &Rules, now: Timestamp, changes: &mut Vec<Change>) {
        let old = self.slots.remove(name);
        if let Some(at) = old.as_ref().and_then(ScheduleState::wake) {
            self.by_wake.remove(&(at, name.to_owned()));
        }
        let old = old.map(|slot| slot.mark).or(self.restored.remove(name));
        if let Some(schedule) = rules.schedules.get(name) {
            let slot = ScheduleState::new(schedule, old.clone(), now);
            if old.as_ref() != Some(&slot.mark) {
                changes.push(stored(name, Some(slot.mark.clone())));
            }
            self.by_wake.extend(slot.wake().map(|at| (at, name.to_owned())));
            self.slots.insert(name.to_owned(), slot);
        } else if rules.added().schedule.contains_key(name) {
            // An added schedule that the config has broken keeps its pause and its history until that is mended.
            self.restore(name.to_owned(), old);
        } else if old.is_some() {
            changes.push(stored(name, None));
        }
    }

    /// Changes a schedule's state without storing it.
    fn edit<T>(&mut self, name: &str, edit: impl FnOnce(&mut ScheduleState) -> T) -> Option<T> {
        let slot = self.slots.get_mut(name)?;
        if let Some(at) = slot.wake() {
            self.by_wake.remove(&(at, name.to_owned()));
        }
        let result = edit(slot);
        self.by_wake.extend(slot.wake().map(|at| (at, name.to_owned())));
        Some(result)
    }

    fn update<T>(
        &mut self,
        name: &str,
        changes: &mut Vec<Change>,
        edit: impl FnOnce(&mut ScheduleState) -> T,
    ) -> Option<T> {
        let result = self.edit(name, edit)?;
        changes.push(stored(name, self.mark(name).cloned()));
        Some(result)
    }

    pub fn mark(&self, name: &str) -> Option<&ScheduleMark> {
        self.slots.get(name).map(|slot| &slot.mark)
    }

    pub fn next(&self) -> Option<Timestamp> {
        self.by_wake.first().map(|(at, _)| *at)
    }

    /// When a schedule next runs.
    pub fn next_of(&self, name: &str) -> Option<Timestamp> {
        self.slots.get(name)?.next_run()
    }

    /// The next schedule that is due. Follow an occurrence with [`queued`](Self::queued) or [`skip`](Self::skip),
    /// which store the mark, and the end of a pause with [`end_pause`](Self::end_pause).
    pub fn due(&mut self, now: Timestamp, changes: &mut Vec<Change>) -> Option<DueSchedule> {
        let (at, name) = self.by_wake.first().filter(|(at, _)| *at <= now)?.clone();
        let slot = self.slots.get(&name)?;
        let schedule = Arc::clone(&slot.schedule);
        let up_since = self.up_since.unwrap_or(now);
        let need = if slot.mark.pause.is_some() {
            Need::Resume(at)
        } else if let Some(occurrence) = self.edit(&name, |slot| slot.take_occurrence(now, up_since))? {
            Need::Occurrence(occurrence)
        } else {
            Need::Alert(self.update(&name, changes, |slot| slot.note_missing(&name, now))?)
        };
        Some(DueSchedule { name, schedule, need })
    }

    pub fn queued(&mut self, name: &str, id: JobId, changes: &mut Vec<Change>) {
        self.update(name, changes, |slot| slot.mark.last_job = Some(id));
    }

    /// Notes that the run of the time `at` was left out.
    pub fn skip(&mut self, name: &str, skip: Skip, at: Timestamp, changes: &mut Vec<Change>) {
        let is_requested = matches!(skip, Skip::Requested);
        let (result, why) = match skip {
            Skip::Requested => (RunResult::Skipped, "an admin asked for that".to_owned()),
            Skip::Missed => (RunResult::Missed, "its time was missed".to_owned()),
            Skip::Blocked(why) => (RunResult::Skipped, why),
        };
        self.update(name, changes, |ScheduleState { mark, .. }| {
            mark.skipped += 1;
            mark.last_run = Some(LastRun { result, at, job: None, why: Some(why.clone()) });
            if is_requested {
                mark.skipped_on_request += 1;
                mark.skips_next = false;
            }
        });
        changes.push(Change::Event(SchedulerEvent::Skipped { schedule: name.to_owned(), why }));
    }

    /// Notes that a run has become final.
    pub fn ended(&mut self, name: &str, id: JobId, state: State, at: Timestamp, changes: &mut Vec<Change>) {
        let result = match state {
            State::Succeeded => RunResult::Succeeded,
            State::Failed => RunResult::Failed,
            State::Expired => RunResult::Expired,
            State::Cancelled => RunResult::Cancelled,
            State::Waiting | State::Running => return,
        };
        self.update(name, changes, |ScheduleState { mark, .. }| {
            mark.last_run = Some(LastRun { result, at, job: Some(id), why: None });
            if result == RunResult::Succeeded {
                mark.last_success = Some(at);
                mark.missing = None;
            }
        });
    }

    /// Replaces any pause that the schedule has.
    pub fn pause(&mut self, name: &str, until: Option<Timestamp>, changes: &mut Vec<Change>) {
        self.update(name, changes, |slot| slot.mark.pause = Some(Pause { until }));
        changes.push(Change::Event(SchedulerEvent::SchedulePaused { schedule: name.to_owned(), until }));
    }

    pub fn end_pause(&mut self, name: &str, at: Timestamp, changes: &mut Vec<Change>) {
        self.update(name, changes, |slot| slot.end_pause(at));
        changes.push(Change::Event(SchedulerEvent::ScheduleResumed { schedule: name.to_owned() }));
    }

    /// Ends a pause, and takes back a skip that is still to come.
    pub fn resume(&mut self, name: &str, now: Timestamp, changes: &mut Vec<Change>) {
        let Some(mark) = self.mark(name).filter(|mark| mark.skips_next || mark.pause.is_some()) else { return };
        let is_paused = mark.pause.is_some();
        self.update(name, changes, |slot| {
            slot.mark.skips_next = false;
            if is_paused {
                slot.end_pause(now);
            }
        });
        changes.push(Change::Event(SchedulerEvent::ScheduleResumed { schedule: name.to_owned() }));
    }

    pub fn skip_next(&mut self, name: &str, changes: &mut Vec<Change>) {
        if self.update(name, changes, |slot| std::mem::replace(&mut slot.mark.skips_next, true)) == Some(false) {
            changes.push(Change::Event(SchedulerEvent::WillSkip { schedule: name.to_owned() }));
        }
    }

    /// Remembers the runs whose attempts are under way when the schedule falls due.
    pub fn set_overdue(&mut self, name: &str, running: Vec<JobId>) {
        if let Some(slot) = self.slots.get_mut(name) {
            slot.mark.overdue = running;
        }
    }

    /// Returns whether the schedule fell due during the attempt of this run that has just ended.
    pub fn take_overdue(&mut self, name: &str, id: JobId, changes: &mut Vec<Change>) -> bool {
        self.overdue_since(name, id).is_some()
            && self.update(name, changes, |slot| slot.mark.overdue.retain(|other| *other != id)).is_some()
    }

    /// When the schedule last fell due, if that was during this run's attempt.
    pub fn overdue_since(&self, name: &str, id: JobId) -> Option<Timestamp> {
        self.mark(name).filter(|mark| mark.overdue.contains(&id)).map(|mark| mark.seen)
    }

    /// The schedule whose latest run is this job.
    pub fn with_last_job(&self, id: JobId) -> Option<&str> {
        self.slots.iter().find(|(_, slot)| slot.mark.last_job == Some(id)).map(|(name, _)| name.as_str())
    }

    /// For a run that another job has replaced, so that `retry` does not make it a run again.
    pub fn forget_last_job(&mut self, id: JobId, changes: &mut Vec<Change>) {
        if let Some(name) = self.with_last_job(id).map(str::to_owned) {
            self.update(&name, changes, |slot| slot.mark.last_job = None);
        }
    }

    pub fn status_of(&self, name: &str, runs: &Runs) -> Option<ScheduleStatus> {
        Some(self.slots.get(name)?.status(name, runs.of(name).next()))
    }

    pub fn status(&self, runs: &Runs) -> Vec<ScheduleStatus> {
        self.slots.keys().filter_map(|name| self.status_of(name, runs)).collect()
    }
}
