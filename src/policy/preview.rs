//! The schedule that a policy gives if every attempt fails at once.

use super::{Failure, Policy};
use crate::outcome::Outcome;
use crate::text::words;
use crate::time::{Instant, Span};

const WITHOUT_A_LIMIT: u32 = 20;
const MAX_STEPS: u32 = 100_000;

words! {
    pub enum GivesUp as "ending" {
        MaxAttempts = "max_attempts",
        MaxTotalWait = "max_total_wait",
        Never = "never",
    }
}

/// One attempt. Each pair is the least and the most.
pub struct Step {
    pub n: u32,
    pub wait: [Span; 2],
    /// The time since the timer's creation.
    pub at: [Span; 2],
    pub note: Option<String>,
}

pub struct Preview {
    pub steps: Vec<Step>,
    pub gives_up: GivesUp,
}

impl Preview {
    pub fn to_json(&self) -> serde_json::Value {
        let step = |step: &Step| serde_json::json!({"n": step.n, "wait_ms": step.wait.map(Span::as_millis), "at_ms": step.at.map(Span::as_millis)});
        serde_json::json!({"attempts": self.steps.iter().map(step).collect::<Vec<_>>(), "gives_up": self.gives_up})
    }
}

impl Policy {
    /// Lists `wanted` attempts, or as many as the policy allows.
    pub fn preview(&self, wanted: Option<u32>) -> Preview {
        let unlimited = self.max_attempts.is_none() && self.max_total_wait.is_none();
        let listed = wanted.unwrap_or(if unlimited { WITHOUT_A_LIMIT } else { MAX_STEPS }).min(MAX_STEPS);
        let mut steps = Vec::new();
        let mut gives_up = match (self.max_attempts, self.max_total_wait) {
            (Some(_), _) => GivesUp::MaxAttempts,
            (None, Some(_)) => GivesUp::MaxTotalWait,
            (None, None) => GivesUp::Never,
        };
        // With both limits, only the whole schedule shows which comes first.
        let walked = if self.max_attempts.is_some() && self.max_total_wait.is_some() { MAX_STEPS } else { listed };
        let mut step = Step { n: 1, wait: [self.initial_wait; 2], at: [self.initial_wait; 2], note: None };
        while step.n <= walked.min(self.max_attempts.unwrap_or(u32::MAX)) {
            if self.max_total_wait.is_some_and(|horizon| step.at[0] >= horizon) {
                gives_up = GivesUp::MaxTotalWait;
                break;
            }
            let next = self.step_after(&step);
            steps.push(std::mem::replace(&mut step, next));
        }
        // If the shortest waits are zero they never reach the horizon, so the longest waits decide the length.
        if let (None, None, Some(horizon)) = (wanted, self.max_attempts, self.max_total_wait)
            && steps.len() == MAX_STEPS as usize
        {
            steps.truncate(steps.partition_point(|step| step.at[1] < horizon).max(WITHOUT_A_LIMIT as usize));
        }
        steps.truncate(listed as usize);
        Preview { steps, gives_up }
    }

    /// The rest of a job's schedule. Its next attempt follows `spent` others and a wait of
    /// `previous`, and comes `elapsed` after its timer's creation.
    pub fn rest(&self, spent: u32, previous: Span, elapsed: Span) -> impl Iterator<Item = Step> {
        let next = Step { n: spent.saturating_add(1), wait: [previous; 2], at: [elapsed; 2], note: None };
        let limit = self.max_attempts.unwrap_or(u32::MAX);
        std::iter::successors(Some(next), move |step| (step.n < limit).then(|| self.step_after(step)))
    }

    fn step_after(&self, step: &Step) -> Step {
        let [(short, note), (long, other_note)] = [0, 1].map(|side| {
            let now = Instant::ZERO + step.at[side];
            let (at, note) = self.next_try(&Failure {
                outcome: &Outcome::Exit(1),
                output: &[],
                spent: step.n - 1,
                born: Instant::ZERO,
                started: now,
                ended: now,
                previous: if step.n == 1 { Span::ZERO } else { step.wait[side] },
                jitter_sample: side as f64,
                retry_after: None,
                count: true,
            });
            (at - now, note)
        });
        let wait = [short.min(long), short.max(long)];
        // Times are capped well below saturation, where a wait would be measured as zero.
        let at = [0, 1].map(|side| (step.at[side] + wait[side]).min(Span::LONGEST.times(1000)));
        Step { n: step.n + 1, wait, at, note: note.or(other_note) }
    }
}
