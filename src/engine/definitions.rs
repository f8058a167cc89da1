//! The requests that define queues and schedules while the daemon runs.

use std::sync::Arc;

use super::context::Context;
use super::messages::{Background, ReplyTo};
use super::nodes::Nodes;
use super::reads;
use crate::problem::Problem;
use crate::protocol::{PutQueue, PutSchedule};
use crate::rules::{Definition, Rules, Schedule};
use crate::store::Write;
use crate::time::Span;

/// A temporary queue with no work stays this long, so that a `retry` of its failures still has its limits.
const TEMPORARY_FOR: Span = Span::from_secs(7 * 86_400);
/// Beyond this many, the oldest go sooner, once their submit has had time to come.
const MANY_TEMPORARY: usize = 100;
const TIME_TO_SUBMIT: Span = Span::from_secs(600);

/// Changes the rules whole or not at all. `edit` returns each definition that it has changed.
fn change(
    cx: &mut Context,
    to: ReplyTo,
    edit: impl FnOnce(&mut Rules, &Context) -> Result<Vec<Definition>, Problem>,
) -> Result<(), Problem> {
    cx.check_space()?;
    let mut rules = Rules::clone(&cx.config.rules);
    let changed = edit(&mut rules, cx)?;
    cx.config.rules = Arc::new(rules);
    for definition in changed {
        cx.scheduler.reload_one(Arc::clone(&cx.config.rules), &definition, cx.now);
        cx.write(Write::Define(definition));
    }
    cx.reply_done(to);
    Ok(())
}

/// Returns their names.
fn drop_idle_temporary_queues(rules: &mut Rules, cx: &Context) -> Vec<String> {
    let added = Arc::clone(rules.added());
    let temporary = added.queue.iter().filter_map(|(name, queue)| Some((cx.wall() - queue.temporary_since?, name)));
    let mut idle: Vec<_> = temporary.filter(|(_, name)| cx.scheduler.unfinished_in(name) == 0).collect();
    idle.sort_unstable();
    let mut dropped = Vec::new();
    for (newer, (age, name)) in idle.into_iter().enumerate() {
        let is_old = age >= if newer < MANY_TEMPORARY { TEMPORARY_FOR } else { TIME_TO_SUBMIT };
        // One that a schedule uses is refused, and so stays.
        if is_old && rules.delete_queue(name, false).is_ok() {
            dropped.push(name.clone());
        }
    }
    dropped
}

pub fn put_queue(cx: &mut Context, to: ReplyTo, PutQueue { queue, temporary, keys }: PutQueue) -> Result<(), Problem> {
    change(cx, to, |rules, cx| {
        let temporary_since = (temporary == Some(true)).then(|| cx.wall());
        // The search goes through all queues, so it is left to the requests that make such queues or need their room.
        let makes_room = temporary_since.is_some() || rules.added().has_most_queues();
        let dropped = if makes_room { drop_idle_temporary_queues(rules, cx) } else { Vec::new() };
        rules.put_queue(&queue, keys, temporary_since)?;
        Ok(dropped.iter().chain([&queue]).map(|name| rules.known().of_queue(name)).collect())
    })
}

pub fn delete_queue(cx: &mut Context, to: ReplyTo, name: &str) -> Result<(), Problem> {
    change(cx, to, |rules, cx| {
        rules.delete_queue(name, cx.scheduler.unfinished_in(name) > 0)?;
        Ok(vec![rules.known().of_queue(name)])
    })
}

/// The schedule is checked in the background, since that may read a script or a time zone.
pub fn begin_put_schedule(cx: &mut Context, nodes: &Nodes, to: ReplyTo, mut put: PutSchedule) -> Result<(), Problem> {
    let keys = &mut put.schedule;
    if let Some(node) = keys.get("node").and_then(|node| node.as_str()).filter(|_| cx.config.rules.is_cluster) {
        nodes.find(node)?;
    }
    // Like a command that is submitted, it belongs to the node whose files it names.
    if let Some(home) = nodes.name(cx.clients.node(to.client))
        && ["command", "shell"].iter().any(|key| keys.contains_key(*key))
    {
        keys.entry("node").or_insert(home.into());
    }
    reads::in_background(cx, to, Background::CheckSchedule(Arc::clone(&cx.config.rules), put));
    Ok(())
}

pub fn put_schedule(cx: &mut Context, nodes: &Nodes, to: ReplyTo, put: PutSchedule, schedule: Arc<Schedule>) {
    let checked = nodes.check_limits(cx, &schedule.job.spec);
    let stored = checked.and_then(|()| {
        change(cx, to, |rules, _| {
            rules.put_schedule(&put.name, put.schedule, schedule)?;
            Ok(vec![rules.known().of_schedule(&put.name)])
        })
    });
    if let Err(problem) = stored {
        cx.refuse(to, problem);
    }
}

pub fn delete_schedule(cx: &mut Context, to: ReplyTo, name: &str) -> Result<(), Problem> {
    change(cx, to, |rules, _| {
        rules.delete_schedule(name)?;
        Ok(vec![rules.known().of_schedule(name)])
    })
}
