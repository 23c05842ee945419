//! What never reaches an agent, and what a client cannot take of the gateway.

use std::{pin::pin, time::Duration};

use futures::future::join_all;
use lab::TOKEN;
use modelshard::api::wire::{REVISION_HEADER, TOKEN_HEADER};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::{
    agent::{Agent, NDJSON},
    pool::{Gateway, Pool, outcome, report},
};

const MIB: usize = 1 << 20;

/// Sends bytes that an HTTP library would tidy up, and reads until the gateway closes the connection.
async fn raw(gateway: &Gateway, request: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(gateway.address).await.unwrap(), String::new());
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

/// The start of the answer. The connection stays open.
async fn status_of(stream: &mut TcpStream, request: &str) -> String {
    let mut start = [0; "HTTP/1.1 200".len()];
    stream.write_all(request.as_bytes()).await.unwrap();
    timeout(lab::patience(), stream.read_exact(&mut start)).await.unwrap().unwrap();
    String::from_utf8_lossy(&start).into()
}

#[tokio::test]
async fn no_spelling_of_a_path_reaches_a_management_route() {
    let (pool, agent) = (Pool::new().await, Agent::answering("a").await);
    pool.serve("m", &[&agent.address]).await;
    let gateway = pool.gateway(&[]).await;
    for (line, status) in [
        ("POST /api/pull", 403),
        ("DELETE /api/delete", 403),
        ("POST /api/blobs/sha256:00", 403),
        ("POST http://localhost/api/create", 403),
        ("POST /api/chat/../pull", 404),
        ("POST /api/chat/%2e%2e/pull", 404),
        ("POST //api/pull", 404),
        ("POST /api/%70ull", 404),
        ("POST /api/experimental/web_fetch", 404),
        ("DELETE /api/chat", 405),
        ("DELETE /v1/models/m", 405),
    ] {
        let request = format!("{line} HTTP/1.1\r\nconnection: close\r\ncontent-length: 13\r\n\r\n{{\"model\":\"m\"}}");
        let answer = raw(&gateway, &request).await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{line}: {answer}");
    }
    assert!(agent.received().is_empty());
}

#[tokio::test]
async fn an_agent_gets_the_body_and_nothing_of_the_clients_head() {
    let (pool, agent) = (Pool::new().await, Agent::answering("a").await);
    let revision = pool.serve("m", &[&agent.address]).await;
    let gateway = pool.gateway(&[]).await;
    let body =
        |model: &str| json!({"model": model, "messages": [{"content": "\"é\\", "images": ["QUJD".repeat(MIB)]}]});
    let mut request = gateway.post("/api/chat?model=other", &body("m")).bearer_auth("secret");
    for header in ["origin", "cookie", "x-api-key", "upgrade", TOKEN_HEADER.as_str(), REVISION_HEADER.as_str()] {
        request = request.header(header, "theirs");
    }
    assert_eq!(outcome(request).await.0, 200);

    let got = agent.received().pop().unwrap();
    assert_eq!(got.uri, "/api/chat");
    assert!(got.json() == body(&revision.ollama_name()));
    assert_eq!(got.headers.len(), 5, "{:?}", got.headers);
    assert_eq!(got.headers[TOKEN_HEADER], TOKEN);
    assert_eq!(got.headers[REVISION_HEADER], revision.to_string());
}

#[tokio::test]
async fn a_body_is_limited_as_announced_as_sent_and_as_decompressed() {
    let (pool, agent) = (Pool::new().await, Agent::answering("a").await);
    pool.serve("m", &[&agent.address]).await;
    let gateway = pool.gateway(&[]).await;
    let body = |length: usize| format!(r#"{{"model":"m","input":"{}"}}"#, "a".repeat(length));
    let post = || gateway.http.post(gateway.url("/v1/responses"));
    let zstd =
        |text: String| post().header("content-encoding", "zstd").body(zstd::encode_all(text.as_bytes(), 1).unwrap());

    assert_eq!(outcome(zstd(body(MIB))).await.0, 200);
    assert_eq!(agent.received()[0].json()["input"].as_str().unwrap().len(), MIB);
    assert_eq!(outcome(zstd(body(32 * MIB))).await.0, 413);
    assert_eq!(outcome(post().header("content-encoding", "zstd").body(body(1))).await.0, 400);
    assert_eq!(outcome(post().header("content-encoding", "gzip").body(body(1))).await.0, 415);
    let announced = "POST /api/chat HTTP/1.1\r\ncontent-length: 99999999999\r\n\r\n";
    assert!(raw(&gateway, announced).await.starts_with("HTTP/1.1 413"));
    let large = body(32 * MIB);
    let chunked = format!("POST /api/chat HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n{large}", large.len());
    assert!(raw(&gateway, &chunked).await.starts_with("HTTP/1.1 413"));
    for (length, status) in [(63 << 10, "HTTP/1.1 200"), (64 << 10, "HTTP/1.1 431")] {
        let mut stream = TcpStream::connect(gateway.address).await.unwrap();
        assert_eq!(
            status_of(&mut stream, &format!("GET / HTTP/1.1\r\nx: {}\r\n\r\n", "a".repeat(length))).await,
            status
        );
    }
    assert_eq!(agent.received().len(), 1);
}

#[tokio::test]
async fn requests_and_connections_are_limited_and_the_next_connection_waits_for_a_place() {
    setrlimit(Resource::Nofile, Rlimit { current: getrlimit(Resource::Nofile).maximum, ..getrlimit(Resource::Nofile) })
        .unwrap();
    let pool = Pool::new().await;
    pool.apply("stuck", &json!({})).await;
    let gateway = pool.gateway(&["--wait-seconds=3600", "--client-timeout-seconds=3600"]).await;
    let request = "POST /api/chat HTTP/1.1\r\nconnection: close\r\ncontent-length: 17\r\n\r\n{\"model\":\"stuck\"}";
    let mut open = Vec::new();
    while open.len() < 2048 {
        let mut stream = TcpStream::connect(gateway.address).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        open.push(stream);
    }
    gateway.metric_reaches(r#"requests_waiting{model="stuck"}"#, 2048).await;
    assert!(raw(&gateway, request).await.starts_with("HTTP/1.1 429"));

    while open.len() < 8192 {
        open.push(TcpStream::connect(gateway.address).await.unwrap());
    }
    assert_eq!(status_of(&mut open[8191], "GET / HTTP/1.1\r\n\r\n").await, "HTTP/1.1 200");
    let mut next = pin!(raw(&gateway, "GET / HTTP/1.1\r\nconnection: close\r\n\r\n"));
    assert!(timeout(Duration::from_secs(2), &mut next).await.is_err(), "it was accepted");
    open.pop();
    assert!(timeout(lab::patience(), next).await.unwrap().starts_with("HTTP/1.1 200"));
    assert!(gateway.peak_bytes().unwrap() < 512 * MIB as u64);
}

#[tokio::test]
async fn a_client_that_stops_sending_is_dropped() {
    let pool = Pool::new().await;
    let gateway = pool.gateway(&["--client-timeout-seconds=2"]).await;
    let (head, body) = tokio::join!(
        raw(&gateway, "POST /api/chat HTTP/1.1\r\n"),
        raw(&gateway, "POST /api/chat HTTP/1.1\r\ncontent-length: 9\r\n\r\n{")
    );
    assert_eq!(head, "");
    assert!(body.starts_with("HTTP/1.1 408"), "{body}");
}

#[tokio::test]
async fn a_client_that_stops_reading_is_dropped_and_its_work_cancelled() {
    let (pool, agent) = (Pool::new().await, Agent::fed(NDJSON).await);
    pool.serve("m", &[&agent.address]).await;
    let gateway = pool.gateway(&["--client-timeout-seconds=2"]).await;
    let lines = format!("{}\n", " ".repeat(1023)).repeat(32 << 10);
    let (_unread, feed) = agent.open(gateway.post("/api/chat", &json!({"model": "m"})), &lines).await;
    lab::eventually("the agent sees it go", async || feed.is_closed()).await;
}

#[tokio::test]
async fn a_model_with_a_long_queue_cannot_take_the_memory_of_the_rest() {
    let (pool, agent) = (Pool::new().await, Agent::answering("a").await);
    pool.apply("stuck", &json!({})).await;
    pool.apply("stuck-too", &json!({})).await;
    let revision = pool.model("m", &json!({})).await;
    pool.shard(0, report(&agent.address, &[("m", revision, "Loaded")])).await;
    let gateway = pool.gateway(&["--wait-seconds=3600"]).await;
    let large = |model: &str| {
        let body = format!(r#"{{"model":"{model}","prompt":"{}"}}"#, "a".repeat(30 * MIB));
        outcome(gateway.http.post(gateway.url("/api/generate")).body(body))
    };
    let _queue = tokio::spawn(join_all((0..4).map(|_| large("stuck"))));
    gateway.metric_reaches(r#"requests_waiting{model="stuck"}"#, 4).await;
    assert_eq!(large("stuck").await.0, 429);
    assert_eq!(large("m").await.0, 200);

    let _second_queue = tokio::spawn(join_all((0..4).map(|_| large("stuck-too"))));
    gateway.metric_reaches(r#"requests_waiting{model="stuck-too"}"#, 4).await;
    let request =
        format!("POST /api/generate HTTP/1.1\r\ncontent-length: {}\r\n\r\n{}", 30 * MIB, " ".repeat(17 * MIB));
    assert!(raw(&gateway, &request).await.starts_with("HTTP/1.1 503"));
    assert!(gateway.peak_bytes().unwrap() < 512 * MIB as u64);
}
