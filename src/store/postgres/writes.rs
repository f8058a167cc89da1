//! Writes that have yet to be sent. Those that differ only in their job go as one statement with
//! arrays, which costs PostgreSQL a tenth as much.

use foldhash::HashMap;
use tokio_postgres::types::Type;

use crate::store::sql::Value;

/// A statement, with the values of each of its parameters.
pub struct Write<S> {
    pub statement: S,
    pub columns: Vec<Vec<Value<'static>>>,
    pub takes_arrays: bool,
}

pub struct Writes<S> {
    all: Vec<Write<S>>,
    /// No later write may join one before this.
    sealed: usize,
    /// The same, for each key.
    sealed_for: HashMap<i64, usize>,
    bytes: usize,
}

impl<S> Default for Writes<S> {
    fn default() -> Self {
        Self { all: Vec::new(), sealed: 0, sealed_for: HashMap::default(), bytes: 0 }
    }
}

impl<S: PartialEq> Writes<S> {
    /// With a `key`, it may pass writes that have another. With none, it passes none, and none passes it.
    pub fn push(&mut self, statement: S, key: Option<i64>, values: Vec<Value<'static>>) {
        let from = key.map_or(self.all.len(), |key| self.sealed.max(self.sealed_for.get(&key).copied().unwrap_or(0)));
        let at = (from..self.all.len()).find(|at| self.all[*at].statement == statement).unwrap_or_else(|| {
            let columns = values.iter().map(|_| Vec::new()).collect();
            self.all.push(Write { statement, columns, takes_arrays: key.is_some() });
            self.all.len() - 1
        });
        self.bytes += values.iter().map(Value::weight).sum::<usize>();
        self.all[at].columns.iter_mut().zip(values).for_each(|(column, value)| column.push(value));
        *key.map_or(&mut self.sealed, |key| self.sealed_for.entry(key).or_default()) = at + 1;
    }

    pub fn is_full(&self) -> bool {
        self.all.len() >= 256 || self.bytes >= 1 << 20
    }

    pub fn into_vec(self) -> Vec<Write<S>> {
        self.all
    }
}

/// Makes an `INSERT … VALUES`, an `UPDATE` or a `DELETE` take an array for each parameter, and do its
/// work once for each element.
pub fn for_arrays(sql: &str, types: &[Type]) -> String {
    let arrays: Vec<_> = types.iter().zip(1..).map(|(of, n)| format!("${n}::{}[]", of.name())).collect();
    let names: Vec<_> = (1..=types.len()).map(|n| format!("p{n}")).collect();
    let (rows, sql) = (format!("unnest({}) AS p({})", arrays.join(", "), names.join(", ")), sql.replace('$', "p"));
    match sql.split_once(" VALUES (") {
        Some((insert, values)) => format!("{insert} SELECT {} FROM {rows}", values.trim_end_matches(')')),
        None if sql.starts_with("DELETE") => sql.replacen(" WHERE ", &format!(" USING {rows} WHERE "), 1),
        None => sql.replacen(" WHERE ", &format!(" FROM {rows} WHERE "), 1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_are_joined_unless_that_would_reorder_one_key_or_pass_an_unkeyed_write() {
        let mut writes = Writes::default();
        let pushed = [("add", 1), ("end", 2), ("add", 3), ("end", 1), ("add", 2), ("end", 2), ("any", 0), ("add", 4)];
        for (statement, key) in pushed {
            writes.push(statement, Some(key).filter(|key| *key > 0), vec![Value::Integer(key)]);
        }
        let sent: Vec<_> = writes.into_vec().iter().map(|it| format!("{} {:?}", it.statement, it.columns[0])).collect();
        let sent = sent.join(" ").replace("Integer", "").replace(['(', ')'], "");
        assert_eq!(sent, "add [1, 3] end [2, 1] add [2] end [2] any [0] add [4]");
    }

    #[test]
    fn each_kind_of_write_is_made_to_take_arrays() {
        let rows = "unnest($1::int8[], $2::text[]) AS p(p1, p2)";
        for (sql, with_arrays) in [
            ("INSERT INTO t VALUES ($1, $2)", format!("INSERT INTO t SELECT p1, p2 FROM {rows}")),
            ("UPDATE t SET a = $2 WHERE id = $1", format!("UPDATE t SET a = p2 FROM {rows} WHERE id = p1")),
            ("DELETE FROM t WHERE id = $1 AND a = $2", format!("DELETE FROM t USING {rows} WHERE id = p1 AND a = p2")),
        ] {
            assert_eq!(for_arrays(sql, &[Type::INT8, Type::TEXT]), with_arrays);
        }
    }
}
