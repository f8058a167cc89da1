//! The one limit on how deeply a job's JSON may nest.
//!
//! Common parsers stop at 128 levels. A value is wrapped in a few more on its way through replies,
//! exports and messages between nodes, so the limit leaves room for those.

use super::JobSpec;
use super::meta::check_meta;
use crate::policy::check_pattern_size;
use crate::problem::{MAX_NESTING, Problem};

/// The most arrays and objects that are open at once in `json`, which must be valid.
fn depth(json: &str) -> usize {
    let mut open = 0_usize;
    let mut deepest = 0;
    let mut in_string = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b'[' | b'{' if !in_string => open += 1,
            b']' | b'}' if !in_string => open = open.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(open);
    }
    deepest
}

pub fn check_nesting(key: &str, json: &str) -> Result<(), Problem> {
    if json.len() > 2 * MAX_NESTING && depth(json) > MAX_NESTING {
        return Err(Problem::limit(key, format!("{key} is limited to {MAX_NESTING} levels of nesting")));
    }
    Ok(())
}

impl JobSpec {
    /// Checks the limits that only new jobs are held to, since a stored job must load whatever it holds.
    pub(crate) fn check_new(&self) -> Result<(), Problem> {
        if let Some(task) = &self.task {
            check_nesting("task", task.as_str())?;
        }
        self.meta.as_ref().map_or(Ok(()), check_meta)?;
        for pattern in self.retry.iter().flat_map(|retry| &retry.on).flatten().filter_map(|rule| rule.output.as_ref()) {
            check_pattern_size(pattern).map_err(|problem| problem.under("retry"))?;
        }
        if let Some(args) = self.retry.as_ref().and_then(|retry| retry.args.as_ref()) {
            let args = serde_json::to_string(args).unwrap_or_default();
            check_nesting("args", &args).map_err(|problem| problem.under("retry"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_in_strings_do_not_count() {
        assert_eq!(depth(r#"[1e999,{"a\"[[":["]]\\"]},[]]"#), 3);
        assert_eq!(depth("1"), 0);
    }
}
