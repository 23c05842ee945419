//! Memory under the kernel's real limits.

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use lab::eventually;
use lab::gguf::Model;
use modelshard::api::{Basis, MIB, TrainedModel};
use serde_json::json;

use crate::site::{Site, scenario};

#[tokio::test]
async fn a_model_that_outgrows_its_declared_memory_is_booked_again_and_its_neighbour_never_notices() -> Result<()> {
    scenario(async |site| {
        site.apply_pool(json!({})).await?;
        site.apply_model("neighbour", &site.publish(1)?).await?;
        // Its weights are small, so the floor is low; a full-length input then takes several times as much.
        Model { heads: 8, kv_heads: 8, embedding: 512, ..Model::bert() }.write(site.folder.join("embedder.gguf"))?;
        let declared = json!({"storageUri": site.files.url("embedder.gguf"), "memory": 48 * MIB});
        site.apply::<TrainedModel>("embedder", json!({"model": declared})).await?;
        site.assert_serves("neighbour", 1).await?;
        site.until_ready("embedder").await;

        let input = json!({"model": "embedder", "input": " a".repeat(2000)});
        let embed =
            async || lab::json_of(lab::http().post(format!("{}/api/embed", site.gateway().await?)).json(&input)).await;
        eventually("it is booked at what it was measured to use", async || {
            embed().await?;
            let status = site.api::<TrainedModel>().get("embedder").await?.status;
            let memory = status.and_then(|status| status.memory).context("no memory in the status")?;
            ensure!(memory.basis == Basis::Measured && memory.booked >= memory.measured, "{memory:?}");
            ensure!(memory.measured > 2 * 48 * MIB, "{memory:?}");
            Ok(())
        })
        .await;
        site.assert_serves("neighbour", 1).await?;
        assert_eq!(disturbances(site, "neighbour").await?, (1, 0));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn cycling_more_files_than_the_container_can_cache_disturbs_no_pinned_model() -> Result<()> {
    const MODELS: u64 = 6;
    scenario(async |site| {
        site.apply_pool(json!({"shard": {"memory": "400Mi", "threads": 1}, "overcommit": 10, "maxShards": 1})).await?;
        site.apply_model("pinned", &site.publish(1)?).await?;
        for seed in 0..MODELS {
            let name = format!("m{seed}");
            Model::llama().seed(seed).mebibytes(64).write(site.folder.join(&name))?;
            let spec =
                json!({"model": {"storageUri": site.files.url(&name)}, "contextLength": 128, "residency": "OnDemand"});
            site.apply::<TrainedModel>(&name, spec).await?;
        }
        site.assert_serves("pinned", 1).await?;
        for seed in 0..MODELS {
            site.until_ready(&format!("m{seed}")).await;
        }

        let url = format!("{}/api/generate", site.gateway().await?);
        let ask = async |(round, model): (usize, String)| {
            let prompt = format!("{round} ").repeat(10);
            let request = json!({"model": model, "prompt": prompt, "stream": false, "options": {"num_predict": 2}});
            lab::json_of(lab::http().post(&url).json(&request)).await.map(drop)
        };
        let models = (0..MODELS).flat_map(|seed| [format!("m{seed}"), "pinned".into()]).cycle().take(48);
        stream::iter(models.enumerate()).map(ask).buffer_unordered(3).try_collect::<()>().await?;
        assert_eq!(disturbances(site, "pinned").await?, (1, 0));
        Ok(())
    })
    .await
}

/// How often the one shard pod has loaded the model, and how often its containers have restarted.
async fn disturbances(site: &Site, model: &str) -> Result<(usize, i32)> {
    let revision = site.until_ready(model).await.revision().context("no revision")?.id.to_string();
    let pod = site.pods("shard").await?.pop().context("no shard pod")?;
    let log = site.kubectl(&["logs", pod.metadata.name.as_deref().unwrap_or_default(), "-c", "agent"]).await?;
    let loads = log.lines().filter(|line| line.contains("\"loaded\"") && line.contains(&revision)).count();
    let status = pod.status.unwrap_or_default();
    let containers = status.container_statuses.into_iter().chain(status.init_container_statuses).flatten();
    Ok((loads, containers.map(|container| container.restart_count).sum()))
}
