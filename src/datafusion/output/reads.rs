//! Which local files a statement reads.

use std::path::Path;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;

/// In the configuration of a transaction's statements: the targets that it has staged.
#[cfg(feature = "distributed")]
pub(super) struct Staged(pub Vec<std::path::PathBuf>);

/// The local files and folders that `plan` scans, also through views and subqueries.
pub(crate) fn scanned(plan: &LogicalPlan) -> Result<Vec<ListingTableUrl>> {
    let mut found = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            let table = source_as_provider(&scan.source)?;
            if let Some(files) = table.downcast_ref::<ListingTable>() {
                found.extend(
                    files.table_paths().iter().filter(|url| url.scheme() == "file").cloned(),
                );
            } else if let Some(view) = table.get_logical_plan() {
                found.extend(scanned(&view)?);
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

/// Whether `plan` reads what only its own transaction can see yet.
#[cfg(feature = "distributed")]
pub(crate) fn reads_staged_files(
    plan: &LogicalPlan,
    config: &datafusion::prelude::SessionConfig,
) -> Result<bool> {
    let Some(staged) = config.get_extension::<Staged>().filter(|staged| !staged.0.is_empty())
    else {
        return Ok(false);
    };
    let mut read = scanned(plan)?.into_iter().map(|url| super::paths::resolve(url.prefix()));
    Ok(read.any(|path| staged.0.iter().any(|target| overlap(&path, target))))
}

/// Whether one path is, or is inside, the other.
pub(crate) fn overlap(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}
