//! PostgreSQL, in the place of SQLite and as all that several daemons have between them.

mod connect;
mod mail;
mod membership;

mod session;
mod writes;

use super::db::{MIGRATIONS, Result, StoreError};
use super::sql::Sql;
use crate::config::Postgres;
use crate::time::Span;

pub use membership::{Epoch, Membership, NodeConnection, NodeLease, Renewal};
pub use session::Session;

/// What only a cluster has. Like [`MIGRATIONS`], a released step never changes.
const CLUSTER_MIGRATIONS: &[&str] = &[include_str!("cluster.sql"), include_str!("cluster-2.sql")];
const SETTING_UP: Span = Span::from_secs(600);

/// Creates or migrates the schema. Of nodes that start together, one does that and the others wait.
pub fn set_up(settings: &Postgres) -> Result<()> {
    let session = Session::open(settings, SETTING_UP)?;
    session.script("BEGIN; SELECT pg_advisory_xact_lock(hashtext('retryd schema'))")?;
    let sql = Sql::Postgres(Box::new(session));
    let Sql::Postgres(session) = &sql else { return Ok(()) };
    let encoding: Option<String> = sql.one("SELECT current_setting('server_encoding')", (), |row| row.get(0))?;
    if !matches!(encoding.as_deref(), Some("UTF8" | "SQL_ASCII")) {
        return Err(StoreError::Refused(
            "the database cannot hold all text; create it with ENCODING 'UTF8'".to_owned(),
        ));
    }
    if sql.one("SELECT 1 FROM pg_namespace WHERE nspname = 'retryd'", (), |_| Ok(()))?.is_none() {
        session.script("CREATE SCHEMA retryd")?;
    }
    session.script("CREATE TABLE IF NOT EXISTS formats (part TEXT PRIMARY KEY, format BIGINT NOT NULL)")?;
    for (part, steps) in [("jobs", MIGRATIONS), ("cluster", CLUSTER_MIGRATIONS)] {
        let format: u32 = sql.one("SELECT format FROM formats WHERE part = ?", [part], |row| row.get(0))?.unwrap_or(0);
        let steps_left = steps
            .get(format as usize..)
            .ok_or_else(|| StoreError::Refused(format!("a newer retryd wrote it (format {format}); upgrade retryd")))?;
        for step in steps_left {
            session
                .script(&step.replace(" WITHOUT ROWID", "").replace("INTEGER", "BIGINT").replace("BLOB", "BYTEA"))?;
        }
        sql.run(
            "INSERT INTO formats VALUES (?1, ?2) ON CONFLICT (part) DO UPDATE SET format = ?2",
            (part, steps.len() as u32),
        )?;
    }
    session.script("COMMIT")
}
