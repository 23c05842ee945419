//! Pins, garbage, damage and a full volume.

use std::fs;

use lab::{TOKEN, digest, eventually, gguf::Model};
use modelshard::api::wire::TOKEN_HEADER;
use serde_json::json;

use crate::{
    fixture::{Setup, Store, gguf},
    resolving::staged,
    stage::Stage,
};

async fn add_resolved(stage: &Stage, store: &Store, name: &str, bytes: &[u8]) {
    store.add(name, &stage.put(name, bytes)).await;
    store.expect_weights(name, bytes).await;
}

async fn until_collected(store: &Store, bytes: &[u8]) {
    eventually("the blob is collected", async || !store.blob_path(bytes).exists()).await;
}

#[tokio::test]
async fn a_blob_is_kept_and_refilled_while_a_status_or_a_shard_has_it_and_collected_after() {
    let (stage, mut store) = staged().await;
    add_resolved(&stage, &store, "m", &gguf(1)).await;
    store.place(&["m"]).await;
    store.patch("m", json!({"spec": {"model": {"storageUri": stage.put("new", gguf(2))}}})).await;
    store.expect_weights("m", &gguf(2)).await;
    store.restart().await;
    add_resolved(&stage, &store, "brief", &gguf(3)).await;
    store.delete("brief").await;
    until_collected(&store, &gguf(3)).await;
    assert_eq!([stage.calls("m").len(), stage.calls("new").len()], [1, 1]);

    fs::remove_file(store.blob_path(&gguf(1))).unwrap();
    store.expect_served(&gguf(1)).await;
    store.place(&["m"]).await;
    until_collected(&store, &gguf(1)).await;
    assert!(store.blob_path(&gguf(2)).exists());
}

#[tokio::test]
async fn after_a_restore_the_shards_pin_wins_over_what_the_url_now_has() {
    let (stage, mut store) = staged().await;
    add_resolved(&stage, &store, "m", &gguf(1)).await;
    store.place(&["m"]).await;
    let url = stage.put("m", gguf(2));
    for store_is_down in [false, true] {
        if store_is_down {
            store.kill().await;
        }
        store.delete("m").await;
        store.add("m", &url).await;
        if store_is_down {
            store.restart().await;
        }
        store.expect_weights("m", &gguf(1)).await;
    }
    store.place(&[]).await;
    store.delete("m").await;
    store.add("m", &url).await;
    store.expect_weights("m", &gguf(2)).await;
}

#[tokio::test]
async fn a_lost_volume_refills_and_says_so_when_the_pinned_bytes_are_gone() {
    let (stage, mut store) = staged().await;
    add_resolved(&stage, &store, "steady", &gguf(1)).await;
    add_resolved(&stage, &store, "moved", &gguf(2)).await;
    stage.put("moved", gguf(3));
    store.kill().await;
    fs::remove_dir_all(store.setup.files.join("data")).unwrap();
    store.restart().await;
    eventually("it refills unasked", async || store.blob_path(&gguf(1)).exists()).await;
    store.expect_failure("moved", "ContentLost", "modelshard.dev/refresh").await;
    assert_eq!(store.until("moved", |artifact| artifact.content.clone()).await.weights.digest, digest(&gguf(2)));

    stage.put("moved", gguf(2));
    store.expect_weights("moved", &gguf(2)).await;
    store.expect_served(&gguf(2)).await;
    eventually("the audit log has caught up", async || store.writes_to("moved") >= 3).await;
    assert_eq!([store.writes_to("steady"), store.writes_to("moved")], [1, 3]);
}

#[tokio::test]
async fn a_damaged_blob_is_fetched_again_when_an_agent_doubts_it() {
    let (stage, store) = staged().await;
    add_resolved(&stage, &store, "m", &gguf(1)).await;
    let doubt = async || {
        let request = store.blob_request(&digest(&gguf(1))).header(TOKEN_HEADER, TOKEN);
        request.header("cache-control", "no-cache").send().await.unwrap().status()
    };
    assert_eq!(doubt().await, 200);
    fs::write(store.blob_path(&gguf(1)), gguf(2)).unwrap();
    doubt().await;
    store.expect_served(&gguf(1)).await;
    assert_eq!(stage.ranges("m").len(), 2);
}

#[tokio::test]
async fn a_full_volume_says_so_and_recovers_when_a_model_is_deleted() {
    let [first, second] = [1, 2].map(|seed| Model::llama().seed(seed).mebibytes(6).bytes());
    let setups = [Setup::new().on_volume_of(10), Setup::new().env("MODELSHARD_DATA_LIMIT", "10000000")];
    let scenario = async |setup: Setup| {
        let stage = Stage::start().await;
        let store = setup.listing(&stage.url("")).start().await;
        add_resolved(&stage, &store, "first", &first).await;
        store.add("second", &stage.put("second", &second)).await;
        assert!(!store.expect_failure("second", "VolumeFull", "spec.store.size").await.permanent);
        // With no length to go by, this one really fills it.
        let chunked = second.clone();
        let body =
            move |_: &_| axum::body::Body::from_stream(futures::stream::iter([std::io::Result::Ok(chunked.clone())]));
        store.add("chunked", &stage.on("chunked", body)).await;
        store.expect_failure("chunked", "VolumeFull", "").await;
        store.delete("chunked").await;
        add_resolved(&stage, &store, "tiny", &gguf(3)).await;
        store.delete("first").await;
        store.expect_weights("second", &second).await;
    };
    futures::future::join_all(setups.map(scenario)).await;
}
