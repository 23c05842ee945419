//! Make before break between pods.

use std::fs;

use kube::api::DeleteParams;
use lab::{Signal, eventually};
use modelshard::api::{CopyState, wire};

use crate::{
    pod::Pod,
    shard::{NAME, Shard, revision},
};

#[tokio::test]
async fn an_old_pod_serves_until_its_replacement_does_and_then_finishes_its_requests() {
    let shard = Shard::new().await;
    let (model, other) = (shard.tiny(1), shard.tiny(2));
    shard.list([&model, &other]).await;
    let old = Pod::start(&shard).await;
    old.until_loaded([&model, &other]).await;
    let in_flight = old.hold_open(&model).await;
    old.agent.signal(Signal::TERM);
    old.until_report("it is terminating", |report| report.terminating).await;

    let path = shard.path_of(&revision(&model).content.weights);
    let hidden = path.with_extension("hidden");
    fs::rename(&path, &hidden).unwrap();
    let new = Pod::start(&shard).await;
    new.until(&model, CopyState::Failed).await;
    new.until_loaded([&other]).await;
    assert!(!new.is_ready().await);
    assert_eq!(old.status(&other).await, 200);

    fs::rename(hidden, path).unwrap();
    eventually("the new pod is ready", async || new.is_ready().await).await;
    old.until_report("it has withdrawn", |report| report.models.is_empty()).await;
    eventually("it turns requests away", async || old.status(&other).await == wire::NOT_HERE).await;
    assert_eq!(in_flight.finish().await.unwrap()["response"], new.answer(&model).await);
    assert!(old.agent.wait().await.unwrap().success());
}

#[tokio::test]
async fn pods_that_terminate_together_do_not_count_on_each_other_and_go_with_their_shard() {
    let shard = Shard::new().await;
    let model = shard.tiny(1);
    shard.list([&model]).await;
    let first = Pod::start(&shard).await;
    first.until_loaded([&model]).await;
    let _in_flight = first.hold_open(&model).await;
    first.agent.signal(Signal::TERM);
    let leaving = first.until_report("it is terminating", |report| report.terminating).await;
    first.kill_agent().await;

    let second = Pod::start(&shard).await;
    second.until_loaded([&model]).await;
    second.agent.signal(Signal::TERM);
    second.until_report("it is terminating", |report| report.terminating).await;
    assert_eq!((leaving.models.len(), second.status(&model).await), (1, 200));
    shard.shards.delete(NAME, &DeleteParams::default()).await.unwrap();
    assert!(second.agent.wait().await.unwrap().success());
}

#[tokio::test]
async fn a_pod_with_no_replacement_goes_when_it_serves_nothing_or_its_time_is_up() {
    for (models, drain_seconds) in [(0, 86_400), (1, 1)] {
        let shard = Shard::new().await;
        let entries: Vec<_> = (0..models).map(|seed| shard.tiny(seed)).collect();
        shard.list(&entries).await;
        let pod = Pod::start_with(&shard, &[("DRAIN_SECONDS", &drain_seconds)]).await;
        eventually("the pod is ready", async || pod.is_ready().await).await;
        pod.agent.signal(Signal::TERM);
        assert!(pod.agent.wait().await.unwrap().success());
        assert!(pod.report().await.unwrap().models.is_empty());
    }
}
