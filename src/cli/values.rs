//! The values of flags that can be repeated.

use std::collections::BTreeMap;

use super::{Failure, Result};
use crate::policy::List;
use crate::text::shorten;

pub fn list<T>(items: Vec<T>) -> Option<List<T>> {
    (!items.is_empty()).then_some(List(items))
}

pub fn pair<'a>(flag: &str, text: &'a str, between: char) -> Result<(&'a str, &'a str)> {
    text.split_once(between)
        .ok_or_else(|| Failure::usage(format!("each value of {flag} needs a name, then '{between}', then its value")))
}

/// Refuses a second, different value for a key, since only one of them could have an effect.
pub fn insert_once<V: PartialEq>(flag: &str, map: &mut BTreeMap<String, V>, key: &str, value: V) -> Result {
    if map.get(key).is_some_and(|first| *first != value) {
        return Err(Failure::usage(format!(
            "{flag} gives '{}' twice, with different values; keep one",
            shorten(key, 64)
        )));
    }
    map.insert(key.to_owned(), value);
    Ok(())
}
