//! The messages of a lease: JSON, on one two-way gRPC stream.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::time::Duration;

use bytes::{Buf, BufMut};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};

use crate::{End, Mode, Reason, Request};

/// The call's path, which holds the version of these messages.
pub(super) const LEASE_PATH: &str = "/jobend.v1.Lease/Hold";
/// Names the lease under which a task runs.
pub(super) const LEASE_HEADER: &str = "jobend-lease";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ToWorker {
    /// The first message.
    Open(Terms),
    End(Ending),
    /// The last message, which the worker answers with its [`Farewell`].
    Release,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Terms {
    pub id: String,
    pub datafusion: String,
    pub params: BTreeMap<String, String>,
    /// Those that the session has changed.
    pub settings: Vec<(String, String)>,
    pub end: Option<Ending>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Farewell {
    /// The worker stopped the tasks because its own time was up.
    pub cut_short: bool,
    /// SQL there learned of an end, and may have skipped rows.
    pub told_of_end: bool,
}

/// An end whose deadline is a delay, since clocks differ.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ending {
    mode: Mode,
    reason: Reason,
    time_left: Duration,
    note: Option<String>,
}

impl From<&End> for Ending {
    fn from(end: &End) -> Self {
        Self {
            mode: end.mode,
            reason: end.reason,
            time_left: end.time_left(),
            note: end.note.clone(),
        }
    }
}

impl From<Ending> for Request {
    fn from(Ending { mode, reason, time_left, note }: Ending) -> Self {
        Self { mode, reason, delay: Some(time_left), note }
    }
}

pub(super) struct Json<Out, In>(PhantomData<fn(Out) -> In>);

impl<Out, In> Default for Json<Out, In> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Out: Serialize + Send + 'static, In: DeserializeOwned + Send + 'static> Codec
    for Json<Out, In>
{
    type Encode = Out;
    type Decode = In;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self::default()
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Out: Serialize, In> Encoder for Json<Out, In> {
    type Item = Out;
    type Error = Status;

    fn encode(&mut self, message: Out, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        serde_json::to_writer(buffer.writer(), &message)
            .map_err(|error| Status::internal(error.to_string()))
    }
}

impl<Out, In: DeserializeOwned> Decoder for Json<Out, In> {
    type Item = In;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<In>, Status> {
        serde_json::from_reader(buffer.reader())
            .map(Some)
            .map_err(|error| Status::invalid_argument(error.to_string()))
    }
}
