//! DataFusion's rows and errors, as the runner takes them.

use std::fmt::Write;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, UInt64Type};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::sql::sqlparser::parser::ParserError;
use futures::TryStreamExt;

use crate::SqlError;
use crate::script::Error;
use crate::script::console::{Cell, Sink};

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        SqlError::of(&error).map_or_else(|| Self::failed(describe(&error)), Self::from)
    }
}

/// The cause on one line, without the names of the layers that it came through.
pub(super) fn describe(error: &DataFusionError) -> String {
    let message = match error.find_root() {
        DataFusionError::SQL(error, _) => match &**error {
            ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
                format!("syntax error: {message}")
            }
            ParserError::RecursionLimitExceeded => "the statement is nested too deeply".into(),
        },
        DataFusionError::ResourcesExhausted(message) => {
            format!("the memory limit is too low for this statement: {message}")
        }
        root @ DataFusionError::NotImplemented(_) => root.strip_backtrace(),
        root => root.message().into_owned(),
    };
    message.lines().map(str::trim).collect::<Vec<_>>().join(" ")
}

/// The number of rows that a write reports.
pub(super) async fn count(rows: SendableRecordBatchStream) -> Result<u64, Error> {
    let batches: Vec<_> = rows.try_collect().await?;
    let counts = batches
        .iter()
        .filter_map(|batch| batch.columns().first()?.as_primitive_opt::<UInt64Type>());
    Ok(counts.flatten().flatten().sum())
}

pub(super) async fn show(
    mut rows: SendableRecordBatchStream,
    sink: &mut dyn Sink,
    go_on: impl Fn() -> Result<(), SqlError>,
) -> Result<(), Error> {
    let names: Vec<_> = rows.schema().fields().iter().map(|field| field.name().clone()).collect();
    if !names.is_empty() {
        sink.columns(names)?;
    }
    while let Some(batch) = rows.try_next().await? {
        go_on()?;
        if batch.num_columns() > 0 {
            show_batch(&batch, sink)?;
        }
    }
    Ok(())
}

fn show_batch(batch: &RecordBatch, sink: &mut dyn Sink) -> Result<(), Error> {
    let options = FormatOptions::new().with_null("NULL").with_display_error(false);
    let columns = batch.columns();
    let formatters = columns.iter().map(|column| ArrayFormatter::try_new(column, &options));
    let formatters: Vec<_> = formatters.collect::<Result<_, _>>().map_err(DataFusionError::from)?;
    let nulls: Vec<_> = columns.iter().map(Array::logical_nulls).collect();
    let mut texts = vec![String::new(); columns.len()];
    for row in 0..batch.num_rows() {
        for (text, formatter) in texts.iter_mut().zip(&formatters) {
            text.clear();
            formatter.value(row).write(text as &mut dyn Write).map_err(DataFusionError::from)?;
        }
        let cells =
            columns.iter().zip(&nulls).zip(&texts).map(|((column, nulls), text)| match nulls {
                Some(nulls) if nulls.is_null(row) => Cell::Null,
                _ => cell(column, row, text),
            });
        sink.row(&cells.collect::<Vec<_>>())?;
    }
    Ok(())
}

fn cell<'a>(column: &'a dyn Array, row: usize, text: &'a str) -> Cell<'a> {
    match column.data_type() {
        DataType::Binary => Cell::Blob(column.as_binary::<i32>().value(row)),
        DataType::LargeBinary => Cell::Blob(column.as_binary::<i64>().value(row)),
        DataType::BinaryView => Cell::Blob(column.as_binary_view().value(row)),
        DataType::Boolean => Cell::Number(text.as_bytes()),
        // JSON has no number for `NaN` or `inf`.
        kind if kind.is_numeric() && text.ends_with(|last: char| last.is_ascii_digit()) => {
            Cell::Number(text.as_bytes())
        }
        _ => Cell::Text(text.as_bytes()),
    }
}
