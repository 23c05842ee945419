//! One pool of five models, and then ten at once beside a broken one, until every model has answered rightly.

use anyhow::Result;
use lab::{eventually, gguf};
use modelshard::api::{ModelPool, TrainedModel, names};
use serde_json::json;

use crate::{milliseconds, site::Site};

const MODELS: u64 = 5;

pub async fn measure(site: &Site) -> Result<()> {
    let mut answers = Vec::new();
    for seed in 0..MODELS {
        answers.push(site.expected(seed).await?);
    }
    let alone = milliseconds(serve(site, 0..1, &answers)).await?;
    // Its image cannot be pulled, so neither its store nor its shard ever starts.
    apply(site, "broken", "lab.invalid/absent:1").await?;
    let together = milliseconds(serve(site, 1..11, &answers)).await?;
    println!(
        "\nPools of {MODELS} models: one in {:.1} s; ten beside a broken one in {:.1} s",
        alone / 1e3,
        together / 1e3
    );
    Ok(())
}

async fn apply(site: &Site, pool: &str, image: &str) -> Result<()> {
    let spec =
        json!({"shard": {"memory": "768Mi", "cpu": "10m"}, "ollama": {"image": image}, "store": {"size": "1Gi"}});
    site.apply::<ModelPool>(pool, spec).await?;
    for seed in 0..MODELS {
        let spec = json!({"pool": pool, "model": {"storageUri": site.publish(seed)?, "memory": "100Mi"}});
        site.apply::<TrainedModel>(&format!("{pool}-m{seed}"), spec).await?;
    }
    Ok(())
}

async fn serve(site: &Site, numbers: std::ops::Range<u32>, answers: &[String]) -> Result<()> {
    let pools: Vec<_> = numbers.map(|number| format!("p{number}")).collect();
    for pool in &pools {
        apply(site, pool, lab::Cluster::OLLAMA_IMAGE).await?;
    }
    for pool in &pools {
        for (seed, right) in answers.iter().enumerate() {
            let model = format!("{pool}-m{seed}");
            site.until_ready(&model).await;
            let url = site.cluster.service_url(&site.namespace, &names::gateway(pool), names::GATEWAY_PORT).await?;
            assert_eq!(eventually("it answers", async || gguf::signature(&url, &model).await).await, *right);
        }
    }
    Ok(())
}
