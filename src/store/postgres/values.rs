//! How values travel to PostgreSQL and back.

use std::error::Error;

use bytes::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::store::backend::{Cells, Value};

type Converted<T> = Result<T, Box<dyn Error + Sync + Send>>;

/// Text in PostgreSQL cannot hold NUL, and a job's name can.
fn escape(text: &str) -> String {
    text.replace('\u{1}', "\u{1}1").replace('\0', "\u{1}0")
}

fn unescape(text: &str) -> String {
    text.replace("\u{1}0", "\0").replace("\u{1}1", "\u{1}")
}

impl ToSql for Value<'_> {
    fn to_sql(&self, column: &Type, out: &mut BytesMut) -> Converted<IsNull> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(integer) if *column == Type::BOOL => (*integer != 0).to_sql(column, out),
            Self::Integer(integer) if *column == Type::INT4 => i32::try_from(*integer)?.to_sql(column, out),
            Self::Integer(integer) => integer.to_sql_checked(column, out),
            Self::Text(text) if text.contains('\0') || text.contains('\u{1}') => {
                escape(text).to_sql_checked(column, out)
            }
            Self::Text(text) => text.to_sql_checked(column, out),
            Self::Blob(bytes) => bytes.to_sql_checked(column, out),
            Self::Ids(ids) => ids.iter().map(|id| id.0 as i64).collect::<Vec<_>>().to_sql_checked(column, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Value<'a> {
    fn from_sql(column: &Type, raw: &'a [u8]) -> Converted<Self> {
        Ok(match *column {
            Type::BOOL => Self::Integer(bool::from_sql(column, raw)?.into()),
            Type::INT4 => Self::Integer(i32::from_sql(column, raw)?.into()),
            Type::INT8 => Self::Integer(i64::from_sql(column, raw)?),
            Type::BYTEA => Self::Blob(raw.into()),
            _ => match Self::from_text(raw) {
                Self::Text(text) if text.contains('\u{1}') => Self::Text(unescape(&text).into()),
                value => value,
            },
        })
    }

    fn from_sql_null(_: &Type) -> Converted<Self> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl Cells for tokio_postgres::Row {
    fn cell(&self, column: usize) -> Value<'_> {
        if column < self.len() { self.try_get(column).unwrap_or(Value::Null) } else { Value::Null }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_comes_back() {
        for text in ["\0", "\u{1}0", "\u{1}\0\u{1}1"] {
            assert!(!escape(text).contains('\0') && unescape(&escape(text)) == text);
        }
    }
}
