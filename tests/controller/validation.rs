//! What `kubectl apply` refuses, and what it says.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::fixture::Fixture;

async fn assert_refused(kind: &str, cases: &[(&str, Value, &str, &str)]) -> Result<()> {
    let fixture = Fixture::new().await?;
    for (name, spec, field, advice) in cases {
        let object =
            json!({"apiVersion": "modelshard.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        let refusal =
            fixture.plane.apply_in(&fixture.namespace, &object.to_string()).await.expect_err("refused").to_string();
        assert!(refusal.contains(field) && refusal.contains(advice), "{spec}: {refusal}");
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_model_is_refused_with_the_field_and_the_fix() -> Result<()> {
    let with = |key: &str, value: Value| json!({"model": {"storageUri": "ollama://m", key: value}});
    let memory = [json!("1GB"), json!("lots"), json!("0"), json!(0), json!("-1Gi"), json!(-5), json!("1e999999999")];
    let mut cases = memory.map(|memory| ("m", with("memory", memory), "spec.model.memory", "900Mi")).to_vec();
    cases.extend([
        ("m", with("storageUri", json!("ftp://host/m.gguf")), "spec.model.storageUri", "hf://"),
        ("m", with("framework", json!("sklearn")), "spec.model.framework", "write ollama"),
        ("m", json!({"model": {}}), "spec.model.storageUri", "Required"),
        ("m", json!({"model": {"storageUri": "ollama://m"}, "parameters": {"num_ctx": 1}}), "num_ctx", "unknown field"),
    ]);
    assert_refused("TrainedModel", &cases).await
}

#[tokio::test]
async fn an_impossible_pool_is_refused_with_the_field_and_the_fix() -> Result<()> {
    let cases = [
        ("p", json!({"minShards": 3, "maxShards": 2}), "spec.minShards", "maxShards"),
        ("p", json!({"shard": {"memory": "100Mi"}}), "spec.shard.memory", "256Mi"),
        ("p", json!({"store": {"ephemeral": true, "existingClaim": "c"}}), "spec.store", "only one"),
        ("p", json!({"gateway": {"service": {"type": "LoadBalancer"}}}), "spec.gateway", "allowAnonymous"),
        ("p", json!({"gateway": {"ingress": {"host": "a.example"}}}), "spec.gateway", "apiKeysSecretRef"),
        ("p", json!({"ollama": {"env": [{"name": "OLLAMA_HOST", "value": "0.0.0.0"}]}}), "spec.ollama.env", "itself"),
        ("9.lives", json!({}), "metadata.name", "a letter first"),
    ];
    assert_refused("ModelPool", &cases).await
}

#[tokio::test]
async fn every_resource_in_the_docs_is_accepted() -> Result<()> {
    const POOL_HEAD: &str = "apiVersion: modelshard.dev/v1alpha1\nkind: ModelPool\nmetadata: {name: fragment}\n";
    let (fixture, mut accepted) = (Fixture::new().await?, 0);
    let docs = std::fs::read_dir(lab::repo_path("docs"))?.flatten().map(|entry| entry.path());
    for page in docs.chain([lab::repo_path("README.md")]).filter(|path| path.extension().is_some_and(|it| it == "md")) {
        let text = std::fs::read_to_string(&page)?;
        let between = |start, end| text.split(start).skip(1).filter_map(move |rest: &str| rest.split(end).next());
        for document in
            between("```yaml\n", "```").chain(between("<<'END'\n", "END\n")).flat_map(|it| it.split("---\n"))
        {
            // A fragment is part of a pool.
            let head = if document.starts_with("spec:") { POOL_HEAD } else { "" };
            let document = format!("{head}{document}");
            if document.lines().any(|line| line == "apiVersion: modelshard.dev/v1alpha1") {
                let dry_run =
                    fixture.plane.kubectl_with_input(&["create", "--dry-run=server", "-f", "-"], &document).await;
                dry_run.with_context(|| format!("in {}", page.display()))?;
                accepted += 1;
            }
        }
    }
    assert!(accepted >= 11, "only {accepted} were found");
    Ok(())
}
