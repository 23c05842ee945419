//! How names resolve, and what the lists show.

use serde_json::{Value, json};

use crate::{
    agent::Agent,
    pool::{Pool, outcome, report},
};

pub fn column(list: &Value, key: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|entry| entry[key].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn an_answer_carries_the_name_as_the_client_spelled_it() {
    let (pool, agent) = (Pool::new().await, Agent::answering("a").await);
    let revision = pool.model("m", &json!({"spec": {"aliases": ["org/Qwen2.5:0.5b"]}})).await;
    pool.shard(0, report(&agent.address, &[("m", revision, "Loaded")])).await;
    let gateway = pool.gateway(&[]).await;
    for name in ["m", "M:Latest", "org/qwen2.5:0.5B"] {
        assert_eq!(gateway.chat(name).await, (200, json!({"model": name, "from": "a"})));
    }
    assert_eq!(gateway.get("/v1/models/org%2Fqwen2.5%3A0.5b").await["id"], "org/qwen2.5:0.5b");
    for name in ["m:cloud", "org/qwen2.5", "../m", "\"<b>", &revision.ollama_name()] {
        assert_eq!(gateway.chat(name).await, (404, json!({"error": format!("model '{name}' not found")})));
    }
}

#[tokio::test]
async fn a_contested_name_passes_to_the_younger_model_only_when_the_older_goes() {
    let (pool, older, younger) = (Pool::new().await, Agent::answering("a").await, Agent::answering("b").await);
    for (index, name, agent) in [(0, "a", &older), (1, "b", &younger)] {
        let revision = pool.model(name, &json!({"spec": {"aliases": ["shared"]}})).await;
        pool.shard(index, report(&agent.address, &[(name, revision, "Loaded")])).await;
    }
    let gateway = pool.gateway(&[]).await;
    assert_eq!(gateway.chat("shared").await.1["from"], "a");
    pool.delete("a").await;
    lab::eventually("the name passes on", async || gateway.chat("shared").await.1["from"] == "b").await;
    assert_eq!(gateway.chat("a").await.0, 404);
}

#[tokio::test]
async fn the_lists_describe_this_pool_and_no_other() {
    let pool = Pool::new().await;
    let hot = pool.model("hot", &json!({"spec": {"aliases": ["alias:1b"], "contextLength": 512}})).await;
    let cold = pool.model("cold", &json!({})).await;
    pool.model("off", &json!({"spec": {"replicas": 0}})).await;
    pool.model("foreign", &json!({"spec": {"pool": "other"}})).await;
    pool.shard(0, report("127.0.0.1:1", &[("hot", hot, "Loaded"), ("cold", cold, "Standby")])).await;
    let mut newer = report("127.0.0.1:2", &[]);
    newer["ollamaVersion"] = "0.100.0".into();
    pool.shard(1, newer).await;
    let gateway = pool.gateway(&[]).await;

    assert_eq!(column(&gateway.get("/api/tags").await["models"], "name"), ["alias:1b", "cold:latest", "hot:latest"]);
    assert_eq!(column(&gateway.get("/v1/models").await["data"], "id"), ["alias:1b", "cold", "hot"]);
    let running = gateway.get("/api/ps").await;
    assert_eq!(column(&running["models"], "name"), ["hot:latest"]);
    assert_eq!(running["models"][0]["context_length"], 512);
    assert_eq!(gateway.get("/api/version").await, json!({"version": "0.24.0"}));
    let (status, body) = outcome(gateway.post("/v1/embeddings", &json!({"model": "foreign"}))).await;
    assert_eq!((status, &body["error"]["code"]), (404, &json!("model_not_found")));
}

#[tokio::test]
async fn a_flood_of_unknown_names_adds_no_metric_label() {
    let pool = Pool::new().await;
    let gateway = pool.gateway(&[]).await;
    let chats = futures::future::join_all((0..100).map(|n| gateway.chat(&format!("unknown-{n}")))).await;
    assert!(chats.iter().all(|(status, _)| *status == 404));
    assert_eq!(gateway.metric(r#"rejected_total{code="404"}"#).await, Some(100));
    assert!(!gateway.admin("/metrics").await.unwrap().contains("unknown-"));
}
