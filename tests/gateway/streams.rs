//! Answers that come in pieces, and that stop early at either end.

use serde_json::json;

use crate::{
    agent::{Agent, DONE, NDJSON, say},
    pool::Pool,
};

#[tokio::test]
async fn each_item_arrives_before_the_next_is_written_and_a_split_name_does_not_leak() {
    let (pool, agent) = (Pool::new().await, Agent::fed(NDJSON).await);
    let line = format!("{{\"model\":\"{}\"}}\n", pool.serve("m", &[&agent.address]).await.ollama_name());
    let gateway = pool.gateway(&[]).await;
    let (start, end) = line.split_at(25);
    let request = gateway.post("/api/chat", &json!({"model": "m"}));
    let (mut response, feed) = agent.open(request, &format!("{line}{start}")).await;
    assert_eq!(response.chunk().await.unwrap().unwrap(), "{\"model\":\"m\"}\n");
    say(&feed, end);
    assert_eq!(response.chunk().await.unwrap().unwrap(), "{\"model\":\"m\"}\n");
    say(&feed, DONE);
    drop(feed);
    assert_eq!(response.text().await.unwrap(), DONE);
}

#[tokio::test]
async fn a_client_that_leaves_cancels_the_work_before_or_after_the_first_byte() {
    let (pool, agent) = (Pool::new().await, Agent::fed(NDJSON).await);
    pool.serve("m", &[&agent.address]).await;
    let gateway = pool.gateway(&[]).await;

    let chat = tokio::spawn(gateway.chat("m"));
    let before = agent.feed().await;
    chat.abort();
    let (response, after) = agent.open(gateway.post("/api/chat", &json!({"model": "m"})), "{}\n").await;
    drop(response);
    lab::eventually("the agent sees both go", async || before.is_closed() && after.is_closed()).await;
    gateway.metric_reaches(r#"requests_total{model="m",code="499"}"#, 2).await;
    assert_eq!(gateway.metric(r#"requests_in_flight{model="m"}"#).await, Some(0));
}

#[tokio::test]
async fn a_stream_that_dies_ends_with_an_error_and_is_not_tried_again() {
    let (pool, agent) = (Pool::new().await, Agent::fed("text/event-stream").await);
    pool.serve("m", &[&agent.address]).await;
    let gateway = pool.gateway(&[]).await;
    let openings = [
        ("/api/chat", "{\"error\":\""),
        ("/v1/chat/completions", "\ndata: {\"error\":{"),
        ("/v1/responses", "\nevent: error\ndata: {"),
        ("/v1/messages", "\nevent: error\ndata: {"),
    ];
    for (path, opening) in openings {
        // When a runner dies, Ollama ends an event stream as if all were well.
        for broken in [true, false] {
            let (mut response, feed) = agent.open(gateway.post(path, &json!({"model": "m"})), "first\n").await;
            assert_eq!(response.chunk().await.unwrap().unwrap(), "first\n");
            if broken {
                feed.unbounded_send(Err(std::io::ErrorKind::Other.into())).unwrap();
            }
            drop(feed);
            let rest = response.text().await.unwrap();
            assert!(rest.starts_with(opening) && rest.contains("stopped before it finished"), "{path}: {rest}");
        }
    }
    assert_eq!(agent.received().len(), 8);
    gateway.metric_reaches(r#"requests_total{model="m",code="502"}"#, 8).await;
}

#[tokio::test]
async fn a_long_answer_passes_whole_and_one_that_is_cut_does_not_look_whole() {
    let (pool, agent) = (Pool::new().await, Agent::fed("application/json").await);
    let name = pool.serve("m", &[&agent.address]).await.ollama_name();
    let gateway = pool.gateway(&[]).await;
    let request = || gateway.post("/v1/embeddings", &json!({"model": "m"}));
    let answer = |model: &str| json!({"data": vec![0.12345; 200_000], "model": model}).to_string();

    let (response, _) = agent.open(request(), &answer(&name)).await;
    assert!(response.text().await.unwrap() == answer("m"));
    let (response, feed) = agent.open(request(), &answer(&name)).await;
    feed.unbounded_send(Err(std::io::ErrorKind::Other.into())).unwrap();
    assert!(response.text().await.is_err());
}
