//! How much of the daemon's memory a client may take.

use foldhash::HashMap;

use crate::engine::{Principal, Right};
use crate::job::Owner;
use crate::problem::{LimitKind, Problem};
use crate::protocol::MAX_LINE;

/// Reading from a client pauses while it has this much in replies that it has not taken.
const ALLOWANCE: usize = 8 << 20;
/// The same, and the longest request, for unprivileged users and for all once the daemon holds [`TOTAL`].
pub const SMALL: usize = 256 << 10;
pub const TOTAL: usize = 96 << 20;

#[derive(Clone, Copy)]
pub struct Allowance {
    /// The bytes of replies that it has not taken.
    pub unread: usize,
    /// The bytes of one request.
    pub request: usize,
}

impl Allowance {
    const FULL: Self = Self { unread: ALLOWANCE, request: MAX_LINE };
    const REDUCED: Self = Self { unread: SMALL, request: SMALL };

    /// While memory is not short.
    pub fn at_most(principal: &Principal) -> Self {
        if principal.may(Right::ManageOwn) { Self::FULL } else { Self::REDUCED }
    }
}

/// What the connections hold: all together, and those of each account that is no admin's.
#[derive(Default)]
pub struct Memory {
    pub total: usize,
    by_account: HashMap<Owner, usize>,
}

impl Memory {
    pub fn recount(&mut self, account: Option<&Owner>, old: usize, new: usize) {
        self.total = self.total + new - old;
        if let Some(account) = account.filter(|_| old != new) {
            let held = self.by_account.entry(account.clone()).or_default();
            *held = *held + new - old;
        }
    }

    /// A role gets a quarter of the memory, and all roles leave admins the last quarter.
    pub fn allowance(&self, principal: &Principal, account: Option<&Owner>) -> Allowance {
        let has_room = match account {
            None => self.total < TOTAL,
            Some(own) => self.total < TOTAL / 4 * 3 && self.by_account.get(own).is_none_or(|held| *held < TOTAL / 4),
        };
        if has_room { Allowance::at_most(principal) } else { Allowance::REDUCED }
    }
}

pub fn too_long(what: &str, most: usize) -> Problem {
    if most == MAX_LINE {
        return Problem::past(
            LimitKind::Size,
            format!("{what} is limited to 8 MiB; send fewer jobs at a time, such as 1,000"),
        );
    }
    let whose = "for users who have no role, and while many large ones are under way";
    Problem::past(LimitKind::Capacity, format!("{what} is limited to {} KiB {whose}", most >> 10))
}
