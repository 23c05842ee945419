//! A namespace with a pool's resources in it, and gateways that follow them.

use std::{
    net::SocketAddr,
    ops::Deref,
    path::{Path, PathBuf},
    process::Command,
};

use kube::{
    Api,
    api::{DeleteParams, Patch, PatchParams},
};
use lab::{ControlPlane, Process, Scratch, TOKEN};
use modelshard::api::{Id, ModelShard, TrainedModel, names};
use serde_json::{Value, json};

pub struct Pool {
    pub namespace: String,
    pub models: Api<TrainedModel>,
    shards: Api<ModelShard>,
    pub plane: &'static ControlPlane,
    pub scratch: Scratch,
}

/// A pod's report of these copies, each a model's name, a revision and a state.
pub fn report(address: &str, copies: &[(&str, Id, &str)]) -> Value {
    let copy = |(name, revision, state): &(&str, Id, &str)| json!({"name": name, "revision": revision, "state": state});
    let models: Vec<_> = copies.iter().map(copy).collect();
    json!({"name": "pod", "address": address, "ollamaVersion": "0.24.0", "terminating": false, "models": models})
}

impl Pool {
    pub async fn new() -> Self {
        Self::on(ControlPlane::shared().await.unwrap()).await
    }

    pub async fn on(plane: &'static ControlPlane) -> Self {
        let (namespace, client) = (plane.namespace().await.unwrap(), plane.client().await.unwrap());
        let (models, shards) = (Api::namespaced(client.clone(), &namespace), Api::namespaced(client, &namespace));
        let scratch = Scratch::new("gateway").unwrap();
        std::fs::write(scratch.join("token"), TOKEN).unwrap();
        Self { namespace, models, shards, plane, scratch }
    }

    /// Applies a model, with `extra` laid over the least that makes one.
    pub async fn apply(&self, name: &str, extra: &Value) -> TrainedModel {
        let spec = json!({"model": {"storageUri": format!("ollama://{name}")}});
        let mut model = json!({"apiVersion": "modelshard.dev/v1alpha1", "kind": "TrainedModel", "spec": spec});
        model["metadata"] = json!({"name": name});
        json_patch::merge(&mut model, extra);
        self.models.patch(name, &PatchParams::apply("test"), &Patch::Apply(model)).await.unwrap()
    }

    /// Applies a model and resolves it as the store would.
    pub async fn model(&self, name: &str, extra: &Value) -> Id {
        let source = self.apply(name, extra).await.source();
        let weights = json!({"digest": format!("sha256:{source:0>64}"), "size": 1000});
        let content = json!({"weights": weights, "shape": {"architecture": "llama"}});
        let status = json!({"artifact": {"source": source, "uri": "ollama://m", "content": content}});
        self.set_status(name, status).await.revision().unwrap().id
    }

    pub async fn set_status(&self, name: &str, status: Value) -> TrainedModel {
        let patch = Patch::Merge(json!({"status": status}));
        self.models.patch_status(name, &PatchParams::default(), &patch).await.unwrap()
    }

    pub async fn delete(&self, name: &str) {
        self.models.delete(name, &DeleteParams::default()).await.unwrap();
    }

    /// Makes `report` the only one of a shard.
    pub async fn shard(&self, index: u32, report: Value) {
        let name = names::shard("default", index);
        let shard = json!({
            "apiVersion": "modelshard.dev/v1alpha1",
            "kind": "ModelShard",
            "metadata": {"name": name, "labels": {names::POOL_LABEL: "default"}},
            "spec": {"pool": "default", "index": index, "memory": "1Gi", "capacity": 1},
        });
        self.shards.patch(&name, &PatchParams::apply("test"), &Patch::Apply(shard)).await.unwrap();
        let patch = Patch::Merge(json!({"status": {"pods": {"uid": report}}}));
        self.shards.patch_status(&name, &PatchParams::default(), &patch).await.unwrap();
    }

    /// A model with one loaded copy at each address, on shards numbered from 0.
    pub async fn serve(&self, name: &str, addresses: &[&str]) -> Id {
        let revision = self.model(name, &json!({})).await;
        for (index, address) in (0..).zip(addresses) {
            self.shard(index, report(address, &[(name, revision, "Loaded")])).await;
        }
        revision
    }

    pub fn token_file(&self) -> PathBuf {
        self.scratch.join("token")
    }

    /// A gateway that has seen all that was written so far.
    pub async fn gateway(&self, flags: &[&str]) -> Gateway {
        let gateway = self.launch(Command::new(env!("CARGO_BIN_EXE_modelshard")), self.plane.kubeconfig(), flags);
        gateway.wait_until("it is ready", async || Ok(gateway.admin("/readyz").await?)).await.unwrap();
        gateway
    }

    pub fn launch(&self, mut command: Command, kubeconfig: &Path, flags: &[&str]) -> Gateway {
        let [address, admin] = [(); 2].map(|()| SocketAddr::from(([127, 0, 0, 1], lab::free_port())));
        command.args(["gateway", "--pool=default", "--namespace", &self.namespace]).args(flags);
        command.args([format!("--listen={address}"), format!("--admin-listen={admin}")]);
        command.arg("--token-file").arg(self.token_file());
        command.env("KUBECONFIG", kubeconfig).env("MODELSHARD_DRAIN_SECONDS", "300");
        let process = Process::spawn(&mut command, self.scratch.join(format!("{}.log", address.port()))).unwrap();
        Gateway { process, address, admin, http: lab::http() }
    }
}

pub struct Gateway {
    pub process: Process,
    pub address: SocketAddr,
    pub admin: SocketAddr,
    pub http: reqwest::Client,
}

impl Deref for Gateway {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Gateway {
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub async fn admin(&self, path: &str) -> reqwest::Result<String> {
        self.http.get(format!("http://{}{path}", self.admin)).send().await?.error_for_status()?.text().await
    }

    /// The value of a series, named without the prefix and the `pool` label that all share.
    pub async fn metric(&self, series: &str) -> Option<u64> {
        let metrics = self.admin("/metrics").await.unwrap().replace("pool=\"default\",", "");
        let series = format!("modelshard_gateway_{series} ");
        metrics.lines().find_map(|line| line.strip_prefix(&series)?.parse().ok())
    }

    pub async fn metric_reaches(&self, series: &str, value: u64) {
        lab::eventually(&format!("{series} is {value}"), async || self.metric(series).await == Some(value)).await;
    }

    pub async fn get(&self, path: &str) -> Value {
        lab::json_of(self.http.get(self.url(path))).await.unwrap()
    }

    pub fn post(&self, path: &str, body: &Value) -> reqwest::RequestBuilder {
        self.http.post(self.url(path)).json(body)
    }

    /// The status and body of a chat. It borrows nothing, so it can be spawned.
    pub fn chat(&self, model: &str) -> impl Future<Output = (u16, Value)> + use<> {
        outcome(self.post("/api/chat", &json!({"model": model})))
    }
}

pub async fn outcome(request: reqwest::RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}
