//! Writes that have yet to be sent. A statement costs PostgreSQL as much as ten rows, so writes that
//! do not depend on each other go as one, with their values in arrays.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use tokio_postgres::types::Type;

use crate::store::sql::Value;

/// A statement, with the values of each of its parameters.
pub struct Write<S> {
    pub statement: Arc<S>,
    pub columns: Vec<Vec<Value<'static>>>,
}

/// What is sent as one statement.
pub enum Step<S> {
    Alone(Arc<S>, Vec<Value<'static>>),
    /// No two of these touch the same row.
    Joined(Vec<Write<S>>),
}

pub struct Writes<S> {
    steps: Vec<Step<S>>,
    /// No later write may join a step before this.
    sealed: usize,
    /// The same, for each table and key.
    sealed_for: HashMap<(Table, i64), usize>,
    bytes: usize,
}

impl<S> Default for Writes<S> {
    fn default() -> Self {
        Self { steps: Vec::new(), sealed: 0, sealed_for: HashMap::default(), bytes: 0 }
    }
}

/// Stands for a table's name. Two that hash alike would only be joined less often.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Table(u64);

impl Table {
    /// The one that a statement writes to.
    pub fn of(sql: &str) -> Self {
        Self(FixedState::default().hash_one(sql.split(' ').find(|word| word.starts_with(char::is_lowercase))))
    }
}

impl<S> Writes<S> {
    /// With a `key`, it may pass writes that have another. With none, it passes none, and none passes it.
    pub fn push(&mut self, statement: Arc<S>, key: Option<(Table, i64)>, values: Vec<Value<'static>>) {
        self.bytes += values.iter().map(Value::weight).sum::<usize>();
        let Some(key) = key else {
            self.steps.push(Step::Alone(statement, values));
            self.sealed = self.steps.len();
            return;
        };
        let sealed = self.sealed_for.entry(key).or_default();
        let at = self.sealed.max(*sealed);
        *sealed = at + 1;
        if at == self.steps.len() {
            self.steps.push(Step::Joined(Vec::new()));
        }
        let Step::Joined(writes) = &mut self.steps[at] else { unreachable!("a lone step seals itself") };
        let same = writes.iter().position(|write| Arc::ptr_eq(&write.statement, &statement)).unwrap_or_else(|| {
            writes.push(Write { statement, columns: values.iter().map(|_| Vec::new()).collect() });
            writes.len() - 1
        });
        writes[same].columns.iter_mut().zip(values).for_each(|(column, value)| column.push(value));
    }

    pub fn is_full(&self) -> bool {
        self.steps.len() >= 256 || self.bytes >= 1 << 20
    }

    pub fn is_one_statement(&self) -> bool {
        matches!(self.steps[..], [] | [Step::Joined(_)])
    }

    pub fn into_steps(self) -> Vec<Step<S>> {
        self.steps
    }
}

/// Joins `INSERT … VALUES`, `UPDATE` and `DELETE` statements into one, which takes an array for each of
/// their parameters, and then the lead's epoch if it `fences`. The fence runs before the writes.
pub fn join<'a>(parts: impl Iterator<Item = (&'a str, &'a [Type])>, fences: bool) -> String {
    let (mut text, mut count) = (String::new(), 0);
    for (sql, types) in parts {
        text += &format!("{} w{count} AS ({}) ", if count == 0 { "WITH" } else { "," }, for_arrays(sql, types, count));
        count += types.len();
    }
    if fences { format!("{text}SELECT fence(${})", count + 1) } else { text + "SELECT" }
}

fn for_arrays(sql: &str, types: &[Type], before: usize) -> String {
    // In a FROM list, each `unnest` would first copy its whole array into a table of its own.
    let column = |(of, n): (&Type, usize)| format!("unnest(${}::{}[]) p{n}", before + n, of.name());
    let columns: Vec<_> = types.iter().zip(1..).map(column).collect();
    let (rows, sql) = (format!("(SELECT {}) p", columns.join(", ")), sql.replace('$', "p"));
    match sql.split_once(" VALUES (") {
        Some((insert, values)) => format!("{insert} SELECT {}", values.replacen(')', &format!(" FROM {rows}"), 1)),
        None if sql.starts_with("DELETE") => sql.replacen(" WHERE ", &format!(" USING {rows} WHERE "), 1),
        None => sql.replacen(" WHERE ", &format!(" FROM {rows} WHERE "), 1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_are_joined_unless_they_share_a_row_or_would_pass_an_unkeyed_write() {
        let [add, end, log, any] = ["ADD t", "END t", "LOG u", "ANY t"].map(Arc::new);
        let mut writes = Writes::default();
        for (statement, key) in [(&add, 1), (&end, 2), (&log, 1), (&add, 3), (&end, 1), (&add, 2), (&any, 0), (&add, 4)]
        {
            writes.push(
                Arc::clone(statement),
                (key > 0).then(|| (Table::of(statement), key)),
                vec![Value::Integer(key)],
            );
        }
        let shown = |step| match step {
            Step::Alone(statement, _) => format!("{statement}"),
            Step::Joined(writes) => writes.iter().map(|it| format!("{} {:?} ", it.statement, it.columns[0])).collect(),
        };
        let sent: Vec<String> = writes.into_steps().into_iter().map(shown).collect();
        assert_eq!(
            sent.join("| ").replace("Integer", "").replace(['(', ')'], ""),
            "ADD t [1, 3] END t [2] LOG u [1] | END t [1] ADD t [2] | ANY t| ADD t [4] "
        );
    }

    #[test]
    fn each_kind_of_write_is_made_to_take_arrays() {
        let rows = "(SELECT unnest($1::int8[]) p1, unnest($2::text[]) p2) p";
        for (sql, with_arrays) in [
            ("INSERT INTO t VALUES ($1, $2) ON (a)", format!("INSERT INTO t SELECT p1, p2 FROM {rows} ON (a)")),
            ("UPDATE t SET a = $2 WHERE id = $1", format!("UPDATE t SET a = p2 FROM {rows} WHERE id = p1")),
            ("DELETE FROM t WHERE id = $1 AND a = $2", format!("DELETE FROM t USING {rows} WHERE id = p1 AND a = p2")),
        ] {
            assert_eq!((Table::of(sql), for_arrays(sql, &[Type::INT8, Type::TEXT], 0)), (Table::of("t"), with_arrays));
        }
    }

    #[test]
    fn joined_writes_number_their_arrays_on_and_the_fence_comes_last() {
        let part = ("INSERT INTO t VALUES ($1)", &[Type::INT8][..]);
        let [first, second] =
            [1, 2].map(|n| format!("(INSERT INTO t SELECT p1 FROM (SELECT unnest(${n}::int8[]) p1) p)"));
        assert_eq!(
            join([part, part].into_iter(), true),
            format!("WITH w0 AS {first} , w1 AS {second} SELECT fence($3)")
        );
        assert_eq!(join([].into_iter(), true), "SELECT fence($1)");
    }
}
