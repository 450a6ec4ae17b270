//! SQL values in a checkpoint, and digests of rows.

use rusqlite::types::{FromSql, FromSqlResult, ValueRef};
use rusqlite::{Connection, Params};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::functions::Value;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Stored {
    Null,
    Integer(i64),
    /// Its bits, because JSON has no infinity and its readers round.
    Real(u64),
    Text(String),
    Blob(Vec<u8>),
}

impl Stored {
    pub fn as_ref(&self) -> ValueRef<'_> {
        match self {
            Self::Null => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(*number),
            Self::Real(bits) => ValueRef::Real(f64::from_bits(*bits)),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
            Self::Blob(bytes) => ValueRef::Blob(bytes),
        }
    }
}

impl FromSql for Stored {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Ok(match value {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(number) => Self::Integer(number),
            ValueRef::Real(number) => Self::Real(number.to_bits()),
            ValueRef::Text(_) => Self::Text(value.as_str()?.into()),
            ValueRef::Blob(bytes) => Self::Blob(bytes.into()),
        })
    }
}

impl From<&Stored> for rusqlite::types::Value {
    fn from(stored: &Stored) -> Self {
        match stored.clone() {
            Stored::Null => Self::Null,
            Stored::Integer(number) => number.into(),
            Stored::Real(bits) => f64::from_bits(bits).into(),
            Stored::Text(text) => text.into(),
            Stored::Blob(bytes) => bytes.into(),
        }
    }
}

impl From<Stored> for Value<'static> {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::Null => Self::Null,
            Stored::Integer(number) => number.into(),
            Stored::Real(bits) => f64::from_bits(bits).into(),
            Stored::Text(text) => text.into(),
            Stored::Blob(bytes) => Self::Blob(bytes.into()),
        }
    }
}

/// A hash of a query's rows, in their order.
pub(super) fn digest(
    connection: &Connection,
    sql: &str,
    params: impl Params,
) -> rusqlite::Result<u64> {
    let mut hash = Xxh3::new();
    encode_rows(connection, sql, params, |row| hash.update(row))?;
    Ok(hash.digest())
}

/// The number of a query's rows, and a hash of them that is the same in any order.
pub(crate) fn tally_rows(connection: &Connection, sql: &str) -> rusqlite::Result<(u64, u64)> {
    let (mut rows, mut sum) = (0, 0u64);
    encode_rows(connection, sql, [], |row| {
        (rows, sum) = (rows + 1, sum.wrapping_add(xxh3_64(row)))
    })?;
    Ok((rows, sum))
}

/// Checkpoints hold digests of this encoding, so it is part of their format.
fn encode_rows(
    connection: &Connection,
    sql: &str,
    params: impl Params,
    mut each: impl FnMut(&[u8]),
) -> rusqlite::Result<()> {
    let mut query = connection.prepare(sql)?;
    let (columns, mut encoded) = (query.column_count(), Vec::new());
    let mut rows = query.query(params)?;
    while let Some(row) = rows.next()? {
        encoded.clear();
        for index in 0..columns {
            let (tag, number, bytes) = match row.get_ref(index)? {
                ValueRef::Null => (0, 0, &[][..]),
                ValueRef::Integer(number) => (1, number as u64, &[][..]),
                ValueRef::Real(number) => (2, number.to_bits(), &[][..]),
                ValueRef::Text(text) => (3, text.len() as u64, text),
                ValueRef::Blob(blob) => (4, blob.len() as u64, blob),
            };
            encoded.push(tag);
            encoded.extend(number.to_le_bytes());
            encoded.extend_from_slice(bytes);
        }
        each(&encoded);
    }
    Ok(())
}
