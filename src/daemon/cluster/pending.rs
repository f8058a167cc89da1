//! A request that a node has taken, and what becomes of it if the leader or the database goes first.

use crate::daemon::clients::Caller;
use crate::problem::{Code, Problem};
use crate::protocol::{LeaseRequest, Request};
use crate::store::{Entry, Ticket};
use crate::time::{Instant, Span};

/// How long a request whose fate is unknown waits for the database to come back and tell.
const DOUBT: Span = Span::from_secs(10);

/// Past this, the ledger may soon forget a request.
const STALE: Span = Span::from_micros(Entry::LIFE.as_micros() / 2);

pub struct Tickets(Ticket);

impl Default for Tickets {
    /// They must differ from those of the node's earlier processes.
    fn default() -> Self {
        Self(Ticket(rand::random_range(0..1 << 62)))
    }
}

impl Tickets {
    fn next(&mut self) -> Ticket {
        self.0.0 += 1;
        self.0
    }
}

#[derive(Clone, Copy)]
enum Nature {
    /// It changes nothing, and can wait for that long.
    Patient(Span),
    /// It changes nothing that its client could miss.
    Harmless,
    /// It may have taken effect, and sending it again under its ticket finds out.
    Changing(Ticket),
    /// The same, but it can block, and what it was granted can be taken back.
    Leasing(Ticket),
}

pub struct Pending {
    pub caller: Caller,
    line: String,
    nature: Nature,
    came: Instant,
    was_sent: bool,
}

fn line(request: &Request) -> String {
    serde_json::to_string(request).unwrap_or_default() + "\n"
}

fn in_doubt(how: &str) -> Problem {
    let fix = "a submit can be sent again under its token";
    Problem::new(Code::InDoubt, format!("{how} before this request was confirmed, so it may have taken effect; {fix}"))
}

impl Pending {
    pub fn new(caller: Caller, request: &Request, tickets: &mut Tickets, now: Instant) -> Self {
        use Request::*;
        let nature = match request {
            Wait(wait) => Nature::Patient(wait.timeout.unwrap_or(Span::FOREVER)),
            Lease(_) => Nature::Leasing(tickets.next()),
            Submit(_) | Heartbeat(_) | Finish(_) | Cancel(_) | Retry(_) | Remove(_) | Pause(_) | Resume(_)
            | Import(_) | Forget(_) => Nature::Changing(tickets.next()),
            _ => Nature::Harmless,
        };
        Self { caller, line: line(request), nature, came: now, was_sent: false }
    }

    pub fn ticket(&self) -> Option<Ticket> {
        if let Nature::Changing(ticket) | Nature::Leasing(ticket) = self.nature { Some(ticket) } else { None }
    }

    /// The ticket of a `lease` that may have been granted.
    pub fn lease(&self) -> Option<Ticket> {
        self.ticket().filter(|_| self.was_sent && matches!(self.nature, Nature::Leasing(_)))
    }

    pub fn can_block(&self) -> bool {
        matches!(self.nature, Nature::Patient(_) | Nature::Leasing(_))
    }

    pub fn is_change(&self) -> bool {
        matches!(self.nature, Nature::Changing(_))
    }

    /// Its refusal, if it is too old to be sent again.
    pub fn staleness(&self, now: Instant) -> Option<Problem> {
        let is_stale = self.is_change() && self.was_sent && self.came + STALE <= now;
        is_stale.then(|| in_doubt("this node was out of touch for days"))
    }

    /// The line for the leader. The time that it has already waited counts toward its timeout.
    pub fn send(&mut self, now: Instant) -> String {
        self.was_sent = true;
        let blocks = self.came < now && self.can_block();
        let rest = |span: Option<Span>| span.map(|span| self.came + span - now);
        match blocks.then(|| Request::parse(self.line.as_bytes())) {
            Some(Ok(Request::Wait(wait))) => line(&Request::wait(wait.id, rest(wait.timeout))),
            Some(Ok(Request::Lease(lease))) => line(&Request::Lease(LeaseRequest { wait: rest(lease.wait), ..lease })),
            _ => self.line.clone(),
        }
    }

    /// Its refusal, unless it can wait on for a database that has been away `since` then.
    pub fn verdict(&self, since: Instant, cause: &str, now: Instant) -> Option<Problem> {
        let (code, message) = match self.nature {
            Nature::Patient(timeout) if now < self.came + timeout => return None,
            Nature::Changing(_) | Nature::Leasing(_) if self.was_sent && now < since + DOUBT => return None,
            Nature::Patient(_) => {
                (Code::Timeout, format!("the wait ran out while PostgreSQL was out of reach ({cause})"))
            }
            Nature::Changing(_) if self.was_sent => return Some(in_doubt("the database went away")),
            Nature::Leasing(_) if self.was_sent => (
                Code::InDoubt,
                "the database went away; any task that this lease was granted goes back to its queue".into(),
            ),
            _ => (
                Code::Unavailable,
                format!("this node cannot reach PostgreSQL ({cause}), so nothing was changed; try again later"),
            ),
        };
        Some(Problem::new(code, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemon::clients::ClientId;

    fn pending(line: &str) -> Pending {
        let (caller, request) = (Caller { client: ClientId(0), slot: 0 }, Request::parse(line.as_bytes()).unwrap());
        Pending::new(caller, &request, &mut Tickets::default(), Instant::ZERO)
    }

    fn at(secs: i64) -> Instant {
        Instant::ZERO + Span::from_secs(secs)
    }

    #[test]
    fn a_change_of_leader_does_not_put_off_a_timeout() {
        for line in [r#"{"request":"wait","id":1,"timeout":50}"#, r#"{"request":"lease","queue":"a","wait":50}"#] {
            let mut pending = pending(line);
            let left = [0, 20, 70].map(|now| match Request::parse(pending.send(at(now)).as_bytes()).unwrap() {
                Request::Wait(wait) => wait.timeout,
                Request::Lease(lease) => lease.wait,
                _ => None,
            });
            assert_eq!(left, [50, 30, 0].map(|secs| Some(Span::from_secs(secs))));
        }
    }

    #[test]
    fn only_a_change_that_was_sent_is_in_doubt_and_only_after_a_while() {
        let mut submit = pending(r#"{"request":"submit","job":{"task":1}}"#);
        let code = |submit: &Pending, now| submit.verdict(at(1), "", at(now)).map(|problem| problem.code);
        assert_eq!(code(&submit, 1), Some(Code::Unavailable));
        submit.send(at(0));
        assert_eq!([code(&submit, 10), code(&submit, 11)], [None, Some(Code::InDoubt)]);
        assert!(submit.staleness(at(86_400)).is_none() && submit.staleness(Instant::ZERO + Entry::LIFE).is_some());
    }
}
