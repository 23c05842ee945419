//! Predictions against what a real cluster then does.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::ListParams};
use lab::eventually;
use modelshard::api::{Entry, ModelPool, ModelShard, TrainedModel, condition, names};
use serde_json::{Value, json};

use crate::{
    desk::{Desk, column, model},
    site::{POOL, Site, scenario},
};

const MODELS: u64 = 20;
const REQUESTS: usize = 200;

#[tokio::test]
async fn an_applied_recommendation_has_the_predicted_shards_and_cold_starts() -> Result<()> {
    scenario(async |site| {
        let consolidation = json!({"delaySeconds": 1, "maxMoves": 20});
        let shard = json!({"memory": "768Mi", "drainSeconds": 2});
        site.apply_pool(json!({"shard": shard, "overcommit": 1, "consolidation": consolidation})).await?;
        for seed in 0..MODELS {
            let spec = json!({"model": {"storageUri": site.publish(seed)?}, "residency": "OnDemand"});
            site.apply::<TrainedModel>(&format!("m{seed}"), spec).await?;
        }
        let before = at_rest(site, MODELS).await;

        let desk = desk_at(site);
        let trace = zipf_trace();
        desk.write("trace.csv", &format!("model\n{}\n", trace.join("\n")));
        let flags = "--trace trace.csv --shard-memory 512Mi,640Mi --overcommit 1,2 --max-cold 35";
        let advice = desk.json(&format!("tune -n {} {flags}", site.namespace));
        let (predicted, patch) = (&advice["recommended"], advice["patch"].to_string());
        let what_if = desk.json(&format!("plan -n {} --patch {patch}", site.namespace));
        assert_eq!(what_if["before"]["shards"], before.len());
        assert_eq!(what_if["after"]["shards"], predicted["shards"]);
        assert!(predicted["shards"] != before.len() && predicted["moves"] != 0, "too easy a case: {predicted}");

        site.kubectl(&["patch", "modelpool", POOL, "--type", "merge", "-p", &patch]).await?;
        // On a starved machine a move is given up, and tried again minutes later.
        lab::within(5 * lab::patience(), "the pool has the predicted shards", async || {
            let shards = resting_lists(site, MODELS).await?;
            ensure!(predicted["shards"] == shards.len(), "{shards:?} is not {what_if}");
            Ok(())
        })
        .await?;
        let loads_before = loads(site).await?;
        for name in &trace {
            site.signature(name).await?;
        }
        let cold = (loads(site).await? - loads_before) / REQUESTS as f64;
        let same_places = json!(at_rest(site, MODELS).await) == column(&what_if["shards"], "models");
        println!("from {} shards to {predicted}: cold starts {cold}, placed as predicted: {same_places}", before.len());
        assert_eq!(predicted["shards"], at_rest(site, MODELS).await.len());
        assert!(
            (cold - predicted["coldStarts"].as_f64().context("no rate")?).abs() <= 0.05,
            "{cold} is not {predicted}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn bench_and_a_what_if_read_a_pool_and_leave_it_as_it_was() -> Result<()> {
    scenario(async |site| {
        site.apply_pool(json!({})).await?;
        site.apply_model("pinned", &site.publish(1)?).await?;
        let lazy = json!({"model": {"storageUri": site.publish(2)?}, "residency": "OnDemand"});
        site.apply::<TrainedModel>("lazy", lazy).await?;
        lab::gguf::Model::bert().write(site.folder.join("bert.gguf"))?;
        site.apply_model("embedder", &site.files.url("bert.gguf")).await?;
        at_rest(site, 3).await;
        let (desk, namespace, url) = (desk_at(site), &site.namespace, site.gateway().await?);

        let outside = desk.json(&format!("bench --url {url} --tokens 4 --concurrency 1 pinned lazy"));
        assert!(outside["models"]["lazy"]["loadSeconds"].is_f64(), "{outside}");
        assert!(outside["models"]["pinned"]["loadSeconds"].is_null(), "{outside}");

        let profile = desk.json(&format!("bench -n {namespace} --tokens 4 --concurrency 1,2 --save saved.json"));
        for name in ["pinned", "lazy", "embedder"] {
            for figure in ["peakBytes", "loadSeconds", "firstTokenSeconds", "tokensPerSecond/2", "neighbourSlowdown"] {
                let value = profile.pointer(&format!("/models/{name}/{figure}")).and_then(Value::as_f64);
                assert!(value > Some(0.0), "{name} has no {figure}: {profile}");
            }
        }
        assert!((loads(site).await? - 3.0).abs() < 0.5, "a model was loaded again");
        let both = desk.run(&format!("bench -n {namespace} --url {url} --pool default --tokens 4 pinned"));
        println!("{}", both.out);
        assert!(both.code == 0 && both.out.contains("MiB"), "{}", both.err);
        desk.json(&format!("tune -n {namespace} --profile saved.json"));
        let cut_short = desk.run(&format!("bench --url {url} --tokens 4 --max-requests 9"));
        assert!(cut_short.code == 3 && cut_short.err.contains("Stopped after 0 of 3"), "{}", cut_short.err);

        desk.json(&format!("bench --url {url} --tokens 4 --concurrency 1 --save saved.json pinned"));
        assert!(desk.read("saved.json").contains("embedder"), "a later run has replaced the profile");

        let twin = model("twin", &json!({"model": {"storageUri": site.publish(1)?}}));
        desk.write_objects([twin, model("big", &json!({"model": {"memory": "890Mi"}}))]);
        let what_if = desk.json(&format!("plan -n {namespace} --live -f in.yaml --remove lazy"));
        assert_eq!(column(&what_if["shards"], "models"), json!([["embedder", "pinned", "twin"], ["big"]]));
        assert_eq!(column(&what_if["changes"], "model"), json!(["big", "lazy", "twin"]));
        assert_eq!(at_rest(site, 3).await, [["embedder", "lazy", "pinned"]]);
        Ok(())
    })
    .await
}

fn desk_at(site: &Site) -> Desk {
    Desk { kubeconfig: site.cluster.kubeconfig().into(), ..Desk::new() }
}

/// The nth most popular model gets a share of about 1/n.
fn zipf_trace() -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..REQUESTS).map(|_| format!("m{}", ((MODELS + 1) as f64).powf(random.f64()) as u64 - 1)).collect()
}

/// Each shard's models, once all are ready, none is moving, and every shard has one pod, of the pool's size.
async fn at_rest(site: &Site, models: u64) -> Vec<Vec<String>> {
    eventually("the pool is at rest", async || resting_lists(site, models).await).await
}

async fn resting_lists(site: &Site, models: u64) -> Result<Vec<Vec<String>>> {
    let pool = site.api::<ModelPool>().get(POOL).await?;
    let status = pool.status.context("no status")?;
    let ready = condition::find(&status.conditions, condition::READY).is_some_and(condition::Condition::holds);
    ensure!(ready && Some(status.observed_generation) == pool.metadata.generation, "{status:?}");
    ensure!(u64::from(status.ready_models) == models && status.ready_shards == status.shards, "{status:?}");
    let shards = site.api::<ModelShard>().list(&ListParams::default()).await?.items;
    ensure!(site.pods("shard").await?.len() == shards.len(), "pods are being replaced");
    let mut lists = Vec::new();
    for shard in shards {
        let list = Entry::list_in(&site.api::<ConfigMap>().get(&names::config_map(&shard.name_any())).await?)?;
        ensure!(shard.spec.memory == pool.spec.shard.memory && list.iter().all(|entry| entry.leaving.is_none()));
        lists.push(list.into_iter().map(|entry| entry.model_name).collect());
    }
    Ok(lists)
}

/// How many loads the agents have counted.
async fn loads(site: &Site) -> Result<f64> {
    let mut loads = 0.0;
    for pod in site.pods("shard").await? {
        let (namespace, pod, port) = (&site.namespace, pod.name_any(), names::ADMIN_PORT);
        let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}:{port}/proxy/metrics");
        for line in site.kubectl(&["get", "--raw", &path]).await?.lines() {
            if let Some((_, count)) = line.rsplit_once(' ').filter(|_| line.starts_with("modelshard_model_loads_total"))
            {
                loads += count.parse::<f64>()?;
            }
        }
    }
    Ok(loads)
}
