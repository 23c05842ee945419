//! API keys.

use std::fs;

use serde_json::json;

use crate::{
    agent::Agent,
    names::column,
    pool::{Pool, outcome, report},
};

#[tokio::test]
async fn keys_are_read_live_and_without_any_all_is_refused() {
    let (pool, agent) = (Pool::new().await, Agent::answering("a").await);
    pool.serve("m", &[&agent.address]).await;
    let folder = pool.scratch.join("keys");
    let gateway = pool.gateway(&["--api-keys-dir", folder.to_str().unwrap()]).await;
    let chat = || gateway.post("/api/chat", &json!({"model": "m"}));
    let status = async |key: &str| outcome(chat().bearer_auth(key)).await.0;
    assert_eq!(status("first").await, 401);

    // As the kubelet lays out a Secret.
    fs::create_dir_all(folder.join("..data")).unwrap();
    fs::write(folder.join("..data/app"), "first\n").unwrap();
    fs::write(folder.join("empty"), "").unwrap();
    std::os::unix::fs::symlink("..data/app", folder.join("app")).unwrap();
    lab::eventually("the key works", async || status("first").await == 200).await;
    assert_eq!(outcome(chat().header("x-api-key", "first")).await.0, 200);
    assert_eq!([status("").await, status("firs").await, outcome(chat()).await.0], [401; 3]);
    assert_eq!(outcome(gateway.http.get(gateway.url("/api/tags"))).await.0, 401);

    fs::write(folder.join("..data/app"), "second").unwrap();
    lab::eventually("the new key works", async || status("second").await == 200).await;
    assert_eq!(status("first").await, 401);
    fs::remove_dir_all(&folder).unwrap();
    lab::eventually("no key works", async || status("second").await == 401).await;
}

#[tokio::test]
async fn a_limited_key_neither_sees_nor_reaches_other_models() {
    let (pool, agent) = (Pool::new().await, Agent::answering("a").await);
    let team = |team: &str| json!({"metadata": {"labels": {"team": team}}});
    let (ours, theirs) = (pool.model("ours", &team("a")).await, pool.model("theirs", &team("b")).await);
    pool.shard(0, report(&agent.address, &[("ours", ours, "Loaded"), ("theirs", theirs, "Loaded")])).await;
    let folder = pool.scratch.join("keys");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("a"), "key\nteam=a\n").unwrap();
    let gateway = pool.gateway(&["--api-keys-dir", folder.to_str().unwrap()]).await;
    let post = async |path, body| outcome(gateway.post(path, &body).bearer_auth("key")).await.0;
    let get = async |path| outcome(gateway.http.get(gateway.url(path)).bearer_auth("key")).await;

    assert_eq!(post("/api/chat", json!({"model": "ours"})).await, 200);
    assert_eq!(post("/api/chat", json!({"model": "theirs"})).await, 404);
    assert_eq!(post("/api/show", json!({"name": "theirs"})).await, 404);
    assert_eq!(get("/v1/models/theirs").await.0, 404);
    assert_eq!(column(&get("/v1/models").await.1["data"], "id"), ["ours"]);
    for path in ["/api/tags", "/api/ps"] {
        assert_eq!(column(&get(path).await.1["models"], "name"), ["ours:latest"]);
    }
    assert_eq!(agent.received().len(), 1);

    pool.apply("ours", &team("b")).await;
    lab::eventually("the label counts", async || post("/api/chat", json!({"model": "ours"})).await == 404).await;
}
