//! Models that are applied get served.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;
use kube::runtime::wait::await_condition;
use lab::{eventually, gguf::Model, http, json_of};
use modelshard::api::condition::{self, READY};
use modelshard::api::{ModelShard, TrainedModel};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};

use crate::site::{Site, scenario};

/// Each pod's name, and how often its containers were restarted.
async fn restarts(site: &Site) -> Result<BTreeMap<String, i32>> {
    let count = |pod: Pod| {
        let status = pod.status.clone().unwrap_or_default();
        let containers = status.init_container_statuses.into_iter().chain(status.container_statuses).flatten();
        (pod.name_any(), containers.map(|container| container.restart_count).sum())
    };
    Ok(site.api().list(&ListParams::default()).await?.into_iter().map(count).collect())
}

#[tokio::test]
async fn forty_models_share_a_few_shards_and_change_with_no_pod_restart() -> Result<()> {
    scenario(async |site| {
        site.apply_pool(json!({})).await?;
        for seed in 0..40 {
            site.apply_model(&format!("m{seed}"), &site.publish(seed)?).await?;
        }
        let (mut shards, mut outputs) = (BTreeSet::new(), BTreeSet::new());
        for seed in 0..40 {
            let name = format!("m{seed}");
            site.assert_serves(&name, seed).await?;
            outputs.insert(site.signature(&name).await?);
            shards.extend(site.until_ready(&name).await.status.unwrap().shards);
        }
        assert_eq!(outputs.len(), 40);
        assert!((2..10).contains(&shards.len()), "{shards:?}");
        let before = restarts(site).await?;
        assert!(before.values().all(|&count| count == 0), "{before:?}");

        site.kubectl(&["delete", "tm/m1"]).await?;
        let unknown =
            async || site.signature("m1").await.is_err_and(|error| error.to_string().contains("404 Not Found"));
        eventually("the deleted model is unknown", unknown).await;
        site.apply_model("m0", &site.publish(100)?).await?;
        site.assert_serves("m0", 100).await?;
        site.assert_serves("m2", 2).await?;

        let after = restarts(site).await?;
        assert!(before.keys().all(|pod| after.get(pod) == Some(&0)), "{before:?} became {after:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_sample_models_chat_and_embed() -> Result<()> {
    let mirror = lab::hub::mirror()?;
    scenario(async |site| {
        let hub = site.cluster.serve(mirror)?;
        site.cluster.apply_samples(&site.namespace, Some(&hub.base_url())).await?;
        for name in ["minilm", "smollm2", "pirate"] {
            site.until_ready(name).await;
        }
        let post =
            async |path: &str, body| json_of(http().post(format!("{}{path}", site.gateway().await?)).json(&body)).await;
        let chat = async |model| {
            let messages = json!([{"role": "user", "content": "What is the capital of France?"}]);
            post(
                "/v1/chat/completions",
                json!({"model": model, "messages": messages, "temperature": 0, "max_tokens": 16}),
            )
            .await
        };
        let (plain, pirate) = (chat("smollm2").await?, chat("pirate").await?);
        assert!(plain["choices"][0]["message"]["content"].to_string().contains("Paris"), "{plain}");
        assert_ne!(pirate["usage"]["prompt_tokens"], plain["usage"]["prompt_tokens"], "the system prompt is missing");

        let input = ["A cat sleeps on the sofa.", "A kitten naps on the couch.", "Interest rates rose in March."];
        let mut answer = post("/api/embed", json!({"model": "minilm", "input": input})).await?;
        let [dozing, kitten, rates]: [Vec<f64>; 3] = serde_json::from_value(answer["embeddings"].take())?;
        let likeness = |other: &[f64]| dozing.iter().zip(other).map(|(a, b)| a * b).sum::<f64>();
        assert!(likeness(&kitten) > likeness(&rates) + 0.3, "{} against {}", likeness(&kitten), likeness(&rates));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_request_sent_the_instant_that_a_model_turns_ready_is_answered() -> Result<()> {
    scenario(async |site| {
        site.apply_pool(json!({})).await?;
        // The first arrives with the pool's pods, and the others join a running shard.
        for seed in 0..5 {
            let (name, expected) = (format!("m{seed}"), site.expected(seed).await?);
            site.apply_model(&name, &site.publish(seed)?).await?;
            let is_ready =
                |model: Option<&TrainedModel>| model.is_some_and(|model| condition::holds(model.conditions(), READY));
            let ready = await_condition(site.api(), &name, is_ready);
            tokio::time::timeout(lab::patience(), ready).await.context("it never turned ready")??;
            assert_eq!(site.signature(&name).await?, expected);
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_model_on_a_claim_serves_with_no_egress_and_all_copies_change_only_at_a_refresh() -> Result<()> {
    scenario(async |site| {
        let file = site.claim("models").await?.join("bot.gguf");
        Model::llama().seed(1).write(&file)?;
        site.apply_pool(json!({"sources": [{"prefix": "pvc://models/"}]})).await?;
        site.apply::<TrainedModel>("bot", json!({"model": {"storageUri": "pvc://models/bot.gguf"}})).await?;
        site.assert_serves("bot", 1).await?;
        let both_answer = async |seed| {
            let right = site.expected(seed).await?;
            eventually("two copies serve the model's own revision, and no other", async || {
                let model = site.api::<TrainedModel>().get("bot").await?;
                let shards = site.api::<ModelShard>().list(&ListParams::default()).await?;
                let copies = shards.iter().flat_map(ModelShard::reports).flat_map(|(_, report)| &report.models);
                let revisions: Vec<_> = copies.map(|copy| copy.state.serves().then_some(copy.revision)).collect();
                ensure!(revisions == [model.revision().map(|it| it.id); 2] && site.signature("bot").await? == right);
                Ok(())
            })
            .await;
            for _ in 0..8 {
                assert_eq!(site.signature("bot").await?, right);
            }
            anyhow::Ok(())
        };

        Model::llama().seed(2).write(&file)?;
        site.kubectl(&["scale", "tm/bot", "--replicas=2"]).await?;
        both_answer(1).await?;
        site.kubectl(&["annotate", "tm/bot", "modelshard.dev/refresh=1"]).await?;
        both_answer(2).await
    })
    .await
}
