//! The shards' ConfigMaps.

use anyhow::{Result, ensure};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::api::{ObjectMeta, PostParams};
use lab::{Signal, eventually};
use modelshard::api::{CopyState, MIB, ModelPool, ModelShard, condition::READY};
use serde_json::{Value, json};

use crate::fixture::Fixture;

#[tokio::test]
async fn the_lists_follow_every_add_update_delete_and_change_of_pool() -> Result<()> {
    let (fixture, _controller) = Fixture::with_pool(json!({})).await?;
    fixture.apply_model("b", "600Mi", json!({})).await?;
    fixture.until_placed("default-0: b").await;
    let deployment = fixture.until::<Deployment>("default-0", "exists", |_| true).await;
    fixture.apply_model("a", "300Mi", json!({})).await?;
    fixture.until_placed("default-0: a b").await;
    fixture.apply_model("c", "500Mi", json!({})).await?;
    fixture.until_placed("default-0: a b; default-1: c").await;

    let config_map = fixture.api::<ConfigMap>().get("modelconfig-default-1").await?;
    let list: Value = serde_json::from_str(&config_map.data.unwrap_or_default()["models.json"])?;
    let model_spec = json!({"storageUri": "https://models.invalid/c.gguf", "framework": "ollama", "memory": "500Mi"});
    assert_eq!((&list[0]["modelName"], &list[0]["modelSpec"]), (&json!("c"), &model_spec));

    fixture.apply_model("a", "500Mi", json!({})).await?;
    fixture.until_placed("default-0: b; default-1: a c").await;
    fixture.apply::<ModelPool>("other", json!({})).await?;
    fixture.apply_model("a", "500Mi", json!({"pool": "other"})).await?;
    fixture.kubectl(&["delete", "tm", "c"]).await?;
    fixture.until_placed("default-0: b; other-0: a").await;
    eventually("the empty shard's objects are gone", async || {
        let left =
            fixture.kubectl(&["get", "ms,deploy,pdb", "-l", "modelshard.dev/shard=default-1", "-o", "name"]).await;
        left.is_ok_and(|names| names.is_empty())
    })
    .await;
    assert_eq!(fixture.api::<Deployment>().get("default-0").await?.spec, deployment.spec);
    Ok(())
}

#[tokio::test]
async fn long_system_prompts_go_to_another_shard_before_a_list_outgrows_its_config_map() -> Result<()> {
    let (fixture, _controller) = Fixture::with_pool(json!({"shard": {"memory": "64Gi"}})).await?;
    for index in 0..12 {
        fixture.apply_model(&format!("m{index}"), "1Gi", json!({"system": "x".repeat(120_000)})).await?;
        fixture.resolve(&format!("m{index}"), 1).await?;
    }
    eventually("all are listed with their prompts", async || {
        let lists = fixture.lists().await?;
        let resolved: Vec<_> =
            lists.values().map(|list| list.iter().filter(|it| it.revision.is_some()).count()).collect();
        ensure!(resolved == [8, 4], "{resolved:?}");
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_list_that_is_garbled_edited_or_deleted_is_put_back_even_after_a_restart() -> Result<()> {
    let (fixture, controller) = Fixture::with_pool(json!({})).await?;
    for (name, placed) in [("a", "default-0: a"), ("b", "default-0: a; default-1: b")] {
        fixture.apply_model(name, "600Mi", json!({})).await?;
        fixture.until_placed(placed).await;
    }
    // With this room a fresh placement would put b on shard 0, so staying on 1 shows that its list was restored.
    fixture.apply_model("a", "100Mi", json!({})).await?;
    for text in ["not json", "[]"] {
        let patch = json!({"data": {"models.json": text}}).to_string();
        fixture.kubectl(&["patch", "cm", "modelconfig-default-1", "-p", &patch]).await?;
        fixture.until_placed("default-0: a; default-1: b").await;
    }
    fixture.kubectl(&["delete", "cm/modelconfig-default-1", "ms/default-1"]).await?;
    fixture.until::<ModelShard>("default-1", "is back", |_| true).await;
    fixture.until_placed("default-0: a; default-1: b").await;

    fixture.until_model("b", "Scheduled", "Scheduled").await;
    controller.signal(Signal::TERM);
    controller.wait().await?;
    fixture.kubectl(&["delete", "cm/modelconfig-default-1"]).await?;
    let _next = fixture.start_controller(&[])?;
    fixture.until_placed("default-0: a; default-1: b").await;
    Ok(())
}

#[tokio::test]
async fn a_drained_shard_goes_only_after_its_models_serve_elsewhere() -> Result<()> {
    let (fixture, _controller) = Fixture::with_pool(json!({})).await?;
    fixture.apply_model("a", "600Mi", json!({})).await?;
    fixture.resolve("a", 10).await?;
    fixture.serve("a").await?;
    fixture.kubectl(&["annotate", "ms", "default-0", "modelshard.dev/drain=true"]).await?;
    fixture.until_placed("default-0: a; default-1: a").await;
    fixture.until_at_rest().await;
    fixture.until_placed("default-0: a; default-1: a").await;
    fixture.until_model("a", READY, "Serving").await;

    fixture.report("default-1", &fixture.lists().await?["default-1"], CopyState::Loaded, 0).await?;
    fixture.until_placed("default-1: a").await;
    Ok(())
}

#[tokio::test]
async fn a_shard_shrinks_only_once_its_bookings_fit() -> Result<()> {
    let (fixture, _controller) = Fixture::with_pool(json!({"maxShards": 1})).await?;
    fixture.apply_model("a", "500Mi", json!({})).await?;
    fixture.apply_model("b", "400Mi", json!({})).await?;
    fixture.until_placed("default-0: a b").await;
    fixture.set_pods("default-0", 1, 1, 1).await?;
    fixture.apply_pool(json!({"maxShards": 1, "shard": {"memory": "640Mi"}})).await?;
    fixture.until_pool("ShardsReady", "Resizing").await;
    assert_eq!(fixture.api::<ModelShard>().get("default-0").await?.spec.capacity, 1024 * MIB);

    fixture.apply_pool(json!({"shard": {"memory": "640Mi"}})).await?;
    fixture.until_placed("default-0: a; default-1: b").await;
    fixture.until::<ModelShard>("default-0", "has shrunk", |shard| shard.spec.capacity == 512 * MIB).await;
    Ok(())
}

#[tokio::test]
async fn kubectl_scale_sets_the_number_of_shards_that_hold_a_model() -> Result<()> {
    let (fixture, _controller) = Fixture::with_pool(json!({})).await?;
    fixture.apply_model("a", "100Mi", json!({})).await?;
    for (replicas, placed) in [("3", "default-0: a; default-1: a; default-2: a"), ("0", "")] {
        fixture.kubectl(&["scale", "tm", "a", "--replicas", replicas]).await?;
        fixture.until_placed(placed).await;
    }
    fixture.until_model("a", READY, "ScaledToZero").await;
    Ok(())
}

#[tokio::test]
async fn a_restore_keeps_each_models_shard_and_digests_although_the_models_come_last() -> Result<()> {
    let (original, _first) = Fixture::with_pool(json!({})).await?;
    original.apply_model("a", "400Mi", json!({})).await?;
    original.resolve("a", 10).await?;
    let revision = original.serve("a").await?;
    let mut backup = original.api::<ConfigMap>().get("modelconfig-default-0").await?;
    let (labels, annotations) = (backup.metadata.labels.take(), backup.metadata.annotations.take());
    backup.metadata =
        ObjectMeta { name: Some("modelconfig-default-7".into()), labels, annotations, ..ObjectMeta::default() };

    let restored = Fixture::new().await?;
    restored.api().create(&PostParams::default(), &backup).await?;
    restored.apply_pool(json!({})).await?;
    let _second = restored.start_controller(&[])?;
    restored.until_at_rest().await;
    restored.apply_model("a", "400Mi", json!({})).await?;
    restored.until::<ModelShard>("default-7", "exists", |_| true).await;
    assert_eq!(restored.serve("a").await?, revision);
    restored.until_placed("default-7: a").await;
    Ok(())
}
