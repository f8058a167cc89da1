//! Each queue's state, and whose turn it is.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::load::Origin;
use super::meter::{Limit, Meter};
use super::pools::Requirements;
use super::{LaneId, Rank};
use crate::job::Kind;
use crate::rules::{Nodes, Overlap, Rules};
use crate::scheduler::{Change, SchedulerEvent, StoredState};
use crate::time::Instant;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct QueueId(usize);

/// The jobs that the same workers can take.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

pub enum Obstacle {
    Paused,
    Limit(Limit),
}

#[derive(Default)]
pub struct Queue {
    pub name: String,
    pub paused: bool,
    pub meter: Meter,
    priority: i32,
    pub nodes: Option<Nodes>,
    /// The head of each lane whose target is not known to refuse.
    pub(super) heads: BTreeMap<Class, BTreeSet<(Rank, LaneId)>>,
    /// By kind.
    running: [u32; 3],
    /// The turn in which it last had a start.
    served: u64,
    pub unfinished: u64,
    pub held: u64,
}

impl Queue {
    pub fn obstacle(&self, now: Instant) -> Option<Obstacle> {
        if self.paused { Some(Obstacle::Paused) } else { self.meter.reached(now).map(Obstacle::Limit) }
    }

    pub fn requirements<'a>(&'a self, Class { kind, origin, home }: &'a Class) -> Requirements<'a> {
        Requirements { kind: *kind, origin, home: home.as_deref(), nodes: self.nodes.as_ref() }
    }

    pub fn is_live(&self, rules: &Rules) -> bool {
        self.unfinished > 0 || rules.current().queue.contains_key(&self.name)
    }

    pub fn enter(&mut self, kind: Kind) {
        self.meter.running += 1;
        self.running[kind as usize] += 1;
    }

    pub fn exit(&mut self, kind: Kind) {
        self.meter.running -= 1;
        self.running[kind as usize] -= 1;
    }

    pub fn pause(&mut self, paused: bool, changes: &mut Vec<Change>) {
        if std::mem::replace(&mut self.paused, paused) != paused {
            changes.extend([self.stored(), Change::Event(SchedulerEvent::Paused { queue: self.name.clone(), paused })]);
        }
    }

    fn stored(&self) -> Change {
        Change::StateSet(StoredState::Queue {
            name: self.name.clone(),
            paused: self.paused,
            last_start: self.meter.start_to_store(),
        })
    }

    fn configure(&mut self, rules: &Rules) {
        let settings = rules.queue(&self.name);
        self.nodes.clone_from(&settings.nodes);
        self.meter.limits = settings.limits();
        self.priority = settings.priority.unwrap_or_default();
    }
}

/// Queues come from the config, so there are few, and none is ever dropped.
#[derive(Default)]
pub struct Queues {
    all: Vec<Queue>,
    ids: BTreeMap<String, QueueId>,
    turns: u64,
}

impl Queues {
    pub fn new(rules: &Rules) -> Self {
        let mut queues = Self::default();
        queues.reload(rules);
        queues
    }

    pub fn reload(&mut self, rules: &Rules) {
        for queue in &mut self.all {
            queue.configure(rules);
        }
        for name in rules.current().queue.keys() {
            self.find_or_add(name, rules);
        }
    }

    pub fn find(&self, name: &str) -> Option<QueueId> {
        self.ids.get(name).copied()
    }

    pub fn find_or_add(&mut self, name: &str, rules: &Rules) -> QueueId {
        self.find(name).unwrap_or_else(|| {
            let id = QueueId(self.all.len());
            let mut queue = Queue { name: name.to_owned(), ..Queue::default() };
            queue.configure(rules);
            self.all.push(queue);
            self.ids.insert(name.to_owned(), id);
            id
        })
    }

    pub fn by_name(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.ids.values().map(|id| (*id, &self[*id]))
    }

    /// The head that goes next. Among queues of one priority, the one with the fewest workers gets
    /// the free one, so slow jobs do not crowd out quick ones.
    pub(super) fn next_turn(
        &self,
        rules: &Rules,
        can_start: impl Fn(QueueId, &Class) -> bool,
    ) -> Option<(Rank, LaneId)> {
        let offers = self.all.iter().enumerate().filter(|(_, queue)| queue.held > 0).filter_map(|(i, queue)| {
            let heads = queue.heads.iter().filter_map(|(class, heads)| Some((*heads.first()?, class)));
            let (head, class) = heads
                .filter(|(_, class)| can_start(QueueId(i), class))
                .min_by_key(|(head, class)| (head.0.priority, !class.goes_first(rules), *head))?;
            Some((Reverse(queue.priority), queue.running[class.kind as usize], queue.served, head))
        });
        offers.min().map(|(.., head)| head)
    }

    pub fn started(&mut self, id: QueueId, kind: Kind, now: Instant, changes: &mut Vec<Change>) {
        self.turns += 1;
        let queue = &mut self.all[id.0];
        queue.served = self.turns;
        queue.enter(kind);
        queue.meter.record_start(now);
        if queue.meter.start_to_store().is_some() {
            changes.push(queue.stored());
        }
    }

    /// When a rate next lets a held job through.
    pub fn next_wake(&self, now: Instant) -> Instant {
        let waiting = self.all.iter().filter(|queue| queue.held > 0 && !queue.paused);
        waiting.filter_map(|queue| queue.meter.next_start()).filter(|next| now < *next).min().unwrap_or(Instant::NEVER)
    }
}

impl Index<QueueId> for Queues {
    type Output = Queue;

    fn index(&self, id: QueueId) -> &Queue {
        &self.all[id.0]
    }
}

impl IndexMut<QueueId> for Queues {
    fn index_mut(&mut self, id: QueueId) -> &mut Queue {
        &mut self.all[id.0]
    }
}
