//! The pool that the faults are inflicted on.

use std::{collections::BTreeSet, fs, time::Duration};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Api, ResourceExt, api::ListParams};
use lab::{CONTROLLER_NAMESPACE, within};
use modelshard::api::{Entry, ModelPool, ModelShard, TrainedModel, condition, names};
use serde_json::json;
use tokio::time::timeout;

use crate::{
    site::{POOL, Site},
    traffic::Call,
};

/// These have two copies each, on shards 0 and 1, and are asked all the time. A model's seed is its position.
pub const STEADY: [&str; 2] = ["steady-a", "steady-b"];
/// The seeds that come and go under the name "passing".
const PASSING: [u64; 3] = [2, 3, 4];
/// That of no other model.
pub const MARKER_SEED: u64 = 5;
/// The longest that a fault keeps anything down: the kubelet waits up to five minutes to restart a container.
pub const OUTAGE: Duration = Duration::from_mins(6);
/// A connection to a node that is cut off would hang.
const ANSWER: Duration = Duration::from_secs(10);
/// Ends the churn of a run that hangs.
const MOST_CYCLES: usize = 10_000;

pub struct Stage<'a> {
    pub site: &'a Site,
    /// By seed.
    pub signatures: Vec<String>,
}

impl<'a> Stage<'a> {
    pub async fn set(site: &'a Site) -> Result<Self> {
        site.cluster.add_node().await?;
        let shard = json!({"threads": 1, "drainSeconds": 60});
        site.apply_pool(json!({"shard": shard, "maxShards": 2, "gateway": {"replicas": 2}})).await?;
        fs::write(site.folder.join("page.gguf"), "<html>not a model</html>")?;
        site.apply_model("bad", &site.files.url("page.gguf")).await?;
        for (seed, name) in (0..).zip(STEADY) {
            site.apply::<TrainedModel>(name, json!({"model": {"storageUri": site.publish(seed)?}, "replicas": 2}))
                .await?;
        }
        let mut signatures = Vec::new();
        for seed in 0..=MARKER_SEED {
            signatures.push(site.expected(seed).await?);
        }
        let stage = Self { site, signatures };
        stage.until_whole().await;
        // It fits only an empty shard, so a plan that overbooks has something to overbook with.
        let capacity = site.api::<ModelShard>().get("default-0").await?.spec.capacity;
        let model = json!({"storageUri": site.publish(MARKER_SEED + 1)?, "memory": capacity.to_string()});
        site.apply::<TrainedModel>("waiting", json!({"model": model})).await?;
        Ok(stage)
    }

    pub fn calls(&self) -> Vec<Call> {
        let asks =
            STEADY.iter().zip(&self.signatures).map(|(name, right)| Call::Ask((*name).into(), vec![right.clone()]));
        asks.chain([Call::Stream(STEADY[0].into())]).collect()
    }

    pub async fn churn(&self) -> Result<()> {
        for cycle in 0..MOST_CYCLES {
            self.churn_once(cycle).await?;
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
        anyhow::bail!("the run takes too long")
    }

    /// Adds, updates and deletes a model. It has one copy, so a fault may fail its request, but never change its answer.
    pub async fn churn_once(&self, cycle: usize) -> Result<()> {
        let site = self.site;
        for seed in [cycle, cycle + 1].map(|step| PASSING[step % PASSING.len()]) {
            let uri = site.publish(seed)?;
            within(OUTAGE, "the model is applied", async || site.apply_model("passing", &uri).await).await?;
            let answer = within(OUTAGE, "it is ready and answers", async || {
                site.ready_is("passing", condition::Condition::holds).await?;
                timeout(ANSWER, site.signature("passing")).await?
            });
            let answer = answer.await?;
            // A gateway that is cut off from the API server may be behind.
            let earlier = PASSING.iter().any(|&other| answer == self.signatures[other as usize]);
            ensure!(earlier, "a model of seed {seed} answered {answer}");
            self.until_every_gateway_answers("passing", seed).await?;
            self.until_listed("passing", 1).await?;
        }
        within(OUTAGE, "it is deleted", async || site.kubectl(&["delete", "tm/passing", "--ignore-not-found"]).await)
            .await?;
        self.until_listed("passing", 0).await
    }

    pub async fn until_every_gateway_answers(&self, name: &str, seed: u64) -> Result<()> {
        within(OUTAGE, &format!("every gateway answers for {name} as its spec says"), async || {
            for pod in self.site.pods("gateway").await? {
                let address = pod.status.and_then(|status| status.pod_ip).context("no address")?;
                let url = format!("http://{address}:{}", names::GATEWAY_PORT);
                let answer = timeout(ANSWER, lab::gguf::signature(&url, name)).await??;
                ensure!(answer == self.signatures[seed as usize], "{address} answered {answer}");
            }
            Ok(())
        })
        .await
    }

    async fn until_listed(&self, name: &str, times: usize) -> Result<()> {
        within(OUTAGE, &format!("{name} is listed {times} times"), async || {
            let lists = self.site.api::<ConfigMap>().list(&ListParams::default().labels(names::POOL_LABEL)).await?;
            let lists = lists.iter().map(Entry::list_in).collect::<Result<Vec<_>, _>>()?;
            ensure!(lists.iter().flatten().filter(|entry| entry.model_name == name).count() == times, "{lists:?}");
            Ok(())
        })
        .await
    }

    pub async fn controllers(&self) -> Result<Vec<Pod>> {
        let pods = Api::<Pod>::namespaced(self.site.cluster.client().await?, CONTROLLER_NAMESPACE);
        Ok(pods.list(&ListParams::default()).await?.items)
    }

    /// Waits until every pod is ready, the pool says so too, and every shard pod serves the steady models.
    pub async fn until_whole(&self) {
        let whole = within(OUTAGE, "the pool is whole", async || {
            let site = self.site;
            let pods = site.api::<Pod>().list(&ListParams::default()).await?.items;
            for pod in pods.iter().chain(&self.controllers().await?) {
                let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
                let ready = conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
                ensure!(ready && pod.metadata.deletion_timestamp.is_none(), "{} is not ready", pod.name_any());
            }
            ensure!(pods.len() == 5, "there are {} pods", pods.len());
            let pool = site.api::<ModelPool>().get(POOL).await?.status.context("no status")?;
            ensure!(condition::holds(&pool.conditions, condition::READY), "{:?}", pool.conditions);
            for shard in site.api::<ModelShard>().list(&ListParams::default()).await? {
                let copies = shard.reports().flat_map(|(_, report)| &report.models);
                let serving: BTreeSet<_> = copies.filter(|copy| copy.state.serves()).map(|copy| &*copy.name).collect();
                ensure!(STEADY.iter().all(|name| serving.contains(name)), "{} serves {serving:?}", shard.name_any());
            }
            for name in STEADY {
                let status = site.api::<TrainedModel>().get(name).await?.status.context("no status")?;
                ensure!(status.ready_replicas == 2, "{name}: {:?}", status.conditions);
            }
            Ok(())
        });
        whole.await.expect("the pool recovers");
    }
}
