//! The statement for each select. A list of ids comes as a JSON array.
//!
//! `CROSS JOIN` and `INDEXED BY` leave the planner no choice where it could make a bad one.

use std::borrow::Cow;

use crate::store::backend::{Detail, Index, Label, Range, Select};

/// Joins a table to the list of ids. `IN` would first copy the list into a table, which takes longer than reading a job.
macro_rules! listed {
    ($table:literal) => {
        concat!("(SELECT value AS id FROM json_each(?1)) CROSS JOIN ", $table, " USING (id)")
    };
}

const BRIEF: &str = "jobs.id, submitted, queue, name, tenant, target, unique_key, schedule, owner, hook_of,
    nonce IS NOT NULL, EXISTS (SELECT 1 FROM grants WHERE id = jobs.id), ends.given_up, ends.cause, ends.at, ends.attempts";
const FULL: &str = "(SELECT outcome FROM attempts WHERE id = jobs.id ORDER BY n DESC LIMIT 1),
    octet_length(spec) + coalesce((SELECT octet_length(progress) FROM progress WHERE id = jobs.id), 0) + (
        SELECT coalesce(sum(200 + coalesce(octet_length(message), 0) + coalesce(octet_length(result), 0)), 0)
        FROM attempts WHERE id = jobs.id),
    (SELECT sum(output_bytes) FROM attempts WHERE id = jobs.id)";

fn summary(detail: Detail) -> String {
    match detail {
        Detail::Brief => BRIEF.to_owned(),
        Detail::Full => format!("{BRIEF}, {FULL}"),
    }
}

fn order(range: Range) -> &'static str {
    if range.newest_first { "DESC" } else { "ASC" }
}

fn scan(index: Index<'_>, range: Range, detail: Detail) -> String {
    let by = |column: &str| format!("jobs INDEXED BY jobs_by_{column} WHERE {column} = ?4 AND");
    let source = match index {
        Index::All | Index::Label(Label::Queue, "default") => "jobs WHERE".to_owned(),
        Index::Unfinished => "timers WHERE".to_owned(),
        Index::Final => "ends NOT INDEXED WHERE".to_owned(),
        Index::GivenUp => "ends INDEXED BY ends_given_up WHERE given_up AND".to_owned(),
        Index::Label(Label::Queue, _) => by("queue") + " queue != 'default' AND",
        Index::Label(Label::Name, _) => by("name"),
        Index::Label(Label::Tenant, _) => by("tenant"),
        Index::Label(Label::Target, _) => by("target"),
        Index::Label(Label::Unique, _) => by("unique_key"),
        Index::Label(Label::Schedule, _) => by("schedule"),
        Index::Owner(_) => by("owner"),
        Index::Names(..) => "jobs INDEXED BY jobs_by_name WHERE name >= ?4 AND name < ?5 AND".to_owned(),
    };
    let (summary, order) = (summary(detail), order(range));
    format!(
        "SELECT {summary} FROM (SELECT id FROM {source} id BETWEEN ?1 AND ?2 ORDER BY id {order} LIMIT ?3) AS stretch
         CROSS JOIN jobs ON jobs.id = stretch.id LEFT JOIN ends ON ends.id = stretch.id ORDER BY stretch.id {order}"
    )
}

/// Gives nothing for a select that the files of output answer alone.
pub fn statement(select: Select<'_>) -> Option<Cow<'static, str>> {
    let sql = match select {
        Select::Meta(_) => "SELECT value FROM meta WHERE key = ?1",
        Select::LastJob => "SELECT max(id) FROM jobs",
        Select::LastToken => "SELECT max(seq) FROM tokens",
        Select::Memos => "SELECT memo FROM memos",
        Select::Definitions(_) => "SELECT name, definition FROM definitions WHERE kind = ?1",
        Select::Keys => "SELECT key, id, until FROM keys",
        Select::Tokens => "SELECT until, token FROM tokens ORDER BY seq",
        Select::Tallies => "SELECT queue, what, count FROM tallies",
        Select::Failures(_) => {
            "SELECT queue, nullif(target, ''), cause, nullif(outcome, ''), count, latest FROM failures
             ORDER BY count DESC, latest DESC LIMIT ?1"
        }
        Select::Ledger => "SELECT seq, node, entries FROM ledger ORDER BY seq",
        Select::Edges => "SELECT parent, child, any_end FROM edges",
        Select::Grants => "SELECT id, n, granted, links FROM grants LEFT JOIN timers USING (id)",
        Select::Timers { .. } => {
            "SELECT id, profile, priority, born, next_event, horizon, previous, attempts, spent, at, links
             FROM timers WHERE id > ?1 ORDER BY id LIMIT ?2"
        }
        Select::NthName { .. } => {
            "SELECT id FROM jobs INDEXED BY jobs_by_name WHERE name >= ?1 AND name < ?2 LIMIT 1 OFFSET ?3"
        }
        Select::Twins(_) => {
            "SELECT timers.id FROM timers CROSS JOIN jobs ON jobs.id = timers.id
             WHERE timers.id <= ?1 AND owner IS NULL AND spec = (SELECT spec FROM jobs WHERE id = ?1)"
        }
        Select::Scan { index, range, detail, .. } => return Some(scan(index, range, detail).into()),
        Select::Summaries(_, detail) => {
            let from = concat!(listed!("jobs"), " LEFT JOIN ends USING (id)");
            return Some(format!("SELECT {} FROM {from}", summary(detail)).into());
        }
        Select::Block { range, .. } => {
            let from = "blocks WHERE block BETWEEN ?1 AND ?2 AND latest >= ?3 AND earliest < ?4";
            return Some(format!("SELECT block FROM {from} ORDER BY block {} LIMIT 1", order(range)).into());
        }
        Select::Expired { .. } => {
            let holder = "SELECT child FROM edges CROSS JOIN ends AS later ON later.id = child
                WHERE parent = ends.id AND later.given_up AND later.at > ?3 ORDER BY child DESC LIMIT 1";
            let from = "ends INDEXED BY ends_by_age CROSS JOIN jobs ON jobs.id = ends.id
                WHERE given_up = ?1 AND at <= ?2 AND held_by IS NULL ORDER BY at LIMIT ?4";
            return Some(format!("SELECT {BRIEF}, {FULL}, ({holder}) FROM {from}").into());
        }
        Select::NextEnd { .. } => {
            "SELECT at FROM ends WHERE given_up = ?1 AND at > ?2 AND held_by IS NULL ORDER BY at LIMIT 1"
        }
        Select::Operations { .. } => {
            "SELECT ids.value, nonce, checksum, spec FROM json_each(?1) AS ids LEFT JOIN jobs ON jobs.id = ids.value"
        }
        Select::Jobs(_) => concat!(
            "SELECT id, submitted, queue, name, owner, hook_of, nonce, checksum, spec,
                    born, next_event, horizon, previous, timers.attempts, spent, timers.at, n, granted,
                    given_up, cause, ends.at, ends.attempts, culprit FROM ",
            listed!("jobs"),
            " LEFT JOIN timers USING (id) LEFT JOIN grants USING (id) LEFT JOIN ends USING (id)"
        ),
        // The index gives each job's attempts in order. `ORDER BY` would copy every result into a sorter.
        Select::Attempts { .. } => concat!(
            "SELECT id, n, started, ended, outcome, message, note, node, truncated, cpu_micros, peak_bytes, had_output,
                    reply IS NOT NULL, CASE WHEN ?2 OR n = (SELECT max(n) FROM attempts WHERE id = own.id) THEN result END
             FROM ",
            listed!("attempts AS own INDEXED BY attempts_by_job")
        ),
        Select::Progress(_) => concat!("SELECT id, progress FROM ", listed!("progress")),
        Select::ResultSizes(_) => concat!(
            "SELECT id, (SELECT cause FROM ends WHERE id = jobs.id), (SELECT true FROM grants WHERE id = jobs.id),
                    (SELECT octet_length(result) FROM attempts WHERE id = jobs.id ORDER BY n DESC LIMIT 1) FROM ",
            listed!("jobs"),
            " UNION ALL SELECT id, cause, false, octet_length(result) FROM ",
            listed!("kept_results")
        ),
        Select::Results(_) => concat!(
            "SELECT id, (SELECT result FROM attempts WHERE id = jobs.id ORDER BY n DESC LIMIT 1) FROM ",
            listed!("jobs"),
            " UNION ALL SELECT id, result FROM ",
            listed!("kept_results")
        ),
        Select::KeptResults { .. } => {
            "SELECT id, cause, octet_length(result) FROM kept_results WHERE id > ?1 ORDER BY id LIMIT ?2"
        }
        Select::Parents { .. } => {
            "SELECT child, edges.parent, any_end, EXISTS (SELECT 1 FROM timers WHERE timers.id = edges.parent)
             FROM json_each(?1) AS ids CROSS JOIN edges INDEXED BY edges_by_child ON child = ids.value
             AND edges.parent > coalesce((SELECT higher.parent FROM edges AS higher WHERE higher.child = ids.value
                                          ORDER BY higher.parent DESC LIMIT 1 OFFSET ?2), -1)"
        }
        Select::Dependents(_) => {
            "WITH RECURSIVE found (id) AS (
                 SELECT value FROM json_each(?1)
                 UNION SELECT child FROM found CROSS JOIN edges ON parent = found.id
                 CROSS JOIN ends ON ends.id = child WHERE cause = 'after')
             SELECT id FROM found WHERE id NOT IN (SELECT value FROM json_each(?1))"
        }
        Select::Output { .. } => "SELECT output_bytes, reply, message FROM attempts WHERE id = ?1 AND n = ?2",
        Select::CheapestOutputs(_) => {
            "SELECT id, n, output_bytes FROM attempts WHERE output_bytes IS NOT NULL ORDER BY rank, ended LIMIT ?1"
        }
        // These are the attempts that may have files.
        Select::Extents(_) => concat!(
            "SELECT id, n FROM ",
            listed!("attempts INDEXED BY attempts_by_job"),
            " WHERE output_bytes IS NOT NULL AND reply IS NULL UNION ALL SELECT id, n FROM ",
            listed!("grants")
        ),
        Select::Piece { .. } | Select::Tail { .. } => return None,
    };
    Some(sql.into())
}
