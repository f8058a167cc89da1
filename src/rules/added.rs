//! The queues and schedules that requests have defined. They are kept in the store, and laid over the config.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Definitions, Queue, Rules, Schedule, SharedMap, Table, within};
use crate::problem::{Code, LimitKind, Problem, explain};
use crate::text::shorten;
use crate::time::Timestamp;

const MAX_QUEUES: usize = 10_000;
const MAX_SCHEDULES: usize = 1000;
const MAX_DEFINITION: usize = 64 << 10;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Added {
    pub queue: SharedMap<AddedQueue>,
    pub schedule: SharedMap<Table>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AddedQueue {
    /// The keys that take the place of the config's.
    pub keys: Table,
    /// For a queue that is dropped once it has no work, when it was last set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temporary_since: Option<Timestamp>,
}

/// All that there is under one name, so that a change can be stored and applied without the rest.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    Queue { name: String, added: Option<AddedQueue>, known: Option<Box<Queue>> },
    Schedule { name: String, added: Option<Table> },
}

impl Definition {
    /// A later one with the same key replaces it.
    pub fn key(&self) -> String {
        match self {
            Self::Queue { name, .. } => format!("queue {name}"),
            Self::Schedule { name, .. } => format!("schedule {name}"),
        }
    }
}

impl Definitions {
    pub fn of_queue(&self, name: &str) -> Definition {
        let known = self.queue.get(name).cloned().map(Box::new);
        Definition::Queue { name: name.to_owned(), added: self.added.queue.get(name).cloned(), known }
    }

    pub fn of_schedule(&self, name: &str) -> Definition {
        Definition::Schedule { name: name.to_owned(), added: self.added.schedule.get(name).cloned() }
    }

    pub fn apply(&mut self, definition: Definition) {
        let all_added = Arc::make_mut(&mut self.added);
        match definition {
            Definition::Queue { name, added, known } => {
                set(&mut all_added.queue, &name, added);
                set(&mut self.queue, &name, known.map(|queue| *queue));
            }
            Definition::Schedule { name, added } => set(&mut all_added.schedule, &name, added),
        }
    }
}

fn set<T>(map: &mut SharedMap<T>, name: &str, value: Option<T>) {
    match value {
        Some(value) => map.insert_mut(name.to_owned(), value),
        None => drop(map.remove_mut(name)),
    }
}

fn extend<T: Clone>(map: &mut SharedMap<T>, more: &SharedMap<T>) {
    for (name, value) in more {
        map.insert_mut(name.clone(), value.clone());
    }
}

fn check_size(what: &str, keys: &Table, count: usize, most: usize) -> Result<(), Problem> {
    if serde_json::to_string(keys).is_ok_and(|text| text.len() > MAX_DEFINITION) {
        return Err(Problem::past(LimitKind::Size, format!("a {what} that a request defines is limited to 64 KiB")));
    }
    if count > most {
        let message = format!("requests may define {most} {what}s; remove some, or put them in the config");
        return Err(Problem::past(LimitKind::Capacity, message));
    }
    Ok(())
}

impl Added {
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.schedule.is_empty()
    }

    pub fn has_most_queues(&self) -> bool {
        self.queue.size() >= MAX_QUEUES
    }

    /// These, with those of `other` whose names are not among them.
    pub fn or(&self, other: &Self) -> Self {
        let mut all = other.clone();
        extend(&mut all.queue, &self.queue);
        extend(&mut all.schedule, &self.schedule);
        all
    }
}

impl Rules {
    pub fn added(&self) -> &Arc<Added> {
        &self.known.added
    }

    pub fn is_queue_in_config(&self, name: &str) -> bool {
        self.configured_queues.contains_key(name)
    }

    pub fn is_temporary_queue(&self, name: &str) -> bool {
        self.added().queue.get(name).is_some_and(|queue| queue.temporary_since.is_some())
    }

    /// Lays `added` over the config, in place of what was there. This reads scripts, so it may block. A definition
    /// that no longer works stays in the store, and gets a warning.
    pub fn with_added(mut self, added: Arc<Added>) -> Self {
        self.unusable.clear();
        self.current.queue.clone_from(&self.configured_queues);
        for (name, queue) in &added.queue {
            match self.overlaid_queue(name, &queue.keys) {
                Ok(queue) => self.current.queue.insert_mut(name.clone(), queue),
                Err(problem) => self.unusable.push(format!("what `retryd queue set` gave is ignored: {problem}")),
            }
        }
        extend(&mut self.known.queue, &self.current.queue);
        self.schedules.retain(|name, _| self.configured_schedules.contains(name));
        // Like a job, a stored schedule goes on with the last version of a section that has left the config.
        let lenient = Self { current: self.known.clone(), ..self.clone() };
        for (name, table) in &added.schedule {
            match lenient.check_schedule(name, table) {
                Err(_) if self.configured_schedules.contains(name) => self.unusable.push(format!(
                    "schedule '{name}' runs as the config defines it; `retryd schedule remove` drops the one that was added"
                )),
                Ok(schedule) => drop(self.schedules.insert(name.clone(), schedule)),
                Err(problem) => self.unusable.push(format!("what `retryd schedule add` gave does not run: {problem}")),
            }
        }
        self.known.added = added;
        self
    }

    /// Why some of what was added has no effect.
    pub fn unusable(&self) -> &[String] {
        &self.unusable
    }

    fn overlaid_queue(&self, name: &str, keys: &Table) -> Result<Queue, Problem> {
        let queue = explain::<Queue, _>(Code::Invalid, serde_json::Value::Object(keys.clone())).and_then(|own| {
            let queue = own.or(self.configured_queues.get(name).cloned().unwrap_or_default());
            queue.check().map(|()| queue)
        });
        within("queue", name, queue)
    }

    /// Sets keys of a queue, which it makes if there is none. A `null` takes back a key that was set earlier.
    pub fn put_queue(&mut self, name: &str, keys: Table, temporary_since: Option<Timestamp>) -> Result<(), Problem> {
        if temporary_since.is_some() && self.is_queue_in_config(name) {
            return Err(Problem::invalid("temporary", format!("the config defines queue '{name}', so it stays")));
        }
        let mut entry = self.added().queue.get(name).cloned().unwrap_or_default();
        entry.temporary_since = temporary_since.or(entry.temporary_since);
        entry.keys.extend(keys);
        let queue = self.overlaid_queue(name, &entry.keys)?;
        within("queue", name, self.check_queue(&queue))?;
        entry.keys.retain(|_, value| !value.is_null());
        let count = self.added().queue.size() + usize::from(!self.added().queue.contains_key(name));
        check_size("queue", &entry.keys, count, MAX_QUEUES)?;
        Arc::make_mut(&mut self.known.added).queue.insert_mut(name.to_owned(), entry);
        self.set_queue(name, queue);
        Ok(())
    }

    fn set_queue(&mut self, name: &str, queue: Queue) {
        self.known.queue.insert_mut(name.to_owned(), queue.clone());
        self.current.queue.insert_mut(name.to_owned(), queue);
    }

    /// Goes back to what the config says. If that is nothing, the queue's last settings stay only if it `has_jobs`.
    pub fn delete_queue(&mut self, name: &str, has_jobs: bool) -> Result<(), Problem> {
        if !self.added().queue.contains_key(name) {
            if !self.is_queue_in_config(name) {
                return Err(self.unknown_queue(name));
            }
            let message = format!("no request has set queue '{name}'; to change it, edit the config");
            return Err(Problem::invalid("queue", message));
        }
        let is_used = |schedule: &Arc<Schedule>| schedule.job.profile.queue == name && !self.is_queue_in_config(name);
        if let Some((schedule, _)) = self.schedules.iter().find(|(_, schedule)| is_used(schedule)) {
            return Err(Problem::new(Code::WrongState, format!("schedule '{schedule}' uses queue '{name}'")));
        }
        Arc::make_mut(&mut self.known.added).queue.remove_mut(name);
        if let Some(queue) = self.configured_queues.get(name).cloned() {
            self.set_queue(name, queue);
        } else {
            self.current.queue.remove_mut(name);
            if !has_jobs {
                self.known.queue.remove_mut(name);
            }
        }
        Ok(())
    }

    fn check_not_configured(&self, schedule: &str) -> Result<(), Problem> {
        if self.configured_schedules.contains(schedule) {
            let message = format!("the config defines schedule '{}'; change it there", shorten(schedule, 64));
            return Err(Problem::invalid("name", message));
        }
        Ok(())
    }

    /// This reads scripts and time zones, so it may block.
    pub fn check_schedule(&self, name: &str, table: &Table) -> Result<Arc<Schedule>, Problem> {
        self.check_not_configured(name)?;
        check_size("schedule", table, 0, MAX_SCHEDULES)?;
        within("schedule", name, Schedule::new(name, table, self)).map(Arc::new)
    }

    /// Adds or replaces a schedule that [`check_schedule`](Self::check_schedule) has made of `table`.
    pub fn put_schedule(&mut self, name: &str, table: Table, schedule: Arc<Schedule>) -> Result<(), Problem> {
        self.check_not_configured(name)?;
        let count = self.added().schedule.size() + usize::from(!self.added().schedule.contains_key(name));
        check_size("schedule", &table, count, MAX_SCHEDULES)?;
        Arc::make_mut(&mut self.known.added).schedule.insert_mut(name.to_owned(), table);
        self.schedules.insert(name.to_owned(), schedule);
        Ok(())
    }

    pub fn delete_schedule(&mut self, name: &str) -> Result<(), Problem> {
        if !self.added().schedule.contains_key(name) {
            self.check_not_configured(name)?;
            return Err(Problem::unknown(Code::Invalid, "schedule", name, self.schedules.keys().map(String::as_str)));
        }
        Arc::make_mut(&mut self.known.added).schedule.remove_mut(name);
        self.schedules.retain(|other, _| other != name || self.configured_schedules.contains(name));
        Ok(())
    }
}
