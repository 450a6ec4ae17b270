//! Keeps a stopped write from publishing what it has.
//!
//! When the input of a file sink fails, DataFusion finishes the files in hand and only then returns
//! the error, so a short but valid file replaces yesterday's. Here the failure shuts a gate in front
//! of the object store, and the files stay unfinished, as they would after a kill.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::object_store::path::Path;
use datafusion::object_store::{
    self as store, CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions, UploadPart,
};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use url::Url;

use super::Plan;

pub(super) fn with_gate(plan: &Plan) -> Option<Plan> {
    let exec = plan.downcast_ref::<DataSinkExec>()?;
    let sink = Arc::new(GatedSink(exec.clone()));
    Some(Arc::new(DataSinkExec::new(exec.input().clone(), sink, exec.sort_order().clone())))
}

#[derive(Debug)]
struct GatedSink(DataSinkExec);

#[async_trait]
impl DataSink for GatedSink {
    async fn write_all(
        &self,
        input: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let (gate, runtime) = (Gate::default(), context.runtime_env());
        let stores = Arc::new(gate.before(runtime.object_store_registry.clone()));
        let runtime = RuntimeEnv { object_store_registry: stores, ..RuntimeEnv::clone(&runtime) };
        let (schema, shut) = (input.schema(), gate.clone());
        let input = RecordBatchStreamAdapter::new(schema, input.map_err(move |it| shut.shut(it)));
        let context = super::with_runtime(context, runtime);
        let written = self.0.sink().write_all(Box::pin(input), &context).await;
        // The sink may report the shut gate in place of its cause.
        written.map_err(|error| gate.0.get().map_or(error, DataFusionError::from))
    }

    fn schema(&self) -> &SchemaRef {
        self.0.sink().schema()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.0.sink().metrics()
    }
}

impl DisplayAs for GatedSink {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.sink().fmt_as(format, f)
    }
}

/// Holds the error that shut it.
#[derive(Clone, Debug, Default)]
struct Gate(Arc<OnceLock<Arc<DataFusionError>>>);

impl Gate {
    fn shut(&self, cause: DataFusionError) -> DataFusionError {
        self.0.get_or_init(|| Arc::new(cause)).into()
    }

    fn pass(&self) -> store::Result<()> {
        let Some(cause) = self.0.get() else { return Ok(()) };
        Err(store::Error::Generic { store: "jobend", source: Box::new(cause.clone()) })
    }

    fn before<T>(&self, inner: T) -> Gated<T> {
        Gated { inner, gate: self.clone() }
    }
}

#[derive(Debug)]
struct Gated<T> {
    inner: T,
    gate: Gate,
}

impl ObjectStoreRegistry for Gated<Arc<dyn ObjectStoreRegistry>> {
    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        Ok(Arc::new(self.gate.before(self.inner.get_store(url)?)))
    }

    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.inner.register_store(url, store)
    }

    fn deregister_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        self.inner.deregister_store(url)
    }
}

#[async_trait]
impl ObjectStore for Gated<Arc<dyn ObjectStore>> {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> store::Result<PutResult> {
        self.gate.pass()?;
        self.inner.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> store::Result<Box<dyn MultipartUpload>> {
        self.gate.pass()?;
        Ok(Box::new(self.gate.before(self.inner.put_multipart_opts(path, options).await?)))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> store::Result<GetResult> {
        self.inner.get_opts(path, options).await
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> store::Result<Vec<Bytes>> {
        self.inner.get_ranges(path, ranges).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, store::Result<Path>>,
    ) -> BoxStream<'static, store::Result<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, store::Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> store::Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> store::Result<()> {
        self.inner.copy_opts(from, to, options).await
    }

    async fn rename_opts(
        &self,
        from: &Path,
        to: &Path,
        options: RenameOptions,
    ) -> store::Result<()> {
        self.inner.rename_opts(from, to, options).await
    }
}

impl fmt::Display for Gated<Arc<dyn ObjectStore>> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

#[async_trait]
impl MultipartUpload for Gated<Box<dyn MultipartUpload>> {
    fn put_part(&mut self, payload: PutPayload) -> UploadPart {
        self.inner.put_part(payload)
    }

    /// The writer aborts an upload that fails to complete, which removes its parts.
    async fn complete(&mut self) -> store::Result<PutResult> {
        self.gate.pass()?;
        self.inner.complete().await
    }

    async fn abort(&mut self) -> store::Result<()> {
        self.inner.abort().await
    }
}
