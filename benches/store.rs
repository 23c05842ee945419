//! The store against `ollama pull` from the same registry, and its memory. Name `large`, `small` or `many` to run one.

#![allow(clippy::unwrap_used, reason = "the tests' fixture fails as a test would")]

#[expect(dead_code, reason = "the benchmark needs only part of the tests' fixture")]
#[path = "../tests/store/fixture.rs"]
mod fixture;

use std::{
    fs,
    pin::pin,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use axum::{Router, extract::Path, response::Redirect, routing::get};
use fixture::{Setup, Store, gguf, write};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api,
    runtime::{WatchStreamExt, wait::await_condition, watcher},
};
use lab::{FileServer, Ollama, Process, Scratch, digest, free_port, gguf::Model};
use modelshard::api::{CopyState, GIB, MIB, ModelShard};
use serde_json::{Value, json};

const LARGE_ROUNDS: usize = 3;
const SMALL_MODELS: u64 = 200;
/// All the pulls would take minutes. Stopping them early gives a lower bound on the ratio.
const LONGEST_BASELINE: Duration = Duration::from_secs(20);
const MANY_MODELS: u64 = 10_000;
/// The creations in flight at once when a client applies models in bulk.
const CREATORS: usize = 8;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let registry = Registry::start().await?;
    if lab::is_wanted("large") {
        large(&registry).await?;
    }
    if lab::is_wanted("small") {
        small(&registry).await?;
    }
    if lab::is_wanted("many") {
        many(&registry).await?;
    }
    Ok(())
}

async fn large(registry: &Registry) -> Result<()> {
    registry.publish("large", &Model::llama().mebibytes(1024).bytes());
    println!("A 1 GiB model, from the registry to loaded");
    let mut ratios = Vec::new();
    for _ in 0..LARGE_ROUNDS {
        let bare = Ollama::start().await?;
        let start = settled();
        let name = registry.pull(&bare, "large").await?;
        let pulled = start.elapsed().as_secs_f64();
        bare.post("/api/embed", &json!({"model": name, "keep_alive": -1})).await?;
        let baseline = start.elapsed().as_secs_f64();
        drop(bare);

        let (store, ollama) = (registry.store().await, Ollama::start().await?);
        store.place(&[]).await;
        let agent = start_agent(&store, &ollama)?;
        until_shard(&store, |shard| shard.reports().next().is_some()).await?;
        let start = settled();
        resolve(&store, vec![registry.uri("large")]).await?;
        let resolved = start.elapsed().as_secs_f64();
        store.place(&["m0"]).await;
        let is_loaded = |shard: &ModelShard| {
            shard.reports().flat_map(|(_, report)| &report.models).any(|copy| copy.state == CopyState::Loaded)
        };
        until_shard(&store, is_loaded).await?;
        let ours = start.elapsed().as_secs_f64();
        println!(
            "  Ollama {baseline:.2} s (pull {pulled:.2}); modelshard {ours:.2} s (store {resolved:.2}); \
            peak resident: store {} MiB, agent {} MiB",
            peak_mebibytes(&store.process)?,
            peak_mebibytes(&agent)?
        );
        ratios.push(ours / baseline);
    }
    ratios.sort_by(f64::total_cmp);
    println!("  median {:.2}x Ollama's time (target: at most 0.8x, and under 64 MiB each)", ratios[LARGE_ROUNDS / 2]);
    Ok(())
}

async fn small(registry: &Registry) -> Result<()> {
    let names: Vec<String> = (0..SMALL_MODELS).map(|seed| format!("small-{seed}")).collect();
    names.iter().zip(0..).for_each(|(name, seed)| registry.publish(name, &gguf(seed)));
    let (bare, store) = (Ollama::start().await?, registry.store().await);
    let start = settled();
    let mut pulled = 0;
    for name in names.iter().take_while(|_| start.elapsed() < LONGEST_BASELINE) {
        registry.pull(&bare, name).await?;
        pulled += 1;
    }
    let baseline = start.elapsed().as_secs_f64();
    let start = settled();
    resolve(&store, names.iter().map(|name| registry.uri(name)).collect()).await?;
    let ours = start.elapsed().as_secs_f64();
    println!("{SMALL_MODELS} models of {} KiB", gguf(0).len() >> 10);
    println!("  Ollama pulled {pulled} in {baseline:.1} s; modelshard resolved all in {ours:.2} s");
    println!("  at least {:.0}x faster (target: at least 5x)", baseline / ours);
    Ok(())
}

/// Each model has a source of its own, and all have the same weights, to spare the disk.
async fn many(registry: &Registry) -> Result<()> {
    registry.publish("many", &gguf(0));
    let (store, start) = (registry.store().await, Instant::now());
    resolve(&store, (0..MANY_MODELS).map(|tag| format!("{}:{tag}", registry.uri("many"))).collect()).await?;
    println!("{MANY_MODELS} models, created and resolved in {:.0} s", start.elapsed().as_secs_f64());
    println!("  peak resident: store {} MiB", peak_mebibytes(&store.process)?);
    Ok(())
}

/// Creates the models `m0`, `m1`... and waits until each has its content.
async fn resolve(store: &Store, uris: Vec<String>) -> Result<()> {
    let create = stream::iter(uris.iter().enumerate())
        .for_each_concurrent(CREATORS, async |(i, uri)| store.add(&format!("m{i}"), uri).await);
    let watch = async {
        let mut models = pin!(watcher(store.models.clone(), watcher::Config::default()).applied_objects());
        let mut resolved = std::collections::HashSet::new();
        while resolved.len() < uris.len() {
            let model = models.try_next().await?.context("the watch ended")?;
            let failure = model.artifact().and_then(|artifact| artifact.failure.as_ref());
            anyhow::ensure!(failure.is_none(), "{failure:?}");
            resolved.extend(model.content().and(model.metadata.name.clone()));
        }
        Ok(())
    };
    tokio::join!(create, watch).1
}

async fn until_shard(store: &Store, holds: impl Fn(&ModelShard) -> bool) -> Result<()> {
    let shards = Api::<ModelShard>::namespaced(store.models.clone().into_client(), &store.namespace);
    let reached = await_condition(shards, "default-0", |shard: Option<&ModelShard>| shard.is_some_and(&holds));
    tokio::time::timeout(Duration::from_mins(1), reached).await??;
    Ok(())
}

fn start_agent(store: &Store, ollama: &Ollama) -> Result<Process> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_modelshard"));
    command.env_clear().env("KUBECONFIG", store.plane.kubeconfig());
    command.args(["agent", "--pool=default", "--shard=default-0", "--pod-name=pod", "--pod-uid=pod"]);
    command.args(["--pod-ip=127.0.0.1", "--threads=2", "--parallel=1", "--drain-seconds=0"]);
    command.args(["--namespace", &store.namespace, "--store-url", &store.url(), "--ollama-host", ollama.address()]);
    command.args(["--listen", "--admin-listen"].map(|flag| format!("{flag}=127.0.0.1:{}", free_port())));
    command.arg(format!("--capacity={}", 8 * GIB)).arg("--ollama-models").arg(ollama.models_dir());
    Process::spawn(
        command.arg("--token-file").arg(store.setup.files.join("token")),
        store.setup.files.join("agent.log"),
    )
}

/// The time, once the disk has finished with what came before.
fn settled() -> Instant {
    rustix::fs::sync();
    Instant::now()
}

fn peak_mebibytes(process: &Process) -> Result<u64> {
    Ok(process.peak_bytes()?.div_ceil(MIB))
}

/// Like Ollama's own, it redirects blobs to another host. `ollama pull` fails on a registry that does not.
struct Registry {
    host: String,
    blob_host: String,
    folder: Scratch,
    _blobs: FileServer,
}

impl Registry {
    async fn start() -> Result<Self> {
        let folder = Scratch::new("registry")?;
        let blobs = FileServer::start(&folder)?;
        let (root, blob_host) = (folder.to_path_buf(), format!("http://localhost:{}", blobs.address().port()));
        let target = blob_host.clone();
        let manifest =
            async move |Path((name, _)): Path<(String, String)>| fs::read(root.join(name)).unwrap_or_default();
        let blob =
            async move |Path((_, blob)): Path<(String, String)>| Redirect::temporary(&format!("{target}/{blob}"));
        let routes = Router::new()
            .route("/v2/library/{name}/manifests/{tag}", get(manifest))
            .route("/v2/library/{name}/blobs/{digest}", get(blob));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let host = listener.local_addr()?.to_string();
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self { host, blob_host, folder, _blobs: blobs })
    }

    /// Weights and a configuration: the fewest blobs that a model can have, which suits `ollama pull`.
    fn publish(&self, name: &str, weights: &[u8]) {
        let layer = |media_type: &str, bytes: &[u8]| -> Value {
            let digest = digest(bytes);
            write(&self.folder.join(&digest), bytes);
            json!({"mediaType": media_type, "digest": digest, "size": bytes.len()})
        };
        let config = layer("application/vnd.docker.container.image.v1+json", br#"{"model_format": "gguf"}"#);
        let layers = [layer("application/vnd.ollama.image.model", weights)];
        write(&self.folder.join(name), json!({"schemaVersion": 2, "config": config, "layers": layers}).to_string());
    }

    fn uri(&self, name: &str) -> String {
        format!("ollama://{}/{name}", self.host)
    }

    /// Returns the model's name in Ollama.
    async fn pull(&self, ollama: &Ollama, name: &str) -> Result<String> {
        let name = format!("{}/library/{name}", self.host);
        ollama.post("/api/pull", &json!({"model": name, "insecure": true, "stream": false})).await?;
        Ok(name)
    }

    async fn store(&self) -> Store {
        let setup = Setup::new().listing(&self.uri("")).listing(&self.blob_host);
        setup.env("MODELSHARD_SWEEP_SECONDS", "20").start().await
    }
}
