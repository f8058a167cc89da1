//! The statements for each edit.

use crate::store::backend::{Edit, Row, Rows, Value, values};
use crate::store::error::Result;

pub enum How {
    /// The start of an `INSERT`, to which rows are added. SQLite needs half the time if a statement has many.
    Insert(&'static str),
    /// Each runs once for each row.
    Each(&'static [&'static str]),
    /// Each runs once for each of the [`ranges`] of the rows' ids. Jobs mostly go in the order in which they came.
    Ranges(&'static [&'static str]),
    /// The statement gives the attempts whose files go.
    DropFiles(&'static str),
    CreateFile,
    WriteFile,
}

/// The first and the last of each run of consecutive ids.
pub fn ranges(rows: &Rows) -> Result<Vec<[Value<'static>; 2]>> {
    let ids = rows.values.chunks_exact(rows.width).map(|row| Row::new(&row).take::<u64>());
    let mut ids = ids.collect::<Result<Vec<_>>>()?;
    ids.sort_unstable();
    Ok(ids.chunk_by(|id, next| next - id <= 1).map(|run| values![run[0], run[run.len() - 1]]).collect())
}

pub fn how(edit: Edit) -> How {
    use How::{Each, Insert, Ranges};
    match edit {
        Edit::DropStreams => How::DropFiles(
            "SELECT id, n FROM attempts WHERE id = ?1 AND n BETWEEN ?2 AND ?3 AND output_bytes IS NOT NULL AND reply IS NULL",
        ),
        Edit::DropAttempt => Each(&["DELETE FROM attempts WHERE id = ?1 AND n = ?2"]),
        Edit::DropOutput => {
            Each(&["UPDATE attempts SET output_bytes = NULL, reply = NULL, body = NULL WHERE id = ?1 AND n = ?2"])
        }
        Edit::DropJob => Ranges(&[
            // A trigger drops the results that no task names any more.
            "DELETE FROM task_parents WHERE child BETWEEN ?1 AND ?2",
            "INSERT OR REPLACE INTO kept_results
             SELECT id, cause, (SELECT result FROM attempts WHERE id = ends.id ORDER BY n DESC LIMIT 1) FROM ends
             WHERE id BETWEEN ?1 AND ?2 AND EXISTS (SELECT 1 FROM task_parents WHERE parent = ends.id)",
            "DELETE FROM progress WHERE id BETWEEN ?1 AND ?2",
            "DELETE FROM ends WHERE id BETWEEN ?1 AND ?2",
            "DELETE FROM attempts WHERE id BETWEEN ?1 AND ?2",
            "DELETE FROM jobs WHERE id BETWEEN ?1 AND ?2",
            "DELETE FROM edges WHERE child BETWEEN ?1 AND ?2",
        ]),
        Edit::DropEnd => Each(&["DELETE FROM ends WHERE id = ?1"]),
        Edit::DropTimer => Ranges(&["DELETE FROM timers WHERE id BETWEEN ?1 AND ?2"]),
        Edit::DropGrant => Ranges(&["DELETE FROM grants WHERE id BETWEEN ?1 AND ?2"]),
        Edit::DropProgress => Each(&["DELETE FROM progress WHERE id = ?1"]),
        Edit::MeetEdges => Each(&["DELETE FROM edges WHERE parent = ?1 AND (any_end OR ?2)"]),
        Edit::CheapenOutputs => {
            Each(&["UPDATE attempts SET rank = 0 WHERE id = ?1 AND rank > 0 AND output_bytes IS NOT NULL"])
        }
        Edit::AddJob => Insert(
            "INSERT OR FAIL INTO jobs
             (id, submitted, owner, hook_of, queue, name, tenant, target, unique_key, schedule, nonce, checksum, spec)",
        ),
        Edit::ReplaceJob => Each(&["UPDATE jobs SET queue = ?2, name = ?3, tenant = ?4, target = ?5, unique_key = ?6,
             schedule = ?7, nonce = ?8, checksum = ?9, spec = ?10 WHERE id = ?1"]),
        Edit::AddTimer => Insert("INSERT OR FAIL INTO timers"),
        Edit::MoveTimer => Each(&["UPDATE timers SET born = ?2, next_event = ?3, horizon = ?4, previous = ?5,
             attempts = ?6, spent = ?7, at = ?8 WHERE id = ?1"]),
        Edit::RedefineTimer => Each(&["UPDATE timers SET profile = ?2, priority = ?3, links = ?4 WHERE id = ?1"]),
        Edit::PutGrant => Insert("INSERT OR REPLACE INTO grants (id, n, granted)"),
        Edit::Regrant => Each(&["UPDATE grants SET granted = ?2 WHERE id = ?1"]),
        Edit::PutProgress => Insert("INSERT OR REPLACE INTO progress"),
        // Only a damaged timer can repeat an attempt's number, and that must not fail the commit.
        Edit::AddAttempt => Insert(
            "INSERT OR IGNORE INTO attempts
             (id, n, started, ended, outcome, truncated, had_output, output_bytes, rank, node, message, note, reply, result,
              cpu_micros, peak_bytes)",
        ),
        Edit::AddEnd => Insert("INSERT OR FAIL INTO ends (id, given_up, cause, at, attempts, culprit)"),
        Edit::SetCulprit => Each(&["UPDATE ends SET culprit = ?2 WHERE id = ?1 AND cause = 'after'"]),
        Edit::Hold => Each(&["UPDATE ends SET held_by = ?2 WHERE id = ?1"]),
        Edit::AddEdge => Insert("INSERT OR FAIL INTO edges"),
        Edit::AddTaskParent => Insert("INSERT OR FAIL INTO task_parents"),
        Edit::AddKeptResult => Insert("INSERT OR FAIL INTO kept_results"),
        Edit::BeginStream => How::CreateFile,
        Edit::PutPiece => How::WriteFile,
        Edit::WidenBlock => Each(&["INSERT INTO blocks VALUES (?1, ?2, ?3)
             ON CONFLICT DO UPDATE SET earliest = min(earliest, ?2), latest = max(latest, ?3)"]),
        Edit::PutKey => Each(&["INSERT INTO keys VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET id = ?2, until = ?3"]),
        Edit::DropToken => Ranges(&["DELETE FROM tokens WHERE seq BETWEEN ?1 AND ?2"]),
        Edit::AddToken => Insert("INSERT OR FAIL INTO tokens"),
        Edit::PutMemo => Each(&["INSERT INTO memos VALUES (?1, ?2) ON CONFLICT DO UPDATE SET memo = ?2"]),
        Edit::DropMemo => Each(&["DELETE FROM memos WHERE key = ?1"]),
        Edit::PutDefinition => Each(&["INSERT INTO definitions VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET definition = ?3"]),
        Edit::DropDefinition => Each(&["DELETE FROM definitions WHERE kind = ?1 AND name = ?2"]),
        Edit::PutMeta => Each(&["INSERT INTO meta VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2 WHERE value != ?2"]),
        Edit::PutTally => Each(&["INSERT INTO tallies VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET count = ?3"]),
        Edit::AddFailures => Each(&["INSERT INTO failures VALUES (?1, ?2, ?3, ?4, ?5, ?6)
             ON CONFLICT DO UPDATE SET count = count + ?5, latest = max(latest, ?6)"]),
        Edit::AddLedger => Insert("INSERT OR FAIL INTO ledger"),
        Edit::DropLedger => Each(&["DELETE FROM ledger WHERE seq = ?1"]),
        Edit::Release => Each(&["UPDATE ends SET held_by = NULL WHERE held_by = ?1"]),
        Edit::SweepBlock => {
            Each(&["DELETE FROM blocks WHERE block = ?1 AND NOT EXISTS (SELECT 1 FROM jobs WHERE id BETWEEN ?2 AND ?3)"])
        }
        Edit::SweepFailures => {
            Each(&["DELETE FROM failures WHERE queue = ?1 AND target = ?2 AND cause = ?3 AND outcome = ?4 AND count <= 0"])
        }
        Edit::SweepKeys => Each(&["DELETE FROM keys WHERE key IN (SELECT key FROM keys WHERE until <= ?1 LIMIT ?2)"]),
        Edit::SweepTokens => Each(&["DELETE FROM tokens WHERE seq < (SELECT min(seq) FROM tokens) + ?2 AND until <= ?1"]),
        // One machine has no nodes.
        Edit::ForgetNode | Edit::SweepLedger => Each(&[]),
    }
}

impl Edit {
    /// Whether it takes away what a job was given or has put out.
    pub(super) fn removes_data(self) -> bool {
        matches!(self, Self::DropJob | Self::DropAttempt | Self::DropOutput | Self::ReplaceJob)
    }
}
