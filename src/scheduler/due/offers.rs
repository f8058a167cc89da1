//! The queues that have a command or a call to offer, in the order in which they get workers.
//!
//! A queue is looked at again only when something has changed for it. So a start costs the same with ten queues as
//! with ten thousand, and queues that wait for a worker or for a limit cost nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::alarms::Alarms;
use super::line::{Line, Turn};
use super::load::Origin;
use super::queue::{Class, GroupId, Obstacle, Offer, Queue, QueueId, Queues};
use crate::job::Kind;
use crate::rules::Rules;
use crate::time::Instant;

/// All that decides whether a worker is free for a group.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Needs {
    is_call: bool,
    origin: Origin,
    home: Option<Arc<str>>,
    nodes: Option<Vec<String>>,
}

impl Needs {
    fn of(queue: &Queue, class: &Class) -> Self {
        let requirements = queue.requirements(class);
        Self {
            is_call: class.kind == Kind::Http,
            origin: requirements.origin.clone(),
            home: class.home.clone(),
            nodes: requirements.nodes.map(|nodes| nodes.0.0.clone()),
        }
    }
}

/// A group, with what it offered when its queue was last looked at.
type Listing = (Offer, GroupId);

#[derive(Default)]
pub struct Offers {
    by_needs: BTreeMap<Needs, BTreeSet<Listing>>,
    by_queue: HashMap<QueueId, Vec<(Needs, Listing)>>,
    /// When the rate of a queue with due jobs next lets one through, be that a task or not.
    rates: Alarms<QueueId>,
}

impl Offers {
    /// Looks again at the queues that have changed, or whose rate has let up.
    pub fn refresh(&mut self, queues: &mut Queues, line: &mut Line, now: Instant) {
        for group in line.changed_groups.drain(..) {
            if let Some(queue) = queues.groups.get(group).map(|group| group.queue) {
                queues.note_change(queue);
            }
        }
        while let Some(id) = queues.take_changed().or_else(|| self.rates.pop(now)) {
            self.withdraw(id);
            let Some(queue) = queues.get(id).filter(|queue| queue.held > 0) else { continue };
            match queue.obstacle(now) {
                None => self.list(id, queues, line),
                Some(Obstacle::Limit(limit)) => self.rates.set(id, limit.until()),
                Some(Obstacle::Paused) => {}
            }
        }
    }

    fn withdraw(&mut self, id: QueueId) {
        self.rates.clear(id);
        for (needs, listing) in self.by_queue.remove(&id).into_iter().flatten() {
            if self.by_needs.get_mut(&needs).is_some_and(|all| all.remove(&listing) && all.is_empty()) {
                self.by_needs.remove(&needs);
            }
        }
    }

    fn list(&mut self, id: QueueId, queues: &Queues, line: &Line) {
        for &group in &queues[id].groups {
            let (queue, class) = queues.of(group);
            if class.kind != Kind::Task
                && let Some(turn) = line.firsts(group).next()
            {
                let (needs, listing) = (Needs::of(queue, class), (queue.offer(class.kind, turn), group));
                self.by_needs.entry(needs.clone()).or_default().insert(listing);
                self.by_queue.entry(id).or_default().push((needs, listing));
            }
        }
    }

    /// The lane that the daemon's own workers take next.
    pub fn next_turn(
        &self,
        queues: &Queues,
        line: &Line,
        rules: &Rules,
        can_start: impl Fn(GroupId) -> bool,
    ) -> Option<Turn> {
        let mut best: Option<Offer> = None;
        for listings in self.by_needs.values().filter(|all| all.first().is_some_and(|(_, group)| can_start(*group))) {
            for (listed, group) in listings {
                if best.is_some_and(|best| best <= *listed) {
                    break;
                }
                // The queue may put another of its groups first, and so make a worse offer than is listed here.
                let offer = queues.best_offer(queues.groups[*group].queue, line, rules, &can_start);
                best = best.into_iter().chain(offer).min();
            }
        }
        best.map(|offer| offer.turn)
    }

    pub fn next_wake(&self) -> Instant {
        self.rates.next()
    }
}
