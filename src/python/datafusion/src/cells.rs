//! Between Arrow arrays and the cells that libjobend's functions take and give.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::builder::{
    BooleanBuilder, Float64Builder, Int64Builder, NullBuilder, StringBuilder,
};
use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_schema::DataType;

use crate::abi::{Cell, Kind};
use crate::ffi::Result;
use crate::jobend::text;

/// The nearest type that [`read`] knows.
pub fn readable(of: DataType) -> DataType {
    match of {
        DataType::Dictionary(_, values) => readable(*values),
        DataType::Boolean | DataType::Utf8View => of,
        // Text holds all of its range, and reads as a number where one is wanted.
        DataType::UInt64 => DataType::Utf8,
        _ if of.is_integer() => DataType::Int64,
        _ if of.is_floating() => DataType::Float64,
        _ if of.is_binary() => DataType::Binary,
        _ => DataType::Utf8,
    }
}

pub fn read(array: &ArrayRef, row: usize) -> Cell<'_> {
    match array.data_type() {
        _ if array.is_null(row) => Cell::Null,
        DataType::Boolean => Cell::Boolean(array.as_boolean().value(row)),
        DataType::Int64 => Cell::Integer(array.as_primitive::<Int64Type>().value(row)),
        DataType::Float64 => Cell::Real(array.as_primitive::<Float64Type>().value(row)),
        DataType::Binary => Cell::Blob(array.as_binary::<i32>().value(row).into()),
        DataType::Utf8View => Cell::Text(array.as_string_view().value(row).into()),
        _ => Cell::Text(array.as_string::<i32>().value(row).into()),
    }
}

pub enum Builder {
    Boolean(BooleanBuilder),
    Integer(Int64Builder),
    Real(Float64Builder),
    Text(StringBuilder),
    /// DataFusion casts this type to whichever the context wants.
    Any(NullBuilder),
}

impl Builder {
    pub fn new(kind: Kind) -> Self {
        match kind {
            Kind::Boolean => Self::Boolean(BooleanBuilder::new()),
            Kind::Integer => Self::Integer(Int64Builder::new()),
            Kind::Real => Self::Real(Float64Builder::new()),
            Kind::Text => Self::Text(StringBuilder::new()),
            Kind::Any => Self::Any(NullBuilder::new()),
        }
    }

    /// Fails on a value that is not of the declared type, which must not turn into NULL.
    pub fn push(&mut self, cell: Cell<'_>) -> Result<()> {
        match (self, cell) {
            (Self::Boolean(column), Cell::Boolean(value)) => column.append_value(value),
            (Self::Boolean(column), Cell::Integer(value)) => column.append_value(value != 0),
            (Self::Integer(column), Cell::Integer(value)) => column.append_value(value),
            (Self::Real(column), Cell::Real(value)) => column.append_value(value),
            (Self::Real(column), Cell::Integer(value)) => column.append_value(value as f64),
            (Self::Text(column), Cell::Text(value)) => {
                if column.values_slice().len() + value.get().len() > i32::MAX as usize {
                    return Err("a column of a jobend function has more than 2 GiB of text".into());
                }
                column.append_value(text(value));
            }
            (Self::Boolean(column), Cell::Null) => column.append_null(),
            (Self::Integer(column), Cell::Null) => column.append_null(),
            (Self::Real(column), Cell::Null) => column.append_null(),
            (Self::Text(column), Cell::Null) => column.append_null(),
            (Self::Any(column), Cell::Null) => column.append_null(),
            _ => return Err("a jobend function gave a value that is not of its type".into()),
        }
        Ok(())
    }

    pub fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Boolean(column) => Arc::new(column.finish()),
            Self::Integer(column) => Arc::new(column.finish()),
            Self::Real(column) => Arc::new(column.finish()),
            Self::Text(column) => Arc::new(column.finish()),
            Self::Any(column) => Arc::new(column.finish()),
        }
    }
}
