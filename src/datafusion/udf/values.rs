//! Between Arrow arrays and the values that the functions take and give.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, NullArray, StringArray,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::ColumnarValue;

use crate::functions::{Type, Value};

pub(super) fn data_type(of: Type) -> DataType {
    match of {
        Type::Boolean => DataType::Boolean,
        Type::Integer => DataType::Int64,
        Type::Real => DataType::Float64,
        Type::Text => DataType::Utf8,
        // DataFusion casts this type to whichever the context wants.
        Type::Any => DataType::Null,
    }
}

/// One argument over a batch, cast to the nearest type that a [`Value`] can hold.
pub(super) struct Argument {
    array: ArrayRef,
    pub is_constant: bool,
}

impl Argument {
    pub fn new(values: &ColumnarValue) -> Result<Self> {
        let (array, is_constant) = match values {
            ColumnarValue::Array(array) => (array.clone(), false),
            ColumnarValue::Scalar(scalar) => (scalar.to_array()?, true),
        };
        Ok(Self { array: cast(&array, &nearest(array.data_type()))?, is_constant })
    }

    pub fn value(&self, row: usize) -> Value<'_> {
        let (array, row) = (&self.array, if self.is_constant { 0 } else { row });
        match array.data_type() {
            _ if array.is_null(row) => Value::Null,
            DataType::Boolean => array.as_boolean().value(row).into(),
            DataType::Int64 => array.as_primitive::<Int64Type>().value(row).into(),
            DataType::Float64 => array.as_primitive::<Float64Type>().value(row).into(),
            DataType::Binary => Value::Blob(Cow::Borrowed(array.as_binary::<i32>().value(row))),
            DataType::Utf8View => array.as_string_view().value(row).into(),
            _ => array.as_string::<i32>().value(row).into(),
        }
    }
}

fn nearest(to: &DataType) -> DataType {
    match to {
        DataType::Dictionary(_, values) => nearest(values),
        DataType::Boolean | DataType::Utf8View => to.clone(),
        // Text holds all of its range, and reads as a number where one is wanted.
        DataType::UInt64 => DataType::Utf8,
        _ if to.is_integer() => DataType::Int64,
        _ if to.is_floating() => DataType::Float64,
        _ if to.is_binary() => DataType::Binary,
        _ => DataType::Utf8,
    }
}

/// Fails on a value that is not of the declared type, which must not turn into NULL.
pub(super) fn to_array(of: Type, values: &[Value<'_>]) -> Result<ArrayRef> {
    let values = values.iter();
    Ok(match of {
        Type::Text => Arc::new(values.map(Value::text).collect::<StringArray>()),
        Type::Boolean => Arc::new(collect::<BooleanArray, _>(values, |value| match *value {
            Value::Boolean(value) => Some(value),
            Value::Integer(value) => Some(value != 0),
            _ => None,
        })?),
        Type::Integer => Arc::new(collect::<Int64Array, _>(values, |value| match *value {
            Value::Integer(value) => Some(value),
            _ => None,
        })?),
        Type::Real => Arc::new(collect::<Float64Array, _>(values, |value| match *value {
            Value::Real(value) => Some(value),
            Value::Integer(value) => Some(value as f64),
            _ => None,
        })?),
        Type::Any => Arc::new(NullArray::new(collect::<Vec<_>, ()>(values, |_| None)?.len())),
    })
}

fn collect<'a, A: FromIterator<Option<T>>, T>(
    values: impl Iterator<Item = &'a Value<'a>>,
    convert: impl Fn(&Value<'_>) -> Option<T>,
) -> Result<A> {
    values
        .map(|value| match convert(value) {
            None if *value != Value::Null => exec_err!("{value:?} is not of its declared type"),
            converted => Ok(converted),
        })
        .collect()
}
