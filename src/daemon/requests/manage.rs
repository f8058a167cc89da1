//! `cancel`, `retry` and `remove`. They work through their jobs a page at a time, so that a million
//! of them hold up no other client and no due job.

use std::collections::BTreeSet;

use super::unknown_job;
use crate::daemon::access::Role;
use crate::daemon::clients::Caller;
use crate::daemon::server::Server;
use crate::job::{Filter, JobId, Kind, State};
use crate::outcome::Outcome;
use crate::policy::List;
use crate::problem::{Code, Problem};
use crate::protocol::{self, Counted, Happening, Selection};
use crate::scheduler::{Cancelled, Known, Refused, Revival};
use crate::store::{Db, Entry, Progress, Query, StoreError};

const PAGE: usize = 256;
const MAX_IDS: usize = 100_000;
const MAX_SKIPPED: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Cancel,
    Retry,
    Remove,
}

impl Action {
    /// The refusal for a request that has already changed `count` jobs.
    pub fn stopped(self, problem: Problem, count: u64) -> Problem {
        if count == 0 {
            return problem;
        }
        let done = ["cancelled", "retried", "removed"][self as usize];
        let cause = problem.message.replace(", so nothing was changed", "");
        let message = format!("stopped with {} {done}: {cause}", crate::text::count(count, "job"));
        Problem { message, count: Some(count), ..problem }
    }
}

/// The jobs that are still to be looked at.
enum Rest {
    /// In descending order.
    Ids(Vec<JobId>),
    Matches(Box<Query>),
}

struct Sweep {
    caller: Caller,
    action: Action,
    by_id: bool,
    tally: Counted,
    /// Jobs that are submitted while this goes on are left alone.
    last: JobId,
    /// Jobs of later pages that have come back with a parent, and must not be retried again.
    early: BTreeSet<JobId>,
    /// What a job must still match when its turn comes.
    filter: Filter,
}

/// What the store has found or done for one page.
struct Found {
    ids: Vec<JobId>,
    revivals: Vec<Revival>,
    /// Those of `revivals` that a later page would select, in order.
    later: Vec<JobId>,
    removed: u64,
    rest: Option<Rest>,
}

impl Found {
    /// All jobs up to this one have been looked at.
    fn cursor(&self) -> JobId {
        match &self.rest {
            Some(Rest::Ids(rest)) => rest.last().map(|next| JobId(next.0 - 1)),
            Some(Rest::Matches(query)) => query.cursor,
            None => None,
        }
        .unwrap_or(JobId::LAST)
    }
}

impl Sweep {
    /// Lets another leader go on from `cursor`.
    fn entry(&self, cursor: JobId) -> Entry {
        if self.early.is_empty() {
            return Entry::Swept(Progress { tally: self.tally.clone(), cursor, last: self.last });
        }
        // Those are too many to store with each page, and without them a job could be retried twice.
        let message = format!("the leader changed after {} jobs were retried; the others were not", self.tally.count);
        Entry::replied(&protocol::refusal(Problem::new(Code::InDoubt, message)))
    }
}

impl Rest {
    /// Those of `ids` that are still to come. Both are in order.
    fn selects(&self, db: &Db, mut ids: Vec<JobId>) -> Result<Vec<JobId>, StoreError> {
        match self {
            Self::Ids(rest) => {
                ids.retain(|id| rest.binary_search_by(|other| id.cmp(other)).is_ok());
                Ok(ids)
            }
            Self::Matches(query) => ids.chunks(PAGE).try_fold(Vec::new(), |mut matches, page| {
                matches.extend(db.scan(&Query { among: Some(page.to_vec()), ..(**query).clone() })?.0);
                Ok(matches)
            }),
        }
    }
}

fn find(db: &mut Db, action: Action, rest: Rest, early: &BTreeSet<JobId>) -> Result<Found, StoreError> {
    let (mut ids, rest): (Vec<_>, _) = match rest {
        Rest::Ids(mut ids) => {
            (ids.drain(ids.len().saturating_sub(PAGE)..).rev().collect(), (!ids.is_empty()).then_some(Rest::Ids(ids)))
        }
        Rest::Matches(query) => {
            let (ids, cursor) = db.scan(&query)?;
            (ids, cursor.map(|_| Rest::Matches(Box::new(Query { cursor, ..*query }))))
        }
    };
    ids.retain(|id| !early.contains(id));
    let revivals = if action == Action::Retry { db.revivals(&ids)? } else { Vec::new() };
    let others = revivals.iter().map(|job| job.id).filter(|id| ids.binary_search(id).is_err()).collect();
    let later = rest.as_ref().map(|rest| rest.selects(db, others)).transpose()?.unwrap_or_default();
    let removed = if action == Action::Remove { db.remove(&ids)? } else { 0 };
    Ok(Found { ids, revivals, later, removed, rest })
}

/// Narrows a filter to the states that the action can change.
fn narrow(mut filter: Filter, action: Action) -> Result<Filter, Problem> {
    let (possible, fix) = match action {
        Action::Cancel => (State::UNFINISHED, "only waiting and running jobs can be cancelled"),
        Action::Remove => (State::FINAL, "only final jobs can be removed; cancel them first"),
        Action::Retry if filter.state.is_none() => (State::GIVEN_UP, ""),
        Action::Retry => (
            &[State::Waiting, State::Succeeded, State::Failed, State::Expired, State::Cancelled][..],
            "a running job cannot be retried",
        ),
    };
    let states: Vec<_> = filter.states().iter().copied().filter(|state| possible.contains(state)).collect();
    if states.is_empty() {
        return Err(Problem::new(Code::WrongState, fix));
    }
    filter.state = Some(List(states));
    Ok(filter)
}

impl Server {
    pub(super) fn manage(
        &mut self,
        caller: Caller,
        role: Role,
        action: Action,
        selection: Selection,
    ) -> Result<(), Problem> {
        let (tally, cursor, last) = match self.ledger.entry(self.ledger.slip(caller)).as_deref() {
            Some(Entry::Swept(Progress { tally, cursor, last })) => (tally.clone(), Some(*cursor), *last),
            _ => (Counted::default(), None, self.scheduler.last_id()),
        };
        let filter = selection.filter.clone().unwrap_or_default();
        let sweep =
            Sweep { caller, action, by_id: selection.ids.is_some(), tally, last, early: BTreeSet::new(), filter };
        match (selection.ids, selection.filter.filter(|filter| !filter.is_empty())) {
            (Some(ids), None) if ids.len() > MAX_IDS => {
                return Err(Problem::limit("ids", format!("one request is limited to {MAX_IDS} ids")));
            }
            (Some(mut ids), None) => {
                ids.retain(|id| cursor < Some(*id));
                ids.sort_unstable_by(|a, b| b.cmp(a));
                ids.dedup();
                if cursor.is_some() { self.sweep(sweep, Rest::Ids(ids)) } else { self.check_ids(sweep, role, ids) }
            }
            (None, Some(filter)) => {
                let query = Query { cursor, last, ..self.query(narrow(filter, action)?, role, PAGE) };
                self.sweep(sweep, Rest::Matches(Box::new(query)));
            }
            _ => return Err(Problem::new(Code::BadRequest, "give either ids, or a filter with at least one key")),
        }
        self.clients.hold(caller);
        Ok(())
    }

    /// A wrong id refuses the whole request, before anything is changed.
    fn check_ids(&mut self, sweep: Sweep, role: Role, ids: Vec<JobId>) {
        let is_seen = move |server: &Self, id: &JobId| {
            server.scheduler.profile(*id).is_some_and(|profile| role.sees(profile.owner))
        };
        let seen: BTreeSet<_> = ids.iter().copied().filter(|id| is_seen(self, id)).collect();
        let others: Vec<_> = ids.iter().copied().filter(|id| !seen.contains(id)).collect();
        let check = move |server: &mut Self, known: Known, _| {
            let unfinished = ids
                .iter()
                .find_map(|id| server.scheduler.state(*id).map(|state| (id, state)))
                .filter(|_| sweep.action == Action::Remove);
            let problem =
                match ids.iter().find(|id| !(seen.contains(id) || known.contains_key(id) || is_seen(server, id))) {
                    Some(id) => Some(unknown_job(*id)),
                    None => unfinished.map(|(id, state)| {
                        Problem::new(Code::WrongState, format!("job {id} is {state}; cancel it first"))
                    }),
                };
            match problem {
                Some(problem) => server.refuse(sweep.caller, problem),
                None => server.sweep(sweep, Rest::Ids(ids)),
            }
        };
        self.errand(move |db| db.endings(&others, role.owner()), check);
    }

    fn sweep(&mut self, mut sweep: Sweep, rest: Rest) {
        let slip = self.ledger.slip(sweep.caller);
        self.errand(
            move |db| {
                let found = find(db, sweep.action, rest, &sweep.early)?;
                sweep.tally.count += found.removed;
                if let Some(slip) = slip.filter(|_| found.removed > 0) {
                    db.enter(slip, sweep.entry(found.cursor()).into());
                }
                Ok((found, sweep))
            },
            move |server, (mut found, mut sweep), ended| {
                let before = sweep.tally.count;
                server.errands.counts.insert(sweep.caller, vec![(server.journal.committed, sweep.action, before)]);
                found.ids.retain(|id| server.still_matches(*id, &sweep.filter));
                if let Err(problem) = server.check_room_for(&found.revivals) {
                    server.errands.counts.remove(&sweep.caller);
                    return server.refuse(sweep.caller, sweep.action.stopped(problem, before));
                }
                match sweep.action {
                    Action::Cancel => found.ids.iter().rev().for_each(|id| server.cancel(*id, &mut sweep)),
                    Action::Retry => server.retry(&mut found, &ended, &mut sweep),
                    Action::Remove => {}
                }
                let cursor = found.cursor();
                server.absorb();
                let count = (server.journal.barrier(), sweep.action, sweep.tally.count);
                server.errands.counts.entry(sweep.caller).or_default().push(count);
                let Some(rest) = found.rest else { return server.end_sweep(sweep) };
                server.enter(slip.filter(|_| sweep.tally.count > before), || sweep.entry(cursor));
                server.sweep(sweep, rest);
            },
        );
    }

    /// The store found it a commit ago. Since then it may have started, or had another attempt.
    fn still_matches(&self, id: JobId, filter: &Filter) -> bool {
        self.scheduler.state(id).is_none_or(|state| filter.states().contains(&state))
            && self.errands.tried.get(&id).is_none_or(|outcome| filter.takes_outcome(Some(outcome)))
    }

    fn check_room_for(&self, revivals: &[Revival]) -> Result<(), Problem> {
        let (added, limit) = (revivals.iter().filter(|job| !job.state.is_given_up()).count(), self.config.bounds.jobs);
        if added > 0 && self.scheduler.unfinished() + self.given_up + added as u64 > limit {
            let message = format!(
                "the daemon is limited to {limit} jobs that are unfinished, failed or expired; remove some, or raise limits.jobs"
            );
            return Err(Problem::new(Code::Limit, message));
        }
        Ok(())
    }

    fn end_sweep(&mut self, Sweep { caller, action, by_id, tally, .. }: Sweep) {
        if action == Action::Remove && tally.count > 0 {
            self.publish(Happening::Removed { count: tally.count });
        }
        let refusal =
            tally.skipped.first().filter(|_| by_id && tally.count == 0).map(|why| Problem::new(Code::WrongState, why));
        self.reply(caller, refusal.map_or(Ok(tally), Err));
    }

    fn cancel(&mut self, id: JobId, sweep: &mut Sweep) {
        let Some(cancelled) = self.scheduler.cancel(id, self.clock.now()) else { return };
        sweep.tally.count += 1;
        if let (Cancelled::Running(kind), Some(grant)) = (cancelled, self.scheduler.grant(id)) {
            sweep.tally.ending.extend((kind != Kind::Task).then_some(id));
            // Only once the cancel is on disk, since until then it can still be refused.
            self.ask(|_| Ok(()), move |server, ()| server.stop_attempt(&grant, Outcome::Cancelled));
        }
    }

    /// `revivals` also has the jobs that failed for running after those of this page.
    fn retry(&mut self, Found { ids, revivals, later, .. }: &mut Found, ended: &Known, sweep: &mut Sweep) {
        let Sweep { tally, early, .. } = sweep;
        let now = self.clock.now();
        let mut skipped = Vec::new();
        for id in &*ids {
            match self.scheduler.state(*id) {
                Some(State::Running) => skipped.push(format!("job {id} is running")),
                Some(_) => tally.count += u64::from(self.scheduler.hurry(*id, now)),
                None => skipped.extend(ended.get(id).map(|state| format!("job {id} has only just {state}"))),
            }
        }
        for mut job in revivals.drain(..) {
            job.parents.retain(|parent| ended.get(&parent.id) != Some(&State::Succeeded));
            let id = job.id;
            match (self.scheduler.revive(job, now), ids.binary_search(&id).is_ok()) {
                (Ok(()), true) => tally.count += 1,
                (Ok(()), false) => tally.count += u64::from(later.binary_search(&id).is_ok() && early.insert(id)),
                (Err(Refused::KeyHeld(holder)), _) => {
                    skipped.push(format!("job {id} cannot come back while job {holder} holds its unique key"))
                }
                (Err(Refused::After(parent)), true) => skipped.push(format!(
                    "job {id} runs after job {parent}, which did not succeed; retry that one, unless it is gone"
                )),
                (Err(Refused::After(_)), false) => {}
            }
        }
        tally.skipped.extend(skipped.into_iter().take(MAX_SKIPPED - tally.skipped.len()));
    }
}
