//! The faults, and what shows that each has been got over.

use std::{
    ops::Range,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
};
use kube::ResourceExt;
use lab::{Signal, eventually, within};
use modelshard::api::{Entry, TrainedModel, names};
use serde_json::json;
use tokio::time::error::Elapsed;

use crate::{
    processes,
    stage::{MARKER_SEED, OUTAGE, STEADY, Stage},
    traffic::Failure,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    KillLeader,
    KillStore,
    KillGateway,
    KillAgent,
    KillOllama,
    KillRunner,
    PauseApiServer,
    RestartApiServer,
    CutOffNode,
    DrainNode,
    DeleteConfigMap,
    GarbleConfigMap,
    DeleteDeployment,
    GarbleDeployment,
    CorruptBlob,
}

/// Longer than a leader keeps its lease unrenewed.
const API_PAUSE: Duration = Duration::from_secs(12);
/// Longer than Kubernetes takes to mark a silent node's pods unready.
const CUT: Duration = Duration::from_mins(1);

impl Fault {
    pub const ALL: [Self; 15] = [
        Self::KillLeader,
        Self::KillStore,
        Self::KillGateway,
        Self::KillAgent,
        Self::KillOllama,
        Self::KillRunner,
        Self::PauseApiServer,
        Self::RestartApiServer,
        Self::CutOffNode,
        Self::DrainNode,
        Self::DeleteConfigMap,
        Self::GarbleConfigMap,
        Self::DeleteDeployment,
        Self::GarbleDeployment,
        Self::CorruptBlob,
    ];

    pub fn takes_a_gateway(self) -> bool {
        matches!(self, Self::KillGateway | Self::CutOffNode)
    }

    /// Of a request in flight. One whose answer has not begun goes to the other copy, and only silence makes one hang.
    pub fn may_cause(self, failure: &Failure) -> bool {
        match self {
            Self::CutOffNode => true,
            _ if failure.error.is::<Elapsed>() => false,
            Self::KillGateway => true,
            Self::KillAgent | Self::KillOllama | Self::KillRunner => failure.was_stream,
            _ => false,
        }
    }

    /// Returns when the blow fell, and how long after the fault's end the pool was whole.
    pub async fn play(self, stage: &Stage<'_>, random: &mut Rng) -> Result<(Range<Instant>, Duration)> {
        let (site, shard) = (stage.site, names::shard("default", random.u32(..2)));
        let pod = match self {
            Self::KillLeader => {
                let leader = site.leader().await?.0;
                stage.controllers().await?.into_iter().find(|pod| pod.name_any() == leader).context("no leader")?
            }
            Self::KillStore => site.pods("store").await?.remove(0),
            Self::KillGateway => site.pods("gateway").await?.remove(random.usize(..2)),
            _ => pod_of(stage, &shard).await?,
        };
        if matches!(self, Self::CutOffNode | Self::DrainNode) {
            spread_over_both_nodes(stage).await?;
        }
        let start = Instant::now();
        let mut blow = start..start;
        let mut over = start;
        match self {
            Self::KillLeader => {
                let term = site.leader().await?.1;
                blow = kill(&pod, "controller").await?;
                eventually("another leads", async || site.leader().await.is_ok_and(|(_, now)| now != term)).await;
            }
            Self::KillStore => blow = kill(&pod, "store").await?,
            Self::KillGateway => blow = kill(&pod, "gateway").await?,
            Self::KillAgent => blow = kill(&pod, "agent").await?,
            Self::KillOllama => blow = kill(&pod, "serve").await?,
            Self::KillRunner => blow = kill(&pod, "runner").await?,
            Self::PauseApiServer => {
                let api_server = site.cluster.control_plane()?.api_server();
                api_server.pause().await;
                tokio::time::sleep(API_PAUSE).await;
                api_server.signal(Signal::CONT);
                over = Instant::now();
            }
            Self::RestartApiServer => site.cluster.control_plane()?.restart_api_server().await?,
            Self::CutOffNode => {
                site.cluster.connect_node("node2", false)?;
                blow.end = Instant::now();
                tokio::time::sleep(CUT).await;
                site.cluster.connect_node("node2", true)?;
                over = Instant::now();
                until_gateways_follow(stage).await?;
            }
            Self::DrainNode => {
                let node = format!("node{}", random.u8(1..=2));
                site.kubectl(&["drain", &node, "--delete-emptydir-data", "--timeout=3m"]).await?;
                site.kubectl(&["uncordon", &node]).await?;
            }
            Self::DeleteConfigMap | Self::GarbleConfigMap => self.harm_list(stage, &shard).await?,
            Self::DeleteDeployment | Self::GarbleDeployment => self.harm_deployment(stage, &shard, &pod).await?,
            Self::CorruptBlob => corrupt_blob(stage, &pod).await?,
        }
        stage.until_whole().await;
        Ok((blow, over.elapsed()))
    }

    async fn harm_list(self, stage: &Stage<'_>, shard: &str) -> Result<()> {
        let (site, name) = (stage.site, names::config_map(shard));
        let garbage = json!({"data": {names::MODELS_KEY: "[{]"}}).to_string();
        let (delete, garble) = (["delete", "cm", &name, "--wait=false"], ["patch", "cm", &name, "-p", &garbage]);
        site.kubectl(if self == Self::DeleteConfigMap { &delete } else { &garble }).await?;
        eventually("the list is back", async || {
            anyhow::Ok(Entry::list_in(&site.api::<ConfigMap>().get(&name).await?)?)
        })
        .await;
        Ok(())
    }

    async fn harm_deployment(self, stage: &Stage<'_>, shard: &str, pod: &Pod) -> Result<()> {
        let site = stage.site;
        if self == Self::DeleteDeployment {
            site.kubectl(&["delete", "deployment", shard, "--wait=false"]).await?;
            return until_gone(stage, pod).await;
        }
        site.kubectl(&["set", "image", "deployment", shard, "agent=lab.invalid/garbled:1"]).await?;
        eventually("the image is back", async || {
            site.api::<Deployment>()
                .get(shard)
                .await
                .is_ok_and(|live| !json!(live.spec).to_string().contains("garbled"))
        })
        .await;
        Ok(())
    }
}

/// Kills the pod's oldest process in `role`, and waits until there are as many again.
async fn kill(pod: &Pod, role: &str) -> Result<Range<Instant>> {
    let (before, start) = (processes::of(pod, role), Instant::now());
    let victim = *before.first().with_context(|| format!("no {role} runs"))?;
    processes::kill(victim)?;
    eventually("it is dead", async || !Path::new(&format!("/proc/{victim}")).exists()).await;
    let blow = start..Instant::now();
    within(OUTAGE, "it runs again", async || processes::of(pod, role).iter().any(|pid| !before.contains(pid))).await?;
    Ok(blow)
}

/// Waits until every gateway has routes to a model that did not exist a moment ago.
async fn until_gateways_follow(stage: &Stage<'_>) -> Result<()> {
    let (site, name) = (stage.site, format!("marker-{}", fastrand::u32(..)));
    site.apply_model(&name, &site.publish(MARKER_SEED)?).await?;
    stage.until_every_gateway_answers(&name, MARKER_SEED).await?;
    site.kubectl(&["delete", "tm", &name]).await.map(drop)
}

async fn pod_of(stage: &Stage<'_>, shard: &str) -> Result<Pod> {
    let pods = stage.site.pods("shard").await?;
    pods.into_iter().find(|pod| pod.labels()[names::SHARD_LABEL] == shard).context("the shard has no pod")
}

async fn until_gone(stage: &Stage<'_>, pod: &Pod) -> Result<()> {
    stage.site.kubectl(&["wait", "--for=delete", "--timeout=3m", "pod", &pod.name_any()]).await.map(drop)
}

/// Spreading is a preference, and a drain leaves everything on one node; this puts a shard and a gateway on each.
pub async fn spread_over_both_nodes(stage: &Stage<'_>) -> Result<()> {
    let site = stage.site;
    let node_of = |pod: &Pod| pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).unwrap_or_default();
    for component in ["shard", "gateway"] {
        let pods = site.pods(component).await?;
        let crowded = node_of(&pods[0]);
        if crowded == node_of(&pods[1]) {
            site.kubectl(&["cordon", &crowded]).await?;
            site.kubectl(&["delete", "pod", &pods[0].name_any(), "--timeout=3m"]).await?;
            stage.until_whole().await;
            site.kubectl(&["uncordon", &crowded]).await?;
        }
    }
    Ok(())
}

/// Damages the store's copy of a steady model's weights, then replaces a pod, which has to fetch them.
async fn corrupt_blob(stage: &Stage<'_>, pod: &Pod) -> Result<()> {
    let site = stage.site;
    let model = site.api::<TrainedModel>().get(STEADY[0]).await?;
    let digest = model.content().context("it is not resolved")?.weights.digest.replace(':', "-");
    let file = format!("of=/var/lib/modelshard/store/blobs/{digest}");
    let fetched = site.files.requests_for("seed-0.gguf");
    let exec = ["exec", "deployment/default-store", "-c", "ollama", "--"];
    site.kubectl(
        &[&exec[..], &["dd", "if=/dev/zero", &file, "bs=1k", "seek=100", "count=50", "conv=notrunc"]].concat(),
    )
    .await?;
    site.kubectl(&["delete", "pod", &pod.name_any(), "--wait=false"]).await?;
    until_gone(stage, pod).await?;
    ensure!(site.files.requests_for("seed-0.gguf") > fetched, "the store did not fetch the file again");
    Ok(())
}
