//! Checks a policy's keys, and turns them into a [`Policy`].

use std::sync::Arc;

use super::output_pattern::OutputPattern;
use super::{List, Policy, PolicySpec, Rule, RuleSpec, Strategy, any};
use crate::backoff::{Backoff, BackoffBase, BackoffError, Builtin, Catalog};
use crate::outcome::{Outcome, Pattern};
use crate::problem::Problem;
use crate::time::Span;

const DEFAULT_FIRST_WAIT: Span = Span::from_secs(1);
const DEFAULT_CAP: Span = Span::from_secs(3600);
const MAX_RULES: usize = 64;

impl Policy {
    /// Reads no file: a custom backoff that `catalog` lacks fails at each call, with that reason.
    pub fn compile(spec: &PolicySpec, catalog: &Catalog) -> Result<Self, Problem> {
        Self::compile_lazily(spec, catalog).and_then(|policy| policy.check_patterns().map(|()| policy))
    }

    pub fn check_patterns(&self) -> Result<(), Problem> {
        for (i, rule) in self.rules.iter().enumerate() {
            if let Some(Err(error)) = rule.output.as_ref().map(OutputPattern::regex) {
                return Err(bad_regex("output", error).under(i).under("on"));
            }
        }
        Ok(())
    }

    /// As [`compile`](Self::compile), but each `output` pattern is compiled only when a failure is judged by it.
    pub fn compile_lazily(spec: &PolicySpec, catalog: &Catalog) -> Result<Self, Problem> {
        let sleeps = spec.sleep.as_ref().map(|list| list.0.as_slice());
        let first = match (sleeps, spec.initial_interval) {
            (Some(_), Some(_)) => {
                return Err(Problem::invalid("initial_interval", "give sleep or initial_interval, not both"));
            }
            (Some([]), None) => {
                return Err(Problem::invalid("sleep", "sleep is an empty list; give at least one wait"));
            }
            (Some([first, ..]), None) => *first,
            (None, interval) => interval.unwrap_or(DEFAULT_FIRST_WAIT),
        };
        let cap = spec.cap()?;
        let max_interval = cap.unwrap_or(DEFAULT_CAP.max(first));
        let name = spec.backoff.as_deref().or(sleeps.map(|_| Builtin::Fixed.as_str()));
        let strategy = match name {
            Some(name) => {
                let cap = if sleeps.is_some() { cap.unwrap_or(Span::FOREVER) } else { max_interval };
                Some(strategy(spec, name, first, cap, catalog)?)
            }
            None if spec.jrc.is_some() => return Err(no_jitter("the plain timer")),
            None if spec.args.is_some() => {
                return Err(Problem::invalid("args", "args has no effect without a backoff; name one"));
            }
            None => None,
        };
        let on = spec.on.as_deref().unwrap_or_default();
        if on.len() > MAX_RULES {
            return Err(Problem::invalid("on", format!("a policy is limited to {MAX_RULES} on rules")));
        }
        let rules = on.iter().enumerate().map(|(i, spec)| rule(spec).map_err(|problem| problem.under(i).under("on")));
        Ok(Self {
            // A broken backoff falls back to doubling, which would spin if it began at zero.
            initial_interval: if strategy.is_some() && first == Span::ZERO { DEFAULT_FIRST_WAIT } else { first },
            max_interval,
            initial_wait: spec.initial_wait.unwrap_or_default(),
            max_total_wait: spec.max_total_wait,
            max_attempts: spec.attempt_limit()?,
            strategy,
            stop_on: failures("stop_on", spec.stop_on.as_ref())?.unwrap_or_default(),
            retry_on: failures("retry_on", spec.retry_on.as_ref())?,
            rules: rules.collect::<Result<_, _>>()?,
        })
    }
}

/// A policy is asked only about failures, so a pattern for anything else would never match.
fn failures(key: &str, patterns: Option<&List<Pattern>>) -> Result<Option<Vec<Pattern>>, Problem> {
    let Some(List(patterns)) = patterns else { return Ok(None) };
    match [Outcome::Ok, Outcome::Cancelled].iter().find(|outcome| any(patterns, outcome)) {
        Some(outcome) => Err(Problem::invalid(
            key,
            format!("'{outcome}' has no effect in {key}, since it always ends the job; remove it"),
        )),
        None => Ok(Some(patterns.clone())),
    }
}

fn no_jitter(strategy: &str) -> Problem {
    let fix = "remove it, or set backoff to jitter, linearjitter, exponentialjitter or polynomialjitter";
    Problem::invalid("jrc", format!("jrc has no effect on {strategy}; {fix}"))
}

fn strategy(spec: &PolicySpec, name: &str, first: Span, cap: Span, catalog: &Catalog) -> Result<Strategy, Problem> {
    let args = spec.args.clone().unwrap_or_default();
    let jrc = spec.jrc.as_ref().and_then(|jrc| jrc.as_f64()).unwrap_or(0.0);
    if jrc < 0.0 {
        return Err(Problem::invalid("jrc", "jrc cannot be negative; 0.5 gives half to all of each wait"));
    }
    let rest = spec.sleep.iter().flat_map(|list| &list.0[1..]).map(|sleep| sleep.as_secs_f64());
    let mut sleep = first.as_secs_f64();
    let backoff: Arc<dyn Backoff> = match name.parse::<Builtin>() {
        Ok(builtin) => {
            check_builtin(spec, builtin)?;
            if spec.sleep.is_none() {
                sleep /= builtin.factor(1, &args);
            }
            Arc::new(builtin)
        }
        Err(_) => catalog.get(name).unwrap_or_else(|| Arc::new(missing)),
    };
    let base = BackoffBase::walking(sleep, rest).with_max_sleep(cap).with_jrc(jrc).with_args(args);
    Ok(Strategy { name: name.to_owned(), backoff, base })
}

fn missing(_: u32, _: &BackoffBase) -> Result<f64, BackoffError> {
    Err("it could not be loaded".into())
}

fn check_builtin(spec: &PolicySpec, builtin: Builtin) -> Result<(), Problem> {
    if spec.jrc.is_some() && !builtin.uses_jrc() {
        return Err(no_jitter(&format!("backoff '{builtin}'")));
    }
    if spec.sleep.as_ref().is_some_and(|list| list.0.len() > 1) && !builtin.walks_a_list() {
        return Err(Problem::invalid(
            "sleep",
            format!("backoff '{builtin}' takes one sleep; only fixed and jitter walk a list"),
        ));
    }
    for (key, value) in spec.args.iter().flatten() {
        let message = match builtin.arg() {
            None => format!("args.{key} has no effect on backoff '{builtin}', which takes no args"),
            Some((known, _)) if key != known => {
                format!("args.{key} has no effect on backoff '{builtin}'; did you mean '{known}'?")
            }
            Some(_) if value.as_f64().is_some_and(|number| number > 0.0) => continue,
            Some(_) => format!("args.{key} must be a number above 0"),
        };
        return Err(Problem::invalid(key, message).under("args"));
    }
    Ok(())
}

fn rule(spec: &RuleSpec) -> Result<Rule, Problem> {
    if spec.outcome.as_ref().map_or(spec.output.is_none(), |list| list.0.is_empty()) {
        return Err(Problem::invalid("outcome", "an on rule needs an outcome or an output to match"));
    }
    let stop = spec.stop.unwrap_or(false);
    if stop && (spec.sleep.is_some() || spec.count.is_some()) {
        return Err(Problem::invalid("stop", "sleep and count have no effect beside stop = true; remove one side"));
    }
    Ok(Rule {
        outcomes: failures("outcome", spec.outcome.as_ref())?,
        output: spec.output.clone().map(OutputPattern::new),
        stop,
        sleep: spec.sleep,
        count: spec.count.unwrap_or(true),
    })
}

pub fn bad_regex(key: &str, error: &regex::Error) -> Problem {
    // The error's last line has the cause. The lines before it only point at the position.
    let text = error.to_string();
    let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
    Problem::invalid(key, format!("{key} is not a regular expression: {cause}"))
}
