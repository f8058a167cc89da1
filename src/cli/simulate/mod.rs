//! `retryd simulate`.

mod svg;

use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use super::policy_flags::PolicyFlags;
use super::print::{self, BAD, BOLD, BUSY, Cell, DIM, Format, PLAIN, Table, paint, terminal_width};
use super::{Context, Failure, Result};
use crate::job::{HttpSpec, JobSpec};
use crate::outcome::Outcome;
use crate::rules::Rate;
use crate::simulate::{Scenario, Slice, Tally, simulate};
use crate::text::count;
use crate::time::Span;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Gate {
    On,
    Off,
    Both,
}

#[derive(clap::Args)]
pub struct Args {
    /// The policies to compare; any policy flags replace their keys [default: the queue's]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    policy: Vec<String>,
    /// Whether the target has its gate
    #[arg(long, default_value = "both", ignore_case = true)]
    gate: Gate,
    /// How fast jobs arrive
    #[arg(long, default_value = "10/s")]
    rate: Rate,
    /// How long jobs arrive before the outage
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    before: Span,
    /// How long the target is down
    #[arg(long, value_name = "DURATION", default_value = "30m")]
    outage: Span,
    /// How long jobs go on arriving after it
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    after: Span,
    /// What a call meets during the outage, such as connect or timeout
    #[arg(long, value_name = "OUTCOME", default_value = "http:503")]
    outage_outcome: Outcome,
    /// Jobs that are there from the start
    #[arg(long, value_name = "N", default_value_t = 0)]
    backlog: u32,
    /// More such jobs, which never succeed
    #[arg(long, value_name = "N", default_value_t = 0)]
    bad_jobs: u32,
    /// What those meet
    #[arg(long, value_name = "OUTCOME", default_value = "http:500")]
    bad_outcome: Outcome,
    /// How many calls the target takes at once; it refuses the rest with 503
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    capacity: u32,
    /// How long the target takes for a call
    #[arg(long, value_name = "DURATION", default_value = "100ms")]
    latency: Span,
    /// The share of those calls that get 503, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value_t = 0.0)]
    error_rate: f64,
    /// Take the limits of this queue of the config
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
    /// Take the limits of this target of the config
    #[arg(long, value_name = "NAME")]
    target: Option<String>,
    /// The same seed gives the same run
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Draw the charts into an SVG file, or for - to stdout
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-", conflicts_with = "json")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
    #[command(flatten, next_help_heading = "When to try again")]
    keys: PolicyFlags,
}

#[derive(Serialize)]
struct Run {
    policy: String,
    gate: bool,
    #[serde(flatten)]
    tally: Tally,
}

impl Run {
    fn label(&self) -> String {
        format!("{}, {}", self.policy, if self.gate { "gate" } else { "no gate" })
    }

    fn cleared(&self) -> String {
        self.tally.time_to_clear.map_or("never".to_owned(), |span| span.to_string())
    }
}

/// The scenario in words, a line at a time.
fn caption(scenario: &Scenario) -> Vec<String> {
    let &Scenario { rate, before, outage, after, backlog, bad_jobs, capacity, latency, error_rate, .. } = scenario;
    let sentences = |parts: &[(bool, String)]| {
        parts.iter().filter(|(applies, _)| *applies).map(|(_, text)| text.as_str()).collect::<Vec<_>>().join(" ")
    };
    let down = if outage > Span::ZERO { format!("is down for {outage}, and then ") } else { String::new() };
    let usual = sentences(&[
        (before + outage + after > Span::ZERO, format!("Jobs arrive at {rate}.")),
        (true, format!("The target {down}takes {} at once, at {latency} each.", count(capacity, "call"))),
    ]);
    let unusual = sentences(&[
        (error_rate > 0.0, format!("A share of {error_rate} of those calls fail.")),
        (backlog > 0, format!("It starts with a backlog of {}.", count(backlog, "job"))),
        (bad_jobs > 0, format!("It has {} that will always get {}.", count(bad_jobs, "job"), scenario.bad_outcome)),
    ]);
    [usual, unusual].into_iter().filter(|line| !line.is_empty()).collect()
}

pub fn run(args: Args, context: &Context) -> Result {
    let Args {
        seed,
        rate,
        before,
        outage,
        after,
        backlog,
        bad_jobs,
        bad_outcome,
        outage_outcome,
        capacity,
        latency,
        error_rate,
        ..
    } = args;
    if !(0.0..=1.0).contains(&error_rate) {
        return Err(Failure::usage("--error-rate must be from 0 to 1; for one call in ten, give 0.1"));
    }
    if [&outage_outcome, &bad_outcome].contains(&&Outcome::Ok) {
        return Err(Failure::usage("--outage-outcome and --bad-outcome take a failure, such as connect or http:503"));
    }
    let scenario = Scenario {
        seed,
        rate,
        before,
        outage,
        after,
        backlog,
        bad_jobs,
        bad_outcome,
        outage_outcome,
        capacity,
        latency,
        error_rate,
    };
    scenario.check()?;
    let rules = context.config()?.rules;
    if let Some(name) = args.target.as_ref().filter(|name| !rules.has_target(name)) {
        return Err(Failure::Refused(format!(
            "the config has no [target.\"{name}\"]; leave out --target to take [target.default]"
        )));
    }
    let http = Some(HttpSpec { url: "http://simulated/".to_owned(), ..HttpSpec::default() });
    let job = JobSpec { http, queue: args.queue, target: args.target, retry: args.keys.spec()?, ..JobSpec::default() };
    let policies = if args.policy.is_empty() { vec![None] } else { args.policy.into_iter().map(Some).collect() };
    let jobs: Vec<_> = policies
        .into_iter()
        .map(|policy| rules.load_and_admit(JobSpec { policy, ..job.clone() }))
        .collect::<std::result::Result<_, _>>()?;
    let gates: &[bool] = match args.gate {
        Gate::On => &[true],
        Gate::Off => &[false],
        Gate::Both => &[true, false],
    };
    let runs = jobs.iter().flat_map(|job| gates.iter().map(move |gate| (job, *gate))).map(|(job, gate)| Run {
        policy: rules.policy_name(&job.profile.queue, job.profile.policy.as_deref()).to_owned(),
        gate,
        tally: simulate(&scenario, Arc::new(rules.with_gates(gate)), job),
    });
    let runs: Vec<_> = runs.collect();
    match &args.svg {
        Some(path) if path == "-" => return Ok(print::line(svg::draw(&scenario, &runs))?),
        Some(path) => std::fs::write(path, svg::draw(&scenario, &runs) + "\n").map_err(Failure::at("write", path))?,
        None if args.format.json => return Ok(print::json(&json!({"scenario": scenario, "runs": runs}))?),
        None => {}
    }
    print::line(format_args!("{}\n", caption(&scenario).join("\n")))?;
    table(&runs)?;
    chart(&scenario, &runs, "Unfinished jobs", BUSY, |slice, _| slice.backlog as f64)?;
    chart(&scenario, &runs, "Failed attempts a second", BAD, |slice, span| slice.failed as f64 / span.as_secs_f64())
}

fn table(runs: &[Run]) -> Result {
    let mut table = Table::new(&[
        "POLICY",
        "GATE",
        ">ATTEMPTS",
        ">FAILED",
        ">GIVEN UP",
        "?>UNFINISHED",
        ">PEAK LOAD",
        ">TIME TO CLEAR",
    ]);
    for run @ Run { tally, .. } in runs {
        table.row([
            Cell::plain(&run.policy),
            Cell::plain(if run.gate { "on" } else { "off" }),
            Cell::plain(tally.attempts),
            Cell::plain(tally.failed_attempts),
            Cell::styled(if tally.given_up > 0 { BAD } else { PLAIN }, tally.given_up),
            Cell::maybe(Some(tally.unfinished).filter(|left| *left > 0)),
            Cell::plain(format!("{}/s", tally.peak_load)),
            Cell::plain(run.cleared()),
        ]);
    }
    Ok(table.print()?)
}

/// A line of bars for each run, all on one scale.
fn chart(
    scenario: &Scenario,
    runs: &[Run],
    title: &str,
    style: anstyle::Style,
    value: fn(&Slice, Span) -> f64,
) -> Result {
    const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let indent = runs.iter().map(|run| run.label().chars().count()).max().unwrap_or(0);
    let slices = runs.first().map_or(1, |run| run.tally.slices.len());
    let step = slices.div_ceil(terminal_width().unwrap_or(80).saturating_sub(indent + 3).max(10));
    let columns = |Run { tally, .. }: &Run| {
        tally
            .slices
            .chunks(step)
            .map(|slices| slices.iter().map(|slice| value(slice, tally.slice)).fold(0.0, f64::max))
            .collect::<Vec<_>>()
    };
    let top = runs.iter().flat_map(columns).fold(f64::MIN_POSITIVE, f64::max);
    print::line(format_args!("\n{} {}", paint(BOLD, title), paint(DIM, format_args!("(a full bar is {top:.0})"))))?;
    for run in runs {
        let bars: String =
            columns(run).iter().map(|height| BARS[((height / top * 8.0).ceil() as usize).min(8)]).collect();
        print::line(format_args!(
            "{}  {}",
            paint(PLAIN, format_args!("{:indent$}", run.label())),
            paint(style, bars.trim_end())
        ))?;
    }
    let column = |span: Span| {
        (span.as_secs_f64() / scenario.window().as_secs_f64() * slices as f64 / step as f64).round() as usize
    };
    let (down, up, end) =
        (column(scenario.before), column(scenario.before + scenario.outage), column(scenario.window()));
    let outage = if up - down >= 6 { format!("{:━^1$}", " down ", up - down) } else { "━".repeat(up - down) };
    let axis = format!("{}{outage}{:─>2$}", "─".repeat(down), format!(" {}", scenario.window()), end - up);
    Ok(print::line(format_args!("{:indent$}  {}", "", paint(DIM, axis)))?)
}
