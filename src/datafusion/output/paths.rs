//! Small helpers for paths and folders.

use std::fs::{self, DirEntry, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use datafusion::object_store::path::Path as Location;

/// Puts the path into an I/O error, which otherwise names none.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> io::Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> io::Result<T> {
        self.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
    }
}

/// Turns "not found" into `None`.
pub(crate) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// The one name of what an object store location means, whether or not it exists yet.
pub(crate) fn resolve(location: &Location) -> PathBuf {
    let path = Path::new("/").join(location.as_ref());
    let resolved = path.ancestors().find_map(|existing| {
        let mut real = existing.canonicalize().ok()?;
        real.extend(path.strip_prefix(existing).ok()?);
        Some(real)
    });
    resolved.unwrap_or(path)
}

/// The way from the folder `from` to `to`. Both are resolved.
///
/// Stored paths are relative, so that they hold when a volume is mounted elsewhere or copied.
pub(crate) fn relative(from: &Path, to: &Path) -> PathBuf {
    let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
    let up = from.iter().skip(shared).map(|_| "..".as_ref());
    up.chain(to.iter().skip(shared)).collect()
}

/// `base` and then `rest`, without the trailing slash that joining an empty path leaves.
pub(super) fn join(base: &Path, rest: &Path) -> PathBuf {
    base.iter().chain(rest).collect()
}

/// What a folder holds; nothing if it is missing.
pub(crate) fn entries(folder: &Path) -> io::Result<Vec<DirEntry>> {
    let listing = if_found(fs::read_dir(folder)).at(folder)?;
    listing.into_iter().flatten().collect::<io::Result<_>>().at(folder)
}

/// Makes a file's bytes, or a folder's names, survive a power cut.
pub(crate) fn sync(path: &Path) -> io::Result<()> {
    File::open(path).and_then(|file| file.sync_all()).at(path)
}

/// Creates a folder and its parents so that they survive a power cut.
pub(crate) fn create_folder(folder: &Path) -> io::Result<()> {
    let missing = folder.ancestors().take_while(|path| !path.exists()).count();
    fs::create_dir_all(folder).at(folder)?;
    folder.ancestors().skip(1).take(missing).try_for_each(sync)
}
