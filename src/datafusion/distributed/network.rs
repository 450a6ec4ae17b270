//! Connections to workers, kept by threads of their own.
//!
//! A join can hold every thread of the runtime that runs it. An end must get through all the same,
//! and a busy peer must not look like a dead one.

use std::collections::HashMap;
use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, WorkerChannel};
use once_cell::sync::OnceCell;
use tokio::runtime::{Builder, Runtime};
use tonic::body::Body;
use tonic::codegen::http::Request;
use tonic::transport::Endpoint;
use tower::ServiceExt;
use url::Url;

use super::Access;
use crate::SqlError;
use crate::end::lock;

/// A peer is pinged after this much quiet...
pub(super) const PING_AFTER: Duration = Duration::from_secs(2);
/// ...and is given up if it does not answer within this.
pub(super) const PATIENCE: Duration = Duration::from_secs(8);

/// A task's error travels in a header, and holds whatever message the SQL raised.
const LONGEST_ERROR: u32 = 16 << 20;

pub(super) fn runtime() -> Result<&'static Runtime, SqlError> {
    static RUNTIME: OnceCell<Runtime> = OnceCell::new();
    RUNTIME.get_or_try_init(|| {
        let threads =
            std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(4));
        let built = Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("jobend-network")
            .enable_all()
            .build();
        built.map_err(|error| SqlError::system("start the network threads", error))
    })
}

/// One connection to each worker, made when first used and again after a break.
#[derive(Clone, Debug)]
pub(super) struct Connections {
    access: Access,
    open: Arc<Mutex<HashMap<Url, BoxCloneSyncChannel>>>,
}

impl Connections {
    pub fn new(access: &Access) -> Self {
        Self { access: access.clone(), open: Arc::default() }
    }

    pub fn to(&self, url: &Url) -> Result<BoxCloneSyncChannel, SqlError> {
        let mut open = lock(&self.open);
        if let Some(channel) = open.get(url) {
            return Ok(channel.clone());
        }
        let unusable = |error: tonic::transport::Error| {
            SqlError::invalid(format!(
                "cannot use worker {}: {}",
                url.authority(),
                root_cause(&error)
            ))
        };
        let mut endpoint = Endpoint::from_shared(url.to_string())
            .map_err(unusable)?
            .connect_timeout(PATIENCE)
            .http2_max_header_list_size(LONGEST_ERROR)
            .http2_keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(PATIENCE);
        if let Some(tls) = self.access.client_tls(url)? {
            endpoint = endpoint.tls_config(tls.timeout(PATIENCE)).map_err(unusable)?;
        }
        let _on_network_threads = runtime()?.enter();
        let access = self.access.clone();
        let signed = endpoint.connect_lazy().map_request(move |mut request: Request<Body>| {
            access.sign(request.headers_mut());
            request
        });
        Ok(open.entry(url.clone()).or_insert(BoxCloneSyncChannel::new(signed)).clone())
    }
}

#[async_trait]
impl ChannelResolver for Connections {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        Ok(create_worker_client(self.to(url)?))
    }
}

/// The transport's own errors say only "transport error".
pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
