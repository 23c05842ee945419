//! The invariants of `docs/architecture.md`, by number. 4 and 7 are the verdict on the traffic, and 2 is
//! also checked at each step of the churn.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim};
use kube::{
    ResourceExt,
    api::ListParams,
    runtime::{WatchStreamExt, watcher},
};
use lab::{Write, eventually};
use modelshard::api::{Entry, ModelShard, TrainedModel, names};

use crate::{
    processes,
    stage::{STEADY, Stage},
};

/// Longer than any role puts a write off.
const REST: Duration = Duration::from_secs(12);

/// 1, in every version of every list. Returns only on a breach.
pub async fn no_list_is_ever_overbooked(stage: &Stage<'_>) -> Result<()> {
    let capacity = stage.site.api::<ModelShard>().get("default-0").await?.spec.capacity;
    let lists = watcher(stage.site.api::<ConfigMap>(), watcher::Config::default().labels(names::POOL_LABEL));
    let mut lists = lists.default_backoff().applied_objects().boxed();
    while let Some(version) = lists.next().await {
        let Some(list) = version.ok().and_then(|version| Entry::list_in(&version).ok()) else { continue };
        let booked: u64 = list.iter().map(Entry::booked).sum();
        ensure!(booked <= capacity, "a list books {booked} of {capacity}");
        for name in STEADY {
            ensure!(
                list.iter().filter(|entry| entry.model_name == name).count() == 1,
                "{name} is lost or doubled: {list:?}"
            );
        }
    }
    anyhow::bail!("the watch ended")
}

/// 2, 3 and 6.
pub async fn placed_once_and_answering(stage: &Stage<'_>) -> Result<()> {
    let site = stage.site;
    for (name, right) in STEADY.into_iter().zip(&stage.signatures) {
        let status = site.until_ready(name).await.status.context("no status")?;
        ensure!(status.shards == ["default-0", "default-1"], "{name} moved to {:?}", status.shards);
        ensure!(site.signature(name).await? == *right, "{name} gave a wrong answer");
    }
    site.until_ready_is("bad", "refused", |ready| !ready.holds() && ready.reason != "Resolving").await;
    Ok(())
}

/// 5.
pub async fn churn_disturbs_no_other_model(stage: &Stage<'_>) -> Result<()> {
    let running = async || {
        let pods = stage.site.pods("shard").await?;
        let of = |pod| (ResourceExt::uid(pod), ["agent", "serve", "runner"].map(|role| processes::of(pod, role)));
        anyhow::Ok(pods.iter().map(of).collect::<BTreeMap<_, _>>())
    };
    let before = running().await?;
    stage.churn_once(0).await?;
    eventually("the same processes run as before", async || {
        let now = running().await?;
        ensure!(now == before, "{now:?} and not {before:?}");
        Ok(())
    })
    .await;
    Ok(())
}

/// 10. The namespace admits only `restricted` pods.
pub async fn privileges_are_least(stage: &Stage<'_>) -> Result<()> {
    let site = stage.site;
    for (component, path) in [("shard", "/api/generate"), ("store", "/blobs/sha256:00")] {
        let pod = site.pods(component).await?.remove(0);
        let address = pod.status.as_ref().and_then(|status| status.pod_ip.clone()).context("no address")?;
        let method = if component == "shard" { reqwest::Method::POST } else { reqwest::Method::GET };
        let status = lab::http().request(method, format!("http://{address}:8080{path}")).send().await?.status();
        ensure!([401, 403].contains(&status.as_u16()), "without the token the {component} answers {status}");
        let ollama = lab::http().get(format!("http://{address}:11434/")).send().await;
        ensure!(ollama.is_err(), "the {component}'s Ollama can be reached");

        let files = "/var/run/modelshard/token/token /var/run/secrets/kubernetes.io/serviceaccount/token";
        let count = format!("for f in {files}; do cat $f /proc/*/root$f; done 2>/dev/null | wc -c");
        let seen = site.kubectl(&["exec", &pod.name_any(), "-c", "ollama", "--", "sh", "-c", &count]).await?;
        ensure!(seen.trim() == "0", "the {component}'s Ollama can read a token");
    }
    Ok(())
}

/// The cluster does not enforce `ReadWriteOnce`, so this shows that one pod alone mounts a claim.
pub async fn read_write_once_serves_both_nodes(stage: &Stage<'_>) -> Result<()> {
    crate::fault::spread_over_both_nodes(stage).await?;
    let claims = "-o=jsonpath={.items[*].spec.volumes[*].persistentVolumeClaim.claimName}";
    ensure!(stage.site.kubectl(&["get", "pods", claims]).await? == "default-store");
    placed_once_and_answering(stage).await
}

/// 8 and 9.
pub async fn rest_is_silent(stage: &Stage<'_>) -> Result<()> {
    let site = stage.site;
    let is_ours = |write: &Write| write.user.contains("modelshard") || write.user.contains(&site.namespace);
    let writes = || {
        let all = site.cluster.control_plane()?.writes()?.into_iter();
        anyhow::Ok(all.filter(|write| is_ours(write) && write.resource != "leases").collect::<Vec<_>>())
    };
    lab::within(REST * 5, "nothing is written", async || {
        let before = writes()?.len();
        tokio::time::sleep(REST).await;
        let since = writes()?.split_off(before);
        ensure!(since.is_empty(), "{since:?}");
        Ok(())
    })
    .await?;
    ensure!(writes()?.iter().all(|write| write.resource != "trainedmodels"), "a role edited or deleted a model");
    let praise =
        site.kubectl(&["get", "events", "--field-selector=involvedObject.kind=TrainedModel,type=Normal"]).await?;
    ensure!(praise.is_empty(), "{praise}");
    let models = site.api::<TrainedModel>().list(&ListParams::default()).await?;
    ensure!(models.iter().all(|model| model.finalizers().is_empty()));
    ensure!(site.api::<PersistentVolumeClaim>().get("default-store").await?.owner_references().is_empty());
    Ok(())
}
