//! Two controllers, one of which dies or stalls.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::DeleteParams;
use lab::{Process, Signal, eventually};
use modelshard::api::{Entry, GIB, TrainedModel};
use serde_json::json;

use crate::fixture::Fixture;

/// The leader, then one that stands by and has its metrics at the returned URL.
async fn pair(fixture: &Fixture) -> Result<(Process, Process, String)> {
    let leader = fixture.start_controller(&["--lease-seconds=11"])?;
    leader.wait_until("it leads", async || fixture.lease().await).await?;
    let admin = format!("127.0.0.1:{}", lab::free_port());
    let standby = fixture.start_controller(&["--admin-listen", &admin])?;
    fixture.apply_pool(json!({})).await?;
    Ok((leader, standby, format!("http://{admin}/metrics")))
}

async fn metric(url: &str, name: &str) -> Result<u64> {
    let text = lab::http().get(url).send().await?.text().await?;
    let lines = text.lines().filter(|line| line.starts_with(&format!("modelshard_controller_{name}")));
    Ok(lines.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum())
}

#[tokio::test]
async fn every_survivor_of_a_burst_is_placed_once_although_the_leader_is_killed_in_it() -> Result<()> {
    let fixture = Fixture::new().await?;
    let (leader, _standby, metrics) = pair(&fixture).await?;
    let churn = stream::iter(0..500).map(async |index: u32| {
        let name = format!("m{index:03}");
        fixture.apply_model(&name, &format!("{}Mi", 10 + index * 37 % 90), json!({})).await?;
        if index == 250 {
            eventually("the leader has placed some", async || fixture.lists().await.is_ok_and(|it| !it.is_empty()))
                .await;
            leader.signal(Signal::KILL);
        }
        if index.is_multiple_of(3) {
            fixture.api::<TrainedModel>().delete(&name, &DeleteParams::default()).await?;
            return Ok(None);
        }
        anyhow::Ok(Some(name))
    });
    let survivors: Vec<_> = churn.buffer_unordered(8).try_collect().await?;
    let survivors: BTreeSet<_> = survivors.into_iter().flatten().collect();
    eventually("the survivors are placed once", async || {
        let lists = fixture.lists().await?;
        assert!(lists.values().all(|list| list.iter().map(Entry::booked).sum::<u64>() <= GIB));
        let mut placed: Vec<_> = lists.into_values().flatten().map(|entry| entry.model_name).collect();
        placed.sort();
        ensure!(placed.iter().eq(&survivors), "{} placed", placed.len());
        ensure!(metric(&metrics, "models{").await? == survivors.len() as u64);
        Ok(())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn a_leader_that_was_stalled_past_its_lease_writes_nothing_when_it_wakes() -> Result<()> {
    let fixture = Fixture::new().await?;
    let (stalled, successor, metrics) = pair(&fixture).await?;
    fixture.apply_model("a", "1Mi", json!({})).await?;
    fixture.until_placed("default-0: a").await;
    // Nothing can call back a write that has been handed to its connection.
    fixture.until_at_rest().await;
    stalled.pause().await;
    eventually("the other leads", async || metric(&metrics, "leader").await.is_ok_and(|leads| leads == 1)).await;
    let before = fixture.until_at_rest().await;

    // With the successor stopped as well, any write would be the old leader's.
    successor.pause().await;
    fixture.apply_model("b", "1Mi", json!({})).await?;
    stalled.signal(Signal::CONT);
    stalled.until_logged("no longer the leader").await?;
    assert_eq!(fixture.writes()?.len(), before);
    successor.signal(Signal::CONT);
    fixture.until_placed("default-0: a b").await;
    Ok(())
}
