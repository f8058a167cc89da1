//! Each tenant's turns and limits in a queue, for as long as it has jobs there, and the tenants that are paused.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use compact_str::CompactString;

use super::alarms::Alarms;
use super::interned::{Interned, Keyed, id};
use super::line::Round;
use super::meter::{Limit, Meter};
use super::queue::{Queue, QueueId, Queues};
use crate::job::Kind;
use crate::scheduler::{BUDGET, Change, SchedulerEvent, StoredState};
use crate::status::PausedTenant;
use crate::time::Instant;

id!(TenantId);

#[derive(Default)]
struct Usage {
    meter: Meter,
    calls: u32,
    is_stored: bool,
}

pub struct Tenant {
    pub name: CompactString,
    queue: QueueId,
    jobs: u32,
    /// The latest round that one of its lanes has been given.
    round: Round,
    /// The round of its last start.
    pub served: Round,
    /// Only a tenant that is running or has a rate to keep has one, since there may be a million others.
    usage: Option<Box<Usage>>,
}

impl Keyed for Tenant {
    type Id = TenantId;
    type Key<'a> = (QueueId, &'a str);

    fn key(&self) -> Self::Key<'_> {
        (self.queue, &self.name)
    }

    fn has_key(&self, key: Self::Key<'_>) -> bool {
        self.key() == key
    }
}

impl Tenant {
    /// The round for one of its lanes. Each has its own, so a tenant with many targets gets no more turns than others.
    pub fn next_round(&mut self, current: Round) -> Round {
        self.round = self.round.max(current).next();
        self.round
    }

    /// Takes back the round of a lane that has lost its jobs before its turn.
    pub fn return_round(&mut self, round: Round) {
        if self.round == round {
            self.round = round.previous();
        }
    }

    pub fn limit(&self, queue: &Queue, now: Instant) -> Option<Limit> {
        self.usage.as_ref()?.meter.reached(&queue.per_tenant, now)
    }

    pub fn calls(&self) -> u32 {
        self.usage.as_ref().map_or(0, |usage| usage.calls)
    }

    pub fn enter(&mut self, kind: Kind) {
        let usage = self.usage.get_or_insert_default();
        usage.meter.running += 1;
        usage.calls += u32::from(kind == Kind::Http);
    }

    pub fn started(&mut self, queue: &Queue, kind: Kind, now: Instant, changes: &mut Vec<Change>) {
        self.enter(kind);
        let usage = self.usage.get_or_insert_default();
        usage.meter.record_start(&queue.per_tenant, now);
        if let Some(last_start) = usage.meter.start_to_store(&queue.per_tenant) {
            usage.is_stored = true;
            changes.push(self.stored(queue, Some(last_start)));
        }
    }

    pub fn exit(&mut self, queue: &Queue, kind: Kind) {
        let usage = self.usage.get_or_insert_default();
        usage.meter.running -= 1;
        usage.calls -= u32::from(kind == Kind::Http);
        if usage.meter.running == 0 && queue.per_tenant.rate.is_none() && !usage.is_stored {
            self.usage = None;
        }
    }

    fn stored(&self, queue: &Queue, last_start: Option<Instant>) -> Change {
        Change::StateSet(StoredState::Tenant { name: self.name.to_string(), queue: queue.name.clone(), last_start })
    }
}

#[derive(Default)]
pub struct Tenants {
    pub all: Interned<Tenant>,
    /// For each tenant, the queues that it is paused in. `None` stands for all.
    paused: BTreeMap<String, BTreeSet<Option<String>>>,
    /// When a tenant with no jobs may be forgotten. Nothing wakes up for this.
    idle: Alarms<TenantId>,
}

impl Tenants {
    pub fn find_or_add(&mut self, queue: QueueId, name: &str) -> TenantId {
        self.all.find((queue, name)).unwrap_or_else(|| {
            self.all.insert(Tenant {
                name: name.into(),
                queue,
                jobs: 0,
                round: Round::default(),
                served: Round::default(),
                usage: None,
            })
        })
    }

    pub fn join(&mut self, queue: QueueId, name: &str) -> TenantId {
        let id = self.find_or_add(queue, name);
        self[id].jobs += 1;
        self.idle.clear(id);
        id
    }

    pub fn leave(&mut self, id: TenantId, queue: &Queue, now: Instant) {
        self[id].jobs -= 1;
        self.schedule_removal_if_idle(id, queue, now);
    }

    fn schedule_removal_if_idle(&mut self, id: TenantId, queue: &Queue, now: Instant) {
        match &self[id] {
            Tenant { jobs: 0, usage: None, .. } => drop(self.all.remove(id)),
            Tenant { jobs: 0, usage: Some(usage), .. } => {
                self.idle.set(id, usage.meter.rested(&queue.per_tenant).unwrap_or(now));
            }
            _ => {}
        }
    }

    pub fn forget_idle(&mut self, queues: &Queues, now: Instant, changes: &mut Vec<Change>) {
        for id in std::iter::from_fn(|| self.idle.pop(now)).take(BUDGET as usize) {
            let tenant = self.all.remove(id);
            if tenant.usage.as_ref().is_some_and(|usage| usage.is_stored) {
                changes.push(tenant.stored(&queues[tenant.queue], None));
            }
        }
    }

    pub fn restore(&mut self, id: TenantId, queue: &Queue, last_start: Option<Instant>, now: Instant) {
        let usage = self[id].usage.get_or_insert_default();
        usage.meter.last_start = last_start;
        usage.is_stored = true;
        self.schedule_removal_if_idle(id, queue, now);
    }

    pub fn is_paused(&self, id: TenantId, queue: &Queue) -> bool {
        let queues = self.paused.get(self[id].name.as_str());
        queues.is_some_and(|all| all.iter().any(|name| name.as_ref().is_none_or(|name| *name == queue.name)))
    }

    pub fn is_paused_everywhere(&self, name: &str) -> bool {
        self.paused.get(name).is_some_and(|queues| queues.contains(&None))
    }

    pub fn restore_pauses(&mut self, name: String, queues: BTreeSet<Option<String>>) {
        self.paused.insert(name, queues);
    }

    /// Resuming a tenant in all queues also ends its pauses in single ones.
    pub fn pause(&mut self, name: &str, queue: Option<&str>, paused: bool, changes: &mut Vec<Change>) {
        let queue = queue.map(str::to_owned);
        let mut queues = self.paused.remove(name).unwrap_or_default();
        let has_changed = match (paused, &queue) {
            (true, _) => queues.insert(queue.clone()),
            (false, Some(_)) => queues.remove(&queue),
            (false, None) => !std::mem::take(&mut queues).is_empty(),
        };
        if has_changed {
            changes.push(Change::StateSet(StoredState::PausedTenant { name: name.to_owned(), queues: queues.clone() }));
            changes.push(Change::Event(SchedulerEvent::TenantPaused { tenant: name.to_owned(), queue, paused }));
        }
        if !queues.is_empty() {
            self.paused.insert(name.to_owned(), queues);
        }
    }

    pub fn paused(&self) -> Vec<PausedTenant> {
        let pause =
            |tenant: &String, queue: &Option<String>| PausedTenant { tenant: tenant.clone(), queue: queue.clone() };
        self.paused.iter().flat_map(|(tenant, queues)| queues.iter().map(move |queue| pause(tenant, queue))).collect()
    }
}

impl Index<TenantId> for Tenants {
    type Output = Tenant;

    fn index(&self, id: TenantId) -> &Tenant {
        &self.all[id]
    }
}

impl IndexMut<TenantId> for Tenants {
    fn index_mut(&mut self, id: TenantId) -> &mut Tenant {
        &mut self.all[id]
    }
}
