//! The limits on the API's connections that have signed in. They are counted apart from the socket's.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

use crate::engine::{Principal, Right};
use crate::job::Owner;
use crate::problem::{LimitKind, Problem};

#[derive(Default)]
struct Taken {
    all: usize,
    /// By each role that is not an admin.
    by_role: HashMap<Owner, usize>,
}

#[derive(Clone, Default)]
pub struct Seats(Arc<Mutex<Taken>>);

/// One connection's place. It is free again once this is dropped.
pub struct Seat {
    seats: Seats,
    role: Option<Owner>,
}

impl Seats {
    fn lock(&self) -> MutexGuard<'_, Taken> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A role stands for a whole application, so it gets more than one user of the socket does.
    pub fn take(&self, who: &Principal, limit: usize) -> Result<Seat, Problem> {
        let full = |what: String| {
            Problem::past(LimitKind::Connections, format!("{what}; close some, or raise limits.connections"))
        };
        let role = (!who.may(Right::Admin)).then(|| who.account());
        let mut taken = self.lock();
        if taken.all >= limit {
            return Err(full(format!("the API is at its limit of {limit} connections")));
        }
        if let Some(role) = &role {
            let each = limit.div_ceil(2);
            let together = limit - limit / 8;
            if taken.by_role.get(role).is_some_and(|own| *own >= each)
                || taken.by_role.values().sum::<usize>() >= together
            {
                let limits = format!("{each} connections each, and {together} together");
                return Err(full(format!("roles that are not admins are limited to {limits}")));
            }
            *taken.by_role.entry(role.clone()).or_default() += 1;
        }
        taken.all += 1;
        Ok(Seat { seats: self.clone(), role })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = self.seats.lock();
        taken.all -= 1;
        if let Some(own) = self.role.as_ref().and_then(|role| taken.by_role.get_mut(role)) {
            *own -= 1;
        }
    }
}
