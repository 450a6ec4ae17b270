//! Remembers why a file could not be written. DataFusion's writers replace the cause, such as a
//! full disk, with a message about their own plumbing.

use std::error::Error as _;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::object_store::{Error, MultipartUpload, PutPayload, PutResult, Result, UploadPart};
use futures::{FutureExt, TryFutureExt};

/// The cause of a statement's first failure to write.
#[derive(Clone, Debug, Default)]
pub(super) struct FirstFailure(Arc<OnceLock<String>>);

impl FirstFailure {
    pub fn get(&self) -> Option<&String> {
        self.0.get()
    }

    fn note(&self, error: &Error) {
        let innermost = std::iter::successors(error.source(), |&cause| cause.source()).last();
        self.0.get_or_init(|| innermost.unwrap_or(error).to_string());
    }

    pub fn watch(
        &self,
        started: Result<Box<dyn MultipartUpload>>,
    ) -> Result<Box<dyn MultipartUpload>> {
        let upload = started.inspect_err(|error| self.note(error))?;
        Ok(Box::new(Watched { upload, failure: self.clone() }))
    }
}

#[derive(Debug)]
struct Watched {
    upload: Box<dyn MultipartUpload>,
    failure: FirstFailure,
}

#[async_trait]
impl MultipartUpload for Watched {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        let failure = self.failure.clone();
        self.upload.put_part(data).inspect_err(move |error| failure.note(error)).boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.upload.complete().await.inspect_err(|error| self.failure.note(error))
    }

    async fn abort(&mut self) -> Result<()> {
        self.upload.abort().await
    }
}
