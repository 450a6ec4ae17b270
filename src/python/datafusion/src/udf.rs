//! libjobend's functions as UDFs.
//!
//! A table function becomes a scalar one that gives a list of its rows, which the Python package
//! unnests. So it takes any expression as an argument, and a view of it stays current.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, LargeListArray, StructArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};

use crate::abi::Kind;
use crate::cells::{self, Builder};
use crate::ffi::{self, Result};
use crate::jobend::{Function, text};

pub struct Udf(Function);

impl Udf {
    pub fn new(function: Function) -> Self {
        Self(function)
    }

    fn check_arity(&self, argument_count: usize) -> Result<()> {
        let declared = self.0.declared;
        if !(declared.min_arguments..=declared.max_arguments).contains(&argument_count) {
            return Err(format!("wrong number of arguments to function {}()", self.0.name()));
        }
        Ok(())
    }

    /// Calls the function for each of `rows`.
    fn answers(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let kinds: Vec<Kind> = match self.0.columns() {
            [] => vec![self.0.declared.returns],
            columns => columns.iter().map(|column| column.kind).collect(),
        };
        let mut columns: Vec<Builder> = kinds.iter().copied().map(Builder::new).collect();
        let (mut row_cells, mut lengths) = (Vec::new(), Vec::new());
        for row in 0..rows {
            row_cells.clear();
            row_cells.extend(arguments.iter().map(|argument| cells::read(argument, row)));
            let (mut count, mut stored) = (0, Ok(()));
            self.0.call(&row_cells, |cell| {
                if stored.is_ok() {
                    stored = columns[count % kinds.len()].push(cell);
                }
                count += 1;
            })?;
            stored?;
            lengths.push(count / kinds.len());
        }
        let mut columns = columns.iter_mut().map(Builder::finish).collect::<Vec<_>>();
        Ok(if self.0.columns().is_empty() {
            columns.remove(0)
        } else {
            self.lists(columns, lengths)
        })
    }

    fn lists(&self, columns: Vec<ArrayRef>, lengths: Vec<usize>) -> ArrayRef {
        let fields = self.0.columns().iter().zip(&columns).map(|(declared, column)| {
            Field::new(text(declared.name), column.data_type().clone(), true)
        });
        let rows = StructArray::new(fields.collect(), columns, None);
        let item = Arc::new(Field::new_list_field(rows.data_type().clone(), true));
        let offsets = OffsetBuffer::from_lengths(lengths);
        Arc::new(LargeListArray::new(item, offsets, Arc::new(rows), None))
    }
}

impl ffi::Function for Udf {
    fn name(&self) -> String {
        self.0.name().into()
    }

    fn coerce(&self, argument: DataType) -> DataType {
        if self.0.declared.ignores_arguments { argument } else { cells::readable(argument) }
    }

    fn return_type(&self, argument_count: usize) -> Result<DataType> {
        // A table function is planned in Python, whose errors DataFusion buries in a traceback.
        if self.0.columns().is_empty() {
            self.check_arity(argument_count)?;
        }
        Ok(self.answers(&[], 0)?.data_type().clone())
    }

    fn invoke(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        self.check_arity(arguments.len())?;
        // With arguments, a call may have an effect for each row. With no rows it must have none.
        if arguments.is_empty() || self.0.declared.ignores_arguments {
            return self.answers(&[], rows.min(1));
        }
        self.answers(arguments, rows)
    }
}
