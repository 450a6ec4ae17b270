//! What would not mean the same on a worker.

use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::json::JsonFormat;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};

use crate::datafusion::search::{any_expression, any_node};
use crate::functions::SCALARS;

/// Our functions that mean the same on a worker. The others read or change this process.
const PORTABLE: [&str; 10] = [
    "is_job_ending",
    "isjobend",
    "check_job_end",
    "job_end_reason",
    "job_end_mode",
    "job_seconds_left",
    "job_sleep",
    "job_param",
    "raise_error",
    "raise_error_if",
];

pub(super) fn needs_this_process(plan: &LogicalPlan) -> bool {
    any_node(plan, |node| matches!(node, LogicalPlan::TableScan(scan) if loses_options(scan)))
        || any_expression(plan, is_bound)
}

fn is_bound(expr: &Expr) -> bool {
    match expr {
        Expr::ScalarFunction(call) => {
            !PORTABLE.contains(&call.name()) && SCALARS.iter().any(|ours| ours.name == call.name())
        }
        // DataFusion's serialization drops these clauses without a word.
        Expr::WindowFunction(window) => {
            let clauses = &window.params;
            clauses.filter.is_some()
                || clauses.distinct
                || clauses.null_treatment == Some(NullTreatment::IgnoreNulls)
        }
        _ => false,
    }
}

/// Serialization drops these options of a file format too.
fn loses_options(scan: &TableScan) -> bool {
    let Ok(table) = source_as_provider(&scan.source) else { return false };
    let Some(files) = table.downcast_ref::<ListingTable>() else { return false };
    let format = &files.options().format;
    format.compression_type().is_some_and(|compression| compression.is_compressed())
        || format.downcast_ref::<CsvFormat>().is_some_and(|csv| csv.options().terminator.is_some())
        || format.downcast_ref::<JsonFormat>().is_some_and(|json| !json.options().newline_delimited)
}
