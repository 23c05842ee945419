//! From a URL to a status, and from there to agents.

use futures::future::join_all;
use http::StatusCode;
use lab::{TOKEN, digest, eventually, gguf::Model};
use modelshard::api::wire::TOKEN_HEADER;
use serde_json::json;

use crate::{
    fixture::{Setup, Store, gguf},
    stage::Stage,
};

/// A store that may read a stage.
pub async fn staged() -> (Stage, Store) {
    let stage = Stage::start().await;
    let store = Setup::new().listing(&stage.url("")).start().await;
    (stage, store)
}

#[tokio::test]
async fn a_model_costs_one_write_and_a_restart_none() {
    let (stage, mut store) = staged().await;
    let url = stage.put("m.gguf", gguf(1));
    store.add_with("elsewhere", &url, json!({"pool": "other"})).await;
    store.add("m", &url).await;
    store.add("absent", &stage.url("absent.gguf")).await;
    let content = store.content("m").await;
    assert_eq!((content.weights.size, &*content.shape.architecture), (gguf(1).len() as u64, "llama"));
    store.expect_failure("absent", "NotFound", "404").await;

    store.restart().await;
    eventually("the failure is retried", async || store.metric(r#"attempts_total{result="NotFound"}"#).await >= 2)
        .await;
    store.expect_served(&gguf(1)).await;
    assert_eq!(["m", "absent", "elsewhere"].map(|name| store.writes_to(name)), [1, 1, 0]);
    assert_eq!(stage.calls("m.gguf").len(), 1);
}

#[tokio::test]
async fn a_url_that_answers_404_recovers_by_itself() {
    let (stage, store) = staged().await;
    store.add("m", &stage.url("m.gguf")).await;
    assert!(store.expect_failure("m", "NotFound", "m.gguf answered 404").await.permanent);
    stage.put("m.gguf", gguf(1));
    store.expect_weights("m", &gguf(1)).await;
}

#[tokio::test]
async fn files_that_are_no_model_say_why_and_harm_no_other() {
    let (stage, store) = staged().await;
    let good = stage.put("good.gguf", gguf(1));
    for (name, bytes, text) in [
        ("page", b"<html>private words</html>".to_vec(), "not GGUF"),
        ("empty", Vec::new(), "GGUF"),
        ("cut", gguf(1)[..gguf(1).len() - 999].to_vec(), "cut short"),
        ("lora", Model::llama().lora().bytes(), "put it in spec.adapter"),
    ] {
        store.add(name, &stage.put(name, bytes)).await;
        assert!(store.expect_failure(name, "NotAModel", text).await.permanent);
    }
    store.add_with("wrong-adapter", &good, json!({"adapter": good})).await;
    store.expect_failure("wrong-adapter", "NotAModel", "adapter: the file is not a LoRA").await;
    store.add_with("adapted", &good, json!({"adapter": stage.url("lora")})).await;
    assert_eq!(store.content("adapted").await.adapter.unwrap().digest, digest(&Model::llama().lora().bytes()));
    store.assert_never_shows("private words").await;
}

#[tokio::test]
async fn a_file_is_downloaded_once_however_many_models_want_it() {
    let (stage, store) = staged().await;
    let bare = gguf(2);
    let urls = [stage.put("tagged", gguf(1)), stage.on("bare", move |_| bare.clone())];
    let adapter = stage.put("lora", Model::llama().lora().bytes());
    for round in ["together", "later"] {
        join_all((0..12).map(async |i| {
            let (name, spec) = (format!("{round}-{i}"), json!({"adapter": (i % 3 == 0).then_some(&adapter)}));
            store.add_with(&name, &urls[i % 2], spec).await;
            store.expect_weights(&name, &gguf(1 + i as u64 % 2)).await;
        }))
        .await;
    }
    assert_eq!(["tagged", "bare", "lora"].map(|path| stage.ranges(path).len()), [1, 1, 1]);
}

#[tokio::test]
async fn new_weights_at_the_same_url_change_nothing_until_a_refresh() {
    let (stage, mut store) = staged().await;
    store.add("m", &stage.put("m.gguf", gguf(1))).await;
    store.expect_weights("m", &gguf(1)).await;
    let url = stage.put("m.gguf", gguf(2));
    store.patch("m", json!({"spec": {"system": "Be brief."}})).await;
    store.restart().await;
    store.add("newer", &url).await;
    store.expect_weights("newer", &gguf(2)).await;
    store.expect_weights("m", &gguf(1)).await;

    store.patch("m", json!({"metadata": {"annotations": {"modelshard.dev/refresh": "1"}}})).await;
    store.expect_weights("m", &gguf(2)).await;
}

#[tokio::test]
async fn blobs_are_served_to_holders_of_the_token_only() {
    let (stage, store) = staged().await;
    store.add("m", &stage.put("m.gguf", gguf(1))).await;
    let digest = store.content("m").await.weights.digest;
    for (blob, token, status) in [
        (&*digest, "wrong", StatusCode::UNAUTHORIZED),
        ("..%2Fformat", TOKEN, StatusCode::BAD_REQUEST),
        (&lab::digest(b"unknown"), TOKEN, StatusCode::SERVICE_UNAVAILABLE),
    ] {
        assert_eq!(store.blob_request(blob).header(TOKEN_HEADER, token).send().await.unwrap().status(), status);
    }
    store.expect_served(&gguf(1)).await;
}

#[tokio::test]
async fn apply_answers_a_pasted_name_with_the_uri_to_write() {
    let plane = lab::ControlPlane::shared().await.unwrap();
    let namespace = plane.namespace().await.unwrap();
    for pasted in
        ["qwen2.5:0.5b", "hf.co/org/repo:Q4_K_M", "huggingface.co/org/repo", "org/repo", "m.gguf", "ftp://h/m"]
    {
        let spec = json!({"model": {"storageUri": pasted}});
        let model = json!(modelshard::api::TrainedModel::new("m", serde_json::from_value(spec).unwrap()));
        let refusal = plane.apply_in(&namespace, &model.to_string()).await.unwrap_err().to_string();
        let advice = pasted.parse::<modelshard::api::uri::Uri>().unwrap_err().to_string();
        assert!(refusal.contains(advice.strip_prefix("the URI ").unwrap()), "{refusal} lacks {advice}");
    }
}
