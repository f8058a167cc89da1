//! Refuses the parts of a new job that could have no effect. A job that is stored or imported is not
//! held to this, since it was accepted once and can still run.

use crate::job::{HttpSpec, JobSpec, Kind};
use crate::outcome::{Class, Pattern};
use crate::policy::{List, PolicySpec};
use crate::problem::Problem;

pub fn check(job: &JobSpec) -> Result<(), Problem> {
    if let Some(http) = &job.http {
        check_headers(http).map_err(|problem| problem.under("http"))?;
    }
    if let Some(keys) = &job.retry {
        check_outcomes(keys, job.kind()).map_err(|problem| problem.under("retry"))?;
    }
    Ok(())
}

fn check_headers(http: &HttpSpec) -> Result<(), Problem> {
    let signed = ["webhook-signature", "webhook-timestamp"].into_iter().find(|name| http.header(name).is_some());
    if let Some(name) = signed.filter(|_| http.sign.is_some()) {
        return Err(Problem::invalid(
            "headers",
            format!("header '{name}' has no effect, since sign sets it; remove one"),
        ));
    }
    if http.has_login() && http.header("authorization").is_some() {
        return Err(Problem::invalid("url", "the URL's user has no effect beside an Authorization header; remove one"));
    }
    Ok(())
}

/// A named policy may serve every kind of job, but a job's own keys serve only that job. A list
/// passes if any of its patterns can match, so that one list can be given to commands and calls.
fn check_outcomes(keys: &PolicySpec, kind: Kind) -> Result<(), Problem> {
    let (noun, impossible, example) = match kind {
        Kind::Command => {
            ("a command", &[Class::Http, Class::Connect, Class::Tls, Class::Blocked, Class::Error][..], "exit:75")
        }
        Kind::Http => ("a call", &[Class::Exit, Class::Signal, Class::Spawn, Class::Error][..], "http:503"),
        // A worker may report any outcome.
        Kind::Task => return Ok(()),
    };
    let rules = keys.on.iter().flatten().map(|rule| ("on", &rule.outcome));
    for (key, patterns) in [("stop_on", &keys.stop_on), ("retry_on", &keys.retry_on)].into_iter().chain(rules) {
        let Some(List(patterns)) = patterns else { continue };
        let never_matches = |pattern: &Pattern| impossible.contains(&pattern.class());
        if let Some(first) = patterns.first().filter(|_| patterns.iter().all(never_matches)) {
            let message = format!(
                "'{first}' has no effect in {key}, since {noun} never ends so; name an outcome such as {example}"
            );
            return Err(Problem::invalid(key, message));
        }
    }
    Ok(())
}
