//! A command's file mode creation mask.

use std::fmt;
use std::str::FromStr;

use crate::text::{serde_as_text, shorten};

/// The permission bits that new files do not get. It is written in octal, as `"077"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Umask(u16);

impl Umask {
    /// The mask with these bits. Bits above `0o777` mean nothing to the kernel, and are dropped.
    pub fn from_bits(bits: u32) -> Self {
        Self((bits & 0o777) as u16)
    }

    /// The mask, as `umask(2)` takes it.
    pub fn bits(self) -> u32 {
        self.0.into()
    }
}

impl fmt::Display for Umask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:03o}", self.0)
    }
}

impl FromStr for Umask {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bits = u16::from_str_radix(text.trim(), 8).ok().filter(|bits| *bits <= 0o777);
        bits.map(Self).ok_or_else(|| format!("'{}' is not a umask; give it in octal, as \"077\"", shorten(text, 40)))
    }
}

serde_as_text!(Umask);
