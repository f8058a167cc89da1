//! `retryd status`.

use std::io;

use super::print::{self, BAD, Cell, DIM, Format, GOOD, PLAIN, Table, WARY, paint, relative};
use super::{Context, Result};
use crate::job::State;
use crate::protocol::{GateState, Status};
use crate::time::Timestamp;

pub fn run(format: Format, context: &Context) -> Result {
    let status = context.client()?.status()?;
    if format.json {
        return Ok(print::json(&status)?);
    }
    let now = Timestamp::now();
    let Status { version, started_at, commands, http, counts, .. } = &status;
    let count = |state: &State| {
        paint(
            if counts[*state] == 0 { DIM } else { print::state_style(*state) },
            format_args!("{} {state}", counts[*state]),
        )
    };
    print::line(format_args!("daemon   retryd {}, started {}", paint(PLAIN, version), relative(*started_at, now)))?;
    if let Some(trouble) = &status.trouble {
        print::line(format_args!("trouble  {}", paint(BAD, trouble)))?;
    }
    print::line(format_args!("jobs     {}", State::ALL.iter().map(count).collect::<Vec<_>>().join(", ")))?;
    print::line(format_args!("store    {}", bytesize::ByteSize(status.store_bytes)))?;
    print::line(format_args!(
        "workers  {} of {} on commands, {} of {} on HTTP\n",
        commands.busy, commands.limit, http.busy, http.limit
    ))?;
    nodes(&status)?;
    queues(&status)?;
    targets(&status, now)?;
    Ok(schedules(&status, now)?)
}

fn nodes(status: &Status) -> io::Result<()> {
    let mut table = Table::new(&["NODE", "STATE", ">COMMANDS", ">HTTP", "?CONFIG"]);
    for node in &status.nodes {
        let (style, state) = match (node.alive, node.leader) {
            (false, _) => (BAD, "away"),
            (true, true) => (GOOD, "leader"),
            (true, false) => (PLAIN, "up"),
        };
        let [commands, http] =
            [node.commands, node.http].map(|workers| Cell::plain(format!("{}/{}", workers.busy, workers.limit)));
        table.row([
            Cell::plain(&node.name),
            Cell::styled(style, state),
            commands,
            http,
            Cell::styled(WARY, if node.config_differs { "differs from the leader's" } else { "" }),
        ]);
    }
    if status.nodes.is_empty() { Ok(()) } else { table.print().and_then(|()| print::line("")) }
}

fn queues(status: &Status) -> io::Result<()> {
    let mut table = Table::new(&[
        "QUEUE",
        "?STATE",
        ">WAITING",
        ">DUE",
        ">RUNNING",
        ">SUCCEEDED",
        ">FAILED",
        "?>EXPIRED",
        "?LIMITS",
    ]);
    for queue in &status.queues {
        let counts = queue.counts;
        let limits: Vec<_> =
            queue.concurrency.map(|most| format!("{most} at once")).into_iter().chain(queue.rate.clone()).collect();
        table.row([
            Cell::plain(&queue.name),
            Cell::styled(WARY, if queue.paused { "paused" } else { "" }),
            Cell::plain(counts.waiting),
            Cell::plain(queue.due),
            Cell::plain(counts.running),
            Cell::plain(counts.succeeded),
            Cell::styled(if counts.failed > 0 { BAD } else { PLAIN }, counts.failed),
            Cell::maybe(Some(counts.expired).filter(|_| status.counts.expired > 0)),
            Cell::plain(limits.join(", ")),
        ]);
    }
    table.print()
}

fn targets(status: &Status, now: Timestamp) -> io::Result<()> {
    let mut table = Table::new(&["TARGET", "GATE", ">BACKLOG", ">RUNNING", "?LAST ERROR", "?SINCE", "?NEXT PROBE"]);
    for target in &status.targets {
        let style = match target.state {
            GateState::Open => GOOD,
            GateState::Holding => BAD,
            GateState::Recovering => WARY,
        };
        table.row([
            Cell::plain(&target.name),
            Cell::styled(style, target.state),
            Cell::plain(target.backlog),
            Cell::plain(format!("{}/{}", target.running, target.window)),
            Cell::maybe(target.last_error.as_ref()),
            Cell::maybe(target.since.map(|since| relative(since, now))),
            Cell::maybe(
                target
                    .next_probe
                    .map(|next| if next < now { "when a job is due".to_owned() } else { relative(next, now) }),
            ),
        ]);
    }
    if status.targets.is_empty() { Ok(()) } else { print::line("").and_then(|()| table.print()) }
}

fn schedules(status: &Status, now: Timestamp) -> io::Result<()> {
    let mut table = Table::new(&["SCHEDULE", "WHEN", "NEXT RUN", ">LAST JOB", ">SKIPPED"]);
    for schedule in &status.schedules {
        table.row([
            Cell::plain(&schedule.name),
            Cell::plain(&schedule.when),
            Cell::maybe(schedule.next_at.map(|next| relative(next, now))),
            Cell::maybe(schedule.last_job),
            Cell::styled(if schedule.skipped > 0 { WARY } else { PLAIN }, schedule.skipped),
        ]);
    }
    if status.schedules.is_empty() { Ok(()) } else { print::line("").and_then(|()| table.print()) }
}
