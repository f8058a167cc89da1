//! No statement reads more of a large store than its answer needs.

use rusqlite::{Connection, StatementStatus};

use super::edits::{How, how};
use super::session::{Session, bind, connect};
use super::{file, selects};
use crate::store::backend::Edit;
use crate::store::output::Logs;
use crate::store::tests::Rig;
use crate::store::tests::plans::{JOBS, edit_may_scan, may_scan, samples, starts_at_an_end};

/// The steps of the plan that read a whole table or index.
fn scans(sql: &Connection, text: &str) -> Vec<String> {
    let mut explain = sql.prepare(&format!("EXPLAIN QUERY PLAN {text}")).unwrap();
    let mut steps: Vec<String> = explain.raw_query().mapped(|row| row.get(3)).map(Result::unwrap).collect();
    let is_no_table =
        |step: &str| ["VIRTUAL TABLE", "CONSTANT ROW", "stretch", "found"].iter().any(|it| step.contains(it));
    steps.retain(|step| (step.starts_with("SCAN") && !is_no_table(step)) || step.contains("AUTOMATIC"));
    steps
}

#[test]
fn no_statement_scans_a_table() {
    let mut rig = Rig::on_sqlite();
    rig.fill(JOBS);
    let Session { sql, .. } = Session::new(connect(&file(rig.folder())).unwrap(), Logs::of(rig.folder())).unwrap();
    for select in samples().into_iter().filter(|select| !may_scan(*select)) {
        let Some(text) = selects::statement(select) else { continue };
        assert!(starts_at_an_end(select) || scans(&sql, &text).is_empty(), "{select:?}: {:?}", scans(&sql, &text));
        // A search of an index can be as bad as a scan, if it is of the wrong one.
        let mut statement = bind(&sql, &text, &select.params()).unwrap();
        statement.reset_status(StatementStatus::VmStep);
        statement.raw_query().mapped(|_| Ok(())).count();
        let steps = statement.get_status(StatementStatus::VmStep);
        assert!(steps < 3000, "{select:?} takes {steps} steps");
    }
    for edit in Edit::ALL.iter().filter(|edit| !edit_may_scan(**edit)) {
        let statements = match how(*edit) {
            How::Each(statements) | How::Ranges(statements) => statements.to_vec(),
            How::DropFiles(statement) => vec![statement],
            How::Insert(_) | How::CreateFile | How::WriteFile => Vec::new(),
        };
        for text in statements {
            assert_eq!(scans(&sql, text), [""; 0], "{edit:?}");
        }
    }
}
