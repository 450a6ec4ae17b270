//! The local file system as a transaction sees it: with its stages in place of their targets.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::object_store::path::Path as Location;
use datafusion::object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use url::Url;

use super::paths::{join, resolve};
use super::scratch::is_named;
use super::stage::{Files, Stage};
use super::swap::STAGE_PREFIX;
use super::target::{Change, Target, is_earlier_output};

/// Starts the name of the folder that holds a script's checkpoint, which no table should read.
pub(crate) const STATE_PREFIX: &str = ".jobend-state-";

/// What earlier statements have staged for one target.
#[derive(Debug)]
pub(crate) struct Layer {
    pub target: Target,
    pub root: PathBuf,
    pub files: Arc<Files>,
}

impl Layer {
    /// Where each file will be, and where it is.
    pub fn paths(&self) -> impl Iterator<Item = (PathBuf, PathBuf)> {
        self.files.iter().map(|file| (join(&self.target.path, file), join(&self.root, file)))
    }

    /// Whether the published file at `path` is gone once this layer is published.
    pub fn hides(&self, path: &Path) -> bool {
        path.strip_prefix(&self.target.path).is_ok_and(|within| match self.target.change {
            Change::ReplaceFile => true,
            Change::ReplaceFolder => is_earlier_output(within),
            Change::AddToFolder => false,
        })
    }
}

#[derive(Clone, Debug)]
pub(super) struct Overlay {
    pub disk: Arc<dyn ObjectStore>,
    pub layers: Arc<[Layer]>,
    /// Where the statement in hand writes. Weak, so that writers which outlive a stopped
    /// statement find nowhere to write.
    pub writing: Weak<Stage>,
}

impl Overlay {
    /// Where the bytes of `location` are.
    fn source(&self, location: &Location) -> Result<Location> {
        if self.layers.is_empty() {
            return Ok(location.clone());
        }
        let path = resolve(location);
        for layer in self.layers.iter() {
            let within = path.strip_prefix(&layer.target.path);
            if let Some(within) = within.ok().filter(|within| layer.files.contains(*within)) {
                return Ok(Location::from_absolute_path(join(&layer.root, within))?);
            } else if layer.hides(&path) {
                return Err(Error::NotFound {
                    path: location.to_string(),
                    source: "replaced".into(),
                });
            }
        }
        Ok(location.clone())
    }

    /// The staged files below `prefix`, which resolves to `folder`, named as if published.
    fn staged_below(&self, prefix: &Location, folder: &Path) -> Vec<Result<Location>> {
        let spelled = Path::new("/").join(prefix.as_ref());
        let files = self.layers.iter().flat_map(Layer::paths).map(|(published, _)| published);
        files
            .filter(|file| file != folder)
            .filter_map(|file| Some(spelled.join(file.strip_prefix(folder).ok()?)))
            .map(|file| Ok(Location::from_absolute_path(file)?))
            .collect()
    }
}

fn refused(action: &str) -> Error {
    let source = format!("cannot {action} outside the output of a running COPY or INSERT").into();
    Error::NotSupported { source }
}

impl fmt::Display for Overlay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Staged({})", self.disk)
    }
}

#[async_trait]
impl ObjectStore for Overlay {
    // As an upload, because a plain put creates its folders later, on another thread, and could
    // bring back a stage that was removed meanwhile.
    async fn put_opts(
        &self,
        location: &Location,
        payload: PutPayload,
        _: PutOptions,
    ) -> Result<PutResult> {
        let mut upload = self.put_multipart(location).await?;
        upload.put_part(payload).await?;
        upload.complete().await
    }

    async fn put_multipart_opts(
        &self,
        location: &Location,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let stage = self.writing.upgrade().ok_or_else(|| refused("write"))?;
        let path = resolve(location);
        let within = path.strip_prefix(&stage.target.path).map_err(|_| refused("write"))?;
        let staged = Location::from_absolute_path(stage.file(within))?;
        stage.failure.watch(self.disk.put_multipart_opts(&staged, options).await)
    }

    async fn get_opts(&self, location: &Location, options: GetOptions) -> Result<GetResult> {
        let mut found = self.disk.get_opts(&self.source(location)?, options).await?;
        found.meta.location = location.clone();
        Ok(found)
    }

    async fn get_ranges(&self, location: &Location, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.disk.get_ranges(&self.source(location)?, ranges).await
    }

    fn list(&self, prefix: Option<&Location>) -> BoxStream<'static, Result<ObjectMeta>> {
        let prefix = prefix.cloned().unwrap_or_default();
        let folder = resolve(&prefix);
        let overlay = self.clone();
        let staged = stream::iter(self.staged_below(&prefix, &folder)).and_then(move |location| {
            let overlay = overlay.clone();
            async move { overlay.head(&location).await }
        });
        let layers = Arc::clone(&self.layers);
        let published = self.disk.list(Some(&prefix)).try_filter(move |file| {
            let mut path = folder.clone();
            let within = file.location.prefix_match(&prefix).into_iter().flatten();
            within.for_each(|name| path.push(name.as_ref()));
            let is_ours = |name: &std::ffi::OsStr| {
                is_named(name, STAGE_PREFIX)
                    || name.as_encoded_bytes().starts_with(STATE_PREFIX.as_bytes())
            };
            let in_stage = path.iter().any(is_ours);
            future::ready(!in_stage && !layers.iter().any(|layer| layer.hides(&path)))
        });
        published.chain(staged).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Location>) -> Result<ListResult> {
        if self.layers.is_empty() {
            return self.disk.list_with_delimiter(prefix).await;
        }
        let depth = prefix.map_or(0, |prefix| prefix.parts().count()) + 1;
        let files: Vec<_> = self.list(prefix).try_collect().await?;
        let (objects, deeper): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|file| file.location.parts().count() == depth);
        let mut common_prefixes: Vec<Location> =
            deeper.iter().map(|file| file.location.parts().take(depth).collect()).collect();
        common_prefixes.sort();
        common_prefixes.dedup();
        Ok(ListResult { common_prefixes, objects })
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Location>>,
    ) -> BoxStream<'static, Result<Location>> {
        locations.map(|_| Err(refused("delete"))).boxed()
    }

    async fn copy_opts(&self, _: &Location, _: &Location, _: CopyOptions) -> Result<()> {
        Err(refused("copy"))
    }
}

/// A session's object stores, with an overlay for `file://`.
#[derive(Debug)]
pub(super) struct Stores {
    pub session: Arc<dyn ObjectStoreRegistry>,
    pub overlay: Arc<Overlay>,
}

impl ObjectStoreRegistry for Stores {
    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.session.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> datafusion::common::Result<Arc<dyn ObjectStore>> {
        match (url.scheme(), url.host()) {
            ("file", None) => Ok(Arc::clone(&self.overlay) as _),
            _ => self.session.get_store(url),
        }
    }
}
