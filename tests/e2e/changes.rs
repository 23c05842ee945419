//! Planned changes fail no request and cut no stream.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use lab::{CONTROLLER_NAMESPACE, eventually};
use modelshard::api::{ModelPool, ModelShard, TrainedModel, condition};
use serde_json::{Value, json};

use crate::{
    site::{POOL, Site, scenario},
    traffic::{self, Call},
};

async fn apply_pool(site: &Site, mut spec: Value) -> Result<()> {
    // Two threads a runner would spin against each other on a small machine.
    spec["shard"]["threads"] = json!(1);
    site.apply_pool(spec).await
}

async fn without_failure(site: &Site, calls: &[Call], play: impl AsyncFnOnce() -> Result<()>) -> Result<()> {
    let tally = traffic::under(site.gateway().await?, calls, play).await?;
    ensure!(tally.answered > 0 && tally.failures.is_empty(), "{tally:#?}");
    Ok(())
}

async fn shard_pods(site: &Site) -> Result<Vec<String>> {
    Ok(site.pods("shard").await?.iter().map(ResourceExt::name_any).collect())
}

/// Waits until there are just so many shard pods, none of them among `old`, and all are ready.
async fn until_pods(site: &Site, count: usize, old: &[String]) {
    eventually(&format!("{count} shard pods are ready"), async || {
        let pods = shard_pods(site).await?;
        ensure!(pods.len() == count && pods.iter().all(|pod| !old.contains(pod)), "{pods:?}");
        site.kubectl(&["wait", "--for=condition=Ready", "--timeout=0", "pod", "-l=modelshard.dev/shard"]).await
    })
    .await;
}

#[tokio::test]
async fn an_update_a_consolidation_a_rollout_and_an_eviction_cut_no_stream() -> Result<()> {
    scenario(async |site| {
        apply_pool(site, json!({"shard": {"maxModels": 1}})).await?;
        for (name, seed) in [("anchor", 1), ("bot", 2)] {
            site.apply_model(name, &site.publish(seed)?).await?;
            site.assert_serves(name, seed).await?;
        }
        site.kubectl(&["annotate", "tm/anchor", "modelshard.dev/do-not-move=true"]).await?;
        let right = vec![site.expected(2).await?, site.expected(3).await?];
        without_failure(site, &[Call::Ask("bot".into(), right), Call::Stream("bot".into())], async || {
            site.apply_model("bot", &site.publish(3)?).await?;
            site.assert_serves("bot", 3).await?;

            apply_pool(site, json!({"consolidation": {"delaySeconds": 0}})).await?;
            until_pods(site, 1, &[]).await;
            let has_moved = |bot: TrainedModel| bot.status.is_some_and(|status| status.shards == ["default-0"]);
            eventually("bot has joined the anchor", async || has_moved(site.until_ready("bot").await)).await;

            let old = shard_pods(site).await?;
            apply_pool(site, json!({"ollama": {"env": [{"name": "ROLL", "value": "1"}]}})).await?;
            until_pods(site, 1, &old).await;

            let old = shard_pods(site).await?;
            site.kubectl(&["delete", "pod", &old[0], "--wait=false"]).await?;
            until_pods(site, 1, &old).await;
            Ok(())
        })
        .await
    })
    .await
}

#[tokio::test]
async fn scaling_pods_copies_and_gateways_up_and_down_fails_no_request() -> Result<()> {
    scenario(async |site| {
        apply_pool(site, json!({})).await?;
        site.apply_model("bot", &site.publish(1)?).await?;
        site.assert_serves("bot", 1).await?;
        without_failure(site, &[Call::Ask("bot".into(), vec![site.expected(1).await?])], async || {
            for (pods, gateways) in [(3, 2), (1, 1)] {
                apply_pool(site, json!({"shard": {"replicas": pods}, "gateway": {"replicas": gateways}})).await?;
                until_pods(site, pods, &[]).await;
            }
            for copies in [2, 1] {
                site.kubectl(&["scale", "tm/bot", &format!("--replicas={copies}")]).await?;
                until_pods(site, copies, &[]).await;
            }
            Ok(())
        })
        .await
    })
    .await
}

#[tokio::test]
async fn an_update_to_a_bad_source_and_an_ollama_that_loads_nothing_leave_the_old_serving() -> Result<()> {
    scenario(async |site| {
        apply_pool(site, json!({})).await?;
        site.apply_model("bot", &site.publish(1)?).await?;
        site.assert_serves("bot", 1).await?;
        let good = shard_pods(site).await?;
        without_failure(site, &[Call::Ask("bot".into(), vec![site.expected(1).await?])], async || {
            site.apply_model("bot", &site.files.url("typo.gguf")).await?;
            let says_both =
                |ready: &condition::Condition| ready.message.contains("404") && ready.message.contains("still serving");
            site.until_ready_is("bot", "failed but serving", says_both).await;

            // It starts and answers, but finds none of the files that the agent puts down.
            let blind =
                json!({"name": "ollama", "env": [{"name": "OLLAMA_MODELS", "value": "/var/lib/modelshard/other"}]});
            apply_pool(site, json!({"shard": {"podTemplate": {"spec": {"containers": [blind]}}}})).await?;
            eventually("ShardsReady says why", async || {
                let conditions = site.api::<ModelPool>().get(POOL).await?.status.context("no status")?.conditions;
                let shards = condition::find(&conditions, condition::SHARDS_READY).context("no condition")?;
                ensure!(shards.reason == "RolloutStuck" && shards.message.contains("cannot load bot"), "{shards:?}");
                Ok(())
            })
            .await;
            let old = site.pods("shard").await?.into_iter().find(|pod| pod.name_any() == good[0]);
            assert_eq!(old.context("the old pod is gone")?.metadata.deletion_timestamp, None);
            Ok(())
        })
        .await
    })
    .await
}

#[tokio::test]
async fn ready_is_right_again_after_the_controller_and_a_shard_pod_die_together() -> Result<()> {
    scenario(async |site| {
        apply_pool(site, json!({})).await?;
        site.apply_model("bot", &site.publish(1)?).await?;
        site.assert_serves("bot", 1).await?;
        let old = shard_pods(site).await?;
        // With no replacement, the model stays down for long enough to be seen.
        let quota = ["create", "quota", "no-more", "--hard=pods=2"];
        site.kubectl(&quota).await?;
        eventually("the quota counts", async || {
            site.kubectl(&["get", "quota/no-more", "-o=jsonpath={.status.used.pods}"])
                .await
                .is_ok_and(|used| used == "3")
        })
        .await;
        site.cluster
            .kubectl(&["-n", CONTROLLER_NAMESPACE, "delete", "pod", &site.leader().await?.0, "--force"])
            .await?;
        site.kubectl(&["delete", "pod", &old[0], "--force"]).await?;
        site.until_ready_is("bot", "down", |ready| !ready.holds()).await;

        site.kubectl(&["delete", "quota/no-more"]).await?;
        site.assert_serves("bot", 1).await?;
        assert_eq!(site.api::<TrainedModel>().get("bot").await?.status.context("no status")?.shards, ["default-0"]);
        // A pod that is deleted by force may report once more.
        eventually("the old pod's report is gone", async || {
            let shard = site.api::<ModelShard>().get("default-0").await;
            shard.is_ok_and(|shard| shard.reports().all(|(_, report)| report.name != old[0]))
        })
        .await;
        Ok(())
    })
    .await
}
