//! Where a statement writes, and whether that can be done safely.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use datafusion::common::{Result, exec_err, plan_err};
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::logical_expr::dml::{CopyTo, InsertOp};
use datafusion::logical_expr::{DmlStatement, LogicalPlan, WriteOp};
use serde::{Deserialize, Serialize};

use super::paths::{At, entries, if_found, resolve};

/// Starts the name of each file that we put in a folder. DataFusion's 16 random letters follow.
pub(super) const OUTPUT_PREFIX: &str = "jobend-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Change {
    ReplaceFile,
    ReplaceFolder,
    AddToFolder,
}

#[derive(Clone, Debug)]
pub(crate) struct Target {
    /// Absolute, and free of symbolic links.
    pub path: PathBuf,
    pub change: Change,
    /// That of the files which readers take for data, such as `csv`. Empty if they take any.
    pub extension: String,
}

impl Target {
    /// What running `plan` would write, or `None` if it writes no file.
    pub fn of(plan: &LogicalPlan) -> Result<Option<Self>> {
        match plan {
            LogicalPlan::Analyze(analyze) => Self::of(&analyze.input),
            LogicalPlan::Copy(copy) => Self::of_copy(copy).map(Some),
            LogicalPlan::Dml(write) => Self::of_table_write(write),
            _ => Ok(None),
        }
    }

    fn of_copy(copy: &CopyTo) -> Result<Self> {
        let url = ListingTableUrl::parse(&copy.output_url)?;
        if url.get_glob().is_some() {
            return plan_err!("cannot write to '{}': the name has a wildcard", copy.output_url);
        }
        // The same choice as DataFusion's writers make.
        let single_file = copy.partition_by.is_empty()
            && match copy.options.get("single_file_output") {
                Some(choice) => choice.trim() == "true",
                None => !url.is_collection() && url.file_extension().is_some(),
            };
        let change = if single_file { Change::ReplaceFile } else { Change::ReplaceFolder };
        Self::local(&url, change, copy.file_type.get_ext())
    }

    fn of_table_write(write: &DmlStatement) -> Result<Option<Self>> {
        let (name, table) = (&write.table_name, source_as_provider(&write.target)?);
        if table.is::<MemTable>() {
            return Ok(None);
        }
        let (Some(files), WriteOp::Insert(insert)) =
            (table.downcast_ref::<ListingTable>(), &write.op)
        else {
            return plan_err!("{} on table {name} cannot be made all or nothing", write.op);
        };
        let Some(url) = files.table_paths().first().filter(|url| url.is_collection()) else {
            return plan_err!(
                "cannot insert into table {name}: its LOCATION must be a folder, ending in '/'"
            );
        };
        let change = match insert {
            InsertOp::Overwrite if files.table_paths().len() > 1 => {
                return plan_err!("cannot overwrite table {name}: it has several locations");
            }
            InsertOp::Overwrite => Change::ReplaceFolder,
            InsertOp::Append | InsertOp::Replace => Change::AddToFolder,
        };
        let format = files.options().format.get_ext();
        let ours = format!("{OUTPUT_PREFIX}0000000000000000_0.{format}");
        let pattern = url.get_glob().as_ref();
        if pattern.is_some_and(|pattern| !pattern.matches(&ours)) {
            return plan_err!(
                "cannot insert into table {name}: its wildcard would not match the new files"
            );
        }
        let filter = pattern.map_or(&*files.options().file_extension, |pattern| pattern.as_str());
        let extension = if filter.ends_with(&format) { format } else { String::new() };
        Self::local(url, change, extension).map(Some)
    }

    fn local(url: &ListingTableUrl, change: Change, extension: String) -> Result<Self> {
        if url.object_store().as_str() != "file:///" {
            return plan_err!(
                "cannot write to '{url}': output is all or nothing on the local file system only"
            );
        }
        Ok(Self { path: resolve(url.prefix()), change, extension })
    }

    /// The folder that holds the target.
    pub(super) fn parent(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Refuses a target that holds something which publishing would destroy or mix in.
    pub fn check(&self) -> Result<()> {
        let path = self.path.display();
        let Some(found) = if_found(fs::symlink_metadata(&self.path)).at(&self.path)? else {
            return Ok(());
        };
        match self.change {
            Change::ReplaceFile if found.is_file() => Ok(()),
            Change::ReplaceFile => exec_err!("cannot replace {path}: it is not a regular file"),
            _ if !found.is_dir() => exec_err!("cannot write into {path}: it is not a folder"),
            _ if std::env::current_dir().is_ok_and(|here| here.starts_with(&self.path)) => {
                exec_err!(
                    "cannot write into {path}: it holds the working directory; name a folder of its own"
                )
            }
            Change::AddToFolder => Ok(()),
            Change::ReplaceFolder => match self.foreign_data(&self.path)? {
                None => Ok(()),
                Some(foreign) => exec_err!(
                    "cannot replace {path}: it holds {}, which is not earlier output of jobend; \
                     move that away or name another folder",
                    foreign.strip_prefix(&self.path).unwrap_or(&foreign).display()
                ),
            },
        }
    }

    /// Something that may be neither deleted nor, like a README, left beside the new files.
    fn foreign_data(&self, folder: &Path) -> Result<Option<PathBuf>> {
        for entry in entries(folder)? {
            let (name, path) = (entry.file_name(), entry.path());
            let text = name.to_string_lossy();
            if entry.file_type()?.is_dir() && is_partition(&name) {
                if let Some(foreign) = self.foreign_data(&path)? {
                    return Ok(Some(foreign));
                }
            } else if self.extension.is_empty()
                && !is_output(&name)
                && fs::metadata(&path).is_ok_and(|it| it.is_file() && it.len() > 0)
            {
                return Ok(Some(path));
            } else if !text.starts_with(['.', '_']) && !is_output(&name) {
                let mut extensions = text.split('.').skip(1);
                if path.is_dir() || extensions.any(|it| it.eq_ignore_ascii_case(&self.extension)) {
                    return Ok(Some(path));
                }
            }
        }
        Ok(None)
    }
}

/// Whether the file at `path` within a folder goes when that folder is replaced.
pub(super) fn is_earlier_output(path: &Path) -> bool {
    let mut names = path.iter().rev();
    names.next().is_some_and(is_output) && names.all(is_partition)
}

pub(super) fn is_partition(name: &OsStr) -> bool {
    name.as_encoded_bytes().contains(&b'=')
}

/// Matches `jobend-<16 letters>[_<number>].<extension>`, and not a copy such as `….csv.bak`.
fn is_output(name: &OsStr) -> bool {
    let parts = name.to_str().and_then(|name| name.strip_prefix(OUTPUT_PREFIX)?.split_once('.'));
    parts.is_some_and(|(stem, extension)| {
        let (random, number) = stem.split_once('_').unwrap_or((stem, ""));
        random.len() == 16
            && random.bytes().all(|byte| byte.is_ascii_alphanumeric())
            && number.bytes().all(|byte| byte.is_ascii_digit())
            && extension.split('.').skip(1).all(|it| ["gz", "bz2", "xz", "zst"].contains(&it))
    })
}
