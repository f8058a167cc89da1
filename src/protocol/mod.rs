//! What passes over the socket: one JSON object a line, each way. `docs/protocol.md` is the manual.

mod event;
mod reply;
mod request;
mod status;

use serde::{Deserialize, Serialize};

use crate::problem::Problem;

pub use event::{Event, Happening};
pub use reply::{
    Chunk, Counted, Done, Heard, Imported, Leased, Leases, Measured, Output, Page, Receipt, Receipts, Reloaded, Shown,
};
pub use request::{
    Download, Finish, Heartbeat, LeaseRequest, ListRequest, Logs, MAX_BATCH, MAX_MESSAGE, Request, Selection, Submit,
    Upload,
};
pub use status::{
    FailureGroup, Failures, GateState, NodeStatus, QueueStatus, ScheduleStatus, Status, TargetStatus, Workers,
};

/// The longest request, without its line break.
pub const MAX_LINE: usize = 8 << 20;

/// A reply as it goes over the socket. `body` must serialize as an object.
pub fn encode(reply: &Result<impl Serialize, Problem>) -> Vec<u8> {
    const OK: &[u8] = b"{\"ok\":true";
    let mut line = Vec::with_capacity(96);
    let written = match reply {
        Ok(body) => {
            line.extend(OK);
            serde_json::to_writer(&mut line, body).map(|()| match &line[OK.len()..] {
                b"{}" => drop(line.remove(OK.len())),
                _ => line[OK.len()] = b',',
            })
        }
        Err(error) => serde_json::to_writer(&mut line, &Refusal { ok: false, error: Some(error.clone()) }),
    };
    written.expect("replies have string keys and no failing serializer");
    line.push(b'\n');
    line
}

pub fn refusal(problem: Problem) -> Vec<u8> {
    encode(&Err::<Done, _>(problem))
}

#[derive(Serialize, Deserialize)]
struct Refusal {
    ok: bool,
    error: Option<Problem>,
}

pub fn decode<'a, T: Deserialize<'a>>(line: &'a [u8]) -> serde_json::Result<Result<T, Problem>> {
    if !line.starts_with(b"{\"ok\":true")
        && let Some(problem) = serde_json::from_slice::<Refusal>(line)?.error
    {
        return Ok(Err(problem));
    }
    // A job from before the limit on nesting can be a few levels deeper than the parser allows by default.
    let mut json = serde_json::Deserializer::from_slice(line);
    json.disable_recursion_limit();
    let reply = T::deserialize(&mut json)?;
    json.end().map(|()| Ok(reply))
}
