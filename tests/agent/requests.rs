//! The way in to Ollama.

use futures::{StreamExt, stream::FuturesUnordered};
use lab::{TOKEN, eventually, http};
use modelshard::api::wire;
use serde_json::{Value, json};

use crate::{
    pod::Pod,
    shard::{Shard, revision},
};

#[tokio::test]
async fn only_inference_with_the_token_gets_through() {
    let shard = Shard::new().await;
    let model = shard.tiny(1);
    shard.list([&model]).await;
    let pod = Pod::start(&shard).await;
    pod.until_loaded([&model]).await;
    let id = revision(&model).id.to_string();
    for (method, path, token, revision, status) in [
        ("POST", "/api/generate", "wrong", &*id, 401),
        ("DELETE", "/api/delete", TOKEN, &id, 404),
        ("POST", "/api/create", TOKEN, &id, 404),
        ("POST", "/api/generate/", TOKEN, &id, 404),
        ("GET", "/api/generate", TOKEN, &id, 404),
        ("POST", "/api/generate", TOKEN, "no-revision", 421),
    ] {
        let request = http().request(method.parse().unwrap(), format!("{}{path}", pod.url));
        let request = request.header(wire::TOKEN_HEADER, token).header(wire::REVISION_HEADER, revision);
        let answer = request.send().await.unwrap();
        assert_eq!(answer.status(), status, "{method} {path}");
        assert_eq!(answer.headers()[wire::REFUSED_HEADER], "1");
        assert!(answer.json::<Value>().await.unwrap()["error"].is_string());
    }
    let ollamas_own = pod.post("/api/chat", &model, json!({"messages": 5})).send().await.unwrap();
    assert_eq!((ollamas_own.status().as_u16(), ollamas_own.headers().get(wire::REFUSED_HEADER)), (400, None));
}

#[tokio::test]
async fn a_stream_flows_before_its_end_and_stops_when_the_client_leaves() {
    let shard = Shard::new().await;
    let model = shard.tiny(1);
    shard.list([&model]).await;
    let pod = Pod::start(&shard).await;
    pod.until_loaded([&model]).await;
    let long = json!({"prompt": "a", "options": {"num_predict": 20_000, "temperature": 100, "seed": 1}});
    let mut stream = pod.post("/api/generate", &model, long).send().await.unwrap();
    let first = stream.chunk().await.unwrap().unwrap();
    assert!(String::from_utf8_lossy(&first).contains("\"done\":false"));
    drop(stream);
    pod.until_metric("running_requests", &model, 0).await;
    pod.answer(&model).await;
}

#[tokio::test]
async fn a_full_queue_refuses_its_own_model_only_and_empties_when_its_clients_leave() {
    let shard = Shard::new().await;
    let (busy, quiet) = (shard.tiny(1), shard.tiny(2));
    shard.list([&busy, &quiet]).await;
    let pod = Pod::start(&shard).await;
    pod.until_loaded([&busy, &quiet]).await;
    let running = [pod.hold_open(&busy).await, pod.hold_open(&busy).await];
    let mut queued: FuturesUnordered<_> = (0..100).map(|_| pod.ask(&busy).send()).collect();
    let refusal = queued.next().await.unwrap().unwrap();
    assert_eq!((refusal.status().as_u16(), refusal.headers().contains_key("retry-after")), (429, true));
    pod.answer(&quiet).await;
    pod.show(&quiet).await;

    drop(queued);
    eventually("the queue is empty", async || pod.metric("waiting_requests", &busy).await == Some(0)).await;
    for request in running {
        request.finish().await.unwrap();
    }
    assert!(pod.metric("queue_full_total", &busy).await > Some(0));
}
