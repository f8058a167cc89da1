//! Everything that is written to a backend. Each edit's comment lists the values of its rows.

use std::collections::BTreeMap;

use super::Value;

/// Declares [`Edit`], with a list of its kinds for the tests.
macro_rules! edits {
    ($($(#[$meta:meta])* $kind:ident,)+) => {
        /// *Labels* are: queue, name, tenant, target, unique key, schedule. For a *timing* and an *operation*,
        /// see [`Select`](super::Select).
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Edit {
            $($(#[$meta])* $kind,)+
        }

        #[cfg(test)]
        impl Edit {
            pub const ALL: &[Self] = &[$(Self::$kind),+];
        }
    };
}

edits! {
    /// Id, the first attempt, the last.
    DropStreams,
    /// Id, n.
    DropAttempt,
    /// Id, n. The attempt stays, without its output.
    DropOutput,
    /// Id. Its children keep their edges, since they must never run as if it had succeeded. Its cause and result are
    /// kept if a task names it as a parent, and the results that were kept only for it go.
    DropJob,
    /// Id.
    DropEnd,
    /// Id.
    DropTimer,
    /// Id.
    DropGrant,
    /// Id.
    DropProgress,
    /// Parent, whether it succeeded. Drops the edges that its end has met.
    MeetEdges,
    /// Id. Its output is among the first to go from now on.
    CheapenOutputs,
    /// Id, submitted, owner, hook of, labels, operation.
    AddJob,
    /// Id, labels, operation.
    ReplaceJob,
    /// Id, profile, priority, timing, links.
    AddTimer,
    /// Id, timing.
    MoveTimer,
    /// Id, profile, priority, links.
    RedefineTimer,
    /// Id, n, grant.
    PutGrant,
    /// Id, grant.
    Regrant,
    /// Id, progress.
    PutProgress,
    /// Id, n, started, ended, outcome, truncated, had output, the bytes of that, its rank, node, message, note,
    /// reply, result, processor time, peak memory.
    AddAttempt,
    /// Id, is given up, cause, at, attempts, culprit.
    AddEnd,
    /// Id, culprit.
    SetCulprit,
    /// Id, the dependent that keeps it past its retention.
    Hold,
    /// Parent, child, any end.
    AddEdge,
    /// Parent, the task that names it.
    AddTaskParent,
    /// Id, cause, result.
    AddKeptResult,
    /// Id, n, stream, and the lengths of its head, its cut and its tail. It comes before an import's pieces.
    BeginStream,
    /// Id, n, stream, at, data. A piece that comes again is the same piece.
    PutPiece,
    /// Block, earliest, latest.
    WidenBlock,
    /// Key, id, until.
    PutKey,
    /// Number.
    DropToken,
    /// Number, until, token.
    AddToken,
    /// Key, memo.
    PutMemo,
    /// Key.
    DropMemo,
    /// Kind, name, definition.
    PutDefinition,
    /// Kind, name.
    DropDefinition,
    /// Key, value.
    PutMeta,
    /// Queue, what, count.
    PutTally,
    /// Queue, target, cause, outcome, what to add to the count, latest.
    AddFailures,
    /// Number, node, entries.
    AddLedger,
    /// Number.
    DropLedger,
    /// Node. Takes one that is away off the membership.
    ForgetNode,
    /// Id of a job that is no longer given up. Retention looks again at those that it held.
    Release,
    /// Block, its first id, its last. Drops it if it has no job.
    SweepBlock,
    /// Queue, target, cause, outcome. Drops the group if it is empty.
    SweepFailures,
    /// Now, limit. Drops so many keys that have run out.
    SweepKeys,
    /// Now, limit. Drops those of the oldest so many tokens that have run out.
    SweepTokens,
    /// A span. Drops the entries of nodes that have been away for that long.
    SweepLedger,
}

/// The rows of one kind of edit, one after another.
pub struct Rows {
    pub width: usize,
    pub values: Vec<Value<'static>>,
}

/// Edits that a backend may carry out in the order of their kinds, or all on one snapshot. So no two touch
/// the same row, and none has to see what another has done.
#[derive(Default)]
pub struct Edits {
    pub rows: BTreeMap<Edit, Rows>,
    /// About how much memory the rows take.
    pub bytes: usize,
}

impl Edits {
    pub fn push(&mut self, edit: Edit, row: impl IntoIterator<Item = Value<'static>>) {
        let rows = self.rows.entry(edit).or_insert(Rows { width: 0, values: Vec::new() });
        let before = rows.values.len();
        rows.values.extend(row);
        rows.width = rows.values.len() - before;
        for value in &rows.values[before..] {
            self.bytes += size_of::<Value<'_>>() + value.bytes().len();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}
