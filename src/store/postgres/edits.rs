//! The statements for each edit, which work on all of its rows at once.
//!
//! A statement costs PostgreSQL as much as ten rows. So the edits of a commit go as the parts of one `WITH`, and
//! each edit's rows as a named query over one array for each column.
//!
//! Rows are joined to a table by `= ANY (ARRAY[…])`. With `=`, a plan that is made while the table is empty walks
//! all of its index for them, and is kept when the table has grown.

use std::fmt::Write;

use super::Epoch;
use super::session::Param;
use crate::store::backend::{Edit, Edits, Rows, Value};

struct Part {
    /// What the statements call the rows.
    name: &'static str,
    /// Each column's name and type.
    columns: &'static str,
    statements: &'static [&'static str],
}

#[rustfmt::skip]
fn part(edit: Edit) -> Part {
    let part = |name, columns, statements| Part { name, columns, statements };
    match edit {
        Edit::DropStreams => part("gone_streams", "id int8, first int8, last int8", &[
            "DELETE FROM streams WHERE ctid = ANY (ARRAY (
                 SELECT piece.ctid FROM gone_streams AS r CROSS JOIN LATERAL
                 (SELECT ctid FROM streams WHERE id = r.id AND n BETWEEN r.first AND r.last OFFSET 0) AS piece))",
        ]),
        Edit::DropAttempt => part("gone_attempts", "id int8, n int8", &[
            "DELETE FROM attempts AS t USING gone_attempts AS r WHERE t.id = ANY (ARRAY[r.id]) AND t.n = r.n",
        ]),
        Edit::DropOutput => part("gone_outputs", "id int8, n int8", &[
            "UPDATE attempts AS t SET output_bytes = NULL, reply = NULL, body = NULL
             FROM gone_outputs AS r WHERE t.id = ANY (ARRAY[r.id]) AND t.n = r.n",
        ]),
        Edit::DropJob => part("gone_jobs", "id int8", &[
            "DELETE FROM ends WHERE id = ANY (ARRAY (TABLE gone_jobs))",
            "DELETE FROM attempts WHERE id = ANY (ARRAY (TABLE gone_jobs))",
            "DELETE FROM jobs WHERE id = ANY (ARRAY (TABLE gone_jobs))",
            "DELETE FROM edges WHERE child = ANY (ARRAY (TABLE gone_jobs))",
            "DELETE FROM progress WHERE id = ANY (ARRAY (TABLE gone_jobs))",
            "DELETE FROM task_parents WHERE child = ANY (ARRAY (TABLE gone_jobs))",
            // All of these see one snapshot, so the last two have to pass over the tasks that go now.
            "INSERT INTO kept_results
             SELECT id, (SELECT cause FROM ends WHERE id = r.id), (SELECT result FROM attempts WHERE id = r.id ORDER BY n DESC LIMIT 1)
             FROM gone_jobs AS r WHERE (SELECT child FROM task_parents
                 WHERE parent = r.id AND child NOT IN (TABLE gone_jobs) ORDER BY parent, child LIMIT 1) IS NOT NULL
             ON CONFLICT DO NOTHING",
            "DELETE FROM kept_results
             WHERE id = ANY (ARRAY (SELECT parent FROM task_parents WHERE child = ANY (ARRAY (TABLE gone_jobs))))
             AND (SELECT child FROM task_parents
                 WHERE parent = kept_results.id AND child NOT IN (TABLE gone_jobs) ORDER BY parent, child LIMIT 1) IS NULL",
        ]),
        Edit::DropEnd => part("gone_ends", "id int8", &["DELETE FROM ends WHERE id = ANY (ARRAY (TABLE gone_ends))"]),
        Edit::DropTimer => part("gone_timers", "id int8", &["DELETE FROM timers WHERE id = ANY (ARRAY (TABLE gone_timers))"]),
        Edit::DropGrant => part("gone_grants", "id int8", &["DELETE FROM grants WHERE id = ANY (ARRAY (TABLE gone_grants))"]),
        Edit::DropProgress => part("gone_progress", "id int8", &["DELETE FROM progress WHERE id = ANY (ARRAY (TABLE gone_progress))"]),
        Edit::MeetEdges => part("ended", "id int8, has_succeeded bool", &[
            "DELETE FROM edges WHERE parent = ANY (ARRAY (SELECT id FROM ended WHERE has_succeeded))",
            "DELETE FROM edges WHERE parent = ANY (ARRAY (SELECT id FROM ended WHERE NOT has_succeeded)) AND any_end",
        ]),
        Edit::CheapenOutputs => part("settled", "id int8", &[
            "UPDATE attempts SET rank = 0 WHERE id = ANY (ARRAY (TABLE settled)) AND rank > 0 AND coalesce(output_bytes, -1) >= 0",
        ]),
        Edit::AddJob => part(
            "new_jobs",
            "id int8, submitted int8, owner text, hook_of int8, queue text, name text, tenant text, target text,
             unique_key text, schedule text, nonce text, checksum int8, spec text",
            &["INSERT INTO jobs (id, submitted, owner, hook_of, queue, name, tenant, target, unique_key, schedule, nonce,
                   checksum, spec) TABLE new_jobs"],
        ),
        Edit::ReplaceJob => part(
            "replaced_jobs",
            "id int8, queue text, name text, tenant text, target text, unique_key text, schedule text, nonce text,
             checksum int8, spec text",
            &["UPDATE jobs AS t SET queue = r.queue, name = r.name, tenant = r.tenant, target = r.target,
                   unique_key = r.unique_key, schedule = r.schedule, nonce = r.nonce, checksum = r.checksum, spec = r.spec
               FROM replaced_jobs AS r WHERE t.id = ANY (ARRAY[r.id])"],
        ),
        Edit::AddTimer => part(
            "new_timers",
            "id int8, profile text, priority int8, born int8, next_event int8, horizon int8, previous int8,
             attempts int8, spent int8, at int8, links text",
            &["INSERT INTO timers TABLE new_timers"],
        ),
        Edit::MoveTimer => part(
            "moved_timers",
            "id int8, born int8, next_event int8, horizon int8, previous int8, attempts int8, spent int8, at int8",
            &["UPDATE timers AS t SET born = r.born, next_event = r.next_event, horizon = r.horizon, previous = r.previous,
                   attempts = r.attempts, spent = r.spent, at = r.at FROM moved_timers AS r WHERE t.id = ANY (ARRAY[r.id])"],
        ),
        Edit::RedefineTimer => part("redefined_timers", "id int8, profile text, priority int8, links text", &[
            "UPDATE timers AS t SET profile = r.profile, priority = r.priority, links = r.links
             FROM redefined_timers AS r WHERE t.id = ANY (ARRAY[r.id])",
        ]),
        Edit::PutGrant => part("new_grants", "id int8, n int8, granted text", &[
            "INSERT INTO grants (id, n, granted) TABLE new_grants
             ON CONFLICT (id) DO UPDATE SET n = excluded.n, granted = excluded.granted",
        ]),
        Edit::Regrant => part("regrants", "id int8, granted text", &[
            "UPDATE grants AS t SET granted = r.granted FROM regrants AS r WHERE t.id = ANY (ARRAY[r.id])",
        ]),
        Edit::PutProgress => part("new_progress", "id int8, progress text", &[
            "INSERT INTO progress TABLE new_progress ON CONFLICT (id) DO UPDATE SET progress = excluded.progress",
        ]),
        // Only a damaged timer can repeat an attempt's number, and that must not fail the commit.
        Edit::AddAttempt => part(
            "new_attempts",
            "id int8, n int8, started int8, ended int8, outcome text, truncated bool, had_output bool, output_bytes int8,
             rank int8, node text, message text, note text, reply bytea, result text, cpu_micros int8, peak_bytes int8",
            &["INSERT INTO attempts (id, n, started, ended, outcome, truncated, had_output, output_bytes, rank, node,
                   message, note, reply, result, cpu_micros, peak_bytes) TABLE new_attempts ON CONFLICT DO NOTHING"],
        ),
        Edit::AddEnd => part("new_ends", "id int8, given_up bool, cause text, at int8, attempts int8, culprit int8", &[
            "INSERT INTO ends (id, given_up, cause, at, attempts, culprit) TABLE new_ends",
        ]),
        Edit::SetCulprit => part("culprits", "id int8, culprit int8", &[
            "UPDATE ends AS t SET culprit = CASE WHEN cause = 'after' THEN r.culprit END FROM culprits AS r WHERE t.id = ANY (ARRAY[r.id])",
        ]),
        Edit::Hold => part("holds", "id int8, held_by int8", &[
            "UPDATE ends AS t SET held_by = r.held_by FROM holds AS r WHERE t.id = ANY (ARRAY[r.id])",
        ]),
        Edit::AddEdge => part("new_edges", "parent int8, child int8, any_end bool", &["INSERT INTO edges TABLE new_edges"]),
        Edit::AddTaskParent => part("new_task_parents", "parent int8, child int8", &["INSERT INTO task_parents TABLE new_task_parents"]),
        Edit::AddKeptResult => part("new_kept_results", "id int8, cause text, result text", &[
            "INSERT INTO kept_results TABLE new_kept_results",
        ]),
        // The pieces themselves show where the cut is.
        Edit::BeginStream => part("", "", &[]),
        Edit::PutPiece => part("pieces", "id int8, n int8, stream text, at int8, data bytea", &[
            "INSERT INTO streams TABLE pieces ON CONFLICT DO NOTHING",
        ]),
        Edit::WidenBlock => part("new_blocks", "block int8, earliest int8, latest int8", &[
            "INSERT INTO blocks AS t TABLE new_blocks ON CONFLICT (block)
             DO UPDATE SET earliest = least(t.earliest, excluded.earliest), latest = greatest(t.latest, excluded.latest)",
        ]),
        Edit::PutKey => part("new_keys", "key text, id int8, until int8", &[
            "INSERT INTO keys TABLE new_keys ON CONFLICT (key) DO UPDATE SET id = excluded.id, until = excluded.until",
        ]),
        Edit::DropToken => part("gone_tokens", "seq int8", &["DELETE FROM tokens WHERE seq = ANY (ARRAY (TABLE gone_tokens))"]),
        Edit::AddToken => part("new_tokens", "seq int8, until int8, token text", &["INSERT INTO tokens TABLE new_tokens"]),
        Edit::PutMemo => part("new_memos", "key text, memo text", &[
            "INSERT INTO memos TABLE new_memos ON CONFLICT (key) DO UPDATE SET memo = excluded.memo",
        ]),
        Edit::DropMemo => part("gone_memos", "key text", &["DELETE FROM memos WHERE key = ANY (ARRAY (TABLE gone_memos))"]),
        Edit::PutDefinition => part("new_definitions", "kind text, name text, definition text", &[
            "INSERT INTO definitions TABLE new_definitions
             ON CONFLICT (kind, name) DO UPDATE SET definition = excluded.definition",
        ]),
        Edit::DropDefinition => part("gone_definitions", "kind text, name text", &[
            "DELETE FROM definitions AS t USING gone_definitions AS r
             WHERE t.kind = ANY (ARRAY (SELECT kind FROM gone_definitions))
               AND t.name = ANY (ARRAY (SELECT name FROM gone_definitions)) AND (t.kind, t.name) = (r.kind, r.name)",
        ]),
        Edit::PutMeta => part("new_meta", "key text, value text", &[
            "INSERT INTO meta AS t TABLE new_meta
             ON CONFLICT (key) DO UPDATE SET value = excluded.value WHERE t.value != excluded.value",
        ]),
        Edit::PutTally => part("new_tallies", "queue text, what text, count int8", &[
            "INSERT INTO tallies TABLE new_tallies ON CONFLICT (queue, what) DO UPDATE SET count = excluded.count",
        ]),
        Edit::AddFailures => part("new_failures", "queue text, target text, cause text, outcome text, count int8, latest int8", &[
            "INSERT INTO failures AS t TABLE new_failures ON CONFLICT (queue, target, cause, outcome)
             DO UPDATE SET count = t.count + excluded.count, latest = greatest(t.latest, excluded.latest)",
        ]),
        Edit::AddLedger => part("new_entries", "seq int8, node int8, entries text", &["INSERT INTO ledger TABLE new_entries"]),
        Edit::DropLedger => part("gone_entries", "seq int8", &["DELETE FROM ledger WHERE seq = ANY (ARRAY (TABLE gone_entries))"]),
        // Its row stays, so that it can come back as itself.
        Edit::ForgetNode => part("forgotten", "id int8", &[
            "UPDATE nodes SET is_forgotten = true WHERE id = ANY (ARRAY (TABLE forgotten)) AND until <= clock_timestamp()",
        ]),
        Edit::Release => part("holders", "id int8", &["UPDATE ends SET held_by = NULL WHERE held_by = ANY (ARRAY (TABLE holders))"]),
        Edit::SweepBlock => part("swept_blocks", "block int8, first int8, last int8", &[
            "DELETE FROM blocks WHERE block = ANY (ARRAY (SELECT block FROM swept_blocks
                 WHERE (SELECT id FROM jobs WHERE id BETWEEN first AND last ORDER BY id DESC LIMIT 1) IS NULL))",
        ]),
        Edit::SweepFailures => part("swept_failures", "queue text, target text, cause text, outcome text", &[
            "DELETE FROM failures AS t USING swept_failures AS r
             WHERE t.queue = ANY (ARRAY[r.queue]) AND t.target = ANY (ARRAY[r.target])
             AND t.cause = ANY (ARRAY[r.cause]) AND t.outcome = ANY (ARRAY[r.outcome]) AND count <= 0",
        ]),
        Edit::SweepKeys => part("key_sweep", "now int8, most int8", &[
            "DELETE FROM keys WHERE key = ANY (ARRAY (SELECT key FROM keys
                 WHERE until <= (SELECT max(now) FROM key_sweep) ORDER BY until LIMIT (SELECT sum(most) FROM key_sweep)))",
        ]),
        Edit::SweepTokens => part("token_sweep", "now int8, most int8", &[
            "DELETE FROM tokens WHERE until <= (SELECT max(now) FROM token_sweep)
             AND seq < (SELECT min(seq) FROM tokens) + (SELECT sum(most)::int8 FROM token_sweep)",
        ]),
        Edit::SweepLedger => part("ledger_sweep", "micros int8", &[
            "DELETE FROM ledger WHERE (SELECT until FROM nodes WHERE id = node)
                 < now() - (SELECT max(micros) FROM ledger_sweep) * interval '1 microsecond'",
        ]),
    }
}

/// One statement for these kinds of edit. Its last parameter is the lead's epoch, which is checked before any write.
pub fn statement(kinds: impl Iterator<Item = Edit>) -> String {
    let mut sql = String::new();
    let mut params = 0;
    for Part { name, columns, statements } in kinds.map(part).filter(|part| !part.statements.is_empty()) {
        // In a FROM list, each `unnest` would first copy its whole array into a table of its own.
        sql += if params == 0 { "WITH " } else { ", " };
        _ = write!(sql, "{name} AS (SELECT");
        for (nth, column) in columns.split(',').enumerate() {
            let (column, kind) = column.trim().split_once(' ').unwrap_or_default();
            params += 1;
            _ = write!(sql, "{} unnest(${params}::{kind}[]) AS {column}", if nth == 0 { "" } else { "," });
        }
        sql += ")";
        for (nth, statement) in statements.iter().enumerate() {
            _ = write!(sql, ", {name}_{nth} AS ({statement})");
        }
    }
    _ = write!(sql, " SELECT fence(${})", params + 1);
    sql
}

/// The parameters of the [`statement`] for these edits.
pub fn params(edits: Edits, lead: Epoch) -> Vec<Param> {
    let mut params: Vec<Param> = Vec::new();
    for (_, Rows { width, values }) in edits.rows.into_iter().filter(|(edit, _)| !part(*edit).statements.is_empty()) {
        let mut columns: Vec<Vec<Value<'static>>> = vec![Vec::new(); width];
        for (nth, value) in values.into_iter().enumerate() {
            columns[nth % width].push(value);
        }
        params.extend(columns.into_iter().map(|column| Box::new(column) as Param));
    }
    params.push(Box::new(lead.0));
    params
}
