//! The only way in to Ollama: checks the token and the path, waits for the request's turn, and passes bytes both ways.

use std::{
    convert::Infallible,
    future::poll_fn,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{
    HeaderValue, Method, Request, Response, StatusCode, Uri,
    header::{CONNECTION, CONTENT_TYPE, HOST, ORIGIN, RETRY_AFTER},
};
use http_body_util::{Either, Full};
use hyper::{
    body::{Body, Frame, Incoming, SizeHint},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::graceful::GracefulShutdown,
};
use tokio::{net::TcpListener, sync::Semaphore};

use super::{
    driver::Shared,
    state::{Need, Refusal, Ticket},
};
use crate::{
    api::{Id, wire},
    runtime::token::Token,
};

/// The most that one connection buffers each way. Hundreds of them must fit in the agent's memory.
const BUFFER_BYTES: usize = 64 << 10;
/// Showing a model makes Ollama parse its whole header, and no booking pays for that.
const SHOWS_AT_ONCE: usize = 1;
/// How long a request waits for its model to be fetched, given room and loaded.
const LOAD_PATIENCE: Duration = Duration::from_mins(2);
/// Accepting fails when file descriptors run out, and trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("the pool's token is missing or wrong")]
    Token,
    #[error("only inference is served here, by POST")]
    Route,
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("Ollama does not answer")]
    Ollama,
    #[error("Ollama stopped while it had the request")]
    Broken,
}

pub struct Proxy {
    shared: Arc<Shared>,
    token: Token,
    ollama: Client<HttpConnector, Incoming>,
    /// Ollama's address for each of the inference paths.
    targets: Vec<Uri>,
    shows: Semaphore,
}

impl Proxy {
    pub fn new(shared: Arc<Shared>, token: Token, ollama: SocketAddr) -> Result<Arc<Self>, http::uri::InvalidUri> {
        let targets = wire::INFERENCE_PATHS.iter().map(|path| format!("http://{ollama}{path}").parse());
        let targets = targets.collect::<Result<_, _>>()?;
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let mut client = Client::builder(TokioExecutor::new());
        let ollama = client.pool_timer(TokioTimer::new()).http1_max_buf_size(BUFFER_BYTES).build(connector);
        Ok(Arc::new(Self { shared, token, ollama, targets, shows: Semaphore::new(SHOWS_AT_ONCE) }))
    }

    /// Accepts until it is dropped. The connections go on until `connections` is shut down.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, connections: &GracefulShutdown) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let _ = stream.set_nodelay(true);
            let proxy = self.clone();
            let service = service_fn(move |request| proxy.clone().answer(request));
            let mut server = http1::Builder::new();
            server.max_buf_size(BUFFER_BYTES).auto_date_header(false);
            tokio::spawn(connections.watch(server.serve_connection(TokioIo::new(stream), service)));
        }
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Either<Answer, Full<Bytes>>>, Infallible> {
        Ok(match self.forward(request).await {
            Ok(response) => response.map(Either::Left),
            Err(error) => error.response().map(Either::Right),
        })
    }

    async fn forward(&self, mut request: Request<Incoming>) -> Result<Response<Answer>, Error> {
        if !self.token.admits(request.headers()) {
            return Err(Error::Token);
        }
        let target = self.targets.iter().find(|target| target.path() == request.uri().path());
        let target = target.filter(|_| request.method() == Method::POST).ok_or(Error::Route)?;
        let revision = request.headers().get(wire::REVISION_HEADER).and_then(|id| id.to_str().ok()?.parse().ok());
        let need = if target.path() == "/api/show" { Need::Manifest } else { Need::Runner };
        let pass = Pass::admit(&self.shared, revision.ok_or(Refusal::NotHere)?, need).await?;
        let _show = if need == Need::Manifest { self.shows.acquire().await.ok() } else { None };

        // On loopback Ollama refuses a foreign Host or Origin. The client fills in Ollama's own address as the Host.
        for header in [HOST, ORIGIN, CONNECTION, wire::TOKEN_HEADER, wire::REVISION_HEADER] {
            request.headers_mut().remove(header);
        }
        *request.uri_mut() = target.clone();
        let response = self.ollama.request(request).await;
        let response = response.map_err(|error| if error.is_connect() { Error::Ollama } else { Error::Broken })?;
        // The model is there, so its scan of the manifests met one that was being put away. Nothing was run.
        let json = |kind: &HeaderValue| kind.as_bytes().starts_with(b"application/json");
        if response.status() == StatusCode::NOT_FOUND && response.headers().get(CONTENT_TYPE).is_some_and(json) {
            return Err(Refusal::NotHere.into());
        }
        Ok(response.map(|body| Answer { body, _pass: pass }))
    }
}

impl Error {
    fn response(&self) -> Response<Full<Bytes>> {
        let mut response = Response::new(serde_json::json!({"error": self.to_string()}).to_string().into());
        *response.status_mut() = match self {
            Self::Token => StatusCode::UNAUTHORIZED,
            Self::Route => StatusCode::NOT_FOUND,
            Self::Broken => StatusCode::BAD_GATEWAY,
            Self::Refused(Refusal::NotHere) => wire::NOT_HERE,
            Self::Refused(Refusal::QueueFull) => StatusCode::TOO_MANY_REQUESTS,
            Self::Refused(Refusal::Unavailable(_)) | Self::Ollama => StatusCode::SERVICE_UNAVAILABLE,
        };
        let temporary = matches!(response.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        // A request that may be what brought Ollama down must not be offered to every other pod.
        if !matches!(self, Self::Broken) {
            headers.insert(wire::REFUSED_HEADER, HeaderValue::from_static("1"));
        }
        if temporary {
            headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

/// A ticket that is handed back when it is dropped, as it is when the answer ends or the client leaves.
struct Pass {
    shared: Arc<Shared>,
    ticket: Ticket,
}

impl Pass {
    async fn admit(shared: &Arc<Shared>, revision: Id, need: Need) -> Result<Self, Refusal> {
        let (ticket, cold) = shared.state.lock().enter(revision, need)?;
        if cold {
            shared.changed.notify_one();
        }
        let (mut pass, start) = (Self { shared: shared.clone(), ticket }, Instant::now());
        let turn = poll_fn(|context| shared.state.lock().poll_turn(&mut pass.ticket, context.waker(), start.elapsed()));
        if cold {
            let still_loading = |_| Refusal::Unavailable("the model is still being loaded; try again shortly".into());
            tokio::time::timeout(LOAD_PATIENCE, turn).await.map_err(still_loading)??;
        } else {
            turn.await?;
        }
        Ok(pass)
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        if self.shared.state.lock().leave(&self.ticket) {
            self.shared.changed.notify_one();
        }
    }
}

struct Answer {
    body: Incoming,
    _pass: Pass,
}

impl Body for Answer {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
