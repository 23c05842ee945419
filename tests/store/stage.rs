//! A scripted HTTP server on loopback, for what real ones cannot be made to do on cue.

use std::{collections::HashMap, io, sync::Arc, time::Instant};

use axum::{
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{HeaderMap, Method, StatusCode, Uri};
use lab::digest;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub at: Instant,
}

type Script = Arc<dyn Fn(&Call) -> Response + Send + Sync>;

/// Answers 404 for a path that has no script.
#[derive(Clone, Default)]
pub struct Stage {
    pub address: String,
    scripts: Arc<Mutex<HashMap<String, Script>>>,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Stage {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind(("127.0.0.1", lab::free_port())).await.unwrap();
        let stage = Self { address: listener.local_addr().unwrap().to_string(), ..Self::default() };
        let served = stage.clone();
        let answer = async move |request: Request| {
            let (parts, _) = request.into_parts();
            let call = Call { method: parts.method, uri: parts.uri, headers: parts.headers, at: Instant::now() };
            served.calls.lock().push(call.clone());
            let script = served.scripts.lock().get(call.path()).cloned();
            script.map_or_else(|| StatusCode::NOT_FOUND.into_response(), |script| script(&call))
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        stage
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.address)
    }

    /// Returns the path's URL.
    pub fn on<R: IntoResponse>(&self, path: &str, script: impl Fn(&Call) -> R + Send + Sync + 'static) -> String {
        self.scripts.lock().insert(path.into(), Arc::new(move |call| script(call).into_response()));
        self.url(path)
    }

    pub fn put(&self, path: &str, bytes: impl AsRef<[u8]>) -> String {
        let file = File::new(bytes);
        self.on(path, move |call| file.answer(call))
    }

    /// Serves the file only to calls with this `Authorization`.
    pub fn put_private(&self, path: &str, bytes: impl AsRef<[u8]>, authorization: &str) -> String {
        let (file, authorization) = (File::new(bytes), authorization.to_owned());
        self.on(path, move |call| {
            (call.header("authorization") == authorization).then(|| file.answer(call)).ok_or(StatusCode::UNAUTHORIZED)
        })
    }

    pub fn redirect(&self, path: &str, target: String) -> String {
        self.on(path, move |_| axum::response::Redirect::temporary(&target))
    }

    pub fn calls(&self, path: &str) -> Vec<Call> {
        self.calls.lock().iter().filter(|call| call.path() == path).cloned().collect()
    }

    /// The `Range` header of each GET; empty where it had none.
    pub fn ranges(&self, path: &str) -> Vec<String> {
        self.calls(path).iter().filter(|call| call.method == Method::GET).map(|call| call.header("range")).collect()
    }
}

impl Call {
    fn path(&self) -> &str {
        self.uri.path().trim_start_matches('/')
    }

    pub fn header(&self, name: &str) -> String {
        self.headers.get(name).map(|value| value.to_str().unwrap().into()).unwrap_or_default()
    }
}

/// A file with an ETag, which can be resumed.
#[derive(Clone)]
pub struct File {
    bytes: Bytes,
    etag: String,
}

impl File {
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        Self { bytes: bytes.as_ref().to_vec().into(), etag: format!("\"{}\"", digest(bytes.as_ref())) }
    }

    pub fn answer(&self, call: &Call) -> Response {
        self.with_body(call, Body::from)
    }

    /// Sends the first half of what is asked, and cuts the connection once `cut` is cancelled.
    pub fn half(&self, call: &Call, cut: &CancellationToken) -> Response {
        let cut = cut.clone().cancelled_owned();
        self.with_body(call, |bytes| {
            let end = stream::once(cut).map(|()| Err(io::Error::other("cut")));
            Body::from_stream(stream::iter([Ok(bytes.slice(..bytes.len() / 2))]).chain(end))
        })
    }

    fn with_body(&self, call: &Call, body: impl FnOnce(Bytes) -> Body) -> Response {
        let (size, range, if_range) = (self.bytes.len(), call.header("range"), call.header("if-range"));
        let start = range.strip_prefix("bytes=").and_then(|range| range.strip_suffix('-')?.parse().ok());
        let start: Option<usize> = start.filter(|_| if_range.is_empty() || if_range == self.etag);
        let mut response = Response::builder().header("etag", &self.etag);
        if let Some(start) = start {
            response = response.status(206).header("content-range", format!("bytes {start}-{}/{size}", size - 1));
        }
        let rest = self.bytes.slice(start.unwrap_or(0)..);
        response.header("content-length", rest.len()).body(body(rest)).unwrap()
    }
}
