//! Where each lane with due jobs waits: ready for its turn, or parked behind what has refused it.
//!
//! When that changes, only the first of the lanes behind it is woken, and each that gets past wakes the next. So a
//! target with a million lanes costs the same to refuse or to admit as a target with one.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::alarms::Alarms;
use super::lanes::{LaneId, LaneKey, Rank};
use super::queue::GroupId;
use super::target::TargetId;
use super::tenant::TenantId;
use crate::job::{FlowKey, JobId};
use crate::time::Instant;

/// The lanes that are ordered among themselves. Those of the first two have one turn among them all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    /// Commands and tasks with no tenant, which keep their order.
    InOrder,
    /// Calls that only their URL tells apart. These take turns, but one customer may have any number of URLs.
    Urls,
    /// Tenants and credentials.
    Parties,
}

impl Section {
    fn next(self) -> Option<Self> {
        match self {
            Self::InOrder => Some(Self::Urls),
            Self::Urls => Some(Self::Parties),
            Self::Parties => None,
        }
    }
}

/// The lanes of a section start one job each in a round.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Round(u64);

impl Round {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    /// Moves to the round of a lane that has had its turn. A priority can bring forward a lane of a far later round,
    /// which must not end all rounds before that.
    pub fn advance(&mut self, served: Self) {
        *self = served.clamp(*self, self.next());
    }
}

/// A section and a round in it, in one word that sorts by both.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(u64);

impl Stamp {
    const ROUND_BITS: u32 = 62;

    pub fn new(section: Section, round: Round) -> Self {
        Self((section as u64) << Self::ROUND_BITS | round.0)
    }

    pub fn section(self) -> Section {
        [Section::InOrder, Section::Urls, Section::Parties][(self.0 >> Self::ROUND_BITS) as usize]
    }

    pub fn round(self) -> Round {
        Round(self.0 & ((1 << Self::ROUND_BITS) - 1))
    }
}

/// A lane's place in line, which is that of its first job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    pub priority: Reverse<i32>,
    pub stamp: Stamp,
    pub due: Instant,
    pub job: JobId,
    pub lane: LaneId,
}

impl Turn {
    fn before_all(priority: Reverse<i32>, section: Section) -> Self {
        let stamp = Stamp::new(section, Round::default());
        Self { priority, stamp, due: Instant::from_micros(i64::MIN), job: JobId(0), lane: 0.into() }
    }

    /// Where the next section of its priority begins.
    fn next_section(self) -> Option<Self> {
        Some(Self::before_all(self.priority, self.stamp.section().next()?))
    }
}

/// Changes whenever a target's gate begins to hold other jobs than before. Each number has a list of its own, so that a
/// lane which is refused again wakes those that were parked for the earlier reason.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct HoldNumber(u8);

impl HoldNumber {
    pub fn advance(&mut self) {
        self.0 = self.0.wrapping_add(1);
    }
}

/// What a lane can be parked behind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blocker {
    Tenant,
    /// The target has no room for any call.
    Target,
    /// The target's gate is holding. Lanes that it does not blame may still pass.
    Probe(HoldNumber),
    Flow,
}

/// The lanes that are parked behind one thing. The lists of a target are next to each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum List {
    Tenant(TenantId),
    Target(TargetId, TargetList),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TargetList(u32);

impl TargetList {
    pub const ROOM: Self = Self(0);
    const FIRST_HOLD: Self = Self(1);
    const FIRST_FLOW: Self = Self(Self::FIRST_HOLD.0 + 256);

    /// Two flows may share a list, which only wakes one of them for nothing.
    pub fn of_flow(flow: Option<FlowKey>) -> Self {
        Self((flow.map_or(0, FlowKey::as_u64) as u32).max(Self::FIRST_FLOW.0))
    }

    fn is_flow(self) -> bool {
        self >= Self::FIRST_FLOW
    }
}

impl Blocker {
    /// Gives nothing for a lane that has no such thing.
    pub fn list(self, key: LaneKey) -> Option<List> {
        let of_target = |list| Some(List::Target(key.target?, list));
        match self {
            Self::Tenant => key.tenant.map(List::Tenant),
            Self::Target => of_target(TargetList::ROOM),
            Self::Probe(number) => of_target(TargetList(TargetList::FIRST_HOLD.0 + u32::from(number.0))),
            Self::Flow => of_target(TargetList::of_flow(key.flow)),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Ready,
    /// It is ready, and has to wake the next lane behind this once it is past.
    Woken(Blocker),
    Parked(Blocker),
}

/// A lane that has due jobs.
#[derive(Clone, Copy)]
pub struct Waiting {
    pub id: LaneId,
    pub key: LaneKey,
    pub head: Rank,
}

type Parked = (List, GroupId, Turn);

#[derive(Default)]
pub struct Line {
    /// By lane.
    stamps: Vec<Stamp>,
    places: Vec<Place>,
    /// By group.
    ready: Vec<BTreeSet<Turn>>,
    parked: BTreeSet<Parked>,
    alarms: Alarms<List>,
    /// The groups that have got their first ready lane, or lost their last, since this was last emptied.
    pub changed_groups: Vec<GroupId>,
}

fn index(id: impl Into<u32>) -> usize {
    id.into() as usize
}

fn start_of(list: List, group: GroupId) -> Parked {
    (list, group, Turn::before_all(Reverse(i32::MAX), Section::InOrder))
}

impl Line {
    pub fn stamp(&self, lane: LaneId) -> Stamp {
        self.stamps[index(lane)]
    }

    pub fn place(&self, lane: LaneId) -> Place {
        self.places[index(lane)]
    }

    fn turn(&self, Waiting { id, head, .. }: Waiting) -> Turn {
        Turn { priority: head.priority, stamp: self.stamp(id), due: head.due, job: head.id, lane: id }
    }

    /// The turns of a group that may be the next: the first of each section, at the highest priority.
    pub fn firsts(&self, group: GroupId) -> impl Iterator<Item = Turn> {
        let ready = self.ready.get(index(group));
        let next = move |turn: &Turn| {
            let found = ready.filter(|all| all.len() > 1)?.range(turn.next_section()?..).next();
            found.filter(|found| found.priority == turn.priority).copied()
        };
        std::iter::successors(ready.and_then(BTreeSet::first).copied(), next)
    }

    pub fn enter(&mut self, lane: Waiting, stamp: Stamp) {
        if self.stamps.len() <= index(lane.id) {
            self.stamps.resize(index(lane.id) + 1, stamp);
            self.places.resize(index(lane.id) + 1, Place::Ready);
        }
        if self.ready.len() <= index(lane.key.group) {
            self.ready.resize_with(index(lane.key.group) + 1, BTreeSet::new);
        }
        self.stamps[index(lane.id)] = stamp;
        self.places[index(lane.id)] = Place::Ready;
        self.add_ready(lane.key.group, self.turn(lane));
    }

    fn add_ready(&mut self, group: GroupId, turn: Turn) {
        let ready = &mut self.ready[index(group)];
        if ready.insert(turn) && ready.len() == 1 {
            self.changed_groups.push(group);
        }
    }

    fn remove_ready(&mut self, group: GroupId, turn: Turn) {
        let ready = &mut self.ready[index(group)];
        if ready.remove(&turn) && ready.is_empty() {
            self.changed_groups.push(group);
        }
    }

    /// Takes a lane out, with the head that it entered with.
    pub fn leave(&mut self, lane: Waiting) {
        let turn = self.turn(lane);
        let group = lane.key.group;
        match self.place(lane.id) {
            Place::Ready => self.remove_ready(group, turn),
            Place::Woken(blocker) => {
                self.remove_ready(group, turn);
                if let Some(list) = blocker.list(lane.key) {
                    self.wake_in_group(list, group);
                }
            }
            Place::Parked(blocker) => drop(blocker.list(lane.key).map(|list| self.parked.remove(&(list, group, turn)))),
        }
    }

    /// Parks a ready lane until `until`, or until its list is woken before that.
    pub fn park(&mut self, lane: Waiting, blocker: Blocker, until: Instant) {
        let list = blocker.list(lane.key).expect("a lane is refused only by what it has");
        if self.place(lane.id) == Place::Woken(blocker) {
            self.places[index(lane.id)] = Place::Ready;
        }
        self.leave(lane);
        self.places[index(lane.id)] = Place::Parked(blocker);
        self.parked.insert((list, lane.key.group, self.turn(lane)));
        self.alarms.set_at_latest(list, until);
    }

    /// Wakes the first lane of each group, since one group may be paused or lack workers while another is not.
    pub fn wake(&mut self, list: List) {
        let mut from = GroupId::from(0);
        while let Some(&(_, group, _)) = self.parked.range(start_of(list, from)..).next().filter(|it| it.0 == list) {
            self.wake_in_group(list, group);
            from = group.next();
        }
    }

    fn wake_in_group(&mut self, list: List, group: GroupId) {
        let blocker = match list {
            List::Tenant(_) => Blocker::Tenant,
            List::Target(_, TargetList::ROOM) => Blocker::Target,
            List::Target(_, part) if part.is_flow() => Blocker::Flow,
            List::Target(_, part) => Blocker::Probe(HoldNumber((part.0 - TargetList::FIRST_HOLD.0) as u8)),
        };
        let mut from = start_of(list, group);
        while let Some(&found) = self.parked.range(from..).next().filter(|it| (it.0, it.1) == (list, group)) {
            let (.., turn) = found;
            self.parked.remove(&found);
            self.places[index(turn.lane)] = Place::Woken(blocker);
            self.add_ready(group, turn);
            if matches!(list, List::Target(_, part) if part.is_flow()) {
                continue;
            }
            let Some(next) = turn.next_section() else { return };
            from.2 = next;
        }
    }

    /// Wakes each list of one target, or with none each list that there is.
    pub fn wake_all(&mut self, target: Option<TargetId>) {
        let first_of = |target| List::Target(target, TargetList::ROOM);
        self.wake_from(target.map_or(List::Tenant(0.into()), first_of), target.map(|target| first_of(target.next())));
    }

    /// Wakes the lists of the target itself, and not those of its flows.
    pub fn wake_target(&mut self, target: TargetId) {
        self.wake_from(List::Target(target, TargetList::ROOM), Some(List::Target(target, TargetList::FIRST_FLOW)));
    }

    fn wake_from(&mut self, mut from: List, end: Option<List>) {
        while let Some(&(list, ..)) = self.parked.range(start_of(from, 0.into())..).next() {
            if end.is_some_and(|end| end <= list) {
                return;
            }
            self.wake(list);
            from = match list {
                List::Tenant(tenant) => List::Tenant(tenant.next()),
                List::Target(target, TargetList(u32::MAX)) => List::Target(target.next(), TargetList::ROOM),
                List::Target(target, TargetList(part)) => List::Target(target, TargetList(part + 1)),
            };
        }
    }

    /// Wakes a list whose time has come. Returns whether there was one.
    pub fn wake_next_due(&mut self, now: Instant) -> bool {
        self.alarms.pop(now).map(|list| self.wake(list)).is_some()
    }

    pub fn next_wake(&self) -> Instant {
        self.alarms.next()
    }

    /// The lanes that wait for a probe of the target.
    pub fn awaiting_probe(&self, target: TargetId) -> impl DoubleEndedIterator<Item = LaneId> {
        let [from, to] =
            [TargetList::FIRST_HOLD, TargetList::FIRST_FLOW].map(|part| start_of(List::Target(target, part), 0.into()));
        self.parked.range(from..to).map(|(.., turn)| turn.lane)
    }

    /// The first ready lanes of each group, up to `each`.
    pub fn first_ready(&self, each: usize) -> impl Iterator<Item = LaneId> {
        self.ready.iter().flat_map(move |turns| turns.iter().take(each)).map(|turn| turn.lane)
    }

    /// The lanes that are parked behind the target or one of its flows.
    pub fn parked_at(&self, target: TargetId) -> impl Iterator<Item = LaneId> {
        let next = target.next();
        let [from, to] = [target, next].map(|target| start_of(List::Target(target, TargetList::ROOM), 0.into()));
        self.parked.range(from..to).map(|(.., turn)| turn.lane)
    }
}
