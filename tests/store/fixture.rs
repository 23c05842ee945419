//! A running store with a namespace of its own, and ways to give it models.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use lab::{ControlPlane, Ollama, Process, Scratch, Signal, TOKEN, digest, eventually, free_port};
use modelshard::api::{Artifact, Content, Failure, GIB, ModelShard, TrainedModel, wire};
use serde_json::{Value, json};

/// A store that has yet to start.
pub struct Setup {
    pub files: Scratch,
    sources: Vec<Value>,
    env: Vec<(String, String)>,
    /// A command that runs the store's own.
    wrapper: Vec<String>,
}

pub struct Store {
    pub plane: &'static ControlPlane,
    pub namespace: String,
    pub models: Api<TrainedModel>,
    pub process: Process,
    pub setup: Setup,
    command: Command,
    ports: [u16; 2],
}

impl Setup {
    pub fn new() -> Self {
        Self { files: Scratch::new("store").unwrap(), sources: Vec::new(), env: Vec::new(), wrapper: Vec::new() }
    }

    pub fn listing(self, prefix: &str) -> Self {
        self.source(json!({"prefix": prefix}))
    }

    pub fn source(mut self, source: Value) -> Self {
        self.sources.push(source);
        self
    }

    pub fn secret(self, name: &str, keys: &[(&str, &str)]) -> Self {
        self.write_secret(name, keys);
        self
    }

    pub fn write_secret(&self, name: &str, keys: &[(&str, &str)]) {
        for (key, value) in keys {
            write(&self.files.join("secrets").join(name).join(key), value);
        }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn converting_with(self, ollama: &Ollama) -> Self {
        self.env("OLLAMA_HOST", ollama.address()).env("OLLAMA_MODELS", ollama.models_dir().to_str().unwrap())
    }

    /// Gives the store a volume of this size, in a mount namespace of its own.
    pub fn on_volume_of(mut self, mebibytes: u32) -> Self {
        fs::create_dir(self.files.join("data")).unwrap();
        let script = format!(r#"mount -t tmpfs -o size={mebibytes}m volume "$MODELSHARD_DATA_DIR" && exec "$@""#);
        self.wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", &script, "sh"].map(Into::into).into();
        self
    }

    pub async fn start(self) -> Store {
        let plane = ControlPlane::shared().await.unwrap();
        let namespace = plane.namespace().await.unwrap();
        plane.apply_in(&namespace, include_str!("role.yaml")).await.unwrap();
        write(&self.files.join("token"), TOKEN);
        let ports = [free_port(), free_port()];
        let mut command = Command::new("/usr/bin/env");
        command.args(&self.wrapper).args([env!("CARGO_BIN_EXE_modelshard"), "store"]).env_clear();
        command.envs(std::env::vars().filter(|(name, _)| name == "PATH" || name.starts_with("SSL_CERT_")));
        command.env("KUBECONFIG", plane.kubeconfig_for(&namespace, "store").await.unwrap());
        for (name, path) in
            [("TOKEN_FILE", "token"), ("DATA_DIR", "data"), ("SECRETS_DIR", "secrets"), ("CLAIMS_DIR", "claims")]
        {
            command.env(format!("MODELSHARD_{name}"), self.files.join(path));
        }
        command.env("MODELSHARD_NAMESPACE", &namespace).env("MODELSHARD_POOL", "default");
        command.env("MODELSHARD_LISTEN", format!("127.0.0.1:{}", ports[0]));
        command.env("MODELSHARD_ADMIN_LISTEN", format!("127.0.0.1:{}", ports[1]));
        command.env("MODELSHARD_SOURCES", json!(self.sources).to_string()).env("MODELSHARD_SWEEP_SECONDS", "1");
        command
            .env("OLLAMA_HOST", format!("127.0.0.1:{}", free_port()))
            .env("OLLAMA_MODELS", self.files.join("ollama"));
        command.envs(self.env.clone());
        let process = Process::spawn(&mut command, self.files.join("store.log")).unwrap();
        let models = Api::namespaced(plane.client().await.unwrap(), &namespace);
        let store = Store { plane, namespace, models, process, setup: self, command, ports };
        store.until_ready().await;
        store
    }
}

impl Store {
    pub async fn kill(&self) {
        self.process.signal(Signal::KILL);
        self.process.wait().await.unwrap();
    }

    pub async fn restart(&mut self) {
        self.kill().await;
        self.process = Process::spawn(&mut self.command, self.process.log_path()).unwrap();
        self.until_ready().await;
    }

    async fn until_ready(&self) {
        self.process.wait_until("the store is ready", async || self.admin("readyz").await).await.unwrap();
    }

    async fn admin(&self, path: &str) -> anyhow::Result<String> {
        let response = lab::http().get(format!("http://127.0.0.1:{}/{path}", self.ports[1])).send().await?;
        Ok(response.error_for_status()?.text().await?)
    }

    /// The value of a metric, named without the store's prefix.
    pub async fn metric(&self, name: &str) -> u64 {
        let (text, name) = (self.admin("metrics").await.unwrap(), format!("modelshard_store_{name} "));
        text.lines().find_map(|line| line.strip_prefix(&name)).map_or(0, |value| value.parse().unwrap())
    }

    pub async fn add(&self, name: &str, uri: &str) {
        self.add_with(name, uri, json!({})).await;
    }

    pub async fn add_with(&self, name: &str, uri: &str, mut spec: Value) {
        spec["model"]["storageUri"] = uri.into();
        let model = TrainedModel::new(name, serde_json::from_value(spec).unwrap());
        self.models.create(&PostParams::default(), &model).await.unwrap();
    }

    pub async fn patch(&self, name: &str, patch: Value) {
        self.models.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
    }

    pub async fn delete(&self, name: &str) {
        self.models.delete(name, &DeleteParams::default()).await.unwrap();
    }

    /// Does the controller's part: one shard, whose list has these models as they are now.
    pub async fn place(&self, names: &[&str]) {
        let mut entries = Vec::new();
        for name in names {
            let model = self.models.get(name).await.unwrap();
            let spec = json!({"storageUri": model.spec.model.storage_uri, "framework": "ollama", "memory": "2Gi"});
            entries.push(json!({"modelName": name, "modelSpec": spec, "uid": model.metadata.uid,
                "source": model.source(), "revision": model.revision()}));
        }
        let (client, params) = (self.models.clone().into_client(), PatchParams::apply("test"));
        let spec = json!({"pool": "default", "index": 0, "memory": "9Gi", "capacity": 8 * GIB});
        let shard = Patch::Apply(ModelShard::new("default-0", serde_json::from_value(spec).unwrap()));
        Api::<ModelShard>::namespaced(client.clone(), &self.namespace)
            .patch("default-0", &params, &shard)
            .await
            .unwrap();
        let list = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "modelconfig-default-0"},
            "data": {"models.json": json!(entries).to_string()}});
        let config_maps = Api::<ConfigMap>::namespaced(client, &self.namespace);
        config_maps.patch("modelconfig-default-0", &params, &Patch::Apply(list)).await.unwrap();
    }

    /// Waits until `pick` finds something in the artifact of the model's current spec.
    pub async fn until<T>(&self, name: &str, pick: impl Fn(&Artifact) -> Option<T>) -> T {
        let check = async || {
            let model = self.models.get(name).await?;
            model.artifact().and_then(&pick).with_context(|| format!("{:?}", model.artifact()))
        };
        self.process.wait_until(&format!("{name} has the expected artifact"), check).await.unwrap()
    }

    pub async fn content(&self, name: &str) -> Content {
        self.until(name, |artifact| artifact.content.clone().filter(|_| artifact.failure.is_none())).await
    }

    /// Waits until the model's weights are these bytes.
    pub async fn expect_weights(&self, name: &str, bytes: &[u8]) {
        assert_eq!(self.content(name).await.weights.digest, digest(bytes), "the weights of {name}");
    }

    /// Waits for a failure, and checks its reason and part of its message.
    pub async fn expect_failure(&self, name: &str, reason: &str, text: &str) -> Failure {
        let failure = self.until(name, |artifact| artifact.failure.clone()).await;
        assert!(failure.reason == reason && failure.message.contains(text), "{name}: {failure:?}");
        failure
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.ports[0])
    }

    pub fn blob_request(&self, digest: &str) -> reqwest::RequestBuilder {
        lab::http().get(format!("{}{}{digest}", self.url(), wire::BLOBS_PATH))
    }

    /// Asks for the blob, as an agent does, until it comes with these bytes.
    pub async fn expect_served(&self, bytes: &[u8]) {
        eventually("the blob is served", async || {
            let response = self.blob_request(&digest(bytes)).header(wire::TOKEN_HEADER, TOKEN).send().await?;
            ensure!(response.error_for_status()?.bytes().await? == bytes, "other bytes came");
            Ok(())
        })
        .await;
    }

    pub fn blob_path(&self, bytes: &[u8]) -> PathBuf {
        self.path_of(&digest(bytes))
    }

    pub fn path_of(&self, digest: &str) -> PathBuf {
        self.setup.files.join("data/blobs").join(digest.replace(':', "-"))
    }

    /// The store's writes to one model.
    pub fn writes_to(&self, name: &str) -> usize {
        let user = format!("system:serviceaccount:{}:store", self.namespace);
        self.plane.writes().unwrap().iter().filter(|write| write.user == user && write.name == name).count()
    }

    pub async fn assert_never_shows(&self, secret: &str) {
        let models = self.models.list(&kube::api::ListParams::default()).await.unwrap();
        let statuses = json!(models.iter().map(|model| &model.status).collect::<Vec<_>>()).to_string();
        assert!(!statuses.contains(secret), "{statuses}");
        assert!(!self.process.log().contains(secret));
    }
}

/// A small model that differs from those of other seeds.
pub fn gguf(seed: u64) -> Vec<u8> {
    lab::gguf::Model::llama().seed(seed).bytes()
}

/// Writes a file whole, with its folders.
pub fn write(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let draft = path.with_file_name(".draft");
    fs::write(&draft, bytes).unwrap();
    fs::rename(draft, path).unwrap();
}
