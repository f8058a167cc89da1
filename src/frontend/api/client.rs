//! Who is at the other end of a connection. Each request names its token, since a proxy mixes those of many clients.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};

use super::reply::Refusal;
use super::shared::{SessionHandle, Settings, Shared};
use super::sign_ins::Origin;
use crate::engine::{Principal, Right};
use crate::frontend::allowance::Allowance;
use crate::frontend::seats::Seat;
use crate::frontend::session::Bearer;
use crate::problem::{Code, Problem};
use tokio::sync::Semaphore;

/// How long each sign-in from an address takes once that has sent too many wrong tokens.
const THROTTLE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct SignedIn {
    pub token: Bearer,
    pub seat: Arc<Seat>,
    pub max_request: usize,
    pub is_admin: bool,
    /// A permit for each byte that its large bodies may take.
    pub large_bodies: Arc<Semaphore>,
    /// The settings that the token was checked against.
    checked: Weak<Settings>,
}

pub struct Client {
    pub shared: Rc<Shared>,
    pub session: Rc<SessionHandle>,
    pub origin: Origin,
    signed_in: RefCell<Option<SignedIn>>,
    /// Whether a request was refused while its body may still have been on its way.
    pub was_cut_short: Cell<bool>,
}

fn bearer(header: &HeaderValue) -> Option<&[u8]> {
    let (scheme, token) = header.as_bytes().split_at_checked("Bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"Bearer ").then(|| token.trim_ascii())
}

impl Client {
    pub fn new(shared: Rc<Shared>, origin: Origin) -> Self {
        let session = shared.new_session();
        Self { shared, session, origin, signed_in: RefCell::default(), was_cut_short: Cell::new(false) }
    }

    pub fn is_stranger(&self) -> bool {
        self.shared.strangers.has(self.session.id)
    }

    /// Only a connection that counts against the limits is kept open.
    pub fn has_seat(&self) -> bool {
        self.signed_in.borrow().is_some()
    }

    pub async fn sign_in(&self, headers: &HeaderMap) -> Result<SignedIn, Refusal> {
        let token = headers.get(AUTHORIZATION).and_then(bearer).ok_or_else(|| {
            Problem::new(Code::Unauthorized, "the request has no token; send the header Authorization: Bearer TOKEN")
        })?;
        // Clients behind a proxy share an address, so none is locked out. But all wait, or the wait would tell a guesser.
        let is_known = self.signed_in.borrow().as_ref().is_some_and(|last| last.token.is(token));
        if !is_known && self.shared.failed_sign_ins.borrow().has_too_many(self.origin, Instant::now()) {
            tokio::time::sleep(THROTTLE).await;
        }
        // They are read only now, since a reload during the wait may have taken the token away.
        let settings = &self.shared.settings();
        let mut last = self.signed_in.borrow_mut();
        last.take_if(|last| !last.token.is(token));
        if let Some(last) = last.as_ref().filter(|last| last.checked.as_ptr() == Arc::as_ptr(settings)) {
            return Ok(last.clone());
        }
        let same = last.take();
        let principal = Principal::of_token(token, &settings.config).ok_or_else(|| self.count_failure())?;
        let seat = match same {
            Some(same) => same.seat,
            None => Arc::new(self.shared.seats.take(&principal, settings.config.bounds.connections as usize)?),
        };
        self.shared.strangers.remove(self.session.id);
        let signed_in = SignedIn {
            token: Bearer(token.into()),
            seat,
            max_request: Allowance::at_most(&principal).request,
            is_admin: principal.may(Right::Admin),
            large_bodies: self.shared.large_bodies(&principal),
            checked: Arc::downgrade(settings),
        };
        Ok(last.insert(signed_in).clone())
    }

    fn count_failure(&self) -> Refusal {
        match self.shared.failed_sign_ins.borrow_mut().add(self.origin, Instant::now()) {
            None => Bearer::refusal().into(),
            Some(wait) => {
                let message = "no role has this token, and this address has sent too many wrong ones";
                Refusal::too_many(Problem::new(Code::Unauthorized, message), wait)
            }
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.shared.strangers.remove(self.session.id);
    }
}
