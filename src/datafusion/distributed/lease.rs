//! The coordinator's side of leases.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use datafusion::DATAFUSION_VERSION;
use datafusion::config::{ConfigEntry, ConfigOptions};
use futures::channel::mpsc::{self, UnboundedSender};
use futures::future::join_all;
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::{Code, Request, Status, Streaming};
use url::Url;

use super::Access;
use super::network::{Connections, PATIENCE, root_cause};
use super::wire::{Farewell, Json, LEASE_PATH, Terms, ToWorker};
use crate::end::lock;
use crate::functions::Params;
use crate::{Job, SqlError, SqlState, Subscription};

/// How long a worker that kept us waiting in vain is not asked again.
const SHUNNED_FOR: Duration = Duration::from_secs(60);

/// The workers that a session may use.
#[derive(Debug)]
pub(crate) struct Cluster {
    pub(super) urls: Vec<Url>,
    /// Rows fill these connections, so leases have their own.
    pub(super) data: Connections,
    control: Connections,
    silent_since: Mutex<HashMap<Url, Instant>>,
}

impl Cluster {
    pub fn new(addresses: &[impl AsRef<str>], access: &Access) -> Result<Self, SqlError> {
        let mut urls =
            addresses.iter().map(|it| access.url(it.as_ref())).collect::<Result<Vec<_>, _>>()?;
        urls.sort();
        urls.dedup();
        if urls.is_empty() {
            return Err(SqlError::invalid("no worker is named"));
        }
        let control = Connections::new(access);
        urls.iter().try_for_each(|url| control.to(url).map(drop))?;
        Ok(Self { urls, data: Connections::new(access), control, silent_since: Mutex::default() })
    }

    /// Takes a lease from every worker that grants one. It fails if none does, or if one is
    /// set up wrongly, which waiting would not cure.
    pub async fn lease(&self, job: &Job, options: &ConfigOptions) -> Result<Leases, SqlError> {
        let random = RandomState::new();
        let id = format!("{:016x}{:016x}", random.hash_one(0), random.hash_one(1));
        let terms = Terms {
            id: id.clone(),
            datafusion: DATAFUSION_VERSION.into(),
            params: Params::all(job),
            settings: changed_settings(options),
            end: job.end().as_ref().map(Into::into),
        };
        let asked = self.worth_asking();
        let answers = join_all(asked.iter().map(|url| self.ask(url, job, terms.clone()))).await;
        let (mut held, mut absent) = (Vec::new(), Vec::new());
        for (url, answer) in asked.iter().zip(answers) {
            match answer {
                Ok(lease) => held.push(lease),
                Err(status) => {
                    let cause = format!("worker {}: {}", url.authority(), describe(&status));
                    if matches!(status.code(), Code::Unauthenticated | Code::FailedPrecondition) {
                        return Err(SqlError::new(SqlState::REJECTED, cause));
                    }
                    absent.push(cause);
                }
            }
        }
        #[cfg(feature = "registry")]
        show_in_status(job, &held, &absent);
        if held.is_empty() {
            let message = format!("no worker is left: {}", absent.join("; "));
            return Err(SqlError::new(SqlState::CONNECTION_FAILURE, message));
        }
        Ok(Leases { id, held })
    }

    fn worth_asking(&self) -> Vec<Url> {
        let mut silent = lock(&self.silent_since);
        silent.retain(|_, since| since.elapsed() < SHUNNED_FOR);
        if silent.len() == self.urls.len() {
            silent.clear();
        }
        self.urls.iter().filter(|url| !silent.contains_key(url)).cloned().collect()
    }

    async fn ask(&self, url: &Url, job: &Job, terms: Terms) -> Result<Lease, Status> {
        let (outbox, messages) = mpsc::unbounded();
        let _ = outbox.unbounded_send(ToWorker::Open(terms));
        let ends = outbox.clone();
        let _forwarding =
            job.on_change(move |end| drop(ends.unbounded_send(ToWorker::End(end.into()))));

        let start = Instant::now();
        let mut client = Grpc::new(
            self.control.to(url).map_err(|error| Status::failed_precondition(error.message))?,
        );
        let granted = async {
            client.ready().await.map_err(|error| Status::from_error(error.into()))?;
            client
                .streaming(
                    Request::new(messages),
                    PathAndQuery::from_static(LEASE_PATH),
                    Json::default(),
                )
                .await
        };
        let inbox = granted.await.inspect_err(|_| {
            if start.elapsed() > PATIENCE / 2 {
                lock(&self.silent_since).insert(url.clone(), Instant::now());
            }
        })?;
        Ok(Lease { url: url.clone(), outbox, inbox: inbox.into_inner(), _forwarding })
    }
}

#[cfg(feature = "registry")]
fn show_in_status(job: &Job, held: &[Lease], absent: &[String]) {
    let in_use: Vec<_> = held.iter().map(|lease| lease.url.authority()).collect();
    let journal = crate::registry::journal::Journal::of(job);
    // A list too long to show is no reason to fail a query.
    let _ = journal.set_info("workers", in_use.join(", ").into());
    let _ = journal
        .set_info("workers left out", (!absent.is_empty()).then(|| absent.join("; ")).into());
}

/// Workers start from DataFusion's defaults, and a time zone, say, must be the same everywhere.
fn changed_settings(options: &ConfigOptions) -> Vec<(String, String)> {
    static DEFAULTS: LazyLock<Vec<ConfigEntry>> = LazyLock::new(|| ConfigOptions::new().entries());
    let changed = options
        .entries()
        .into_iter()
        .zip(DEFAULTS.iter())
        .filter(|(entry, default)| entry.key == default.key && entry.value != default.value);
    changed.filter_map(|(entry, _)| Some((entry.key, entry.value?))).collect()
}

fn describe(status: &Status) -> String {
    std::error::Error::source(status).map_or_else(|| status.message().into(), root_cause)
}

/// Dropping it closes the stream, which stops the statement's tasks on that worker.
struct Lease {
    url: Url,
    outbox: UnboundedSender<ToWorker>,
    inbox: Streaming<Farewell>,
    _forwarding: Subscription,
}

impl Lease {
    async fn release(mut self) -> Outcome {
        let _ = self.outbox.unbounded_send(ToWorker::Release);
        let worker = self.url.authority();
        match self.inbox.message().await {
            Ok(Some(Farewell { cut_short, told_of_end })) => {
                let loss = cut_short
                    .then(|| format!("worker {worker} was ended before its tasks were done"));
                Outcome { loss, told_of_end }
            }
            broken => {
                let cause =
                    broken.err().map_or_else(|| "it hung up".into(), |status| describe(&status));
                Outcome {
                    loss: Some(format!("worker {worker} was lost: {cause}")),
                    told_of_end: false,
                }
            }
        }
    }
}

/// One statement's leases.
pub(crate) struct Leases {
    pub(super) id: String,
    held: Vec<Lease>,
}

#[derive(Default)]
pub(super) struct Outcome {
    /// How a worker failed the statement, if one did.
    pub loss: Option<String>,
    /// Whether SQL on a worker learned of an end.
    pub told_of_end: bool,
}

impl Leases {
    pub fn urls(&self) -> Vec<Url> {
        self.held.iter().map(|lease| lease.url.clone()).collect()
    }

    /// Gives the leases back and hears how each worker fared.
    pub(super) async fn release(self) -> Outcome {
        let outcomes = join_all(self.held.into_iter().map(Lease::release)).await;
        outcomes.into_iter().fold(Outcome::default(), |all, one| Outcome {
            loss: all.loss.or(one.loss),
            told_of_end: all.told_of_end || one.told_of_end,
        })
    }
}
