//! What a model's status says, and when.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use lab::eventually;
use modelshard::api::{
    Basis, CopyState, MIB, ModelShard, TrainedModel,
    condition::{NAME_CONFLICT, READY, SCHEDULED, SHARDS_READY, STALLED},
};
use modelshard::sizing::Serving;
use serde_json::json;

use crate::fixture::Fixture;

async fn serving(memory: &str) -> Result<(Fixture, lab::Process)> {
    let (fixture, controller) = Fixture::with_pool(json!({})).await?;
    fixture.apply_model("a", memory, json!({})).await?;
    fixture.resolve("a", 100).await?;
    fixture.serve("a").await?;
    Ok((fixture, controller))
}

#[tokio::test]
async fn a_model_that_does_not_fit_says_why_in_a_condition_and_an_event_until_there_is_room() -> Result<()> {
    let (fixture, _controller) = Fixture::with_pool(json!({"maxShards": 1})).await?;
    fixture.apply_model("first", "1Gi", json!({})).await?;
    fixture.until_placed("default-0: first").await;
    fixture.apply_model("huge", "2Gi", json!({})).await?;
    fixture.apply_model("second", "1Gi", json!({})).await?;
    assert!(fixture.until_model("huge", STALLED, "TooLarge").await.message.contains("shard.memory"));
    assert!(!fixture.until_model("second", READY, "PoolFull").await.holds());
    let events = ["get", "events", "--field-selector=involvedObject.name=huge", "-o=jsonpath={.items[*].reason}"];
    eventually("there is one Event", async || fixture.kubectl(&events).await.is_ok_and(|it| it == "TooLarge")).await;

    fixture.kubectl(&["delete", "tm", "first"]).await?;
    fixture.until_placed("default-0: second").await;
    Ok(())
}

#[tokio::test]
async fn ready_turns_false_when_the_pod_or_the_gateway_goes_and_the_report_is_pruned() -> Result<()> {
    let (fixture, _controller) = serving("400Mi").await?;
    fixture.set_pods("default-gateway", 1, 1, 0).await?;
    assert!(!fixture.until_model("a", READY, "GatewayNotReady").await.holds());
    fixture.serve("a").await?;
    fixture.kubectl(&["delete", "pod", "default-0"]).await?;
    assert!(!fixture.until_model("a", READY, "Loading").await.holds());
    fixture.until::<ModelShard>("default-0", "has no report", |shard| shard.reports().count() == 0).await;
    Ok(())
}

#[tokio::test]
async fn an_update_to_a_bad_source_leaves_the_old_revision_serving_and_says_both() -> Result<()> {
    let (fixture, _controller) = serving("400Mi").await?;
    let before = fixture.lists().await?;
    let model =
        fixture.apply_model("a", "400Mi", json!({"model": {"storageUri": "https://models.invalid/typo"}})).await?;
    let failure = json!({"reason": "NotFound", "message": "The source answered 404", "permanent": true});
    let artifact = json!({"source": model.source(), "content": null, "failure": failure});
    fixture.patch_status::<TrainedModel>("a", json!({"artifact": artifact})).await?;
    let ready = fixture.until_model("a", READY, "NotFound").await;
    assert_eq!(ready.message, "The source answered 404; the previous revision is still serving");
    assert_eq!(fixture.lists().await?, before);

    fixture.resolve("a", 100).await?;
    fixture.until_placed("default-0: a a").await;
    let revision = fixture.serve("a").await?;
    fixture.until_placed("default-0: a").await;
    assert_eq!(fixture.lists().await?["default-0"][0].revision.as_ref().map(|it| it.id), Some(revision));
    Ok(())
}

#[tokio::test]
async fn a_source_that_fails_for_good_gives_its_room_back() -> Result<()> {
    let (fixture, _controller) = Fixture::with_pool(json!({})).await?;
    let model = fixture.apply_model("a", "400Mi", json!({})).await?;
    fixture.until_placed("default-0: a").await;
    let failure = json!({"reason": "NotAModel", "message": "", "permanent": true});
    let artifact = json!({"source": model.source(), "uri": "", "failure": failure});
    fixture.patch_status::<TrainedModel>("a", json!({"artifact": artifact})).await?;
    fixture.until_placed("").await;
    Ok(())
}

#[tokio::test]
async fn too_small_a_declaration_is_replaced_and_an_outgrown_booking_is_raised_for_good() -> Result<()> {
    let (fixture, _controller) = serving("25Mi").await?;
    assert!(fixture.until_model("a", SCHEDULED, SCHEDULED).await.message.contains("declared 25Mi is below"));
    let list = &fixture.lists().await?["default-0"];
    assert!(list[0].booked() > 100 * MIB && list[0].basis == Basis::Estimated);

    fixture.report("default-0", list, CopyState::Outgrown, 800 * MIB).await?;
    let is_raised = |model: &TrainedModel| {
        let memory = model.status.as_ref().and_then(|status| status.memory.as_ref());
        memory.is_some_and(|memory| (memory.booked, memory.basis) == (960 * MIB, Basis::Measured))
    };
    fixture.until("a", "is booked at its peak and a fifth", is_raised).await;
    fixture.serve("a").await?;
    assert_eq!(fixture.lists().await?["default-0"][0].booked(), 960 * MIB);
    Ok(())
}

#[tokio::test]
async fn the_list_wins_over_an_empty_status() -> Result<()> {
    let (fixture, _controller) = serving("400Mi").await?;
    let (lists, revision) = (fixture.lists().await?, fixture.serve("a").await?);
    fixture.patch_status::<TrainedModel>("a", json!(null)).await?;
    assert_eq!(fixture.serve("a").await?, revision);
    assert_eq!(fixture.lists().await?, lists);
    Ok(())
}

#[tokio::test]
async fn the_younger_of_two_models_that_claim_a_name_is_told_until_the_older_goes() -> Result<()> {
    let (fixture, _controller) = Fixture::with_pool(json!({})).await?;
    fixture.apply_model("a", "1Mi", json!({"aliases": ["chat"]})).await?;
    fixture.apply_model("b", "1Mi", json!({"aliases": ["Chat:latest"]})).await?;
    assert_eq!(fixture.until_model("b", NAME_CONFLICT, "NameTaken").await.message, "chat goes to the older model a");
    fixture.kubectl(&["delete", "tm", "a"]).await?;
    let is_free = |model: &TrainedModel| model.conditions().iter().all(|condition| condition.kind != NAME_CONFLICT);
    fixture.until("b", "has the name", is_free).await;
    Ok(())
}

#[tokio::test]
async fn a_model_that_outgrows_every_shard_says_so_and_stays_out() -> Result<()> {
    let (fixture, _controller) = serving("400Mi").await?;
    fixture.report("default-0", &fixture.lists().await?["default-0"], CopyState::Outgrown, 1000 * MIB).await?;
    assert!(fixture.until_model("a", STALLED, "TooLarge").await.message.contains("1.2 GiB"));
    fixture.until_at_rest().await;
    fixture.until_placed("").await;
    Ok(())
}

#[tokio::test]
async fn a_pod_that_has_failed_for_good_loses_its_report() -> Result<()> {
    let (fixture, _controller) = serving("400Mi").await?;
    fixture.patch_status::<Pod>("default-0", json!({"phase": "Failed"})).await?;
    fixture.until::<ModelShard>("default-0", "has no report", |shard| shard.reports().count() == 0).await;
    Ok(())
}

#[tokio::test]
async fn a_pod_that_is_deleted_because_its_node_is_lost_does_not_count_as_serving() -> Result<()> {
    let (fixture, _controller) = serving("400Mi").await?;
    // The finalizer plays the kubelet that never confirms the deletion.
    fixture
        .kubectl(&["patch", "pod/default-0", "-p", r#"{"metadata": {"finalizers": ["test.example/node"]}}"#])
        .await?;
    fixture.kubectl(&["delete", "pod/default-0", "--wait=false"]).await?;
    let status = json!({
        "conditions": [
            {"type": "Ready", "status": "False"},
            {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"},
        ],
        "containerStatuses": [{"name": "agent", "ready": true, "image": "none", "imageID": "", "restartCount": 0}],
    });
    fixture.patch_status::<Pod>("default-0", status).await?;
    assert!(!fixture.until_model("a", READY, "Loading").await.holds());
    Ok(())
}

#[tokio::test]
async fn an_estimate_falls_only_when_no_pod_with_the_old_settings_is_left() -> Result<()> {
    let (fixture, _controller) = Fixture::with_pool(json!({"ollama": {"parallel": 8}})).await?;
    fixture.apply_model("a", "1Mi", json!({})).await?;
    fixture.resolve("a", 100).await?;
    fixture.serve("a").await?;
    let before = fixture.lists().await?["default-0"][0].booked();
    let pool = fixture.apply_pool(json!({"ollama": {"parallel": 1}})).await?;
    fixture.until_pool(SHARDS_READY, "Starting").await;
    assert_eq!(fixture.lists().await?["default-0"][0].booked(), before);

    let pod = fixture.api::<Pod>().get("default-0").await?.metadata.uid.unwrap();
    let replaced = json!({"pods": {pod: {"sizing": Serving::of(&pool.spec).fingerprint()}}});
    fixture.patch_status::<ModelShard>("default-0", replaced).await?;
    eventually("it falls", async || fixture.lists().await.is_ok_and(|it| it["default-0"][0].booked() < before)).await;
    Ok(())
}
