//! Selects jobs by their fields and their state.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::spec::MAX_LABEL;
use super::{JobId, JobSpec, State};
use crate::outcome::{Outcome, Pattern};
use crate::policy::{Cause, List, keys};
use crate::problem::{Code, Problem};
use crate::small_value::SmallValue;
use crate::text::matches_pattern;
use crate::time::{Span, Timestamp};

/// A point in the past.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Since {
    /// So long before the request.
    Ago(Span),
    /// This time.
    At(Timestamp),
}

impl Since {
    pub(crate) fn at(self, now: Timestamp) -> Timestamp {
        match self {
            Self::Ago(span) => now - span,
            Self::At(time) => time,
        }
    }
}

impl<'de> Deserialize<'de> for Since {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = SmallValue::deserialize(from)?.0;
        let since = Timestamp::deserialize(&value).map(Self::At).or_else(|_| Span::deserialize(&value).map(Self::Ago));
        since.map_err(|_| de::Error::custom("expected a duration such as \"2h\", or a time in RFC 3339"))
    }
}

/// What is done to all the jobs that a filter or a list of ids picks out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Cancel,
    Retry,
    Remove,
    Update,
}

impl Action {
    pub fn changes(self, state: State) -> bool {
        match self {
            Self::Cancel => !state.is_final(),
            Self::Retry | Self::Update => state != State::Running,
            Self::Remove => state.is_final(),
        }
    }
}

keys! {
    /// A job matches if it meets every key that is set.
    #[derive(JsonSchema)]
    pub struct Filter {
        /// Any of these states.
        pub state: List<State>,
        /// This queue.
        pub queue: String,
        /// This name, in which `*` stands for any text.
        pub name: String,
        /// This target. Beside `cause` or `outcome`, an empty one stands for none.
        pub target: String,
        /// A last outcome that one of these matches. Beside `cause`, an empty list stands for none.
        #[serde(default, deserialize_with = "limited_outcomes")]
        pub outcome: List<Pattern>,
        /// Final with this cause.
        pub cause: Cause,
        /// Submitted or ended since then.
        pub since: Since,
        /// Ended before then or, if unfinished, submitted before then.
        pub until: Since,
        /// Exactly this tenant.
        pub tenant: String,
        /// Exactly this `unique` key.
        pub unique: String,
        /// The runs of this schedule.
        pub schedule: String,
        /// Failed, expired, or unfinished after a failed attempt. With `false`, none of those.
        pub failing: bool,
        /// This text is its id, or in any letter case is part of its name, its `unique` key or its tenant.
        pub search: String,
        /// Any of these ids.
        #[serde(default, deserialize_with = "limited_ids")]
        pub ids: Vec<JobId>,
    }
}

/// The target of the calls to `name`, if that reads as `host:port`.
pub fn as_host(name: &str) -> Option<String> {
    let (_, port) = name.rsplit_once(':')?;
    port.parse::<u16>().is_ok().then(|| name.to_ascii_lowercase())
}

/// The most ids that one request may name.
pub const MAX_IDS: usize = 100_000;

fn limited_ids<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Vec<JobId>>, D::Error> {
    match <Option<Vec<JobId>> as serde::Deserialize>::deserialize(from)? {
        Some(ids) if ids.len() > MAX_IDS => {
            Err(serde::de::Error::custom(format!("a filter is limited to {MAX_IDS} ids")))
        }
        ids => Ok(ids),
    }
}

/// Each is compared with every job.
const MAX_OUTCOMES: usize = 1000;

fn limited_outcomes<'de, D: Deserializer<'de>>(from: D) -> Result<Option<List<Pattern>>, D::Error> {
    match Option::deserialize(from)? {
        Some(List(patterns)) if patterns.len() > MAX_OUTCOMES => {
            Err(de::Error::custom(format!("a filter is limited to {MAX_OUTCOMES} outcomes")))
        }
        patterns => Ok(patterns),
    }
}

impl Filter {
    pub(crate) fn is_empty(&self) -> bool {
        self.given().next().is_none()
    }

    pub(crate) fn states(&self) -> &[State] {
        const FAILING: &[State] = &[State::Waiting, State::Running, State::Failed, State::Expired];
        self.state.as_ref().map_or(if self.failing == Some(true) { FAILING } else { State::ALL }, |states| &states.0)
    }

    /// Narrows it to the states that the action can change.
    pub(crate) fn narrowed(mut self, action: Action) -> Result<Self, Problem> {
        let states: Vec<_> = match (action, &self.state) {
            (Action::Retry, None) if self.failing != Some(true) => State::GIVEN_UP.to_vec(),
            _ => self.states().iter().copied().filter(|state| action.changes(*state)).collect(),
        };
        if states.is_empty() {
            let fix = match action {
                Action::Cancel => "only waiting and running jobs can be cancelled",
                Action::Retry => "a running job cannot be retried",
                Action::Update => "a running job cannot be changed",
                Action::Remove => "only final jobs can be removed; cancel them first",
            };
            return Err(Problem::new(Code::WrongState, fix));
        }
        self.state = Some(List(states));
        Ok(self)
    }

    /// An empty target alone matches nothing, since it is most likely a script's unset variable. Names are compared
    /// exactly, except that a call's host matches in any letter case.
    pub(crate) fn takes_target(&self, target: Option<&str>, is_call: bool) -> bool {
        match (&self.target, target) {
            (None, _) => true,
            (Some(wanted), Some(target)) => {
                target == wanted || (is_call && as_host(wanted).is_some_and(|host| host == target))
            }
            (Some(wanted), None) => wanted.is_empty() && (self.cause.is_some() || self.outcome.is_some()),
        }
    }

    /// Whether a job meets the keys that depend on its definition alone.
    pub(crate) fn takes_labels(&self, job: &JobSpec) -> bool {
        let labels = [(&self.tenant, &job.tenant), (&self.unique, &job.unique), (&self.schedule, &job.schedule)];
        self.queue.as_deref().is_none_or(|queue| queue == job.queue.as_deref().unwrap_or(super::DEFAULT))
            && self.takes_name(job.name.as_deref())
            && self.takes_target(job.effective_target().as_deref(), job.http.is_some())
            && labels.iter().all(|(wanted, own)| wanted.is_none() || wanted == own)
    }

    /// `labels` are a job's name, `unique` key and tenant. An empty text matches nothing, as an empty target does.
    pub(crate) fn takes_search(&self, id: JobId, labels: [&Option<String>; 3]) -> bool {
        self.search.as_ref().is_none_or(|text| {
            // No label is longer, and the text is gone through for each job.
            if text.len() > MAX_LABEL {
                return false;
            }
            let part = text.to_lowercase();
            let has_part = |label: &String| !part.is_empty() && label.to_lowercase().contains(&part);
            text.strip_prefix('#').unwrap_or(text).parse() == Ok(id.0) || labels.into_iter().flatten().any(has_part)
        })
    }

    pub(crate) fn takes_outcome(&self, last: Option<&Outcome>) -> bool {
        match (&self.outcome, last) {
            (None, _) => true,
            (Some(patterns), Some(last)) => patterns.0.iter().any(|pattern| pattern.matches(last)),
            (Some(patterns), None) => patterns.0.is_empty() && self.cause.is_some(),
        }
    }

    pub(crate) fn takes_failing(&self, state: State, last: Option<&Outcome>) -> bool {
        let is_failing = state.is_given_up() || (!state.is_final() && last.is_some_and(Outcome::is_failure));
        self.failing.is_none_or(|wanted| wanted == is_failing)
    }

    pub(crate) fn takes_name(&self, name: Option<&str>) -> bool {
        self.name.as_ref().is_none_or(|pattern| name.is_some_and(|name| matches_pattern(pattern, name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_values_stand_for_none_only_beside_a_cause() {
        let bare = Filter { target: Some(String::new()), ..Filter::default() };
        assert!(!bare.takes_target(None, false));
        let bare = Filter { outcome: Some(List(Vec::new())), ..bare };
        assert!(!bare.takes_outcome(None));
        let group = Filter { cause: Some(Cause::After), ..bare };
        assert!(group.takes_target(None, false) && group.takes_outcome(None));
        assert!(!group.takes_target(Some("db"), false) && !group.takes_outcome(Some(&Outcome::Tls)));
    }

    #[test]
    fn a_name_is_matched_whole_but_for_stars() {
        let cases = [
            ("ab", "ab", true),
            ("ab", "abc", false),
            ("a*", "abc", true),
            ("*b*", "abc", true),
            ("a*a", "a", false),
            ("a*c*e", "abcde", true),
        ];
        for (pattern, name, matches) in cases {
            let filter = Filter { name: Some(pattern.to_owned()), ..Filter::default() };
            assert_eq!(filter.takes_name(Some(name)), matches, "{pattern} {name}");
            assert!(!filter.takes_name(None));
        }
    }
}
