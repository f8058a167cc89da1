//! How retryd's types stand in columns.

use std::borrow::Cow;

use rusqlite::ToSql;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::job::{JobId, KeyHash, Mark, NodeId, State};
use crate::outcome::Outcome;
use crate::policy::Cause;
use crate::store::db::Result;
use crate::time::{Instant, Span, Timestamp};

#[derive(Debug)]
pub enum Value<'a> {
    Null,
    Integer(i64),
    Text(Cow<'a, str>),
    Blob(Cow<'a, [u8]>),
}

impl Value<'_> {
    /// About how many bytes it takes.
    pub fn weight(&self) -> usize {
        match self {
            Self::Null | Self::Integer(_) => 8,
            Self::Text(text) => text.len(),
            Self::Blob(bytes) => bytes.len(),
        }
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, to: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Null => to.assign_null(),
            Self::Integer(integer) => to.assign_int(*integer),
            Self::Text(text) => to.assign_transient_text(text),
            Self::Blob(bytes) => to.assign_transient_blob(bytes),
        }
    }
}

pub trait Param {
    fn value(&self) -> Value<'_>;
}

/// A statement's values: a tuple or an array.
pub trait Params {
    fn each(&self, take: &mut impl FnMut(Value<'_>) -> Result<()>) -> Result<()>;
}

impl Params for () {
    fn each(&self, _: &mut impl FnMut(Value<'_>) -> Result<()>) -> Result<()> {
        Ok(())
    }
}

impl<T: Param, const N: usize> Params for [T; N] {
    fn each(&self, take: &mut impl FnMut(Value<'_>) -> Result<()>) -> Result<()> {
        self.iter().try_for_each(|param| take(param.value()))
    }
}

/// The values of several rows, one after another.
pub struct Rows<P, const N: usize>(pub [P; N]);

impl<P: Params, const N: usize> Params for Rows<P, N> {
    fn each(&self, take: &mut impl FnMut(Value<'_>) -> Result<()>) -> Result<()> {
        self.0.iter().try_for_each(|row| row.each(take))
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: Param, $($rest: Param),*> Params for ($first, $($rest,)*) {
            #[allow(non_snake_case, reason = "each value is named for its type")]
            fn each(&self, take: &mut impl FnMut(Value<'_>) -> Result<()>) -> Result<()> {
                let ($first, $($rest,)*) = self;
                take($first.value())$(.and_then(|()| take($rest.value())))*
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L);

impl<T: Param + ?Sized> Param for &T {
    fn value(&self) -> Value<'_> {
        (**self).value()
    }
}

impl<T: Param> Param for Option<T> {
    fn value(&self) -> Value<'_> {
        self.as_ref().map_or(Value::Null, Param::value)
    }
}

macro_rules! params {
    ($($type:ty: |$it:ident| $value:expr;)+) => {$(
        impl Param for $type {
            fn value(&self) -> Value<'_> {
                let $it = self;
                $value
            }
        }
    )+};
}

params! {
    bool: |it| Value::Integer((*it).into());
    i32: |it| Value::Integer((*it).into());
    u32: |it| Value::Integer((*it).into());
    i64: |it| Value::Integer(*it);
    str: |it| Value::Text(it.into());
    String: |it| Value::Text(it.into());
    Vec<u8>: |it| Value::Blob(it.into());
    JobId: |it| Value::Integer(it.min(&JobId::LAST).0 as i64);
    NodeId: |it| Value::Integer(it.0.into());
    Instant: |it| Value::Integer(it.as_micros());
    Timestamp: |it| Value::Integer(it.as_micros());
    Span: |it| Value::Integer(it.as_micros());
    State: |it| Value::Text(it.as_str().into());
    Cause: |it| Value::Text(it.as_str().into());
    Outcome: |it| Value::Text(it.to_string().into());
    KeyHash: |it| Value::Text(it.to_string().into());
    Mark: |it| Value::Text(it.to_string().into());
}

macro_rules! from_integers {
    ($($type:ty: $from:expr;)+) => {$(
        impl FromSql for $type {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                value.as_i64().map($from)
            }
        }
    )+};
}

from_integers! {
    JobId: |id| JobId(id as u64);
    NodeId: |id| NodeId(id as u32);
    Instant: Instant::from_micros;
    Timestamp: Timestamp::from_micros;
    Span: Span::from_micros;
}

macro_rules! from_text {
    ($($type:ty),+) => {$(
        impl FromSql for $type {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                value.as_str()?.parse().map_err(|error| FromSqlError::Other(Box::from(error)))
            }
        }
    )+};
}

from_text!(State, Cause, Outcome, KeyHash, Mark);

/// A value that is stored as JSON text.
pub struct AsJson<T>(pub T);

impl<T: Serialize> AsJson<T> {
    pub fn text(&self) -> String {
        serde_json::to_string(&self.0).expect("what is stored has string keys and no failing serializer")
    }
}

impl<T: Serialize> Param for AsJson<T> {
    fn value(&self) -> Value<'_> {
        Value::Text(self.text().into())
    }
}

impl<T: DeserializeOwned> FromSql for AsJson<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(|error| FromSqlError::Other(error.into()))
    }
}
