//! The stage for one scenario: a namespace, a file server for its models, and a bare Ollama to compare answers with.

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Resource};
use lab::gguf::{self, Model};
use lab::{CONTROLLER_NAMESPACE, Cluster, FileServer, Ollama, Scratch, eventually};
use modelshard::api::condition::{self, Condition, READY};
use modelshard::api::{ModelPool, TrainedModel, names};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

/// The pool of every scenario.
pub const POOL: &str = "default";

/// Runs `play` in a fresh namespace and deletes that afterwards. A failure prints the namespace's state and logs.
pub async fn scenario(play: impl AsyncFnOnce(&Site) -> Result<()>) -> Result<()> {
    static CLUSTER: OnceCell<Result<Option<Cluster>>> = OnceCell::const_new();
    let cluster = CLUSTER.get_or_init(start_cluster).await.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))?;
    let Some(cluster) = cluster else { return Ok(()) };
    let _inside = cluster.enter()?;
    let site = Site::new(cluster).await?;
    let outcome = AssertUnwindSafe(Box::pin(play(&site))).catch_unwind().await;
    if !matches!(outcome, Ok(Ok(()))) {
        print_state(cluster, &site.namespace).await;
        print_state(cluster, CONTROLLER_NAMESPACE).await;
    }
    cluster.kubectl(&["delete", "namespace", &site.namespace, "--wait=false", "--ignore-not-found"]).await?;
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

async fn start_cluster() -> Result<Option<Cluster>> {
    let cluster = Cluster::existing_or_start(Path::new(env!("CARGO_BIN_EXE_modelshard"))).await?;
    if let Some(cluster) = &cluster {
        let _inside = cluster.enter()?;
        if let Err(error) = cluster.install(cluster.image()).await {
            print_state(cluster, CONTROLLER_NAMESPACE).await;
            return Err(error);
        }
    }
    Ok(cluster)
}

async fn print_state(cluster: &Cluster, namespace: &str) {
    let conditions = r#"jsonpath={range .items[*]}{.metadata.name} {.status.conditions}{"\n"}{end}"#;
    let any_pod = "--selector=!no-such-label";
    let commands: [&[&str]; 4] = [
        &["get", "mp,ms,tm,pods"],
        &["get", "mp,tm", "-o", conditions],
        &["get", "events", "--field-selector=type=Warning"],
        &["logs", any_pod, "--all-containers", "--prefix", "--ignore-errors", "--tail=15"],
    ];
    for command in commands {
        let output = cluster.kubectl(&[&["-n", namespace], command].concat()).await;
        eprintln!("{}", output.unwrap_or_else(|error| error.to_string()));
    }
}

pub struct Site {
    pub cluster: &'static Cluster,
    pub namespace: String,
    /// Serves [`Self::folder`] to the store.
    pub files: FileServer,
    pub folder: Scratch,
    client: kube::Client,
    gateway: OnceCell<String>,
    bare: OnceCell<Ollama>,
}

impl Site {
    async fn new(cluster: &'static Cluster) -> Result<Self> {
        let folder = Scratch::new("site")?;
        Ok(Self {
            cluster,
            namespace: cluster.restricted_namespace().await?,
            files: cluster.serve(&folder)?,
            folder,
            client: cluster.client().await?,
            gateway: OnceCell::new(),
            bare: OnceCell::new(),
        })
    }

    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub async fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.cluster.kubectl(&[&["-n", &self.namespace], args].concat()).await
    }

    /// Creates or replaces the pool: `spec` over settings that let many shards fit on a small node.
    pub async fn apply_pool(&self, spec: Value) -> Result<()> {
        let mut merged = json!({"shard": {"memory": "1Gi", "cpu": "10m"}, "store": {"size": "2Gi"}});
        json_patch::merge(&mut merged, &spec);
        self.apply::<ModelPool>(POOL, merged).await
    }

    /// Writes a tiny synthetic model into the folder, and returns its URL.
    pub fn publish(&self, seed: u64) -> Result<String> {
        self.write_model(seed)?;
        Ok(self.files.url(&file_name(seed)))
    }

    /// Makes a claim, and returns its folder on this machine.
    pub async fn claim(&self, name: &str) -> Result<PathBuf> {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        self.apply::<PersistentVolumeClaim>(name, spec).await?;
        let bound = async || self.api::<PersistentVolumeClaim>().get(name).await.ok()?.spec?.volume_name;
        let volumes = Api::<PersistentVolume>::all(self.client.clone());
        let volume = volumes.get(&eventually("the claim is bound", bound).await).await?;
        Ok(volume.spec.and_then(|spec| spec.host_path).context("the volume is no folder")?.path.into())
    }

    /// Creates or replaces a model that has only a source.
    pub async fn apply_model(&self, name: &str, uri: &str) -> Result<()> {
        self.apply::<TrainedModel>(name, json!({"model": {"storageUri": uri}})).await
    }

    /// Creates or replaces one of our resources.
    pub async fn apply<K>(&self, name: &str, spec: Value) -> Result<()>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
    {
        let object =
            json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": {"name": name}, "spec": spec});
        self.api::<K>().patch(name, &PatchParams::apply("e2e").force(), &Patch::Apply(object)).await?;
        Ok(())
    }

    /// The model, if its `Ready` condition describes its current spec and passes `check`.
    pub async fn ready_is(&self, name: &str, check: impl Fn(&Condition) -> bool) -> Result<TrainedModel> {
        let model = self.api::<TrainedModel>().get(name).await?;
        let ready = condition::find(model.conditions(), READY).context("it has no conditions")?;
        ensure!(Some(ready.observed_generation) == model.metadata.generation && check(ready), "{ready:?}");
        Ok(model)
    }

    pub async fn until_ready_is(&self, name: &str, what: &str, check: impl Fn(&Condition) -> bool) -> TrainedModel {
        eventually(&format!("{name} is {what}"), async || self.ready_is(name, &check).await).await
    }

    pub async fn until_ready(&self, name: &str) -> TrainedModel {
        self.until_ready_is(name, "ready", Condition::holds).await
    }

    /// The pods of `shard`, `store` or `gateway`, also those that are terminating.
    pub async fn pods(&self, component: &str) -> Result<Vec<Pod>> {
        let selector = format!("{}={component}", names::COMPONENT_LABEL);
        Ok(self.api::<Pod>().list(&ListParams::default().labels(&selector)).await?.items)
    }

    /// The name of the pod that leads, and what tells this term from any other.
    pub async fn leader(&self) -> Result<(String, String)> {
        let get =
            ["-n", CONTROLLER_NAMESPACE, "get", "lease/modelshard-controller", "-o=jsonpath={.spec.holderIdentity}"];
        let identity = self.cluster.kubectl(&get).await?;
        Ok((identity.split('_').next().context("nobody leads")?.into(), identity))
    }

    /// The pool's endpoint.
    pub async fn gateway(&self) -> Result<&str> {
        let url = async || self.cluster.service_url(&self.namespace, &names::gateway(POOL), names::GATEWAY_PORT).await;
        Ok(self.gateway.get_or_try_init(url).await?)
    }

    /// What a model answers through the gateway, to compare with [`Self::expected`].
    pub async fn signature(&self, name: &str) -> Result<String> {
        gguf::signature(self.gateway().await?, name).await
    }

    /// What the synthetic model of this seed answers on a bare Ollama.
    pub async fn expected(&self, seed: u64) -> Result<String> {
        let bare = self.bare.get_or_try_init(Ollama::start).await?;
        let name = format!("seed-{seed}");
        bare.import(&name, &self.write_model(seed)?).await?;
        bare.signature(&name).await
    }

    /// Waits until a model is ready, and checks that its first answer is that of this seed.
    pub async fn assert_serves(&self, name: &str, seed: u64) -> Result<()> {
        let expected = self.expected(seed).await?;
        self.until_ready(name).await;
        assert_eq!(self.signature(name).await?, expected, "{name} is not the model of seed {seed}");
        Ok(())
    }

    fn write_model(&self, seed: u64) -> Result<PathBuf> {
        let path = self.folder.join(file_name(seed));
        if !path.exists() {
            Model::llama().seed(seed).write(&path)?;
        }
        Ok(path)
    }
}

fn file_name(seed: u64) -> String {
    format!("seed-{seed}.gguf")
}
