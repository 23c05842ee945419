//! A server with fixed answers, in Ollama's place. It also plays the store, so that a real agent can start on it.

use std::{convert::Infallible, net::SocketAddr, sync::LazyLock, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use memchr::memmem;
use modelshard::api::{Id, wire::BLOBS_PATH};
use serde_json::{Value, json};
use tokio::{net::TcpSocket, sync::watch};

pub const CHAT: &str = "/v1/chat/completions";
/// Streams from here send their next chunk only when [`STEP`] moves.
pub const IN_STEP: &str = "/v1/completions";
pub const CHUNKS: usize = 32;
/// Faster than any model, yet slow enough that a proxy meets each chunk alone.
const CHUNK_GAP: Duration = Duration::from_millis(1);

pub static STEP: LazyLock<watch::Sender<()>> = LazyLock::new(watch::Sender::default);
pub static WEIGHTS: LazyLock<Bytes> = LazyLock::new(|| lab::gguf::Model::llama().bytes().into());

static WHOLE: LazyLock<Bytes> = LazyLock::new(|| {
    let message = json!({"role": "assistant", "content": "A fixed answer. ".repeat(10)});
    let mut answer = completion("chat.completion", &json!({"index": 0, "message": message, "finish_reason": "stop"}));
    answer["usage"] = json!({"prompt_tokens": 250, "completion_tokens": 40, "total_tokens": 290});
    format!("{answer}\n").into()
});
static CHUNK: LazyLock<Bytes> = LazyLock::new(|| {
    let choice = json!({"index": 0, "delta": {"role": "assistant", "content": " word"}, "finish_reason": null});
    format!("data: {}\n\n", completion("chat.completion.chunk", &choice)).into()
});

fn completion(object: &str, choice: &Value) -> Value {
    let model = Id::of(&"revision").ollama_name();
    json!({"id": "chatcmpl-1", "object": object, "created": 1_700_000_000, "model": model, "choices": [choice]})
}

/// Serves on a thread of its own, which keeps to the cores of the thread that calls this.
pub fn start() -> Result<SocketAddr> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = {
        let (_inside, socket) = (runtime.enter(), TcpSocket::new_v4()?);
        socket.set_nodelay(true)?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        socket.listen(4096)?
    };
    let address = listener.local_addr()?;
    std::thread::spawn(move || {
        runtime.block_on(async {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer)));
            }
        });
    });
    Ok(address)
}

async fn answer(request: Request<Incoming>) -> Result<Response<UnsyncBoxBody<Bytes, Infallible>>> {
    let (head, mut body) = request.into_parts();
    let mut wants_stream = false;
    while let Some(frame) = body.frame().await {
        wants_stream |= frame?.data_ref().is_some_and(|data| memmem::find(data, br#""stream":true"#).is_some());
    }
    let chunks = match head.uri.path() {
        IN_STEP => {
            let next = async |mut step: watch::Receiver<()>| step.changed().await.ok().map(|()| (CHUNK.clone(), step));
            stream::iter([CHUNK.clone()]).chain(stream::unfold(STEP.subscribe(), next)).boxed()
        }
        CHAT if wants_stream => {
            let chunks = stream::repeat(CHUNK.clone()).take(CHUNKS).chain(stream::iter(["data: [DONE]\n\n".into()]));
            chunks.then(async |chunk| (tokio::time::sleep(CHUNK_GAP).await, chunk).1).boxed()
        }
        path => {
            let body = match path {
                CHAT => WHOLE.clone(),
                _ if path.starts_with(BLOBS_PATH) => WEIGHTS.clone(),
                _ => r#"{"version":"0.24.0","status":"success"}"#.into(),
            };
            let response = Response::builder().header("content-type", "application/json");
            return Ok(response.body(Full::new(body).boxed_unsync())?);
        }
    };
    let response = Response::builder().header("content-type", "text/event-stream").header("x-accel-buffering", "no");
    Ok(response.body(StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk)))).boxed_unsync())?)
}
