//! No statement reads more of a large store than its answer needs.

use serde_json::Value as Json;

use super::{Session, edits, selects};
use crate::store::backend::{AsJson, Edit, Value};
use crate::store::tests::Rig;
use crate::store::tests::plans::{JOBS, edit_may_scan, may_scan, samples, starts_at_an_end};
use crate::time::Span;

fn literal(value: &Value<'_>) -> String {
    match value {
        Value::Integer(integer) => format!("'{integer}'"),
        Value::Text(text) => format!("'{text}'"),
        Value::Ids(ids) => format!("'{{{}}}'", ids.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")),
        Value::Null | Value::Blob(_) => "NULL".to_owned(),
    }
}

/// The steps that read a table, in the plan that a prepared statement keeps.
fn reads(session: &Session, text: &str, options: &str, params: &[String]) -> Vec<Json> {
    session.script(&format!("PREPARE sample AS {text}")).unwrap();
    let params = if params.is_empty() { String::new() } else { format!("({})", params.join(", ")) };
    let explain = format!("EXPLAIN ({options}FORMAT JSON) EXECUTE sample {params}");
    let plan = session.one(&explain, [], |row| row.take::<AsJson<Json>>()).unwrap().unwrap().0;
    session.script("DEALLOCATE sample").unwrap();
    let mut steps = vec![plan[0]["Plan"].clone()];
    let mut reads = Vec::new();
    while let Some(mut step) = steps.pop() {
        steps.extend(step["Plans"].take().as_array().into_iter().flatten().cloned());
        if step["Relation Name"].is_string() && step["Node Type"] != "ModifyTable" {
            reads.push(step);
        }
    }
    reads
}

fn is_search(read: &Json) -> bool {
    read["Index Cond"].is_string() || read["TID Cond"].is_string()
}

fn check_plans(session: &Session) {
    for select in samples().into_iter().filter(|select| !may_scan(*select)) {
        let params: Vec<_> = select.params().iter().map(literal).collect();
        for read in reads(session, &selects::statement(select), "ANALYZE, ", &params) {
            let number = |key| read[key].as_f64().unwrap_or(0.0);
            let rows = (number("Actual Rows") + number("Rows Removed by Filter")) * number("Actual Loops");
            assert!(rows < 100.0 && (is_search(&read) || starts_at_an_end(select)), "{select:?}: {read:#}");
        }
    }
    for edit in Edit::ALL.iter().filter(|edit| !edit_may_scan(**edit)) {
        let text = edits::statement([*edit].into_iter());
        for read in reads(session, &text, "", &vec!["NULL".to_owned(); text.matches('$').count()]) {
            assert!(is_search(&read), "{edit:?}: {read:#}");
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_statement_scans_a_table_and_every_table_has_a_primary_key() {
    let mut rig = Rig::on_postgres();
    rig.fill(JOBS);
    let session = Session::open(rig.config.postgres.as_ref().unwrap(), Span::from_secs(60)).unwrap();
    check_plans(&session);
    session.script("ANALYZE").unwrap();
    check_plans(&session);

    let keyless = "SELECT relname::text FROM pg_class WHERE relnamespace = 'retryd'::regnamespace AND relkind = 'r'
                   AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)";
    assert_eq!(session.all(keyless, [], |row| row.take::<String>()).unwrap(), [""; 0]);
}
