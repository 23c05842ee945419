//! `pvc://`, and the conversions that need no download.

use std::os::unix::fs::symlink;

use lab::{Ollama, gguf::Model};
use serde_json::json;

use crate::fixture::{Setup, gguf, write};

#[tokio::test]
async fn files_and_folders_of_a_listed_claim_are_read_and_nothing_beyond() {
    let setup = Setup::new().listing("pvc://models/team/");
    let claims = setup.files.join("claims");
    write(&claims.join("models/team/one/m.gguf"), gguf(1));
    write(&claims.join("models/private/m.gguf"), gguf(2));
    write(&claims.join("other/m.gguf"), gguf(3));
    symlink("one/m.gguf", claims.join("models/team/latest.gguf")).unwrap();
    symlink("../private", claims.join("models/team/out")).unwrap();
    write(&claims.join("models/team/linked/README"), "");
    symlink(claims.join("other/m.gguf"), claims.join("models/team/linked/m.gguf")).unwrap();
    let store = setup.start().await;

    for (name, path) in [("file", "one/m.gguf"), ("folder", "one/"), ("link", "latest.gguf")] {
        store.add(name, &format!("pvc://models/team/{path}")).await;
        store.expect_weights(name, &gguf(1)).await;
    }
    for (name, path, reason, text) in [
        ("absent", "models/team/no.gguf", "NotFound", "no file or folder"),
        ("unlisted", "other/m.gguf", "NotAllowed", r#"add {prefix: "pvc://other/"}"#),
        ("beside", "models/private/m.gguf", "NotAllowed", "does not list"),
        ("dots", "models/team/../private/m.gguf", "InvalidURI", ". or .."),
        ("linked-folder", "models/team/out/m.gguf", "NotAllowed", "a link out of"),
        ("linked-file", "models/team/linked", "NotAllowed", "a link out of"),
    ] {
        store.add(name, &format!("pvc://{path}")).await;
        store.expect_failure(name, reason, text).await;
    }
}

#[tokio::test]
async fn ollama_quantises_a_gguf_converts_an_adapter_and_says_what_it_cannot() {
    let ollama = Ollama::start().await.unwrap();
    let setup = Setup::new().listing("pvc://models/").converting_with(&ollama);
    let claim = setup.files.join("claims/models");
    let base = Model::llama().mebibytes(4);
    write(&claim.join("base.gguf"), base.bytes());
    write(&claim.join("lora/adapter_config.json"), r#"{"r": 4, "lora_alpha": 8}"#);
    write(&claim.join("lora/adapter_model.safetensors"), lora(base.embedding as usize));
    write(&claim.join("odd/config.json"), r#"{"architectures": ["Unheard"]}"#);
    write(&claim.join("odd/model.safetensors"), lora(8));
    let store = setup.start().await;

    store.add("odd", "pvc://models/odd").await;
    store.add_with("small", "pvc://models/base.gguf", json!({"quantize": "q8_0"})).await;
    store.add_with("tuned", "pvc://models/base.gguf", json!({"adapter": "pvc://models/lora"})).await;
    assert!(store.expect_failure("odd", "ConversionFailed", "unsupported architecture").await.permanent);
    assert!(store.content("small").await.weights.size < base.bytes().len() as u64 * 3 / 4);
    assert!(store.content("tuned").await.adapter.is_some());
    store.expect_weights("tuned", &base.bytes()).await;
}

/// A rank-4 adapter of zeros for one matrix, as PEFT saves it.
fn lora(width: usize) -> Vec<u8> {
    let (name, size) = ("base_model.model.model.layers.0.self_attn.o_proj", 4 * width * 4);
    let header = json!({
        format!("{name}.lora_A.weight"): {"dtype": "F32", "shape": [4, width], "data_offsets": [0, size]},
        format!("{name}.lora_B.weight"): {"dtype": "F32", "shape": [width, 4], "data_offsets": [size, 2 * size]},
    })
    .to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &vec![0; 2 * size]].concat()
}
