//! `retryd metrics`.

use std::io::{self, Write};

use super::print::{self, Format};
use super::{Context, Result};
use crate::protocol::{MetricsReply, Request};

pub fn run(format: Format, context: &Context) -> Result {
    let measured: MetricsReply = context.client()?.call(&Request::METRICS)?;
    // The format escapes only quotes and line breaks in a target's name.
    let text = measured.text.replace(|c| c != '\n' && crate::text::steers(c), "\u{fffd}");
    Ok(if format.json { print::json(&measured) } else { io::stdout().write_all(text.as_bytes()) }?)
}
