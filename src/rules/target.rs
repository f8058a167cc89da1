//! A target's settings.

use super::{Limits, Rate, Slots};
use crate::job::HttpSpec;
use crate::policy::keys;
use crate::problem::{Code, Problem};
use crate::time::Span;

const MAX_OUTAGE: Span = Span::from_secs(3 * 86_400);

keys! {
    pub struct TargetSpec {
        pub concurrency: u32,
        pub rate: Rate,
        pub max_outage: Span,
        pub gate: bool,
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Target {
    pub limits: Limits,
    pub max_outage: Span,
    pub gate: bool,
}

impl Target {
    /// `base` is `[target.default]`, which gives whatever `own` leaves out.
    pub(super) fn new(own: &TargetSpec, base: &TargetSpec, slots: Slots) -> Result<Self, Problem> {
        if own.gate == Some(false) && own.max_outage.is_some() {
            return Err(Problem::invalid("max_outage", "max_outage has no effect with gate = false; remove one"));
        }
        if own.max_outage == Some(Span::ZERO) {
            return Err(Problem::invalid(
                "max_outage",
                "a max_outage of 0 would expire every held job at once; give more",
            ));
        }
        let spec = own.clone().or(base.clone());
        let concurrency = spec.concurrency.unwrap_or((slots.http / 2).max(1));
        Ok(Self {
            limits: Limits { concurrency: Some(concurrency), rate: spec.rate }.check()?,
            max_outage: spec.max_outage.unwrap_or(MAX_OUTAGE),
            gate: spec.gate.unwrap_or(true),
        })
    }
}

/// A URL is never a call's target, so a section named by one would have no effect.
pub(super) fn check_name(name: &str) -> Result<(), Problem> {
    match name
        .starts_with("http")
        .then(|| HttpSpec { url: name.to_owned(), ..HttpSpec::default() }.authority())
        .flatten()
    {
        Some(authority) if name.contains("://") => {
            Err(Problem::new(Code::Invalid, format!("a call's target is its host:port; write \"{authority}\"")))
        }
        _ => Ok(()),
    }
}
