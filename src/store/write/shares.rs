//! Keeps one target's error replies from pushing all other output out of the store.

use std::collections::HashMap;

/// A target's error replies are entitled to this fraction of the room.
const SHARE: u64 = 8;
const MAX_TARGETS: usize = 10_000;

/// The counts start again once enough has been admitted to fill the store, and at a restart.
#[derive(Default)]
pub struct Shares {
    admitted: u64,
    by_target: HashMap<String, u64>,
}

impl Shares {
    /// Counts an output, and returns `false` if it is an error reply of a target that has had its share.
    pub fn admit(&mut self, erring_target: Option<&str>, bytes: u64, limit: u64) -> bool {
        if self.admitted > limit || self.by_target.len() > MAX_TARGETS {
            *self = Self::default();
        }
        if let Some(target) = erring_target {
            let used = self.by_target.entry(target.to_owned()).or_default();
            if *used > limit / SHARE {
                return false;
            }
            *used += bytes;
        }
        self.admitted += bytes;
        true
    }
}
