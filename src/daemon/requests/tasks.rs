//! `lease`, `heartbeat` and `finish`: the requests of outside workers.

use crate::daemon::access::Role;
use crate::daemon::clients::Caller;
use crate::daemon::server::Server;
use crate::daemon::waiting::Lessee;
use crate::job::{Grant, JobId, MAX_BODY, Mark, Report};
use crate::outcome::Outcome;
use crate::problem::{Code, Problem};
use crate::protocol::{Done, Finish, Heard, Heartbeat, LeaseRequest, Leased, Leases, MAX_MESSAGE};
use crate::store::{Db, Entry, Slip, StoreError};
use crate::text::shorten_middle;
use crate::time::Span;

const LEASE: Span = Span::from_secs(60);
const MAX_LEASES: u32 = 1000;
const MAX_TASK_BYTES: usize = 8 * MAX_BODY;

fn check_duration(duration: Option<Span>) -> Result<Option<Span>, Problem> {
    match duration {
        Some(Span::ZERO) => {
            Err(Problem::invalid("duration", "a lease of no time would be lost at once; give a longer duration"))
        }
        duration => Ok(duration),
    }
}

/// A job, the number of its attempt, and that attempt's mark.
type Granted = (JobId, u32, Mark);

/// As many of the granted tasks, from the first, as fit in one reply.
fn read_tasks(db: &mut Db, granted: &[Granted]) -> Result<Vec<Leased>, StoreError> {
    let (mut leases, mut bytes) = (Vec::new(), 0);
    for &(id, n, mark) in granted {
        let task = db.operation(id)?.0.task.ok_or_else(|| StoreError::Other(format!("job {id} has lost its task")))?;
        bytes += task.as_str().len();
        if bytes > MAX_TASK_BYTES {
            break;
        }
        leases.push(Leased { lease: format!("{id}-{mark}"), id, attempt: n, task });
    }
    Ok(leases)
}

impl Server {
    pub(super) fn lease(&mut self, caller: Caller, request: LeaseRequest) -> Result<(), Problem> {
        if !self.scheduler.has_queue(&request.queue) {
            return Err(self.config.rules.unknown_queue(&request.queue));
        }
        let max = request.max.unwrap_or(1);
        if !(1..=MAX_LEASES).contains(&max) {
            return Err(Problem::limit("max", format!("max must be from 1 to {MAX_LEASES}")));
        }
        let (duration, now) = (check_duration(request.duration)?.unwrap_or(LEASE), self.clock.now());
        let (deadline, slip) = (now + request.wait.unwrap_or_default(), self.ledger.end_work(caller));
        let lessee = Lessee { caller, queue: request.queue, max, duration, deadline, slip };
        if !self.grant_again(&lessee) && !self.grant(&lessee) {
            self.lessees.add(lessee, now);
        }
        Ok(())
    }

    /// Hands over what the same request was granted before its reply was lost, if any of that still holds.
    fn grant_again(&mut self, &Lessee { caller, slip, .. }: &Lessee) -> bool {
        let (entry, now) = (self.ledger.entry(slip), self.clock.now());
        let Some(Entry::Granted(earlier)) = entry.as_deref() else { return false };
        let mut granted = earlier.clone();
        granted.retain(|(id, _, mark)| self.scheduler.live_lease(*id, *mark, now).is_some());
        if granted.is_empty() {
            return false;
        }
        // The worker will count from when it gets them.
        granted.iter().for_each(|(id, ..)| self.scheduler.heartbeat(*id, None, now));
        self.ask(
            move |db| Ok((read_tasks(db, &granted)?, granted)),
            move |server, (leases, granted)| {
                // The first reply may have found its client gone meanwhile, and taken all of them back.
                let holds = granted.iter().take(leases.len()).all(|grant| server.holds(grant));
                server.hand_over(caller, if holds { leases } else { Vec::new() }, &granted);
            },
        );
        true
    }

    /// Takes back what a `lease` was granted, since no worker will hear of it.
    pub fn abandon(&mut self, slip: Slip) {
        if let Some(Entry::Granted(granted)) = self.ledger.entry(Some(slip)).as_deref() {
            self.take_back(granted);
        }
    }

    fn take_back(&mut self, granted: &[Granted]) {
        for grant in granted {
            if self.holds(grant) {
                self.scheduler.withdraw(grant.0, self.clock.now());
            }
        }
        self.absorb();
    }

    fn holds(&self, (id, _, mark): &Granted) -> bool {
        self.scheduler.grant(*id).is_some_and(|grant| grant.mark == *mark)
    }

    /// Says whether the lessee has been dealt with.
    fn grant(&mut self, lessee: &Lessee) -> bool {
        let caller = lessee.caller;
        // A task that goes to a worker who has left would lose an attempt for nothing. And a reload may
        // have taken its rights.
        if !self.clients.is_listening(caller.client) || self.clients.role(caller.client) != Some(Role::Admin) {
            self.answer(caller, Ok(Leases::default()));
            return true;
        }
        let max = self.lessees.fitting.get(&lessee.queue).map_or(lessee.max, |fitting| lessee.max.min(*fitting));
        self.scheduler.lease(&lessee.queue, max, lessee.duration, self.clock.now());
        self.absorb();
        let granted: Vec<_> =
            self.lessees.granted.drain(..).map(|start| (start.id, start.n, start.grant.mark)).collect();
        if granted.is_empty() {
            return false;
        }
        self.enter(lessee.slip, || Entry::Granted(granted.clone()));
        self.ask(
            move |db| Ok((read_tasks(db, &granted)?, granted)),
            move |server, (leases, granted)| server.hand_over(caller, leases, &granted),
        );
        true
    }

    /// Grants that reach no worker are taken back, and cost their jobs nothing.
    fn hand_over(&mut self, caller: Caller, mut leases: Vec<Leased>, granted: &[Granted]) {
        if !self.clients.is_listening(caller.client) {
            leases.clear();
        }
        if let Some(profile) = leases.first().and_then(|first| self.scheduler.profile(first.id)) {
            let bytes: usize = leases.iter().map(|leased| leased.task.as_str().len()).sum();
            let fitting = (MAX_TASK_BYTES * leases.len() / bytes.max(1)).min(MAX_LEASES as usize);
            self.lessees.fitting.insert(profile.queue.clone(), fitting as u32);
        }
        self.take_back(&granted[leases.len()..]);
        for leased in &leases {
            self.publish(crate::protocol::Happening::Started { id: leased.id, attempt: leased.attempt });
        }
        self.answer(caller, Ok(Leases { leases }));
    }

    pub(super) fn serve_lessees(&mut self) {
        loop {
            let now = self.clock.now();
            let mut served = false;
            for lessee in self.lessees.firsts(|queue| self.scheduler.has_tasks(queue, now)) {
                if self.grant(&lessee) {
                    served = self.lessees.remove(lessee.caller.client).is_some();
                }
            }
            if !served {
                break;
            }
        }
    }

    fn live_lease(&self, lease: &str) -> Result<(JobId, Grant), Problem> {
        let parsed = lease.split_once('-').and_then(|(id, mark)| Some((id.parse().ok()?, mark.parse().ok()?)));
        let live = parsed.and_then(|(id, mark)| Some((id, self.scheduler.live_lease(id, mark, self.clock.now())?)));
        live.ok_or_else(|| {
            Problem::new(
                Code::UnknownLease,
                "this lease has run out, was finished already, or never existed; nothing was changed",
            )
        })
    }

    pub(super) fn heartbeat(&mut self, caller: Caller, request: &Heartbeat) -> Result<(), Problem> {
        let (id, grant) = self.live_lease(&request.lease)?;
        self.scheduler.heartbeat(id, check_duration(request.duration)?, self.clock.now());
        self.reply(caller, Ok(Heard { cancelled: grant.cancelled }));
        Ok(())
    }

    pub(super) fn finish(&mut self, caller: Caller, request: Finish) -> Result<(), Problem> {
        let Finish { lease, outcome, result, message, retry_after, count } = request;
        if result.as_ref().is_some_and(|result| result.as_str().len() > MAX_BODY) {
            return Err(Problem::limit("result", "result is limited to 1 MiB"));
        }
        if let Some(result) = &result {
            crate::job::check_nesting("result", result.as_str())?;
        }
        if outcome == Outcome::Ok && (retry_after.is_some() || count == Some(false)) {
            return Err(Problem::invalid(
                "outcome",
                "ok ends the job, so retry_after and count have no effect; to put it off, give an outcome such as error:Later",
            ));
        }
        let (id, _) = self.live_lease(&lease)?;
        let message = message.map(|message| shorten_middle(&message, MAX_MESSAGE).into_owned());
        let tail = message.clone().unwrap_or_default().into_bytes();
        self.scheduler.report(
            id,
            Report { message, tail, retry_after, count: count.unwrap_or(true), result, ..Report::new(outcome) },
            self.clock.now(),
        );
        self.reply(caller, Ok(Done {}));
        Ok(())
    }
}
