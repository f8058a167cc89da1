//! What the daemon does for each request.

mod forecast;
mod manage;
mod read;
mod submit;
mod tasks;
mod transfer;

use super::access::Role;
use super::clients::{Caller, ClientId};
use super::server::Server;
use crate::job::JobId;
use crate::problem::{Code, Problem};
use crate::protocol::{Done, Leases, Request};
use crate::store::Db;
use crate::text::shorten;
pub use manage::Action;

/// What a reply that comes from the store is expected to hold.
const FETCHED: usize = 64 << 10;

/// The memory that a request's reply is expected to hold.
pub fn weight(request: &Result<Request, Problem>) -> usize {
    match request {
        Ok(Request::Show(_) | Request::Lease(_)) => FETCHED,
        Ok(Request::List(_) | Request::Logs(_)) => FETCHED * 16,
        Ok(Request::Wait(_)) => FETCHED / 64,
        _ => 0,
    }
}

fn unknown_job(id: JobId) -> Problem {
    Problem::new(Code::UnknownJob, format!("no job {id}; it never existed, was removed, or has outlived its retention"))
}

impl Server {
    pub fn on_request(&mut self, client: ClientId, request: Result<Request, Problem>, len: usize) {
        if let Some(lessee) = self.lessees.remove(client) {
            self.answer(lessee.caller, Ok(Leases::default()));
        }
        self.absorb();
        let (caller, Some(role)) = (self.clients.open(client, len + weight(&request)), self.clients.role(client))
        else {
            return;
        };
        let slip = self.leader.as_mut().and_then(|leader| leader.guests.next_slip(client));
        let handled = request.and_then(|request| {
            role.check(&request)?;
            match slip {
                Some(slip) => self.handle_once(slip, caller, role, request),
                None => self.handle(caller, role, request),
            }
        });
        handled.unwrap_or_else(|problem| self.refuse(caller, problem));
    }

    /// Each arm sees to its reply, unless it gives a problem back.
    pub fn handle(&mut self, caller: Caller, role: Role, request: Request) -> Result<(), Problem> {
        match request {
            Request::Submit(submit) => self.submit(caller, role, submit)?,
            Request::Show(show) => self.show(caller, role, show.id),
            Request::Wait(wait) => self.wait(caller, role, wait.id, wait.timeout),
            Request::List(list) => self.list(caller, role, list)?,
            Request::Logs(logs) => self.logs(caller, role, logs),
            Request::Status(_) => self.status(caller),
            Request::Metrics(_) => self.metrics(caller),
            Request::Failures(_) => self.failures(caller),
            Request::Policies(_) => self.policies(caller),
            Request::Schedules(_) => self.schedules(caller),
            Request::Tries(of) => self.tries(caller, of.id),
            Request::Events(_) => {
                self.reply(caller, Ok(Done {}));
                self.clients.subscribe(caller.client);
            }
            Request::Cancel(selection) => self.manage(caller, role, Action::Cancel, selection)?,
            Request::Retry(selection) => self.manage(caller, role, Action::Retry, selection)?,
            Request::Remove(selection) => self.manage(caller, role, Action::Remove, selection)?,
            Request::Pause(of) => self.pause(caller, &of.queue, true)?,
            Request::Resume(of) => self.pause(caller, &of.queue, false)?,
            Request::Probe(of) => self.probe(caller, &of.target)?,
            Request::Forget(of) => self.forget_node(caller, &of.node)?,
            Request::Lease(lease) => self.lease(caller, lease)?,
            Request::Heartbeat(heartbeat) => self.heartbeat(caller, &heartbeat)?,
            Request::Finish(finish) => self.finish(caller, finish)?,
            Request::Reload(_) => self.reload(Some(caller)),
            Request::Backup(download) => self.download(caller, &download, Db::snapshot)?,
            Request::Export(download) => self.download(caller, &download, Db::export)?,
            Request::Import(upload) => self.upload(caller, upload)?,
        }
        Ok(())
    }

    fn pause(&mut self, caller: Caller, queue: &str, paused: bool) -> Result<(), Problem> {
        if !self.scheduler.pause(queue, paused) {
            return Err(self.config.rules.unknown_queue(queue));
        }
        self.reply(caller, Ok(Done {}));
        Ok(())
    }

    fn probe(&mut self, caller: Caller, target: &str) -> Result<(), Problem> {
        let now = self.clock.now();
        if !self.scheduler.probe(target, now) {
            let targets = self.scheduler.status(now).targets;
            let hint = if targets.is_empty() {
                "none is held".to_owned()
            } else {
                crate::text::hint(target, targets.iter().map(|target| target.name.as_str()))
            };
            return Err(Problem::new(
                Code::UnknownTarget,
                format!("no job depends on target '{}'; {hint}", shorten(target, 64)),
            ));
        }
        self.reply(caller, Ok(Done {}));
        Ok(())
    }

    /// Answers the blocked requests whose time has come.
    pub fn serve_waiting(&mut self) {
        let now = self.clock.now();
        self.serve_lessees();
        while let Some(lessee) = self.lessees.timed_out(now) {
            self.answer(lessee.caller, Ok(Leases::default()));
        }
        self.absorb();
        while let Some((caller, id)) = self.waiters.timed_out(now) {
            self.answer(
                caller,
                Err::<Done, _>(Problem::new(
                    Code::Timeout,
                    format!("the wait ran out, and job {id} is still unfinished"),
                )),
            );
        }
    }
}
