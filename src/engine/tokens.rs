//! Remembers recent submits, so that one that is sent again queues nothing new.

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};

use crate::job::{JobId, KeyHash, State};
use crate::problem::{LimitKind, Problem};
use crate::protocol::Receipt;
use crate::store::Token;
use crate::time::{Instant, Span};

pub const LIFE: Span = Span::from_secs(600);
const MAX_TOKENS: usize = 4_000_000;

#[derive(Default)]
pub struct Tokens {
    /// The latest submit under each token, with its end.
    all: BTreeMap<KeyHash, (Instant, Token)>,
    /// Each token once, with when to look at it again. One that has been used since then goes to the back, so it may
    /// be forgotten up to a [`LIFE`] late.
    ends: VecDeque<(Instant, KeyHash)>,
}

impl Tokens {
    /// `stored` has the oldest first, each with its end.
    pub fn new(stored: Vec<(Instant, Token)>) -> Self {
        let mut tokens = Self::default();
        for (until, token) in stored {
            tokens.add(until, token);
        }
        tokens
    }

    /// The earlier submit that this one repeats, if it is not a new one. The ids of `submit` do not matter.
    pub fn original(&mut self, submit: &Token, is_admin: bool, now: Instant) -> Result<Option<&Token>, Problem> {
        self.forget_ended(now);
        let Some((_, last)) = self.all.get(&submit.key).filter(|(until, _)| now < *until) else {
            let most = if is_admin { MAX_TOKENS } else { MAX_TOKENS / 2 };
            if self.all.len() >= most {
                let message = format!("tokens are limited to {most} in 10 minutes; use fewer, each with a sequence");
                return Err(Problem::past(LimitKind::Capacity, message).under("token"));
            }
            return Ok(None);
        };
        match submit.sequence.cmp(&last.sequence) {
            Ordering::Greater => Ok(None),
            Ordering::Equal if submit.jobs == last.jobs => Ok(Some(last)),
            Ordering::Equal => {
                let message = "this token was used for other jobs in the last 10 minutes; give a new submit its own token \
                    or a higher sequence, and send a repeated one exactly as it was";
                Err(Problem::invalid("token", message))
            }
            Ordering::Less => {
                let message = format!(
                    "this token has gone on to sequence {}, so whether this submit was queued is no longer known; \
                    raise a token's sequence only once its last submit is answered",
                    last.sequence
                );
                Err(Problem::invalid("sequence", message))
            }
        }
    }

    fn forget_ended(&mut self, now: Instant) {
        while let Some((_, old)) = self.ends.pop_front_if(|(until, _)| *until <= now) {
            match self.all.get(&old) {
                Some((until, _)) if now < *until => self.ends.push_back((*until, old)),
                _ => _ = self.all.remove(&old),
            }
        }
    }

    pub fn add(&mut self, until: Instant, token: Token) {
        let key = token.key;
        if self.all.insert(key, (until, token)).is_none() {
            self.ends.push_back((until, key));
        }
    }
}

impl Token {
    pub fn with_ids(self, ids: impl Iterator<Item = JobId>) -> Self {
        let mut runs: Vec<(JobId, u32)> = Vec::with_capacity(1);
        for id in ids {
            match runs.last_mut() {
                Some((first, len)) if first.0 + u64::from(*len) == id.0 => *len += 1,
                _ => runs.push((id, 1)),
            }
        }
        Self { ids: runs, ..self }
    }

    pub fn ids(&self) -> Vec<JobId> {
        self.ids.iter().flat_map(|(first, len)| (first.0..).take(*len as usize).map(JobId)).collect()
    }

    /// The reply to a resend.
    pub fn receipts(&self, state: impl Fn(JobId) -> Option<State>) -> Vec<Receipt> {
        // The new jobs of a submit have consecutive ids.
        let mut next_new = self.first_new;
        let receipt = |id: JobId| {
            let duplicate = next_new != Some(id);
            if !duplicate {
                next_new = Some(JobId(id.0 + 1));
            }
            Receipt { id, duplicate, replaced: false, state: state(id) }
        };
        self.ids().into_iter().map(receipt).collect()
    }
}
