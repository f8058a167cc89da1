//! Property tests of the timer, the backoffs and the parsers. Every run tries the same cases.
//!
//! To fuzz with them: `PROPTEST_CASES=100000 PROPTEST_RNG_SEED=$RANDOM cargo test --lib properties`.

mod documents;
mod jobs;
mod values;
mod waits;

use proptest::prelude::*;
use proptest::sample::{Index, select};

/// What tends to matter to a parser: separators, edges of ranges, and characters of several bytes.
#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    "", " ", "\n", "\r", "\0", "-", "+", ".", ",", ":", "/", "*", "=", "#", "@", "?", "&", "%", "\"", "'", "\\",
    "{", "}", "[", "]", "0", "1", "9", "60", "255", "256", "4294967295", "9223372036854775807", "1e308", "1e-320",
    "inf", "nan", "x", "L", "W", "M", "y", "ms", "é", "İ", "µ", "\u{feff}", "\u{1f980}",
];

/// One of `valid`, with up to three places overwritten.
fn mutated(valid: &'static [&'static str]) -> impl Strategy<Value = String> {
    let edit = (any::<Index>(), 0..3_usize, select(FRAGMENTS));
    (select(valid), prop::collection::vec(edit, 0..4)).prop_map(|(text, edits)| {
        let mut chars: Vec<char> = text.chars().collect();
        for (at, len, fragment) in edits {
            let at = at.index(chars.len() + 1);
            chars.splice(at..(at + len).min(chars.len()), fragment.chars());
        }
        chars.into_iter().collect()
    })
}
