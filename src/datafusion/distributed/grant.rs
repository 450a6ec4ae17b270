//! The worker's side of leases.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::DATAFUSION_VERSION;
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use tokio::sync::watch;
use tonic::server::StreamingService;
use tonic::{Response, Status, Streaming};

use super::wire::{Farewell, ToWorker};
use crate::functions::Params;
use crate::{End, Job, Mode, Request, Session};

/// One statement's standing on this worker.
pub(super) struct Grant {
    pub session: Arc<Session>,
    pub settings: Vec<(String, String)>,
    cut_short: AtomicBool,
}

/// The leases that a worker has granted, by id.
#[derive(Clone)]
pub(super) struct Grants {
    worker: Job,
    has_cut_short: Arc<AtomicBool>,
    held: watch::Sender<HashMap<String, Arc<Grant>>>,
}

impl Grants {
    pub fn new(worker: &Job) -> Self {
        Self {
            worker: worker.clone(),
            has_cut_short: Arc::default(),
            held: watch::Sender::default(),
        }
    }

    pub fn get(&self, id: &str) -> Option<Arc<Grant>> {
        self.held.borrow().get(id).cloned()
    }

    /// Answers a request for a lease. It lasts as long as the returned stream.
    async fn grant(self, mut inbox: Streaming<ToWorker>) -> Result<Response<Answers>, Status> {
        let Some(ToWorker::Open(terms)) = inbox.message().await? else {
            return Err(Status::invalid_argument("a lease starts with its terms"));
        };
        if terms.datafusion != DATAFUSION_VERSION {
            let theirs = terms.datafusion;
            return Err(Status::failed_precondition(format!(
                "it has DataFusion {DATAFUSION_VERSION}, not {theirs}"
            )));
        }
        let job = Job::new();
        Params::set(&job, terms.params);
        if let Some(end) = terms.end {
            job.request_end(end);
        }
        let session = Arc::new(Session::new(&job));
        session.set_in_transaction(true);
        let grant = Arc::new(Grant { session, settings: terms.settings, cut_short: false.into() });

        // Asked under the map's lock, so that a drain that finds it empty has seen the last lease.
        let granted = self.held.send_if_modified(|held| {
            !self.worker.is_ending() && held.insert(terms.id.clone(), Arc::clone(&grant)).is_none()
        });
        if !granted {
            return Err(Status::unavailable("it is draining"));
        }
        let held = Held { grants: self, id: terms.id, grant };
        Ok(Response::new(stream::once(held.until_released(inbox)).boxed()))
    }

    /// Stops the tasks of every lease, because the worker's own time is up.
    pub fn cut_short(&self, end: &End) {
        let held: Vec<_> = self.held.borrow().values().cloned().collect();
        for grant in held {
            self.has_cut_short.store(true, Ordering::Release);
            grant.cut_short.store(true, Ordering::Release);
            grant.session.job().request_end(Request {
                reason: end.reason,
                note: Some("on a worker".into()),
                ..Mode::Immediate.into()
            });
        }
    }

    pub fn has_cut_short(&self) -> bool {
        self.has_cut_short.load(Ordering::Acquire)
    }

    /// Resolves when no lease is held.
    pub async fn emptied(&self) {
        let _ = self.held.subscribe().wait_for(HashMap::is_empty).await;
    }
}

type Answers = BoxStream<'static, Result<Farewell, Status>>;

impl StreamingService<ToWorker> for Grants {
    type Response = Farewell;
    type ResponseStream = Answers;
    type Future = BoxFuture<'static, Result<Response<Answers>, Status>>;

    fn call(&mut self, request: tonic::Request<Streaming<ToWorker>>) -> Self::Future {
        Box::pin(self.clone().grant(request.into_inner()))
    }
}

struct Held {
    grants: Grants,
    id: String,
    grant: Arc<Grant>,
}

impl Held {
    async fn until_released(self, mut inbox: Streaming<ToWorker>) -> Result<Farewell, Status> {
        let Grant { session, cut_short, .. } = &*self.grant;
        while let Some(ToWorker::End(end)) = inbox.message().await? {
            session.job().request_end(end);
        }
        Ok(Farewell {
            cut_short: cut_short.load(Ordering::Acquire),
            told_of_end: session.take_told_of_end(),
        })
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let note = Some("the coordinator is gone".into());
        self.grant.session.job().request_end(Request { note, ..Mode::Immediate.into() });
        self.grants.held.send_modify(|held| drop(held.remove(&self.id)));
    }
}
