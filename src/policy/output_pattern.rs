//! The regular expression of a rule's `output`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use regex::bytes::{Regex, RegexBuilder};

use crate::problem::Problem;

const KEPT_REGEXES: usize = 256;
/// A regular expression takes hundreds of times its size to compile.
const MAX_PATTERN: usize = 16 << 10;

pub fn check_pattern_size(text: &str) -> Result<(), Problem> {
    if text.len() > MAX_PATTERN {
        return Err(Problem::too_large("on", "the output of an on rule is limited to 16 KiB"));
    }
    Ok(())
}

/// Compiling takes hundreds of times as long as the rest of a policy, so it is left until the pattern is needed.
pub struct OutputPattern {
    text: String,
    compiled: OnceLock<Result<Arc<Regex>, regex::Error>>,
}

impl OutputPattern {
    pub fn new(text: String) -> Self {
        Self { text, compiled: OnceLock::new() }
    }

    pub fn regex(&self) -> Result<&Regex, &regex::Error> {
        self.compiled.get_or_init(|| compile(&self.text)).as_deref()
    }
}

/// Many jobs bring the same pattern, so the latest ones are kept.
fn compile(text: &str) -> Result<Arc<Regex>, regex::Error> {
    static KEPT: Mutex<BTreeMap<String, Arc<Regex>>> = Mutex::new(BTreeMap::new());
    let kept = || KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(regex) = kept().get(text) {
        return Ok(Arc::clone(regex));
    }
    let regex = Arc::new(RegexBuilder::new(text).multi_line(true).size_limit(1 << 20).build()?);
    let mut kept = kept();
    if kept.len() >= KEPT_REGEXES {
        kept.clear();
    }
    kept.insert(text.to_owned(), Arc::clone(&regex));
    Ok(regex)
}
