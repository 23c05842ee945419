//! `make demo`: from nothing to real models answering, with no root, Docker or cluster.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, ResourceExt};
use lab::{ControlPlane, StandIn, http, json_of, tools};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

const NAMESPACE: &str = "default";
/// Most of it is for downloading 350 MiB.
const READY_WITHIN: Duration = Duration::from_mins(30);
const QUESTION: &str = "What is the capital of France?";
const SENTENCE: &str = "Many small models, a few shared pods.";

/// Runs until a signal to stop, or with `once` until the models have answered. Nothing is left running.
pub async fn run(modelshard: &Path, once: bool) -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        biased;
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        outcome = show(modelshard, once) => outcome?,
    }
    println!("\nThe demo has stopped and cleaned up.");
    Ok(())
}

async fn show(modelshard: &Path, once: bool) -> Result<()> {
    heading("Starting a real Kubernetes control plane on loopback");
    let plane = ControlPlane::start_with_controllers().await?;
    let node = StandIn::start(&plane, modelshard).await?;
    println!("A stand-in for the kubelet runs its pods as local processes. It enforces no memory limit.");
    println!("Their logs are in {}", node.logs_dir().display());

    heading("Installing modelshard from config/");
    plane.install("modelshard").await?;

    heading("Applying config/samples/, which downloads 350 MiB from Hugging Face");
    plane.apply_samples(NAMESPACE, std::env::var("HF_ENDPOINT").ok().as_deref()).await?;
    follow_progress(&plane).await?;

    heading("kubectl get tm,ms");
    print!("{}", plane.kubectl(&["get", "tm,ms"]).await?);

    let url = node.service_url(NAMESPACE, "default-gateway", 11434)?;
    for model in ["smollm2", "pirate"] {
        heading(&format!("Asking {model}: {QUESTION}"));
        println!("{}", chat(&url, model).await?);
    }
    heading(&format!("Embedding with minilm: {SENTENCE}"));
    let embedding = embed(&url, "minilm").await?;
    println!("{} dimensions, starting with {:.3?}", embedding.len(), &embedding[..embedding.len().min(4)]);

    if !once {
        invite(&plane, &url)?;
        std::future::pending::<()>().await;
    }
    Ok(())
}

fn heading(text: &str) {
    println!("\n==> {text}");
}

/// Prints each model's `Ready` condition as it changes, until all hold.
async fn follow_progress(plane: &ControlPlane) -> Result<()> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("modelshard.dev", "v1alpha1", "TrainedModel"));
    let api = Api::<DynamicObject>::namespaced_with(plane.client().await?, NAMESPACE, &kind);
    let started = Instant::now();
    let mut shown = HashMap::new();
    while started.elapsed() < READY_WITHIN {
        let models = api.list(&ListParams::default()).await?.items;
        for model in &models {
            let Some(ready) = condition(model, "Ready") else { continue };
            let line = ["reason", "message"].map(|field| ready[field].as_str().unwrap_or_default()).join(": ");
            if shown.insert(model.name_any(), line.clone()).as_ref() != Some(&line) {
                println!(
                    "{:>4} s  {:<8} {}",
                    started.elapsed().as_secs(),
                    model.name_any(),
                    line.trim_end_matches(": ")
                );
            }
            if holds(model, "Stalled") {
                bail!("{} cannot be served: {line}", model.name_any());
            }
        }
        if models.iter().all(|model| holds(model, "Ready")) {
            return Ok(());
        }
        sleep(Duration::from_millis(500)).await;
    }
    bail!("the models are not ready after {READY_WITHIN:?}; with LAB_KEEP=1 the logs are kept")
}

fn condition<'a>(model: &'a DynamicObject, kind: &str) -> Option<&'a Value> {
    model.data["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == kind)
}

fn holds(model: &DynamicObject, kind: &str) -> bool {
    condition(model, kind).is_some_and(|condition| condition["status"] == "True")
}

async fn chat(url: &str, model: &str) -> Result<String> {
    let messages = json!([{"role": "user", "content": QUESTION}]);
    let request = json!({"model": model, "messages": messages, "temperature": 0, "max_tokens": 48});
    let answer = json_of(http().post(format!("{url}/v1/chat/completions")).json(&request)).await?;
    let text = answer["choices"][0]["message"]["content"].as_str();
    Ok(text.with_context(|| format!("no text in {answer}"))?.to_owned())
}

async fn embed(url: &str, model: &str) -> Result<Vec<f32>> {
    let request = json!({"model": model, "input": SENTENCE});
    let mut answer = json_of(http().post(format!("{url}/api/embed")).json(&request)).await?;
    Ok(serde_json::from_value(answer["embeddings"][0].take())?)
}

fn invite(plane: &ControlPlane, url: &str) -> Result<()> {
    heading("Your turn, in another terminal");
    println!("export KUBECONFIG={}", plane.kubeconfig().display());
    println!("alias kubectl={}", tools::program("kubectl")?.display());
    println!(r#"curl {url}/api/generate -d '{{"model": "smollm2", "prompt": "Say hello.", "stream": false}}'"#);
    println!("\nThe endpoint is {url}");
    println!("Apply models of your own, like those in config/samples/models.yaml. Ctrl-C stops everything.");
    Ok(())
}
