//! From applying a small model to its first token, on a real kubelet: joining a running shard, against bare Ollama's
//! import and load of the same file, and against a Deployment for each model.

#[expect(dead_code, reason = "the benchmark needs only part of the tests' stage")]
#[path = "../tests/e2e/site.rs"]
mod site;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Service;
use kube::Api;
use kube::api::{DeleteParams, PostParams};
use lab::gguf::Model;
use lab::{Cluster, Ollama, eventually};
use serde_json::{Value, from_value, json};
use site::{Site, scenario};

const ROUNDS: u64 = 7;
const MODEL_MIB: u64 = 8;
/// A client that waits for a model asks again this often.
const RETRY: Duration = Duration::from_millis(10);
/// Lets what one contender left running, such as status writes, finish before the next is timed.
const SETTLE: Duration = Duration::from_secs(1);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    scenario(async |site| {
        site.apply_pool(json!({"shard": {"memory": "4Gi"}})).await?;
        site.apply_model("first", &site.publish(0)?).await?;
        site.assert_serves("first", 0).await?;
        let bare = Ollama::start_with(&[("OLLAMA_MAX_LOADED_MODELS", "100")]).await?;
        let plain_namespace = site.cluster.namespace().await?;

        let (mut on_bare, mut on_shard, mut on_own_pod) = (Vec::new(), Vec::new(), Vec::new());
        for seed in 1..=ROUNDS {
            let name = format!("m{seed}");
            let file = site.folder.join(format!("{name}.gguf"));
            Model::llama().seed(seed).mebibytes(MODEL_MIB).write(&file)?;
            on_bare.push(timed(import_and_load(&bare, &name, &file)).await?);
            on_shard.push(timed(join_shard(site, &name)).await?);
            on_own_pod.push(timed(deploy(site, &plain_namespace, &name, &bare.models_dir())).await?);
            remove_deployment(site, &plain_namespace, &name).await?;
        }

        println!("Apply to first token, {MODEL_MIB} MiB models, {ROUNDS} rounds: median (least to most)");
        let bare = summarise("bare Ollama: import and load", on_bare);
        let shard = summarise("modelshard: join a running shard", on_shard);
        let own_pod = summarise("a Deployment per model", on_own_pod);
        println!("{:.2}x bare Ollama's time (target: at most 1.5x)", shard / bare);
        println!("{:.1}x faster than a Deployment per model (target: at least 4x)", own_pod / shard);
        Ok(())
    })
    .await
}

async fn timed(contender: impl Future<Output = Result<()>>) -> Result<f64> {
    tokio::time::sleep(SETTLE).await;
    let start = Instant::now();
    contender.await?;
    Ok(start.elapsed().as_secs_f64())
}

fn summarise(what: &str, mut seconds: Vec<f64>) -> f64 {
    seconds.sort_by(f64::total_cmp);
    let median = seconds[seconds.len() / 2];
    println!("  {what:<34} {median:.3} s ({:.3} to {:.3})", seconds[0], seconds[seconds.len() - 1]);
    median
}

async fn import_and_load(ollama: &Ollama, name: &str, file: &Path) -> Result<()> {
    ollama.import(name, file).await?;
    first_token(&ollama.url(), name).await
}

/// The store downloads, checks and sizes the file within the time.
async fn join_shard(site: &Site, name: &str) -> Result<()> {
    site.apply_model(name, &site.files.url(&format!("{name}.gguf"))).await?;
    first_token(site.gateway().await?, name).await
}

/// The best case: the image is on the node, the model is imported on its disk, and no probe delays the Service.
async fn deploy(site: &Site, namespace: &str, name: &str, models: &Path) -> Result<()> {
    let labels = json!({"model": name});
    let env = [("OLLAMA_MODELS", "/models"), ("OLLAMA_NOPRUNE", "1"), ("OLLAMA_NO_CLOUD", "1")];
    let container = json!({
        "name": "ollama",
        "image": Cluster::OLLAMA_IMAGE,
        "env": env.map(|(name, value)| json!({"name": name, "value": value})),
        "volumeMounts": [{"name": "models", "mountPath": "/models"}],
    });
    let pod = json!({"containers": [container], "volumes": [{"name": "models", "hostPath": {"path": models}}]});
    let deployment =
        json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let service = json!({"selector": labels, "ports": [{"port": 11434}]});
    let object = |spec: Value| json!({"metadata": {"name": name}, "spec": spec});

    let (client, create) = (site.api::<Service>().into_client(), PostParams::default());
    Api::<Deployment>::namespaced(client.clone(), namespace).create(&create, &from_value(object(deployment))?).await?;
    let service = Api::<Service>::namespaced(client, namespace).create(&create, &from_value(object(service))?).await?;
    let address = service.spec.and_then(|spec| spec.cluster_ip).unwrap_or_default();
    first_token(&format!("http://{address}:11434"), name).await
}

async fn remove_deployment(site: &Site, namespace: &str, name: &str) -> Result<()> {
    let deployments = Api::<Deployment>::namespaced(site.api::<Service>().into_client(), namespace);
    deployments.delete(name, &DeleteParams::foreground()).await?;
    eventually("its pod is gone", async || deployments.get_opt(name).await.is_ok_and(|left| left.is_none())).await;
    Ok(())
}

/// Asks for one token until it comes.
async fn first_token(url: &str, model: &str) -> Result<()> {
    // A connection to a Service that has no endpoint yet may hang, where a new one would succeed.
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).connect_timeout(5 * RETRY).build()?;
    let request = json!({"model": model, "prompt": "a", "stream": false, "options": {"num_predict": 1}});
    let start = Instant::now();
    loop {
        match lab::json_of(http.post(format!("{url}/api/generate")).json(&request)).await {
            Ok(answer) => {
                ensure!(answer["eval_count"].as_u64() >= Some(1), "no token in {answer}");
                return Ok(());
            }
            Err(error) if start.elapsed() > Duration::from_mins(1) => return Err(error),
            Err(_) => tokio::time::sleep(RETRY).await,
        }
    }
}
