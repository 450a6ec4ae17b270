//! Looking at outputs as another program would.

use std::fs;
use std::path::{Path, PathBuf};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::prelude::SessionContext;

/// Every file and folder below `folder`, relative to it.
pub fn tree(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = PathBuf::from(entry.file_name());
        found.extend(tree(&entry.path()).iter().map(|below| name.join(below)));
        found.push(name);
    }
    found.sort();
    found
}

/// Whatever only a run in progress should have below `folder`.
pub fn litter(folder: &Path) -> Vec<PathBuf> {
    let marks = [".jobend-", "jobend-spill", "#"];
    let mut found = tree(folder);
    found.retain(|path| marks.iter().any(|mark| path.to_string_lossy().contains(mark)));
    found
}

/// One line for each row, with commas between the values.
pub fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let line = |batch: &RecordBatch, row| {
        let values =
            batch.columns().iter().map(|column| array_value_to_string(column, row).unwrap());
        values.collect::<Vec<_>>().join(",")
    };
    batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(move |row| line(batch, row)))
        .collect()
}

/// Runs `query` on stock DataFusion, with the file or folder at `path` as the table `t`.
pub async fn read(path: &Path, format: &str, query: &str) -> Vec<String> {
    let ctx = SessionContext::new();
    let table = format!("CREATE EXTERNAL TABLE t STORED AS {format} LOCATION '{}'", path.display());
    ctx.sql(&table).await.unwrap();
    lines(&ctx.sql(query).await.unwrap().collect().await.unwrap())
}
