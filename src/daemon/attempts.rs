//! Hands granted attempts to the workers, and their reports back to the scheduler.

use std::collections::VecDeque;
use std::sync::Arc;

use crossbeam_channel::Sender;
use foldhash::HashMap;

use super::journal::{Answer, Mailbox, Message};
use super::server::Server;
use crate::job::{Grant, JobId, Kind, Mark, Report};
use crate::outcome::Outcome;
use crate::scheduler::Start;
use crate::store::Seq;
use crate::time::Span;
use crate::worker::{Done, Leftovers, Order, Pool, Stop, Trouble, Work};

/// How long no attempt of a kind starts after one could not.
const STALL: Span = Span::from_secs(1);

struct Live {
    id: JobId,
    kind: Kind,
    stop: Arc<Stop>,
    /// Kept until it is on disk, since a full disk can make the scheduler forget it.
    result: Option<Result<Report, Trouble>>,
}

pub struct Attempts {
    /// Commands and calls have their own, so that neither holds up the other.
    pools: [Pool; 2],
    live: HashMap<Mark, Live>,
    /// Results that the scheduler has, each with the commit that stores it.
    reported: VecDeque<(Seq, Mark)>,
}

impl Attempts {
    pub fn new(mailbox: &Mailbox) -> Self {
        let pools = [Kind::Command, Kind::Http].map(|kind| {
            let mailbox = mailbox.clone();
            Pool::new(kind, move |done| mailbox.send(Message::Done(done)))
        });
        Self { pools, live: HashMap::default(), reported: VecDeque::new() }
    }

    pub fn inbox(&self, kind: Kind) -> Sender<Work> {
        self.pools[kind as usize].inbox()
    }

    pub fn committed(&mut self, seq: Seq) {
        while let Some((_, mark)) = self.reported.pop_front_if(|(after, _)| *after <= seq) {
            self.live.remove(&mark);
        }
    }

    /// How many are still with a worker.
    pub fn running(&self) -> usize {
        self.live.values().filter(|live| live.result.is_none()).count()
    }

    pub fn stop(&self, mark: Mark, outcome: Outcome) {
        if let Some(live) = self.live.get(&mark) {
            live.stop.ask(outcome);
        }
    }

    fn add(&mut self, start: &Start, busy: u32) -> Result<Arc<Stop>, Trouble> {
        self.pools[start.kind as usize].staff(busy)?;
        let stop = Arc::default();
        self.live
            .insert(start.grant.mark, Live { id: start.id, kind: start.kind, stop: Arc::clone(&stop), result: None });
        Ok(stop)
    }
}

impl Server {
    /// Has the store pass the attempt to a worker, once its start is on disk.
    pub fn launch(&mut self, start: Start) {
        if self.leader.is_some() {
            return self.launch_on_node(start);
        }
        match self.attempts.add(&start, self.scheduler.busy(start.kind)) {
            Err(trouble) => self.withdraw(start.id, start.kind, &trouble),
            Ok(stop) => {
                let setup = Arc::clone(&self.setup);
                self.journal.ask(move |db| {
                    let (spec, nonce) = db.operation(start.id)?;
                    Ok(Answer::Work(Box::new(Work {
                        start,
                        order: Order::Attempt { spec: Box::new(spec), nonce },
                        stop,
                        setup,
                    })))
                });
            }
        }
    }

    /// Ends the attempts that the last daemon left. Leases go on, since their workers are outside.
    pub fn reap(&mut self) -> Result<(), Trouble> {
        let grants: Vec<_> = self.scheduler.grants().into_iter().filter(|(_, grant)| grant.lease.is_none()).collect();
        let leftovers = Leftovers::read(&self.setup.host, |mark| grants.iter().any(|(_, grant)| grant.mark == mark));
        for (id, grant) in grants {
            let kind = self.scheduler.profile(id).map_or(Kind::Command, |profile| profile.kind);
            let start = Start { id, n: self.scheduler.attempts(id), kind, grant, timeout: None, late: Span::ZERO };
            let stop = self.attempts.add(&start, self.scheduler.busy(kind))?;
            let work =
                Work { start, order: Order::Reap(leftovers.leader(grant.mark)), stop, setup: Arc::clone(&self.setup) };
            drop(self.attempts.inbox(kind).send(work));
        }
        Ok(())
    }

    pub fn on_done(&mut self, done: Done) {
        self.conclude_attempt(done.start.grant.mark, done.result);
    }

    pub fn stop_attempt(&mut self, grant: &Grant, outcome: Outcome) {
        match &mut self.leader {
            Some(leader) => leader.stop(grant, outcome),
            None => self.attempts.stop(grant.mark, outcome),
        }
    }

    fn conclude_attempt(&mut self, mark: Mark, result: Result<Report, Trouble>) {
        if let Some(live) = self.attempts.live.get_mut(&mark).filter(|live| live.result.is_none()) {
            live.result = Some(result);
            if !self.space.is_recovering() {
                self.feed_back(mark);
            }
        }
    }

    fn feed_back(&mut self, mark: Mark) {
        let Some(&Live { id, kind, result: Some(ref result), .. }) = self.attempts.live.get(&mark) else { return };
        match result.clone() {
            Ok(report) => self.scheduler.report(id, report, self.clock.now()),
            Err(trouble) => self.withdraw(id, kind, &trouble),
        }
        self.absorb();
        self.attempts.reported.push_back((self.journal.barrier(), mark));
    }

    fn withdraw(&mut self, id: JobId, kind: Kind, Trouble(cause): &Trouble) {
        let now = self.clock.now();
        self.scheduler.withdraw(id, now);
        if self.scheduler.trouble(now).is_none() {
            log::warn!("job {id} could not start, which costs it no attempt; trying again in {STALL}: {cause}");
        }
        if self.hindrance().is_none() {
            self.scheduler.stall(kind, now + STALL, &format!("the machine is short of something: {cause}"));
        }
    }

    pub fn forget_reported(&mut self) {
        self.attempts.reported.clear();
    }

    /// After the scheduler was read anew from the store: drops the attempts that never began, and
    /// reports again those that it has forgotten the end of.
    pub fn reconcile(&mut self) {
        self.attempts.live.retain(|mark, live| self.scheduler.grant(live.id).is_some_and(|grant| grant.mark == *mark));
        self.attempts.live.keys().copied().collect::<Vec<_>>().into_iter().for_each(|mark| self.feed_back(mark));
        for (id, grant) in self.scheduler.grants() {
            if grant.lease.is_none() && grant.holder.is_none() && !self.attempts.live.contains_key(&grant.mark) {
                self.scheduler.report(
                    id,
                    Report::saying(Outcome::Lost, "it was running when it was exported"),
                    self.clock.now(),
                );
            }
        }
    }

    /// A call is reported at once, since one that waits for DNS cannot be hung up.
    pub fn interrupt_all(&mut self) {
        self.attempts.live.values().for_each(|live| live.stop.ask(Outcome::Interrupted));
        let calls: Vec<_> =
            self.attempts.live.iter().filter(|(_, live)| live.kind == Kind::Http).map(|(mark, _)| *mark).collect();
        for mark in calls {
            self.conclude_attempt(mark, Ok(Report::new(Outcome::Interrupted)));
        }
    }
}
