//! `retryd pause`, `resume`, `probe` and `reload`: one request each.

use serde_json::json;

use super::print::{self, Format, PLAIN, paint};
use super::{Context, Result};
use crate::protocol::{Reloaded, Request};

#[derive(clap::Args)]
pub struct Queue {
    /// The queue's name
    queue: String,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Target {
    /// The target's name, as `status` shows it
    target: String,
    #[command(flatten)]
    format: Format,
}

fn tell(format: Format, json: &impl serde::Serialize, text: String) -> Result {
    Ok(if format.json { print::json(json) } else { print::line(paint(PLAIN, text)) }?)
}

pub fn pause(Queue { queue, format }: &Queue, paused: bool, context: &Context) -> Result {
    context.client()?.pause(queue, paused)?;
    let text = if paused {
        format!("paused queue '{queue}'; running attempts go on")
    } else {
        format!("resumed queue '{queue}'")
    };
    tell(*format, &json!({"queue": queue, "paused": paused}), text)
}

pub fn probe(Target { target, format }: &Target, context: &Context) -> Result {
    context.client()?.probe(target)?;
    tell(*format, &json!({"target": target}), format!("the next due job of {target} goes at once"))
}

pub fn reload(format: Format, context: &Context) -> Result {
    let reloaded: Reloaded = context.client()?.call(&Request::RELOAD)?;
    reloaded.warnings.iter().filter(|_| !format.json).for_each(|warning| print::note(warning));
    tell(format, &reloaded, "reloaded".to_owned())
}
