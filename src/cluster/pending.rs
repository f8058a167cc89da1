//! A request that a node has taken, and what becomes of it if the leader or the database goes first.

use crate::problem::{Code, Problem};
use crate::protocol::{LeaseOptions, Request};
use crate::store::{Recorded, RequestNumber};
use crate::time::{Instant, Span};

/// How long a request whose fate is unknown waits for the database to come back and tell.
const CONFIRM_TIMEOUT: Span = Span::from_secs(10);

/// Past this, the deduplication log may soon forget a request.
const RESEND_LIMIT: Span = Span::from_micros(Recorded::LIFE.as_micros() / 2);

pub struct RequestNumbers(RequestNumber);

impl Default for RequestNumbers {
    /// They must differ from those of the node's earlier processes.
    fn default() -> Self {
        Self(RequestNumber(rand::random_range(0..1 << 62)))
    }
}

impl RequestNumbers {
    fn next(&mut self) -> RequestNumber {
        self.0.0 += 1;
        self.0
    }
}

#[derive(Clone, Copy)]
enum RequestKind {
    /// It changes nothing, and can wait for that long.
    Waiting(Span),
    /// It changes nothing that its client could miss.
    Reading,
    /// It may have taken effect, and sending it again under its number finds out.
    Changing(RequestNumber),
    /// The same, but it can block, and what it was granted can be taken back.
    Leasing(RequestNumber),
}

pub struct OpenRequest {
    request: Request,
    kind: RequestKind,
    came: Instant,
    was_sent: bool,
}

fn in_doubt(how: &str) -> Problem {
    let fix = "a submit can be sent again under its token";
    Problem::new(Code::InDoubt, format!("{how} before this request was confirmed, so it may have taken effect; {fix}"))
}

impl OpenRequest {
    pub fn new(request: Request, numbers: &mut RequestNumbers, now: Instant) -> Self {
        use Request::*;
        let kind = match &request {
            Wait(wait) => RequestKind::Waiting(wait.timeout.unwrap_or(Span::FOREVER)),
            Follow(_) => RequestKind::Waiting(Span::FOREVER),
            Lease(_) => RequestKind::Leasing(numbers.next()),
            Submit(_) | Heartbeat(_) | Finish(_) | FinishAll(_) | Release(_) | Cancel(_) | Retry(_) | Remove(_)
            | Pause(_) | Resume(_) | Import(_) | Forget(_) | PutSecret(_) | DeleteSecret(_) | Update(_)
            | PutQueue(_) | DeleteQueue(_) | PutSchedule(_) | DeleteSchedule(_) | RunSchedule(_) | SkipSchedule(_)
            | PauseSchedule(_) | ResumeSchedule(_) => RequestKind::Changing(numbers.next()),
            Show(_) | List(_) | Count(_) | Logs(_) | Status(_) | Failures(_) | Policies(_) | Schedules(_)
            | Tries(_) | Metrics(_) | Events(_) | Probe(_) | CheckConfig(_) | Secrets(_) | Reload(_) | Compact(_)
            | Backup(_) | Export(_) => RequestKind::Reading,
        };
        Self { request, kind, came: now, was_sent: false }
    }

    pub fn number(&self) -> Option<RequestNumber> {
        if let RequestKind::Changing(number) | RequestKind::Leasing(number) = self.kind { Some(number) } else { None }
    }

    /// The number of a `lease` that may have been granted.
    pub fn lease(&self) -> Option<RequestNumber> {
        self.number().filter(|_| self.was_sent && matches!(self.kind, RequestKind::Leasing(_)))
    }

    pub fn can_block(&self) -> bool {
        matches!(self.kind, RequestKind::Waiting(_) | RequestKind::Leasing(_))
    }

    pub fn is_change(&self) -> bool {
        matches!(self.kind, RequestKind::Changing(_))
    }

    /// Its refusal, if it is too old to be sent again.
    pub fn stale_refusal(&self, now: Instant) -> Option<Problem> {
        let is_stale = self.is_change() && self.was_sent && self.came + RESEND_LIMIT <= now;
        is_stale.then(|| in_doubt("this node was out of touch for days"))
    }

    /// The request for the leader. The time that it has already waited counts toward its timeout.
    pub fn send(&mut self, now: Instant) -> Request {
        self.was_sent = true;
        let rest = |span: Option<Span>| span.map(|span| self.came + span - now);
        match self.request.clone() {
            Request::Wait(wait) => Request::wait(wait.id, rest(wait.timeout)),
            Request::Lease(lease) => Request::Lease(LeaseOptions { wait: rest(lease.wait), ..lease }),
            request => request,
        }
    }

    /// Its refusal, unless it can wait on for a database that has been away `since` then.
    pub fn outage_refusal(&self, since: Instant, cause: &str, now: Instant) -> Option<Problem> {
        let (code, message) = match self.kind {
            RequestKind::Waiting(timeout) if now < self.came + timeout => return None,
            RequestKind::Changing(_) | RequestKind::Leasing(_) if self.was_sent && now < since + CONFIRM_TIMEOUT => {
                return None;
            }
            RequestKind::Waiting(_) => {
                (Code::Timeout, format!("the wait ran out while PostgreSQL was out of reach ({cause})"))
            }
            RequestKind::Changing(_) if self.was_sent => return Some(in_doubt("the database went away")),
            RequestKind::Leasing(_) if self.was_sent => (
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

    fn pending(line: &str) -> OpenRequest {
        OpenRequest::new(Request::parse(line.as_bytes()).unwrap(), &mut RequestNumbers::default(), Instant::ZERO)
    }

    fn at(secs: i64) -> Instant {
        Instant::ZERO + Span::from_secs(secs)
    }

    #[test]
    fn a_change_of_leader_does_not_put_off_a_timeout() {
        for line in [r#"{"request":"wait","id":1,"timeout":50}"#, r#"{"request":"lease","queue":"a","wait":50}"#] {
            let mut pending = pending(line);
            let left = [0, 20, 70].map(|now| match pending.send(at(now)) {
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
        let code = |submit: &OpenRequest, now| submit.outage_refusal(at(1), "", at(now)).map(|problem| problem.code);
        assert_eq!(code(&submit, 1), Some(Code::Unavailable));
        submit.send(at(0));
        assert_eq!([code(&submit, 10), code(&submit, 11)], [None, Some(Code::InDoubt)]);
        assert!(
            submit.stale_refusal(at(86_400)).is_none()
                && submit.stale_refusal(Instant::ZERO + Recorded::LIFE).is_some()
        );
    }
}
