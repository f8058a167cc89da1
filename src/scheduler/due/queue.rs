//! Each queue's state, and whose turn it is.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use slab::Slab;

use super::forecast::{Backlog, KnownLimit};
use super::interned::{Interned, Keyed, id};
use super::line::{Line, Round, Section, Stamp, Turn};
use super::load::Origin;
use super::meter::{Limit, Meter};
use super::pools::Requirements;
use crate::job::{Kind, Profile};
use crate::rules::{Limits, Nodes, Overlap, Rules};
use crate::scheduler::{BacklogOf, Change, SchedulerEvent, StoredState};
use crate::time::Instant;

id!(QueueId);
id!(GroupId);

/// The jobs that the same workers can take.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Class {
    pub kind: Kind,
    pub origin: Origin,
    /// In a cluster, the node that they were submitted to.
    pub home: Option<Arc<str>>,
}

impl Class {
    pub const TASKS: Self = Self { kind: Kind::Task, origin: Origin::Submitted, home: None };

    /// Whether these go ahead of other jobs of their priority, so that a backlog does not make a schedule skip runs.
    /// This holds only for `overlap = "skip"`, since runs that pile up could starve the other jobs.
    fn goes_first(&self, rules: &Rules) -> bool {
        let Origin::Schedule(name) = &self.origin else { return false };
        rules.schedules.get(&**name).is_some_and(|schedule| schedule.overlap == Overlap::Skip)
    }
}

/// A queue's jobs of one class.
pub struct Group {
    pub queue: QueueId,
    pub class: Class,
    profiles: u32,
}

impl Keyed for Group {
    type Id = GroupId;
    type Key<'a> = (QueueId, &'a Class);

    fn key(&self) -> Self::Key<'_> {
        (self.queue, &self.class)
    }

    fn has_key(&self, key: Self::Key<'_>) -> bool {
        self.key() == key
    }
}

pub enum Obstacle {
    Paused,
    Limit(Limit),
}

/// How far a queue's turns have come.
#[derive(Default)]
pub struct Rounds {
    /// The latest round that has had a start.
    pub current: Round,
    /// The same among the lanes of [`Section::Urls`], which have rounds of their own.
    pub of_urls: Round,
    /// By section, the round in which it has the turn that its lanes share.
    shared: [Round; 2],
}

impl Rounds {
    /// The queue's round in which a lane has its turn.
    fn of(&self, stamp: Stamp) -> Round {
        self.shared.get(stamp.section() as usize).copied().unwrap_or(stamp.round())
    }

    pub fn take_turn(&mut self, stamp: Stamp) {
        self.current.advance(self.of(stamp));
        if let Some(shared) = self.shared.get_mut(stamp.section() as usize) {
            *shared = self.current.next();
        }
        if stamp.section() == Section::Urls {
            self.of_urls.advance(stamp.round());
        }
    }
}

#[derive(Default)]
pub struct Queue {
    pub name: String,
    pub paused: bool,
    /// Whether it has had a pause or a rate, and so is never dropped.
    had_state: bool,
    pub limits: Limits,
    pub per_tenant: Limits,
    pub meter: Meter,
    priority: i32,
    pub nodes: Option<Nodes>,
    pub groups: Vec<GroupId>,
    pub rounds: Rounds,
    /// By kind.
    running: [u32; 3],
    /// The number of its last start, among those of all queues.
    served: u64,
    pub unfinished: u64,
    pub held: u64,
    /// How many of the held jobs are tasks.
    held_tasks: u64,
    pub backlog: Backlog,
    /// Whether it is among [`Queues::changed`].
    has_changed: bool,
}

/// A queue's bid for a free worker, of which the least wins. Among queues of one priority, that is the one with the
/// fewest workers, so slow jobs do not crowd out quick ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offer {
    priority: Reverse<i32>,
    running: u32,
    served: u64,
    pub turn: Turn,
}

impl Queue {
    pub fn obstacle(&self, now: Instant) -> Option<Obstacle> {
        if self.paused { Some(Obstacle::Paused) } else { self.meter.reached(&self.limits, now).map(Obstacle::Limit) }
    }

    pub fn requirements<'a>(&'a self, Class { kind, origin, home }: &'a Class) -> Requirements<'a> {
        let has_own_workers =
            *kind == Kind::Command && *origin == Origin::Submitted && self.limits.concurrency.is_some();
        let origin = if has_own_workers { &Origin::LimitedQueue } else { origin };
        Requirements { kind: *kind, origin, home: home.as_deref(), nodes: self.nodes.as_ref() }
    }

    pub fn offer(&self, kind: Kind, turn: Turn) -> Offer {
        Offer { priority: Reverse(self.priority), running: self.running[kind as usize], served: self.served, turn }
    }

    /// The workers that its `concurrency` adds, while it has commands.
    pub fn own_workers(&self) -> u32 {
        self.limits.concurrency.filter(|_| self.running[Kind::Command as usize] > 0).unwrap_or(0)
    }

    pub fn is_live(&self, rules: &Rules) -> bool {
        self.unfinished > 0 || rules.current().queue.contains_key(&self.name)
    }

    pub fn enter(&mut self, kind: Kind) {
        self.meter.running += 1;
        self.running[kind as usize] += 1;
    }

    pub fn pause(&mut self, paused: bool, changes: &mut Vec<Change>) {
        if std::mem::replace(&mut self.paused, paused) != paused {
            self.backlog.forget_pace();
            changes.extend([self.stored(), Change::Event(SchedulerEvent::Paused { queue: self.name.clone(), paused })]);
        }
    }

    pub fn known_limit(&self) -> KnownLimit {
        KnownLimit { per_second: self.limits.rate.map(|rate| rate.per_second()), ..KnownLimit::default() }
    }

    fn stored(&self) -> Change {
        Change::StateSet(StoredState::Queue {
            name: self.name.clone(),
            paused: self.paused,
            last_start: self.meter.start_to_store(&self.limits),
        })
    }

    fn configure(&mut self, rules: &Rules) {
        let settings = rules.queue(&self.name);
        self.nodes.clone_from(&settings.nodes);
        self.limits = settings.limits();
        self.per_tenant = settings.per_tenant.unwrap_or_default();
        self.priority = settings.priority.unwrap_or_default();
    }
}

#[derive(Default)]
pub struct Queues {
    all: Slab<Queue>,
    ids: BTreeMap<String, QueueId>,
    pub groups: Interned<Group>,
    starts: u64,
    with_held_tasks: BTreeSet<QueueId>,
    /// Those that may now offer something else than before. Every change of a queue goes through `index_mut`, which
    /// notes it here.
    changed: Vec<QueueId>,
}

impl Queues {
    pub fn new(rules: &Rules) -> Self {
        let mut queues = Self::default();
        queues.reload(rules);
        queues
    }

    pub fn reload(&mut self, rules: &Rules) {
        let names = BTreeSet::from_iter(self.ids.keys().chain(rules.current().queue.keys()).cloned());
        for name in names {
            self.reload_one(&name, rules);
        }
    }

    /// Returns whether the limits of its tenants have changed.
    pub fn reload_one(&mut self, name: &str, rules: &Rules) -> bool {
        let id = self.find_or_add(name, rules);
        let queue = &mut self[id];
        let per_tenant = queue.per_tenant;
        // Tenants that keep a rate refer to their queue after their jobs have gone.
        queue.had_state |= queue.paused || queue.limits.rate.is_some() || per_tenant.rate.is_some();
        queue.configure(rules);
        let has_other_tenant_limits = queue.per_tenant != per_tenant;
        if !queue.had_state && !queue.is_live(rules) {
            self.all.remove(u32::from(id) as usize);
            self.ids.remove(name);
        }
        has_other_tenant_limits
    }

    pub fn get(&self, id: QueueId) -> Option<&Queue> {
        self.all.get(u32::from(id) as usize)
    }

    pub fn note_change(&mut self, id: QueueId) {
        if !std::mem::replace(&mut self.all[u32::from(id) as usize].has_changed, true) {
            self.changed.push(id);
        }
    }

    /// The next queue that has changed. It may be gone by now.
    pub fn take_changed(&mut self) -> Option<QueueId> {
        let id = self.changed.pop()?;
        if let Some(queue) = self.all.get_mut(u32::from(id) as usize) {
            queue.has_changed = false;
        }
        Some(id)
    }

    pub fn find(&self, name: &str) -> Option<QueueId> {
        self.ids.get(name).copied()
    }

    pub fn find_or_add(&mut self, name: &str, rules: &Rules) -> QueueId {
        self.find(name).unwrap_or_else(|| {
            let mut queue = Queue { name: name.to_owned(), ..Queue::default() };
            queue.configure(rules);
            let id = QueueId::from(self.all.insert(queue) as u32);
            self.ids.insert(name.to_owned(), id);
            id
        })
    }

    /// For state that was stored, which has to find its queue for as long as it lasts.
    pub fn restore(&mut self, name: &str, rules: &Rules) -> QueueId {
        let id = self.find_or_add(name, rules);
        self[id].had_state = true;
        id
    }

    pub fn by_name(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.ids.values().map(|id| (*id, &self[*id]))
    }

    /// The group for a profile that no job had until now.
    pub fn open_group(&mut self, profile: &Profile, rules: &Rules) -> GroupId {
        let queue = self.find_or_add(&profile.queue, rules);
        let class =
            Class { kind: profile.kind, origin: Origin::of(profile), home: profile.node.as_deref().map(Arc::from) };
        let id = self.groups.find((queue, &class)).unwrap_or_else(|| {
            let id = self.groups.insert(Group { queue, class, profiles: 0 });
            self[queue].groups.push(id);
            id
        });
        self.groups[id].profiles += 1;
        id
    }

    /// Counts one profile less, now that its last job has gone.
    pub fn close_group(&mut self, id: GroupId) {
        self.groups[id].profiles -= 1;
        if self.groups[id].profiles == 0 {
            let group = self.groups.remove(id);
            self[group.queue].groups.retain(|other| *other != id);
        }
    }

    pub fn of(&self, group: GroupId) -> (&Queue, &Class) {
        let group = &self.groups[group];
        (&self[group.queue], &group.class)
    }

    pub fn of_mut(&mut self, group: GroupId) -> &mut Queue {
        let queue = self.groups[group].queue;
        &mut self[queue]
    }

    /// Counts one more due job.
    pub fn hold(&mut self, group: GroupId, horizon: Instant) {
        let queue = self.count_held(group, |count| *count += 1);
        queue.backlog.join(queue.held, horizon);
    }

    pub fn release(&mut self, group: GroupId) {
        self.count_held(group, |count| *count -= 1);
    }

    fn count_held(&mut self, group: GroupId, change: impl Fn(&mut u64)) -> &mut Queue {
        let (id, kind) = (self.groups[group].queue, self.groups[group].class.kind);
        let queue = &mut self[id];
        change(&mut queue.held);
        if kind == Kind::Task {
            let before = queue.held_tasks;
            change(&mut queue.held_tasks);
            if queue.held_tasks == 0 {
                self.with_held_tasks.remove(&id);
            } else if before == 0 {
                self.with_held_tasks.insert(id);
            }
        }
        &mut self[id]
    }

    /// The offer of the queue's lane that goes next.
    pub fn best_offer(
        &self,
        id: QueueId,
        line: &Line,
        rules: &Rules,
        can_start: impl Fn(GroupId) -> bool,
    ) -> Option<Offer> {
        let queue = &self[id];
        let firsts = queue.groups.iter().flat_map(|group| line.firsts(*group).map(move |turn| (turn, *group)));
        let (turn, group) = firsts.filter(|(_, group)| can_start(*group)).min_by_key(|(turn, group)| {
            let goes_first = self.groups[*group].class.goes_first(rules);
            (turn.priority, !goes_first, queue.rounds.of(turn.stamp), turn.due, turn.job)
        })?;
        Some(queue.offer(self.groups[group].class.kind, turn))
    }

    /// The names of the queues that have a due task.
    pub fn with_held_tasks(&self) -> impl ExactSizeIterator<Item = &str> {
        self.with_held_tasks.iter().map(|id| self[*id].name.as_str())
    }

    pub fn started(&mut self, group: GroupId, now: Instant, changes: &mut Vec<Change>) {
        self.starts += 1;
        let (starts, kind) = (self.starts, self.groups[group].class.kind);
        let queue = self.of_mut(group);
        queue.served = starts;
        queue.enter(kind);
        queue.meter.record_start(&queue.limits, now);
        if queue.meter.start_to_store(&queue.limits).is_some() {
            changes.push(queue.stored());
        }
    }

    /// `is_done` says that the job needs no further attempt.
    pub fn ended(&mut self, group: GroupId, is_done: bool, now: Instant, changes: &mut Vec<Change>) {
        let kind = self.groups[group].class.kind;
        let queue = self.of_mut(group);
        queue.meter.running -= 1;
        queue.running[kind as usize] -= 1;
        if is_done && queue.held > 0 {
            queue.backlog.count_done(now);
            if let Some(clears_in) = queue.backlog.warning(queue.held, queue.known_limit(), now) {
                let backlog_of = BacklogOf::Queue(queue.name.clone());
                changes.push(Change::Event(SchedulerEvent::WillExpire { backlog_of, backlog: queue.held, clears_in }));
            }
        }
    }
}

impl Index<QueueId> for Queues {
    type Output = Queue;

    fn index(&self, id: QueueId) -> &Queue {
        &self.all[u32::from(id) as usize]
    }
}

impl IndexMut<QueueId> for Queues {
    fn index_mut(&mut self, id: QueueId) -> &mut Queue {
        self.note_change(id);
        &mut self.all[u32::from(id) as usize]
    }
}
