//! A namespace with a controller of its own, and the means to play the other roles in it.

use std::{collections::BTreeMap, fmt::Debug, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::Deployment,
        coordination::v1::Lease,
        core::v1::{ConfigMap, Pod},
    },
};
use kube::{
    Api, Resource, ResourceExt,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use lab::{CONTROLLER_NAMESPACE, ControlPlane, Process, Scratch, Write, eventually};
use modelshard::api::{
    CopyReport, CopyState, Entry, Id, MIB, ModelPool, ModelShard, Report, TrainedModel,
    condition::{self, Condition},
    names,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

pub const POOL: &str = "default";

pub trait Kind: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned {}
impl<K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned> Kind for K {}

pub struct Fixture {
    pub plane: &'static ControlPlane,
    pub namespace: String,
    pub client: kube::Client,
    kubeconfig: &'static PathBuf,
    logs: Scratch,
}

impl Fixture {
    /// With no controller yet.
    pub async fn new() -> Result<Self> {
        static KUBECONFIG: OnceCell<PathBuf> = OnceCell::const_new();
        let plane = ControlPlane::shared().await?;
        let install = async || {
            plane.kubectl(&["apply", "-k", &lab::repo_path("config/controller").to_string_lossy()]).await?;
            plane.kubeconfig_for(CONTROLLER_NAMESPACE, "modelshard-controller").await
        };
        let kubeconfig = KUBECONFIG.get_or_try_init(install).await?;
        let (namespace, client) = (plane.namespace().await?, plane.client().await?);
        Ok(Self { plane, namespace, client, kubeconfig, logs: Scratch::new("controller")? })
    }

    /// With a controller and a pool: `spec` over shards that have 1 GiB for models.
    pub async fn with_pool(spec: Value) -> Result<(Self, Process)> {
        let fixture = Self::new().await?;
        let controller = fixture.start_controller(&[])?;
        fixture.apply_pool(spec).await?;
        Ok((fixture, controller))
    }

    pub fn start_controller(&self, more: &[&str]) -> Result<Process> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_modelshard"));
        command.args(["controller", "--image", "modelshard:test", "--namespaces", &self.namespace]);
        command.args(["--lease", &self.namespace]).args(more).env("KUBECONFIG", self.kubeconfig);
        // As in its Deployment.
        command.env("MIMALLOC_PURGE_DELAY", "0");
        Process::spawn(&mut command, self.logs.join(format!("{:08x}.log", fastrand::u32(..))))
    }

    pub fn api<K: Kind>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub async fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.plane.kubectl(&[&["-n", &self.namespace], args].concat()).await
    }

    pub async fn apply<K: Kind>(&self, name: &str, spec: Value) -> Result<K> {
        let object =
            json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": {"name": name}, "spec": spec});
        Ok(self.api().patch(name, &PatchParams::apply("test").force(), &Patch::Apply(object)).await?)
    }

    pub async fn apply_pool(&self, spec: Value) -> Result<ModelPool> {
        self.apply(POOL, merged(json!({"shard": {"memory": "1152Mi"}}), &spec)).await
    }

    /// A model with a source of its own, and `more` in its spec.
    pub async fn apply_model(&self, name: &str, memory: &str, more: Value) -> Result<TrainedModel> {
        let model = json!({"storageUri": format!("https://models.invalid/{name}.gguf"), "memory": memory});
        self.apply(name, merged(json!({"model": model}), &more)).await
    }

    pub async fn patch_status<K: Kind>(&self, name: &str, status: Value) -> Result<K> {
        Ok(self.api().patch_status(name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await?)
    }

    /// Each shard's list, by the shard's name.
    pub async fn lists(&self) -> Result<BTreeMap<String, Vec<Entry>>> {
        let config_maps = self.api::<ConfigMap>().list(&ListParams::default().labels(names::POOL_LABEL)).await?;
        config_maps.iter().map(|it| Ok((it.name_any().replace("modelconfig-", ""), Entry::list_in(it)?))).collect()
    }

    /// Waits until the lists are `expected`, written as in `default-0: a b; default-1: c`.
    pub async fn until_placed(&self, expected: &str) {
        eventually(&format!("the lists are {expected:?}"), async || {
            let line = |(shard, list): (String, Vec<Entry>)| {
                format!("{shard}: {}", list.into_iter().map(|entry| entry.model_name).collect::<Vec<_>>().join(" "))
            };
            let found = self.lists().await?.into_iter().map(line).collect::<Vec<_>>().join("; ");
            ensure!(found == expected, "they are {found:?}");
            Ok(())
        })
        .await;
    }

    /// Waits until an object passes `check`.
    pub async fn until<K: Kind>(&self, name: &str, what: &str, check: impl Fn(&K) -> bool) -> K {
        eventually(&format!("{name} {what}"), async || {
            let object = self.api::<K>().get(name).await?;
            ensure!(check(&object), "{object:?}");
            Ok(object)
        })
        .await
    }

    /// Waits until a model's condition has `reason` at the current generation.
    pub async fn until_model(&self, name: &str, kind: &str, reason: &str) -> Condition {
        let find = |model: &TrainedModel| current(model.conditions(), model, kind, reason);
        find(&self.until(name, &format!("is {kind}: {reason}"), |model| find(model).is_some()).await)
            .expect("it passed")
    }

    pub async fn until_pool(&self, kind: &str, reason: &str) -> Condition {
        let find = |pool: &ModelPool| current(&pool.status.as_ref()?.conditions, pool, kind, reason);
        find(&self.until(POOL, &format!("is {kind}: {reason}"), |pool| find(pool).is_some()).await).expect("it passed")
    }

    /// Plays the store: the model's source is a file of `mebibytes` that no other source has.
    pub async fn resolve(&self, name: &str, mebibytes: u64) -> Result<()> {
        let source = self.api::<TrainedModel>().get(name).await?.source();
        let weights = json!({"digest": format!("sha256:{source:0>64}"), "size": mebibytes * MIB});
        let content = json!({"weights": weights, "shape": {"architecture": "llama"}});
        let artifact = json!({"source": source, "uri": "https://models.invalid", "content": content, "failure": null});
        self.patch_status::<TrainedModel>(name, json!({"artifact": artifact})).await.map(drop)
    }

    /// Plays the Deployment controller: `updated` new pods, and `available` ready ones, out of `replicas`.
    pub async fn set_pods(&self, name: &str, replicas: u32, updated: u32, available: u32) -> Result<()> {
        let generation = self.until::<Deployment>(name, "exists", |_| true).await.metadata.generation;
        let status = json!({
            "observedGeneration": generation,
            "replicas": replicas,
            "updatedReplicas": updated,
            "readyReplicas": available,
            "availableReplicas": available,
        });
        self.patch_status::<Deployment>(name, status).await.map(drop)
    }

    /// [`Self::report_once`], from a pod that the controller knows. It would prune a report that overtook its pod.
    pub async fn report(&self, shard: &str, list: &[Entry], state: CopyState, peak: u64) -> Result<()> {
        if self.api::<Pod>().get_opt(shard).await?.is_none() {
            let offers = || Some(self.writes().ok()?.iter().filter(|write| write.resource == "secrets").count());
            let before = offers();
            self.pod(shard).await?;
            eventually("the token is offered for the new pod", async || offers() > before).await;
        }
        self.report_once(shard, list, state, peak).await
    }

    async fn pod(&self, shard: &str) -> Result<Pod> {
        let labels = json!({names::POOL_LABEL: POOL, names::COMPONENT_LABEL: "shard", names::SHARD_LABEL: shard});
        let spec = json!({"containers": [{"name": "agent", "image": "none"}]});
        let pod = serde_json::from_value(json!({"metadata": {"name": shard, "labels": labels}, "spec": spec}))?;
        Ok(match self.api::<Pod>().get_opt(shard).await? {
            Some(existing) => existing,
            None => self.api::<Pod>().create(&PostParams::default(), &pod).await?,
        })
    }

    /// Plays a shard's agent, in a pod of the shard's name: every resolved entry of `list` is in `state`.
    pub async fn report_once(&self, shard: &str, list: &[Entry], state: CopyState, peak: u64) -> Result<()> {
        let pod = self.pod(shard).await?;
        let copy = |entry: &Entry| {
            let (name, revision) = (entry.model_name.clone(), entry.revision.as_ref()?.id);
            Some(CopyReport { name, revision, state, peak, message: String::new() })
        };
        let report = Report { name: shard.into(), models: list.iter().filter_map(copy).collect(), ..Report::default() };
        let pods = json!({"pods": {pod.uid().context("no UID")?: report}});
        self.patch_status::<ModelShard>(shard, pods).await.map(drop)
    }

    /// Plays every agent until the model is ready, and returns its revision.
    pub async fn serve(&self, name: &str) -> Result<Id> {
        self.set_pods(&names::gateway(POOL), 1, 1, 1).await?;
        Ok(eventually(&format!("{name} serves"), async || {
            for (shard, list) in self.lists().await? {
                self.report(&shard, &list, CopyState::Loaded, 0).await?;
            }
            let model = self.api::<TrainedModel>().get(name).await?;
            current(model.conditions(), &model, condition::READY, "Serving").context("it is not ready")?;
            model.status.and_then(|status| status.revision).context("it has no revision")
        })
        .await)
    }

    /// The controller's writes in this namespace so far.
    pub fn writes(&self) -> Result<Vec<Write>> {
        let own = |write: &Write| write.namespace == self.namespace && write.user.ends_with("modelshard-controller");
        Ok(self.plane.writes()?.into_iter().filter(own).collect())
    }

    pub async fn lease(&self) -> Result<Lease> {
        Ok(Api::namespaced(self.client.clone(), CONTROLLER_NAMESPACE).get(&self.namespace).await?)
    }

    /// Waits until the leader has renewed its Lease four times, longer than any status is put off, with no other write.
    pub async fn until_at_rest(&self) -> usize {
        let (mut writes, mut renewals) = (0, Vec::new());
        eventually("the controller writes nothing", async || {
            let now = self.writes()?.len();
            if std::mem::replace(&mut writes, now) != now {
                renewals.clear();
            }
            renewals.push(self.lease().await?.resource_version());
            renewals.dedup();
            ensure!(renewals.len() > 4, "the last write was {:?}", self.writes()?.last());
            Ok(now)
        })
        .await
    }
}

fn current(conditions: &[Condition], of: &impl Resource, kind: &str, reason: &str) -> Option<Condition> {
    let found = condition::find(conditions, kind).cloned();
    found.filter(|found| found.reason == reason && Some(found.observed_generation) == of.meta().generation)
}

fn merged(mut base: Value, overlay: &Value) -> Value {
    json_patch::merge(&mut base, overlay);
    base
}
