//! Which copy gets a request, and what happens when it does not answer.

use axum::{Json, response::IntoResponse};
use http::StatusCode;
use serde_json::json;

use crate::{
    agent::{Agent, NDJSON, dead_address},
    pool::{Pool, report},
};

const WAITING: &str = r#"requests_waiting{model="m"}"#;

#[tokio::test]
async fn one_keep_alive_client_spreads_over_three_copies() {
    let (pool, agents) = (Pool::new().await, futures::future::join_all(["a", "b", "c"].map(Agent::answering)).await);
    pool.serve("m", &agents.iter().map(|agent| &*agent.address).collect::<Vec<_>>()).await;
    let gateway = pool.gateway(&[]).await;
    for _ in 0..30 {
        assert_eq!(gateway.chat("m").await.0, 200);
    }
    assert_eq!(agents.iter().map(|agent| agent.received().len()).collect::<Vec<_>>(), [10, 10, 10]);
}

#[tokio::test]
async fn a_copy_that_stands_by_is_used_only_once_the_loaded_one_is_busy() {
    let (pool, loaded, standby) = (Pool::new().await, Agent::fed(NDJSON).await, Agent::answering("standby").await);
    let revision = pool.serve("m", &[&loaded.address]).await;
    pool.shard(1, report(&standby.address, &[("m", revision, "Standby")])).await;
    let gateway = pool.gateway(&[]).await;
    let mut open = Vec::new();
    for _ in 0..3 {
        open.push(loaded.open(gateway.post("/api/chat", &json!({"model": "m"})), "{}\n").await);
    }
    assert_eq!(gateway.chat("m").await.1["from"], "standby");
}

#[tokio::test]
async fn a_terminating_pod_is_used_only_when_there_is_no_other() {
    let (pool, old, new) = (Pool::new().await, Agent::answering("old").await, Agent::answering("new").await);
    let revision = pool.serve("m", &[&new.address]).await;
    let mut leaving = report(&old.address, &[("m", revision, "Loaded")]);
    leaving["terminating"] = true.into();
    pool.shard(1, leaving).await;
    let gateway = pool.gateway(&[]).await;
    for _ in 0..4 {
        assert_eq!(gateway.chat("m").await.1["from"], "new");
    }
    pool.shard(0, report(&new.address, &[("m", revision, "Failed")])).await;
    lab::eventually("the old pod answers", async || gateway.chat("m").await.1["from"] == "old").await;
}

#[tokio::test]
async fn the_old_revision_serves_until_the_new_one_does() {
    let (pool, agent) = (Pool::new().await, Agent::answering("a").await);
    let old = pool.serve("m", &[&agent.address]).await;
    let new = pool.model("m", &json!({"spec": {"system": "new"}})).await;
    let gateway = pool.gateway(&[]).await;
    let served = async || {
        assert_eq!(gateway.chat("m").await.0, 200);
        agent.received().pop().unwrap().json()["model"].clone()
    };
    assert_eq!(served().await, old.ollama_name());
    pool.shard(0, report(&agent.address, &[("m", old, "Loaded"), ("m", new, "Loaded")])).await;
    lab::eventually("the new revision serves", async || served().await == new.ollama_name()).await;
    assert_eq!([served().await, served().await], [new.ollama_name(), new.ollama_name()]);
}

#[tokio::test]
async fn a_copy_that_is_dead_absent_full_or_failing_costs_no_request() {
    let (pool, good) = (Pool::new().await, Agent::answering("good").await);
    let (absent, full) = (Agent::refusing(421, "not here").await, Agent::refusing(429, "full").await);
    let failing = Agent::new(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response()).await;
    pool.serve("m", &[&dead_address(), &absent.address, &full.address, &failing.address, &good.address]).await;
    let gateway = pool.gateway(&[]).await;
    for _ in 0..5 {
        assert_eq!(gateway.chat("m").await, (200, json!({"model": "m", "from": "good"})));
    }
    assert!([absent, full, failing].iter().all(|agent| !agent.received().is_empty()));
}

#[tokio::test]
async fn a_request_that_kills_runners_is_tried_on_two_at_most() {
    let (pool, mut agents) = (Pool::new().await, Vec::new());
    for _ in 0..3 {
        let died = |_: &_| (StatusCode::INTERNAL_SERVER_ERROR, Json(json!({"error": "it died"}))).into_response();
        agents.push(Agent::new(died).await);
    }
    pool.serve("m", &agents.iter().map(|agent| &*agent.address).collect::<Vec<_>>()).await;
    assert_eq!(pool.gateway(&[]).await.chat("m").await, (500, json!({"error": "it died"})));
    assert_eq!(agents.iter().map(|agent| agent.received().len()).sum::<usize>(), 2);
}

#[tokio::test]
async fn overload_is_told_in_each_apis_own_shape_with_retry_after() {
    let (pool, full) = (Pool::new().await, Agent::refusing(429, "full").await);
    pool.serve("m", &[&full.address]).await;
    let gateway = pool.gateway(&[]).await;
    let openai = json!({"error": {"message": "full", "type": "rate_limit_error", "param": null, "code": null}});
    for (path, expected) in [
        ("/api/generate", json!({"error": "full"})),
        ("/v1/chat/completions", openai.clone()),
        ("/v1/responses", openai),
        ("/v1/messages", json!({"type": "error", "error": {"type": "rate_limit_error", "message": "full"}})),
    ] {
        let response = gateway.post(path, &json!({"model": "m"})).send().await.unwrap();
        assert_eq!((response.status().as_u16(), response.headers()["retry-after"].as_bytes()), (429, &b"1"[..]));
        assert_eq!(response.json::<serde_json::Value>().await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_request_that_meets_a_move_waits_for_the_new_route() {
    let (pool, left, arrived) = (Pool::new().await, Agent::refusing(421, "gone").await, Agent::answering("new").await);
    let revision = pool.serve("m", &[&left.address]).await;
    let gateway = pool.gateway(&[]).await;
    let chat = tokio::spawn(gateway.chat("m"));
    gateway.metric_reaches(WAITING, 1).await;
    pool.shard(1, report(&arrived.address, &[("m", revision, "Loaded")])).await;
    assert_eq!(chat.await.unwrap().1["from"], "new");
}

#[tokio::test]
async fn a_request_sent_the_instant_after_apply_waits_and_is_answered() {
    let (pool, agent) = (Pool::new().await, Agent::answering("a").await);
    let gateway = pool.gateway(&[]).await;
    pool.apply("m", &json!({})).await;
    let chat = tokio::spawn(gateway.chat("m"));
    gateway.metric_reaches(WAITING, 1).await;
    pool.serve("m", &[&agent.address]).await;
    assert_eq!(chat.await.unwrap().0, 200);
}

#[tokio::test]
async fn the_wait_is_bounded() {
    let pool = Pool::new().await;
    pool.apply("m", &json!({})).await;
    let gateway = pool.gateway(&["--wait-seconds=1"]).await;
    let response = gateway.post("/api/chat", &json!({"model": "m"})).send().await.unwrap();
    assert_eq!(response.status(), 503);
    assert!(response.headers().contains_key("retry-after"));
}

#[tokio::test]
async fn a_wait_ends_as_soon_as_it_is_in_vain() {
    let pool = Pool::new().await;
    pool.apply("m", &json!({})).await;
    let gateway = pool.gateway(&[]).await;
    // Until the gateway has seen the last change, a chat may still be refused at once.
    let try_to_wait = async || {
        let chat = tokio::spawn(gateway.chat("m"));
        lab::eventually("it ends or waits", async || chat.is_finished() || gateway.metric(WAITING).await == Some(1))
            .await;
        (!chat.is_finished()).then_some(chat)
    };
    let refusal = |reason: &str| (503, json!({"error": format!("the model is not being served: {reason}")}));

    let chat = lab::eventually("a chat waits", &try_to_wait).await;
    let stalled =
        json!({"type": "Stalled", "status": "True", "reason": "NotFound", "message": "404", "observedGeneration": 1});
    pool.set_status("m", json!({"conditions": [stalled]})).await;
    assert_eq!(chat.await.unwrap(), refusal("NotFound: 404"));

    // The condition now speaks of an earlier spec.
    pool.apply("m", &json!({"spec": {"system": "mended"}})).await;
    let chat = lab::eventually("a chat waits", &try_to_wait).await;
    pool.apply("m", &json!({"spec": {"replicas": 0}})).await;
    assert_eq!(chat.await.unwrap(), refusal("it is scaled to 0 replicas"));

    pool.apply("m", &json!({"spec": {"replicas": 1}})).await;
    let chat = lab::eventually("a chat waits", &try_to_wait).await;
    pool.delete("m").await;
    assert_eq!(chat.await.unwrap().0, 404);
}
