//! Remembers recent submits, so that one that is sent again queues nothing new.

use std::collections::{BTreeMap, VecDeque};

use crate::job::{JobId, KeyHash};
use crate::store::Token;
use crate::time::{Instant, Span};

pub const LIFE: Span = Span::from_secs(600);
pub const MAX_TOKENS: usize = 4_000_000;

#[derive(Default)]
pub struct Tokens {
    all: BTreeMap<KeyHash, Token>,
    /// Oldest first.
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

    pub fn get(&mut self, key: KeyHash, now: Instant) -> Option<&Token> {
        while let Some((_, old)) = self.ends.pop_front_if(|(until, _)| *until <= now) {
            self.all.remove(&old);
        }
        self.all.get(&key)
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn add(&mut self, until: Instant, token: Token) {
        self.ends.push_back((until, token.key));
        self.all.insert(token.key, token);
    }
}

impl Token {
    pub fn new(key: KeyHash, jobs: KeyHash, ids: impl Iterator<Item = JobId>) -> Self {
        let mut runs: Vec<(JobId, u32)> = Vec::with_capacity(1);
        for id in ids {
            match runs.last_mut() {
                Some((first, len)) if first.0 + u64::from(*len) == id.0 => *len += 1,
                _ => runs.push((id, 1)),
            }
        }
        Self { key, jobs, ids: runs }
    }

    pub fn ids(&self) -> Vec<JobId> {
        self.ids.iter().flat_map(|(first, len)| (first.0..).take(*len as usize).map(JobId)).collect()
    }
}
