//! Passes an agent's answer on to the client as it arrives.

mod text;

use std::io;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{HeaderName, HeaderValue, StatusCode, header::CONTENT_TYPE};
use http_body_util::{Either, Full, StreamBody};
use hyper::body::Frame;

use self::text::Progress;
use super::{
    dialect::Dialect,
    error::Error,
    metrics::Meter,
    routes::Lease,
    upstream::{Connection, Head},
};

pub const JSON: &str = "application/json; charset=utf-8";

type Frames = stream::BoxStream<'static, io::Result<Frame<Bytes>>>;
pub type Response = http::Response<Either<Full<Bytes>, StreamBody<Frames>>>;

pub fn whole(content_type: &'static str, body: Bytes) -> Response {
    let mut response = Response::new(Either::Left(Full::new(body)));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// An answer whose first piece is in hand, and of which the client has seen nothing.
pub struct Answer {
    pub head: Head,
    first: Bytes,
    source: Source,
}

impl Answer {
    pub async fn begin(
        head: Head,
        connection: Connection,
        lease: Lease,
        dialect: Dialect,
        name: &str,
    ) -> io::Result<Self> {
        let (connection, progress) = (Some(connection), Progress::default());
        let mut source = Source { connection, lease, dialect, name: name.into(), pending: Vec::new(), progress };
        Ok(Self { head, first: source.next_piece().await?, source })
    }

    /// What an answer that is an error says, in whichever API's shape it came.
    pub fn message(&self) -> String {
        let body: serde_json::Value = serde_json::from_slice(&self.first).unwrap_or_default();
        let message = body["error"].as_str().or(body["error"]["message"].as_str());
        message.map_or_else(|| format!("the model's server answered {}", self.head.status), str::to_owned)
    }

    pub fn relay(self, mut meter: Meter) -> Response {
        let Self { head: Head { status, content_type, .. }, first, source } = self;
        let kind = content_type.as_bytes();
        let is_stream = status.is_success()
            && (kind.starts_with(b"application/x-ndjson") || kind.starts_with(b"text/event-stream"));
        meter.first_byte(status);
        let mut relay = Relay { source, meter, status, is_stream };
        let mut response = if !is_stream && relay.source.connection.is_none() {
            relay.record(status);
            Response::new(Either::Left(Full::new(first)))
        } else {
            relay.record_if_ended();
            let rest = stream::unfold(Some(relay), async |relay| relay?.next().await);
            let frames = stream::iter([Ok(first)]).chain(rest).map(|piece| piece.map(Frame::data));
            Response::new(Either::Right(StreamBody::new(frames.boxed())))
        };
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, content_type);
        if is_stream {
            // An nginx in front, as in many Ingresses, would otherwise gather the tokens up.
            response.headers_mut().insert(HeaderName::from_static("x-accel-buffering"), HeaderValue::from_static("no"));
        }
        response
    }
}

/// Dropping it closes the connection to the agent, which cancels the work.
struct Source {
    /// Absent once the whole body has been read.
    connection: Option<Connection>,
    lease: Lease,
    dialect: Dialect,
    /// The client's name for the model.
    name: String,
    pending: Vec<u8>,
    progress: Progress,
}

impl Source {
    /// All the whole lines that have arrived, as the client should see them.
    async fn next_piece(&mut self) -> io::Result<Bytes> {
        let mut ready = 0;
        while ready == 0
            && let Some(connection) = &mut self.connection
        {
            if connection.read_body(&mut self.pending).await? {
                self.connection.take().into_iter().for_each(|connection| self.lease.pod.keep(connection));
                ready = self.pending.len();
            } else {
                ready = text::ready(&self.pending);
            }
        }
        self.progress.read(&self.pending[..ready], self.dialect.markers());
        let piece = text::rename(&self.pending[..ready], &self.name);
        self.pending.drain(..ready);
        Ok(piece.into())
    }
}

struct Relay {
    source: Source,
    meter: Meter,
    status: StatusCode,
    /// Whether the body is a series of items, and so can end with an error of its own.
    is_stream: bool,
}

impl Relay {
    /// The next piece for the client, and itself if more may follow.
    async fn next(mut self) -> Option<(io::Result<Bytes>, Option<Self>)> {
        let mut broken = None;
        if self.source.connection.is_some() {
            match self.source.next_piece().await {
                Ok(piece) => {
                    self.record_if_ended();
                    return Some((Ok(piece), Some(self)));
                }
                Err(error) => broken = Some(error),
            }
        }
        let Progress { ended, failed, .. } = self.source.progress;
        let complete = if self.is_stream { ended } else { broken.is_none() };
        if complete {
            self.record(self.status);
            return None;
        }
        tracing::warn!(model = self.source.name, address = %self.source.lease.pod.address, "an answer was cut short");
        self.record(Error::CutShort.status());
        let last = match broken {
            Some(error) if !self.is_stream => Err(error),
            _ if failed => return None,
            _ => Ok(self.source.dialect.stream_error(&Error::CutShort).into()),
        };
        Some((last, None))
    }

    /// Clients hang up on seeing the last item, and have not left early by that.
    fn record_if_ended(&mut self) {
        if self.source.progress.ended {
            self.record(self.status);
        }
    }

    fn record(&mut self, status: StatusCode) {
        self.meter.status = status;
        self.meter.tokens = self.source.progress.tokens;
    }
}
