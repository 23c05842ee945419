//! `ollama://` and `oci://`.

use axum::{Json, response::IntoResponse};
use http::StatusCode;
use lab::{digest, gguf::Model};
use serde_json::json;

use crate::{
    fixture::{Setup, gguf},
    registry::{LOGIN, Registry},
    stage::Stage,
};

#[tokio::test]
async fn a_registry_with_a_private_ca_and_basic_auth_gives_every_layer_of_an_ollama_model() {
    let registry = Registry::start(true).await;
    let (host, lora, projector) = (&registry.host, Model::llama().lora().bytes(), Model::llama().projector(28).bytes());
    let layers = vec![
        ("model", gguf(1)),
        ("adapter", lora.clone()),
        ("projector", projector.clone()),
        ("template", "{{ .Prompt }}".into()),
        ("system", "Be brief.".into()),
        ("params", r#"{"stop": ["<end>"], "top_k": 7, "num_ctx": 99}"#.into()),
        ("license", "none".into()),
    ];
    registry.push("a/b/c", "tag", json!({"renderer": "r", "parser": "p"}), layers).await;
    let docker = json!({"auths": {host: {"username": LOGIN.0, "password": LOGIN.1}}}).to_string();
    let store = Setup::new()
        .source(json!({"prefix": format!("ollama://{host}/a/"), "secretRef": {"name": "login"}}))
        .source(json!({"prefix": format!("oci://{host}/a/"), "secretRef": {"name": "ca-only"}}))
        .source(json!({"prefix": "ollama://a/", "endpoint": format!("https://{host}")}))
        .secret("login", &[(".dockerconfigjson", &docker), ("ca.crt", &registry.ca)])
        .secret("ca-only", &[("ca.crt", &registry.ca)])
        .start()
        .await;

    store.add("m", &format!("ollama://{host}/a/b/c:tag")).await;
    let content = store.content("m").await;
    let digests: Vec<_> = content.blobs().map(|blob| blob.digest.clone()).collect();
    assert_eq!(digests, [digest(&gguf(1)), digest(&projector), digest(&lora)]);
    let expected = json!({"system": "Be brief.", "template": "{{ .Prompt }}", "renderer": "r", "parser": "p",
        "parameters": {"stop": ["<end>"], "top_k": 7}});
    assert_eq!(json!(content.prompting), expected);

    store.add("no-login", &format!("oci://{host}/a/b/c:tag")).await;
    store.expect_failure("no-login", "AccessDenied", "401").await;
    store.add("no-ca", "ollama://a/b/c:tag").await;
    store.expect_failure("no-ca", "Unavailable", "certificate").await;
    store.assert_never_shows(LOGIN.1).await;
}

#[tokio::test]
async fn a_moved_tag_changes_nothing_until_a_refresh_even_when_the_blob_is_lost() {
    let registry = Registry::start(false).await;
    let push = async |seed| registry.push("library/bot", "v1", json!({}), vec![("model", gguf(seed))]).await;
    let first = push(1).await;
    let store = Setup::new().source(json!({"prefix": "ollama://", "endpoint": format!("http://{}", registry.host)}));
    let store = store.start().await;
    store.add("m", "ollama://bot:v1").await;
    store.expect_weights("m", &gguf(1)).await;

    push(2).await;
    std::fs::remove_file(store.blob_path(&gguf(1))).unwrap();
    store.expect_served(&gguf(1)).await;
    store.expect_weights("m", &gguf(1)).await;
    store.patch("m", json!({"metadata": {"annotations": {"modelshard.dev/refresh": "now"}}})).await;
    store.expect_weights("m", &gguf(2)).await;
    store.add("by-digest", &format!("ollama://bot@{first}")).await;
    store.expect_weights("by-digest", &gguf(1)).await;
    store.add("absent", "ollama://bot:v2").await;
    store.expect_failure("absent", "NotFound", "manifests/v2").await;
}

#[tokio::test]
async fn an_oci_artifact_is_read_by_its_file_names_and_a_container_image_is_refused() {
    let registry = Registry::start(false).await;
    let media_type = "application/vnd.oci.image.manifest.v1+json";
    let config = registry.blob("m", "application/vnd.oci.empty.v1+json", "{}".into()).await;
    let mut layer = registry.blob("m", "application/vnd.oci.image.layer.v1.tar", gguf(1)).await;
    let manifest = |layer| json!({"schemaVersion": 2, "mediaType": media_type, "config": config, "layers": [layer]});
    registry.manifest("m", "image", &manifest(layer.clone())).await;
    layer["annotations"] = json!({"org.opencontainers.image.title": "m.gguf"});
    let artifact = manifest(layer);
    let entry = json!({"mediaType": media_type, "size": artifact.to_string().len(), "digest": registry.manifest("m", "artifact", &artifact).await});
    let index =
        json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": [entry]});
    registry.manifest("m", "index", &index).await;

    let store = Setup::new().listing(&format!("oci://{}/", registry.host)).start().await;
    for tag in ["artifact", "index", "image"] {
        store.add(tag, &format!("oci://{}/m:{tag}", registry.host)).await;
    }
    store.expect_weights("artifact", &gguf(1)).await;
    store.expect_weights("index", &gguf(1)).await;
    store.expect_failure("image", "NotAModel", "oras push").await;
}

#[tokio::test]
async fn a_login_is_traded_for_a_token_that_does_not_follow_the_blob_elsewhere() {
    let (stage, cdn) = (Stage::start().await, Stage::start().await);
    let blob = digest(&gguf(1));
    let realm = stage.put_private("token", r#"{"token": "short-lived"}"#, "Basic bWU6cHc=");
    let manifest =
        json!({"layers": [{"mediaType": "application/vnd.docker.ai.gguf.v3", "digest": blob, "size": gguf(1).len()}]});
    for reference in ["latest", &digest(b"another manifest")] {
        let (manifest, challenge) = (manifest.clone(), format!(r#"Bearer realm="{realm}",scope="repository:m:pull""#));
        stage.on(&format!("v2/m/manifests/{reference}"), move |call| match &*call.header("authorization") {
            "Bearer short-lived" => Json(manifest.clone()).into_response(),
            _ => (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge.clone())]).into_response(),
        });
    }
    stage.redirect(&format!("v2/m/blobs/{blob}"), cdn.put("blob", gguf(1)));
    let source = json!({"prefix": format!("oci://{}", stage.address), "secretRef": {"name": "login"}});
    let setup = Setup::new().source(source).listing(&cdn.url(""));
    let store = setup.secret("login", &[("username", "me"), ("password", "pw")]).start().await;

    store.add("m", &format!("oci://{}/m", stage.address)).await;
    store.expect_weights("m", &gguf(1)).await;
    assert_eq!(stage.calls("token")[0].uri.query(), Some("scope=repository%3Am%3Apull"));
    assert_eq!(cdn.calls("blob")[0].header("authorization"), "");
    store.add("swapped", &format!("oci://{}/m@{}", stage.address, digest(b"another manifest"))).await;
    store.expect_failure("swapped", "DigestMismatch", "manifests").await;
}
