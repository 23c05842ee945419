//! Sources past the stated limits, some of them without end.

use std::{convert::Infallible, fs::File, io::Write};

use axum::{Json, body::Body};
use bytes::Bytes;
use futures::stream;
use lab::digest;
use modelshard::api::MIB;
use serde_json::json;

use crate::{
    fixture::{Setup, gguf, write},
    stage::Stage,
};

#[tokio::test]
async fn each_limit_is_named_and_costs_the_store_little_memory() {
    let stage = Stage::start().await;
    let mirror = |prefix| json!({"prefix": prefix, "endpoint": stage.url("")});
    let setup = Setup::new().source(mirror("ollama://")).source(mirror("hf://")).listing("pvc://models/");

    let spaces = || stream::repeat(Ok::<_, Infallible>(Bytes::from_static(&[b' '; 4096])));
    stage.on("v2/library/endless/manifests/latest", move |_| Body::from_stream(spaces()));
    let layer = |kind: &str, bytes: &[u8], size: usize| {
        stage.put(&format!("v2/library/wordy/blobs/{}", digest(bytes)), bytes);
        json!({"mediaType": format!("application/vnd.ollama.image.{kind}"), "digest": digest(bytes), "size": size})
    };
    let layers = [layer("model", &gguf(1), gguf(1).len()), layer("template", b"", (128 << 10) + 1)];
    stage.put("v2/library/wordy/manifests/latest", json!({"layers": layers}).to_string());
    stage.put("api/models/org/paged/revision/main", r#"{"sha": "1"}"#);
    let page = vec![json!({"type": "file", "path": "README"}); 1000];
    stage.on("api/models/org/paged/tree/1", move |_| ([("link", "<?cursor=1>; rel=\"next\"")], Json(page.clone())));

    let claim = setup.files.join("claims/models");
    for (folder, files) in [("crowded", 10_000), ("sharded", 512), ("heady", 0)] {
        write(&claim.join(folder).join("config.json"), "{}");
        (0..files).for_each(|number| drop(File::create(claim.join(format!("{folder}/{number}.safetensors"))).unwrap()));
    }
    let mut heady = File::create(claim.join("heady/model.safetensors")).unwrap();
    heady.write_all(&(8 * MIB + 1).to_le_bytes()).unwrap();
    write!(heady, "{{}}{}", " ".repeat(8 * MIB as usize - 1)).unwrap();

    let store = setup.start().await;
    let before = store.process.peak_bytes().unwrap();
    for (name, uri, reason, text) in [
        ("endless", "ollama://endless", "NotAModel", "of over 1.0 MiB"),
        ("wordy", "ollama://wordy", "NotAModel", "Template layer is over 128.0 KiB"),
        ("paged", "hf://org/paged", "Ambiguous", "more than 10000 files"),
        ("crowded", "pvc://models/crowded", "Ambiguous", "more than 10000 files"),
        ("sharded", "pvc://models/sharded", "NotAModel", "more than 512 model files"),
        ("heady", "pvc://models/heady", "NotAModel", "over 8 MiB"),
    ] {
        store.add(name, uri).await;
        store.expect_failure(name, reason, text).await;
        store.delete(name).await;
    }
    let growth = store.process.peak_bytes().unwrap() - before;
    assert!(growth < 64 * MIB, "{growth}");
}
