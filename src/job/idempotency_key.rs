//! The key that all attempts of a call carry.

use std::fmt;
use std::str::FromStr;

use uuid::Uuid;

use crate::text::serde_as_text;

/// A receiver compares its text, so a key keeps the form in which it was first sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IdempotencyKey {
    Uuid(Uuid),
    /// 32 digits with no hyphens, as 0.1.0 made them.
    Hex(Uuid),
}

impl IdempotencyKey {
    pub fn random() -> Self {
        Self::Uuid(uuid::Builder::from_random_bytes(rand::random()).into_uuid())
    }
}

impl fmt::Display for IdempotencyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uuid(bits) => bits.hyphenated().fmt(f),
            Self::Hex(bits) => bits.simple().fmt(f),
        }
    }
}

impl FromStr for IdempotencyKey {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Uuid::try_parse(text).map(if text.contains('-') { Self::Uuid } else { Self::Hex })
    }
}

serde_as_text!(IdempotencyKey);
