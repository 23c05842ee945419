//! `hf://`, and conversion by a real Ollama.

use std::fs;

use axum::Json;
use lab::{FileServer, Ollama, digest, hub};
use serde_json::{Value, json};

use crate::{
    fixture::{Setup, gguf},
    stage::Stage,
};

#[tokio::test]
async fn an_embedder_from_hugging_face_itself_is_converted_and_embeds() {
    let ollama = Ollama::start().await.unwrap();
    let store = Setup::new().converting_with(&ollama).start().await;
    store.add("m", &format!("https://huggingface.co/{}", hub::EMBEDDING)).await;
    let is_resolved = async || store.models.get("m").await.is_ok_and(|model| model.content().is_some());
    lab::within(5 * lab::patience(), "it has been downloaded", is_resolved).await.unwrap();
    let content = store.content("m").await;
    assert!(content.shape.embeds);

    let server = Ollama::start().await.unwrap();
    server.import("m", &store.path_of(&content.weights.digest)).await.unwrap();
    let answer = server.post("/api/embed", &json!({"model": "m", "input": "hello"})).await.unwrap();
    assert_eq!(answer["embeddings"][0].as_array().unwrap().len(), 384);
}

#[tokio::test]
async fn a_chat_model_is_converted_once_with_its_template_and_again_to_the_same_bytes_when_lost() {
    let (ollama, mirror) = (Ollama::start().await.unwrap(), FileServer::start(hub::mirror().unwrap()).unwrap());
    let source = json!({"prefix": "hf://", "endpoint": mirror.base_url()});
    let store = Setup::new().source(source).converting_with(&ollama).start().await;
    let uri = format!("hf://{}", hub::CHAT);
    store.add("m", &uri).await;
    let content = store.content("m").await;
    assert!(content.prompting.template.as_ref().unwrap().contains("<|im_start|>"));
    assert!(content.prompting.parameters.as_ref().unwrap().stop.as_ref().unwrap().contains(&"<|im_end|>".into()));

    store.add("variant", &format!("{uri}@main")).await;
    assert_eq!(store.content("variant").await, content);
    assert_eq!(mirror.requests().iter().filter(|path| path.ends_with("model.safetensors")).count(), 1);
    assert_eq!(fs::read_dir(ollama.models_dir().join("blobs")).unwrap().count(), 0);

    let blob = store.path_of(&content.weights.digest);
    fs::remove_file(&blob).unwrap();
    store.process.wait_until("the blob is back", async || Ok(fs::metadata(&blob).map(drop)?)).await.unwrap();
}

#[tokio::test]
async fn a_private_repository_with_several_gguf_files_is_picked_from_by_tag_or_path() {
    let stage = Stage::start().await;
    let entry = |path: &str, bytes: &[u8], listed: &[u8]| {
        stage.put_private(&format!("org/repo/resolve/c0ffee/{}", path.replace(' ', "%20")), bytes, "Bearer hf_secret");
        json!({"type": "file", "path": path, "size": bytes.len(), "lfs": {"oid": digest(listed)[7..]}})
    };
    let pages: [Value; 2] = [
        json!([entry("m-Q8_0.gguf", &gguf(1), &gguf(1)), entry("m-Q2_K.gguf", &gguf(3), &gguf(4))]),
        json!([{"type": "directory", "path": "a b"}, entry("a b/m-Q4_K_M.gguf", &gguf(2), &gguf(2))]),
    ];
    stage.put_private("api/models/org/repo/revision/dev", r#"{"sha": "c0ffee"}"#, "Bearer hf_secret");
    stage.on("api/models/org/repo/tree/c0ffee", move |call| {
        let is_second = call.uri.query().unwrap().contains("cursor=2");
        let link = if is_second { "" } else { r#"</tree?recursive=true&cursor=2>; rel="next""# };
        ([("link", link)], Json(pages[usize::from(is_second)].clone()))
    });
    let source = json!({"prefix": "hf://org/", "endpoint": stage.url(""), "secretRef": {"name": "hub"}});
    let store = Setup::new().source(source).secret("hub", &[("HF_TOKEN", "hf_secret\n")]).start().await;

    for (name, rest, seed) in [("tag", ":q4_k_m", 2), ("file", "/m-Q8_0.gguf", 1), ("folder", "/a b", 2)] {
        store.add(name, &format!("hf://org/repo@dev{rest}")).await;
        store.expect_weights(name, &gguf(seed)).await;
    }
    store.add("several", "hf://org/repo@dev").await;
    store.expect_failure("several", "Ambiguous", "write hf://org/repo@dev/a b/m-Q4_K_M.gguf or ").await;
    store.add("tampered", "hf://org/repo@dev:Q2_K").await;
    store.expect_failure("tampered", "DigestMismatch", "m-Q2_K.gguf").await;
    store.assert_never_shows("hf_secret").await;
}
