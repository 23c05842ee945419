//! `GET /blobs/sha256:HEX`, for the pool's agents.

use std::{
    fs::File,
    io::{self, Read},
    sync::Arc,
};

use axum::{
    Router,
    body::Body,
    extract::{Path, State},
    response::{IntoResponse, Response},
    routing::get,
};
use futures::{Stream, stream};
use http::{
    HeaderMap, StatusCode,
    header::{CACHE_CONTROL, CONTENT_LENGTH, RETRY_AFTER},
};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc};

use super::volume::{CHUNK_BYTES, Hold, Volume, blocking};
use crate::{
    api::{uri, wire::BLOBS_PATH},
    runtime::token::Token,
};

/// The chunks in memory over all transfers. A transfer has two or three, so any number of agents can share these.
const CHUNKS_AT_ONCE: usize = 64;

pub struct Server {
    volume: Volume,
    token: Token,
    missing: mpsc::Sender<Hold>,
    served_bytes: Counter,
    chunks: Arc<Semaphore>,
    /// Reading a whole blob is costly, so one is verified at a time.
    verifying: Mutex<()>,
}

/// Gives its place back when it has been sent.
struct Chunk {
    bytes: Vec<u8>,
    _place: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub fn routes(volume: Volume, token: Token, missing: mpsc::Sender<Hold>, served_bytes: Counter) -> Router {
    let chunks = Arc::new(Semaphore::new(CHUNKS_AT_ONCE));
    let server = Server { volume, token, missing, served_bytes, chunks, verifying: Mutex::default() };
    Router::new().route(&format!("{BLOBS_PATH}{{digest}}"), get(blob)).with_state(Arc::new(server))
}

async fn blob(State(server): State<Arc<Server>>, Path(digest): Path<String>, headers: HeaderMap) -> Response {
    if !server.token.admits(&headers) {
        return (StatusCode::UNAUTHORIZED, "this needs the pool's token").into_response();
    }
    if !uri::is_digest(&digest) {
        return (StatusCode::BAD_REQUEST, "a digest is sha256: and 64 hex digits").into_response();
    }
    if headers.get(CACHE_CONTROL).is_some_and(|value| value == "no-cache") {
        let _turn = server.verifying.lock().await;
        let (volume, digest) = (server.volume.clone(), digest.clone());
        if let Err(error) = blocking(move || Ok(volume.verify(&digest)?)).await {
            tracing::warn!(%error, "cannot verify a blob");
        }
    }
    let path = server.volume.blob_path(&digest);
    File::open(path).and_then(|file| server.send(file)).unwrap_or_else(|_| {
        // If the queue is full, the agent's retry or the next sweep reports it.
        let _ = server.missing.try_send(server.volume.holds.hold(&digest));
        (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "1")], "the store does not have this blob yet").into_response()
    })
}

impl Server {
    fn send(&self, file: File) -> io::Result<Response> {
        let length = file.metadata()?.len();
        Ok(([(CONTENT_LENGTH, length)], Body::from_stream(self.read(file, length))).into_response())
    }

    fn read(&self, file: File, length: u64) -> impl Stream<Item = io::Result<bytes::Bytes>> + use<> {
        let (chunks, served_bytes) = (self.chunks.clone(), self.served_bytes.clone());
        stream::try_unfold(file.take(length), move |mut rest| {
            let (chunks, served_bytes) = (chunks.clone(), served_bytes.clone());
            async move {
                let place = chunks.acquire_owned().await.map_err(io::Error::other)?;
                tokio::task::spawn_blocking(move || {
                    let mut bytes = vec![0; rest.limit().min(CHUNK_BYTES as u64) as usize];
                    rest.read_exact(&mut bytes)?;
                    served_bytes.inc_by(bytes.len() as u64);
                    Ok((!bytes.is_empty()).then(|| (bytes::Bytes::from_owner(Chunk { bytes, _place: place }), rest)))
                })
                .await?
            }
        })
    }
}
