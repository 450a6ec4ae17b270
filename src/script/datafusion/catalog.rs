//! Copies, searches and rebuilds what a session has under its names.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    MemorySchemaProvider, SchemaProvider,
};
use datafusion::common::{DFSchema, Result, TableReference};
use datafusion::datasource::MemTable;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{CreateExternalTable, CreateMemoryTable};
use datafusion::prelude::SessionContext;
use serde::{Deserialize, Serialize};

use crate::datafusion::output::scanned;

/// The session's state, with a catalog that later statements do not change.
pub(super) async fn copy(ctx: &SessionContext) -> Result<SessionState> {
    let mut state = ctx.state();
    let (list, list_copy) = (Arc::clone(state.catalog_list()), MemoryCatalogProviderList::new());
    for (name, catalog) in
        list.catalog_names().into_iter().filter_map(|it| list.catalog(&it).map(|found| (it, found)))
    {
        let catalog_copy = MemoryCatalogProvider::new();
        for (name, schema) in catalog
            .schema_names()
            .into_iter()
            .filter_map(|it| catalog.schema(&it).map(|found| (it, found)))
        {
            let schema_copy = MemorySchemaProvider::new();
            for name in schema.table_names() {
                if let Some(table) = schema.table(&name).await? {
                    schema_copy.register_table(name, table)?;
                }
            }
            catalog_copy.register_schema(&name, Arc::new(schema_copy))?;
        }
        list_copy.register_catalog(name, Arc::new(catalog_copy));
    }
    state.register_catalog_list(Arc::new(list_copy));
    Ok(state)
}

/// The files and folders behind those of `names` that still are tables or views.
pub(super) async fn locations(
    ctx: &SessionContext,
    names: impl Iterator<Item = &TableReference>,
) -> Result<Vec<ListingTableUrl>> {
    let mut found = Vec::new();
    for name in names {
        if let Ok(table) = ctx.table(name.clone()).await {
            found.extend(scanned(table.logical_plan())?);
        }
    }
    Ok(found)
}

/// Registers the table of `create` with saved rows, or with none if it is dropped further on.
pub(super) fn restore_memory_table(
    ctx: &SessionContext,
    create: CreateMemoryTable,
    saved: Option<(SchemaRef, Vec<Vec<RecordBatch>>)>,
) -> Result<()> {
    let (schema, partitions) = match saved {
        Some(saved) => saved,
        None => {
            (Arc::clone(ctx.state().optimize(&create.input)?.schema().inner()), vec![Vec::new()])
        }
    };
    let table = MemTable::try_new(schema, partitions)?
        .with_constraints(create.constraints)
        .with_column_defaults(create.column_defaults.into_iter().collect());
    ctx.deregister_table(create.name.clone())?;
    ctx.register_table(create.name, Arc::new(table)).map(drop)
}

/// What DataFusion learned from an external table's files, besides the schema.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Inferred {
    partitions: Vec<String>,
    /// For each location, the pattern of its files.
    patterns: Vec<Option<String>>,
}

impl Inferred {
    pub fn of(table: &ListingTable) -> Self {
        Self {
            partitions: table
                .options()
                .table_partition_cols
                .iter()
                .map(|(name, _)| name.clone())
                .collect(),
            patterns: table
                .table_paths()
                .iter()
                .map(|url| url.get_glob().as_ref().map(ToString::to_string))
                .collect(),
        }
    }

    /// Makes `create` give the same table again without looking at the files.
    pub fn impose(&self, schema: SchemaRef, create: &mut CreateExternalTable) -> Result<()> {
        create.schema = Arc::new(DFSchema::try_from(schema)?);
        create.table_partition_cols.clone_from(&self.partitions);
        for (location, pattern) in create.locations.iter_mut().zip(&self.patterns) {
            if let Some(pattern) = pattern.as_ref().filter(|it| !location.ends_with(*it)) {
                let folder = location.trim_prefix("file://").trim_end_matches('/');
                *location = format!("{folder}/{pattern}");
            }
        }
        Ok(())
    }
}
