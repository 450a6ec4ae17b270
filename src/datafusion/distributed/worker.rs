//! A worker: `datafusion-distributed`'s service, behind a token and under leases.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion_distributed::{
    DistributedExt, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse, WorkerQueryContext,
    WorkerSessionBuilder,
};
use futures::FutureExt;
use futures::channel::oneshot;
use tokio::runtime::Handle;
use tokio::task::JoinError;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::server::Grpc;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tower::{ServiceExt, service_fn};

use super::Access;
use super::grant::Grants;
use super::network::{self, Connections, PATIENCE, PING_AFTER, root_cause};
use super::wire::{Json, LEASE_HEADER, LEASE_PATH};
use crate::{Job, Mode, SqlError};

/// How long last answers get to leave once the worker is empty.
const LINGER: Duration = Duration::from_millis(250);
/// A stopped query cancels all its streams at once, which HTTP/2's default takes for a flood.
const CANCELLED_STREAMS: usize = 1 << 16;

type Setup = Arc<dyn Fn(SessionStateBuilder) -> SessionStateBuilder + Send + Sync>;

/// Runs tasks for coordinators that have the token. It reads whatever files they name.
pub struct Worker {
    listener: TcpListener,
    address: SocketAddr,
    server: Server,
    access: Access,
    runtime: Arc<RuntimeEnv>,
    setup: Setup,
}

/// How a worker's service ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drained {
    /// Every statement that it had taken on was over.
    Finished,
    /// It stopped some, which their coordinators run again elsewhere.
    CutShort,
}

impl Worker {
    /// Listens on `address`. Off loopback, `access` must have an identity and an authority.
    pub fn bind(address: SocketAddr, access: Access) -> Result<Self, SqlError> {
        let mut server = Server::builder()
            .http2_keepalive_interval(Some(PING_AFTER))
            .http2_keepalive_timeout(Some(PATIENCE))
            .http2_max_pending_accept_reset_streams(Some(CANCELLED_STREAMS));
        if let Some(tls) = access.server_tls(address)? {
            server = server.tls_config(tls.timeout(PATIENCE)).map_err(|error| {
                SqlError::invalid(format!(
                    "cannot use the certificate and key: {}",
                    root_cause(&error)
                ))
            })?;
        }
        let bound = TcpListener::bind(address).and_then(|listener| {
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?, listener))
        });
        let (address, listener) =
            bound.map_err(|error| SqlError::system(&format!("listen on {address}"), error))?;
        Ok(Self {
            listener,
            address,
            server,
            access,
            runtime: Arc::default(),
            setup: Arc::new(|state| state),
        })
    }

    /// Where it listens, with the port that the system chose if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Gives all tasks this memory pool, spill folder and set of object stores.
    pub fn with_runtime_env(self, runtime: Arc<RuntimeEnv>) -> Self {
        Self { runtime, ..self }
    }

    /// Adds the host's own functions and codecs to each task's session.
    pub fn with_setup(
        self,
        setup: impl Fn(SessionStateBuilder) -> SessionStateBuilder + Send + Sync + 'static,
    ) -> Self {
        Self { setup: Arc::new(setup), ..self }
    }

    /// Runs tasks on the current Tokio runtime until `job` ends and the worker is empty.
    ///
    /// Under a quiesce it takes on no new statement and finishes the others. A controlled end
    /// stops those. For SIGTERM to drain it, set the job's `signal_mode` to `quiesce`.
    pub async fn serve(self, job: Job) -> Result<Drained, SqlError> {
        let grants = Grants::new(&job);
        let (stop, stopped) = oneshot::channel::<()>();
        let mut serving =
            network::runtime()?.spawn(self.answer(grants.clone(), Handle::current(), stopped));
        // A callback, since the tasks may hold every thread of this runtime when they must stop.
        let stopper = grants.clone();
        let _stopping = job.on_change(move |end| {
            if end.mode >= Mode::Controlled {
                stopper.cut_short(end);
            }
        });
        tokio::select! {
            () = job.ending().then(|_| grants.emptied()) => {}
            failed = &mut serving => {
                let cause = failed.map_or_else(|error| error.to_string(), |served| served.err().unwrap_or_default());
                return Err(SqlError::system("go on serving", cause));
            }
        }
        drop(stop);
        let _ = tokio::time::timeout(LINGER, serving).await;
        Ok(if grants.has_cut_short() { Drained::CutShort } else { Drained::Finished })
    }

    /// Runs on the network's threads, and hands tasks to `compute`.
    async fn answer(
        self,
        grants: Grants,
        compute: Handle,
        stopped: oneshot::Receiver<()>,
    ) -> Result<(), String> {
        let Self { listener, server, access, runtime, setup, .. } = self;
        let sessions = Sessions { grants: grants.clone(), peers: Connections::new(&access), setup };
        let tasks = datafusion_distributed::Worker::from_session_builder(sessions)
            .with_runtime_env(runtime)
            .into_worker_server();
        let service = service_fn(move |request: Request<Body>| {
            let answer = match access.admit(request.headers()) {
                Err(refusal) => std::future::ready(refusal.into_http()).boxed(),
                Ok(()) if request.uri().path() == LEASE_PATH => {
                    lease(grants.clone(), request).boxed()
                }
                Ok(()) => {
                    let _on_compute_threads = compute.enter();
                    let died = |error: JoinError| Status::internal(error.to_string()).into_http();
                    let task = SpawnedTask::spawn(tasks.clone().oneshot(request));
                    task.map(move |joined| joined.map_or_else(died, |Ok(answer)| answer)).boxed()
                }
            };
            answer.map(Ok::<_, !>)
        });
        let listener =
            tokio::net::TcpListener::from_std(listener).map_err(|error| error.to_string())?;
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        let served =
            server.serve_with_incoming_shutdown(service, incoming, stopped.map(drop)).await;
        served.map_err(|error| root_cause(&error))
    }
}

async fn lease(grants: Grants, request: Request<Body>) -> Response<Body> {
    Grpc::new(Json::default()).streaming(grants, request).await
}

/// Builds each task's session on the job of its lease.
struct Sessions {
    grants: Grants,
    peers: Connections,
    setup: Setup,
}

#[async_trait]
impl WorkerSessionBuilder for Sessions {
    async fn build_session_state(&self, task: WorkerQueryContext) -> Result<SessionState> {
        let id = task.headers.get(LEASE_HEADER).and_then(|id| id.to_str().ok());
        let grant = id.and_then(|id| self.grants.get(id));
        let grant =
            grant.ok_or_else(|| exec_datafusion_err!("the worker holds no lease for this task"))?;
        let session = Arc::clone(&grant.session);
        let guard = move |event: WorkerPlanRewriteEvent<'_>| {
            crate::datafusion::guard(event.plan, &session).map(WorkerPlanRewriteEventResponse::new)
        };
        let mut state = (self.setup)(task.builder)
            .with_distributed_channel_resolver(self.peers.clone())
            .with_distributed_worker_plan_rewrite_handler(guard);
        let options = state.config().get_or_insert_default().options_mut();
        grant.settings.iter().try_for_each(|(key, value)| options.set(key, value))?;
        let mut state = state.build();
        crate::datafusion::udf::add_scalars(&mut state, &grant.session)?;
        Ok(state)
    }
}
