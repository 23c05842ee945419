//! 100 variants of 5 base models in one pool, against a pod for each.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{DeleteParams, ListParams, PostParams},
};
use lab::{Cluster, Ollama, eventually, gguf::Model};
use modelshard::{
    api::{TrainedModel, human},
    sizing::{AGENT_MEMORY, SPARE_REQUEST_MEMORY},
};
use serde_json::json;

use crate::{booking, client, one_token, pods, shard_memory, site::Site, until_all_ready};

const BASES: usize = 5;
const VARIANTS: usize = 100;
/// About the smallest chat model that people run: SmolLM2-135M at 16 bits.
const BASE_MIB: u64 = 256;
const PODS_MEASURED: usize = 20;

pub async fn run(site: &Site) -> Result<()> {
    let base = Model { blocks: 8, ..Model::llama() }.mebibytes(BASE_MIB);
    for seed in 0..BASES {
        base.clone().seed(seed as u64).write(site.folder.join(format!("base{seed}.gguf")))?;
    }
    let booked = booking(&base)?;
    site.apply_pool(json!({"shard": {"memory": shard_memory(BASES as u64 * booked)}})).await?;
    for variant in 0..VARIANTS {
        let uri = site.files.url(&format!("base{}.gguf", variant % BASES));
        let spec = json!({"model": {"storageUri": uri}, "system": format!("You serve tenant {variant}.")});
        site.apply::<TrainedModel>(&format!("v{variant}"), spec).await?;
    }
    until_all_ready(site, VARIANTS).await?;

    let (http, shards) = (client()?, site.pods("shard").await?);
    let before = pods::processes(&shards)?;
    for variant in (0..VARIANTS).cycle().take(2 * VARIANTS) {
        one_token(&http, site.gateway().await?, &format!("v{variant}"), &json!({})).await?;
    }
    let reloads = pods::processes(&shards)?.difference(&before).count();
    let pool = pods::of_pool(site).await?;
    let shared = [pods::requested(&pool)?, pods::resident(&pool)?];
    // A pod of its own needs the model and an idle server, but no agent and no spare requests.
    let own = pod_each(site, shard_memory(booked) - AGENT_MEMORY - SPARE_REQUEST_MEMORY).await?;

    println!("{VARIANTS} variants of {BASES} models of {BASE_MIB} MiB, in {} shard(s)", shards.len());
    for (what, shared, own) in [("requested", shared[0], own[0]), ("resident", shared[1], own[1])] {
        let ratio = own as f64 / shared as f64;
        println!("  {what}: {} for the pool, {} for a pod each: {ratio:.1}x", human(shared), human(own));
    }
    println!("  (target: 10x in requests); {reloads} reloads while serving each twice in turn (target: none)");
    Ok(())
}

/// The requested and resident memory of a pod for each variant, scaled up from some that have answered a request.
async fn pod_each(site: &Site, memory: u64) -> Result<[u64; 2]> {
    let importer = Ollama::start().await?;
    for base in 0..BASES {
        importer.import(&format!("base{base}"), &site.folder.join(format!("base{base}.gguf"))).await?;
    }
    let api = Api::<Pod>::namespaced(site.cluster.client().await?, &site.cluster.namespace().await?);
    let env = [("OLLAMA_MODELS", "/models"), ("OLLAMA_NOPRUNE", "1"), ("OLLAMA_NO_CLOUD", "1")];
    let container = json!({
        "name": "ollama",
        "image": Cluster::OLLAMA_IMAGE,
        "env": env.map(|(name, value)| json!({"name": name, "value": value})),
        "resources": {"limits": {"memory": memory.to_string()}},
        "volumeMounts": [{"name": "models", "mountPath": "/models"}],
    });
    let spec = json!({"containers": [container], "volumes": [{"name": "models", "hostPath": {"path": importer.models_dir()}}]});
    for index in 0..PODS_MEASURED {
        let pod = serde_json::from_value(json!({"metadata": {"name": format!("p{index}")}, "spec": spec}))?;
        eventually("the pod is admitted", async || api.create(&PostParams::default(), &pod).await).await;
    }
    let http = client()?;
    for index in 0..PODS_MEASURED {
        eventually("the pod answers", async || {
            let address = api.get(&format!("p{index}")).await?.status.and_then(|it| it.pod_ip).context("no address")?;
            let (url, model) = (format!("http://{address}:11434"), format!("base{}", index % BASES));
            one_token(&http, &url, &model, &json!({"num_ctx": 2048})).await
        })
        .await;
    }
    let own = api.list(&ListParams::default()).await?.items;
    ensure!(own.len() == PODS_MEASURED, "a pod is gone");
    let measured = [pods::requested(&own)?, pods::resident(&own)?];
    api.delete_collection(&DeleteParams::default().grace_period(1), &ListParams::default()).await?;
    Ok(measured.map(|bytes| bytes * (VARIANTS / PODS_MEASURED) as u64))
}
