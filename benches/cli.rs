//! `modelshard status` on 10,000 models, against `kubectl get tm -o json`, on a real API server.

use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use lab::ControlPlane;
use modelshard::{
    api::{MIB, ModelPool, ModelShard, TrainedModel, condition::Condition, names},
    placement::Listing,
    sizing::Serving,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, from_value, json};

const MODELS_PER_SHARD: usize = 100;
const ROUNDS: usize = 3;

#[tokio::main]
async fn main() -> Result<()> {
    // `cargo test` runs a benchmark without this flag, to see that it works.
    let shards = if std::env::args().any(|arg| arg == "--bench") { 100 } else { 1 };
    let plane = ControlPlane::start().await?;
    let client = plane.client().await?;
    create::<ModelPool>(&client, json!({"metadata": {"name": "default"}, "spec": {}}), &json!({})).await?;
    stream::iter(0..shards).map(|index| fill_shard(&client, index)).buffer_unordered(32).try_collect::<()>().await?;

    let (kubectl, modelshard) = (lab::tools::program("kubectl")?, env!("CARGO_BIN_EXE_modelshard").as_ref());
    let cache = lab::Scratch::new("kubectl")?;
    let commands = [(&*kubectl, "get tm -o json"), (modelshard, "status"), (modelshard, "status -o json")];
    let mut times = commands.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for ((program, args), times) in commands.iter().zip(&mut times) {
            let mut command = Command::new(program);
            command.args(args.split(' ')).env("KUBECONFIG", plane.kubeconfig()).env("KUBECACHEDIR", &*cache);
            let start = Instant::now();
            let output = command.stderr(Stdio::inherit()).output()?;
            times.push(start.elapsed());
            let last = format!("model-{}-{}", shards - 1, MODELS_PER_SHARD - 1);
            ensure!(output.status.success() && String::from_utf8(output.stdout)?.contains(&last), "{args} failed");
        }
    }
    let medians: [Duration; 3] = times.map(|mut times| *times.select_nth_unstable(ROUNDS / 2).1);
    println!("{} models on {shards} shards, median of {ROUNDS} runs", shards as usize * MODELS_PER_SHARD);
    for ((program, args), median) in commands.iter().zip(medians) {
        let (name, ratio) = (program.file_name().unwrap_or_default().display(), median.div_duration_f64(medians[0]));
        println!("{:28} {median:8.2?} {ratio:5.2}x", format!("{name} {args}"));
    }
    Ok(())
}

/// Writes what the store, the controller and an agent would for a shard of models that serve.
async fn fill_shard(client: &Client, index: u32) -> Result<()> {
    let (shard, mut entries, mut copies) = (names::shard("default", index), Vec::new(), Vec::new());
    let shape = json!(modelshard::api::Shape::default());
    let conditions = ["Ready", "Resolved", "Scheduled"]
        .map(|kind| Condition { observed_generation: 1, ..Condition::new(kind, true, kind, "") });
    for number in 0..MODELS_PER_SHARD {
        let name = format!("model-{index}-{number}");
        let uri = format!("s3://models/{name}.gguf");
        let manifest = json!({"metadata": {"name": name}, "spec": {"model": {"storageUri": uri, "memory": "64Mi"}}});
        let mut model: TrainedModel = from_value(manifest.clone())?;
        let weights = json!({"digest": format!("sha256:{index:032x}{number:032x}"), "size": 40 * MIB});
        let status = json!({
            "observedGeneration": 1,
            "artifact": {"source": model.source(), "uri": uri, "content": {"weights": weights, "shape": shape}},
            "shards": [shard],
            "memory": {"booked": 64 * MIB, "basis": "Declared", "measured": 60 * MIB, "summary": "64.0 MiB"},
            "replicas": 1,
            "readyReplicas": 1,
            "conditions": conditions,
        });
        create::<TrainedModel>(client, manifest, &status).await?;
        model.status = Some(from_value(status)?);
        let listing = Listing::of(&model, model.content(), Serving::default()).expect("it has content");
        copies.push(json!({"name": name, "revision": listing.booking.revision, "state": "Loaded", "peak": 60 * MIB}));
        entries.push(listing.entry);
    }
    let labels = json!({names::POOL_LABEL: "default"});
    let spec = json!({"pool": "default", "index": index, "memory": "8Gi", "capacity": 8064 * MIB});
    let report = json!({"name": shard, "address": "", "used": 6000 * MIB, "models": copies});
    let manifest = json!({"metadata": {"name": shard, "labels": labels}, "spec": spec});
    create::<ModelShard>(client, manifest, &json!({"pods": {"uid": report}})).await?;
    let data = json!({names::MODELS_KEY: serde_json::to_string(&entries)?});
    let list = from_value(json!({"metadata": {"name": names::config_map(&shard), "labels": labels}, "data": data}))?;
    Api::<ConfigMap>::default_namespaced(client.clone()).create(&PostParams::default(), &list).await?;
    Ok(())
}

async fn create<K>(client: &Client, manifest: Value, status: &Value) -> Result<()>
where
    K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
    K: Clone + std::fmt::Debug + Serialize + DeserializeOwned,
{
    let api = Api::<K>::default_namespaced(client.clone());
    let name = api.create(&PostParams::default(), &from_value(manifest)?).await?.name_any();
    api.patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await?;
    Ok(())
}
