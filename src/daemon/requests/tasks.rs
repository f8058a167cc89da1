//! `lease`, `heartbeat` and `finish`: the requests of outside workers.

use crate::daemon::clients::Caller;
use crate::daemon::server::Server;
use crate::daemon::waiting::Lessee;
use crate::job::{Grant, JobId, MAX_BODY, Report};
use crate::outcome::Outcome;
use crate::problem::{Code, Problem};
use crate::protocol::{Done, Finish, Heard, Heartbeat, LeaseRequest, Leased, Leases};
use crate::store::StoreError;
use crate::text::shorten;
use crate::time::Span;

const LEASE: Span = Span::from_secs(60);
const MAX_LEASES: u32 = 1000;
const MAX_MESSAGE: usize = 4096;

fn check_duration(duration: Option<Span>) -> Result<Option<Span>, Problem> {
    match duration {
        Some(Span::ZERO) => {
            Err(Problem::invalid("duration", "a lease of no time would be lost at once; give a longer duration"))
        }
        duration => Ok(duration),
    }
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
        let lessee =
            Lessee { caller, queue: request.queue, max, duration, deadline: now + request.wait.unwrap_or_default() };
        if !self.grant(&lessee) {
            self.lessees.add(lessee, now);
        }
        Ok(())
    }

    /// Says whether the lessee has been dealt with.
    fn grant(&mut self, lessee: &Lessee) -> bool {
        let caller = lessee.caller;
        // A task that goes to a worker who has left would lose an attempt for nothing.
        if !self.clients.is_listening(caller.client) {
            self.answer(caller, Ok(Leases::default()));
            return true;
        }
        self.scheduler.lease(&lessee.queue, lessee.max, lessee.duration, self.clock.now());
        self.absorb();
        let granted = std::mem::take(&mut self.lessees.granted);
        if granted.is_empty() {
            return false;
        }
        let leases = move |db: &mut crate::store::Db| {
            let leased = granted.iter().map(|start| {
                let task = db
                    .operation(start.id)?
                    .0
                    .task
                    .ok_or_else(|| StoreError::Other(format!("job {} has lost its task", start.id)))?;
                Ok(Leased { lease: format!("{}-{}", start.id, start.grant.mark), id: start.id, attempt: start.n, task })
            });
            leased.collect::<Result<_, _>>()
        };
        self.ask(leases, move |server, leases| server.answer(caller, Ok(Leases { leases })));
        true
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
        if outcome == Outcome::Ok && (retry_after.is_some() || count == Some(false)) {
            return Err(Problem::invalid(
                "outcome",
                "ok ends the job, so retry_after and count have no effect; to put it off, give an outcome such as error:Later",
            ));
        }
        let (id, _) = self.live_lease(&lease)?;
        let message = message.map(|message| shorten(&message, MAX_MESSAGE).into_owned());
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
