//! `pause`, `resume`, `probe` and `reload`: the requests that steer the daemon and not single jobs.

use std::sync::Arc;

use super::context::Context;
use super::journal::Pending;
use super::messages::{Effect, NewConfig, ReplyTo};
use crate::problem::{Code, Problem};
use crate::protocol::{Done, Happening, Line, Reloaded};
use crate::store::{Query, Write};
use crate::text::{hint, shorten};

pub fn pause(cx: &mut Context, to: ReplyTo, queue: &str, paused: bool) -> Result<(), Problem> {
    if !cx.scheduler.pause(queue, paused) {
        return Err(cx.config.rules.unknown_queue(queue));
    }
    cx.reply(to, Done {});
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
    cx.reply(to, Done {});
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
    for name in cx.scheduler.own_backoffs() {
        config.rules.catalog.inherit(&name, &cx.config.rules.catalog);
    }
    cx.scheduler.reload(Arc::clone(&config.rules), cx.now);
    cx.write(Write::Configure(Box::new(config.clone())));
    cx.emit(Effect::Reloaded(Ok(Box::new(config.clone()))));
    cx.config = config;
    cx.publish(Happening::Reloaded);
    let line = Line::reply(&Reloaded { warnings });
    for to in askers {
        cx.ask(Query::Barrier, Pending::Reply(*to, line.clone()));
    }
}
