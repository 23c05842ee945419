//! A scripted server in an agent's place.

use std::{io, sync::Arc};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::DefaultBodyLimit,
    response::{IntoResponse, Response},
};
use futures::channel::mpsc;
use http::{HeaderMap, StatusCode, Uri};
use modelshard::api::wire::REFUSED_HEADER;
use parking_lot::Mutex;
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Received {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Received {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

/// The writing end of an answer. An error breaks the connection, and dropping it ends the answer in good order.
pub type Feed = mpsc::UnboundedSender<io::Result<String>>;

pub struct Agent {
    pub address: String,
    received: Arc<Mutex<Vec<Received>>>,
    feeds: Arc<Mutex<Vec<Feed>>>,
}

impl Agent {
    pub async fn new(answer: impl Fn(&Received) -> Response + Send + Sync + 'static) -> Self {
        let (received, answer) = (Arc::<Mutex<Vec<Received>>>::default(), Arc::new(answer));
        let log = received.clone();
        let handle = async move |uri, headers, body| {
            let request = Received { uri, headers, body };
            log.lock().push(request.clone());
            answer(&request)
        };
        let listener = tokio::net::TcpListener::bind(("127.0.0.1", lab::free_port())).await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        tokio::spawn(
            axum::serve(listener, Router::new().fallback(handle).layer(DefaultBodyLimit::disable())).into_future(),
        );
        Self { address, received, feeds: Arc::default() }
    }

    /// Answers with the model's name as it was sent, and says who it is.
    pub async fn answering(from: &'static str) -> Self {
        Self::new(move |request| Json(json!({"model": request.json()["model"], "from": from})).into_response()).await
    }

    pub async fn refusing(status: u16, message: &'static str) -> Self {
        let status = StatusCode::from_u16(status).unwrap();
        Self::new(move |_| (status, [(REFUSED_HEADER, "1")], Json(json!({"error": message}))).into_response()).await
    }

    /// Leaves the body of each answer to the test, which gets it from [`Self::feed`].
    pub async fn fed(content_type: &'static str) -> Self {
        let feeds = Arc::<Mutex<Vec<Feed>>>::default();
        let opened = feeds.clone();
        let answer = move |_: &Received| {
            let (feed, body) = mpsc::unbounded();
            opened.lock().push(feed);
            ([("content-type", content_type)], Body::from_stream(body)).into_response()
        };
        Self { feeds, ..Self::new(answer).await }
    }

    pub async fn feed(&self) -> Feed {
        lab::eventually("a request reaches the agent", async || self.feeds.lock().pop()).await
    }

    /// Sends `request` and starts its answer with `first`.
    pub async fn open(&self, request: reqwest::RequestBuilder, first: &str) -> (reqwest::Response, Feed) {
        let (response, feed) = tokio::join!(request.send(), async {
            let feed = self.feed().await;
            say(&feed, first);
            feed
        });
        (response.unwrap(), feed)
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().clone()
    }
}

pub const NDJSON: &str = "application/x-ndjson";
pub const DONE: &str = "{\"done\":true}\n";

pub fn say(feed: &Feed, text: &str) {
    feed.unbounded_send(Ok(text.into())).unwrap();
}

/// An address at which nothing listens.
pub fn dead_address() -> String {
    format!("127.0.0.1:{}", lab::free_port())
}
