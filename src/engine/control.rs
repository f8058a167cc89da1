//! `pause`, `resume`, `probe` and `reload`: the requests that steer the daemon and not single jobs.

use std::sync::Arc;

use super::context::Context;
use super::journal::Pending;
use super::messages::{Effect, NewConfig, ReplyTo};
use crate::job::check_label;
use crate::problem::{Code, Problem};
use crate::protocol::{Happening, Line, Pausable, Reloaded};
use crate::store::{Query, Write};
use crate::text::{hint, shorten};

pub fn pause(cx: &mut Context, to: ReplyTo, what: &Pausable, paused: bool) -> Result<(), Problem> {
    let queue = what.queue.as_deref();
    let has_queue = match (what.tenant.as_deref(), queue) {
        (Some(tenant), _) => {
            check_label("tenant", tenant)?;
            if !paused && queue.is_some_and(|queue| cx.scheduler.has_queue(queue)) {
                check_not_paused_everywhere(cx, tenant)?;
            }
            cx.scheduler.pause_tenant(tenant, queue, paused)
        }
        (None, Some(queue)) => cx.scheduler.pause(queue, paused),
        (None, None) => return Err(Problem::new(Code::BadRequest, "give a queue, a tenant, or both")),
    };
    if !has_queue {
        return Err(cx.config.rules.unknown_queue(queue.unwrap_or_default()));
    }
    cx.reply_done(to);
    Ok(())
}

/// Resuming such a tenant in one queue would start none of its jobs.
fn check_not_paused_everywhere(cx: &Context, tenant: &str) -> Result<(), Problem> {
    if cx.scheduler.is_paused_everywhere(tenant) {
        let message = format!("tenant '{}' is paused in all queues; resume it with no queue", shorten(tenant, 64));
        return Err(Problem::new(Code::WrongState, message));
    }
    Ok(())
}

pub fn probe(cx: &mut Context, to: ReplyTo, target: &str) -> Result<(), Problem> {
    if !cx.scheduler.probe(target, cx.now) {
        let targets = cx.scheduler.status(cx.now).targets;
        let names = targets.iter().map(|target| target.name.as_str());
        let hint = if targets.is_empty() { "none is held".to_owned() } else { hint(target, names) };
        let message = format!("no job depends on target '{}'; {hint}", shorten(target, 64));
        return Err(Problem::new(Code::UnknownTarget, message));
    }
    cx.reply_done(to);
    Ok(())
}

/// Takes up a new config, whole or not at all.
pub fn on_reloaded(cx: &mut Context, loaded: Result<Box<NewConfig>, Problem>, askers: &[ReplyTo]) {
    let NewConfig { config, warnings } = match loaded.and_then(|new| cx.check_space().map(|()| *new)) {
        Ok(new) => new,
        Err(problem) => {
            for to in askers {
                cx.refuse(*to, problem.clone());
            }
            return cx.emit(Effect::Reloaded(Err(problem)));
        }
    };
    // A request may have defined a queue or a schedule while the files were being read.
    let config = config.with_added(cx.config.rules.added());
    for name in cx.scheduler.own_backoffs() {
        config.rules.catalog.inherit(&name, &cx.config.rules.catalog);
    }
    cx.scheduler.reload(Arc::clone(&config.rules), cx.now);
    cx.write(Write::Configure(Box::new(config.clone())));
    cx.emit(Effect::Reloaded(Ok(Box::new(config.clone()))));
    cx.config = config;
    cx.publish(Happening::Reloaded, None);
    let line = Line::reply(&Reloaded { warnings });
    for to in askers {
        cx.ask(Query::Barrier, Pending::Reply(*to, line.clone()));
    }
}
