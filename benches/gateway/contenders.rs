//! The proxies, each started on the one core that is kept for them.

use std::{ffi::OsStr, fs, net::SocketAddr, process::Command, sync::LazyLock};

use anyhow::Result;
use futures::{StreamExt, stream};
use lab::{Process, tools};
use modelshard::api::{Id, names};
use serde_json::{Value, json};

use crate::{
    PROXY_CORE,
    backend::{CHAT, WEIGHTS},
    pool::{Gateway, Pool, report},
};

const MODELSHARD: &str = env!("CARGO_BIN_EXE_modelshard");
/// A pool's default `maxModels`.
const MODELS_PER_SHARD: usize = 100;
/// LiteLLM does not start without a key. Every contender is sent it, so that all get the same bytes.
pub static KEY: LazyLock<String> =
    LazyLock::new(|| format!("sk-{:032x}{:032x}", fastrand::u128(..), fastrand::u128(..)));

pub struct Proxy {
    pub process: Process,
    pub address: SocketAddr,
}

fn pinned(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", &PROXY_CORE.to_string()]).arg(program);
    command
}

fn free_address() -> SocketAddr {
    ([127, 0, 0, 1], lab::free_port()).into()
}

async fn answering(process: Process, address: SocketAddr) -> Result<Proxy> {
    let body = json!({"model": "m0", "messages": [{"role": "user", "content": "hello"}]});
    let chat =
        async || lab::json_of(lab::http().post(format!("http://{address}{CHAT}")).bearer_auth(&*KEY).json(&body)).await;
    process.wait_until("it answers", chat).await?;
    Ok(Proxy { process, address })
}

pub async fn nginx(pool: &Pool, backend: SocketAddr) -> Result<Proxy> {
    let (address, file) = (free_address(), pool.scratch.join("nginx.conf"));
    let config = include_str!("nginx.conf").replace("BACKEND", &backend.to_string());
    fs::write(&file, config.replace("LISTEN", &address.to_string()))?;
    let mut command = pinned(tools::debian("nginx", "nginx")?);
    command.args(["-e", "stderr", "-p"]).arg(pool.scratch.join("")).arg("-c").arg(file);
    answering(Process::spawn(&mut command, pool.scratch.join("nginx.log"))?, address).await
}

pub async fn litellm(pool: &Pool, backend: SocketAddr, models: usize) -> Result<Proxy> {
    let (address, file) = (free_address(), pool.scratch.join("litellm.yaml"));
    let params = json!({"model": "openai/fixed", "api_base": format!("http://{backend}/v1"), "api_key": "unused"});
    let list: Vec<_> = (0..models).map(|n| json!({"model_name": format!("m{n}"), "litellm_params": params})).collect();
    fs::write(&file, json!({"model_list": list, "litellm_settings": {"telemetry": false}}).to_string())?;
    let mut command = pinned(tools::venv(&["litellm[proxy]"], "litellm")?);
    command
        .args(["--host=127.0.0.1", "--telemetry=False", &format!("--port={}", address.port()), "--config"])
        .arg(file);
    command
        .env_clear()
        .env("HOME", pool.scratch.join("home"))
        .env("LITELLM_LOG", "ERROR")
        .env("LITELLM_MASTER_KEY", &*KEY);
    command.env("LITELLM_LOCAL_MODEL_COST_MAP", "True").env("AWS_EC2_METADATA_DISABLED", "true");
    answering(Process::spawn(&mut command, pool.scratch.join("litellm.log"))?, address).await
}

/// Writes `count` models, and shards that report them all as loaded at `address`.
pub async fn fill(pool: &Pool, count: usize, address: SocketAddr) {
    let names: Vec<_> = (0..count).map(|n| format!("m{n}")).collect();
    stream::iter(&names).for_each_concurrent(8, async |name| drop(pool.apply(name, &json!({})).await)).await;
    for (index, names) in (0..).zip(names.chunks(MODELS_PER_SHARD)) {
        let copies: Vec<_> = names.iter().map(|name| (name.as_str(), Id::of(name), "Loaded")).collect();
        pool.shard(index, report(&address.to_string(), &copies)).await;
    }
}

pub async fn gateway(pool: &Pool) -> Result<Proxy> {
    let Gateway { process, address, .. } = pool.launch(pinned(MODELSHARD), pool.plane.kubeconfig(), &[]);
    answering(process, address).await
}

/// The real agent, serving the model `m0` with `backend` for its Ollama and its store.
pub async fn agent(pool: &Pool, backend: SocketAddr) -> Result<Process> {
    let weights = json!({"digest": lab::digest(&WEIGHTS), "size": WEIGHTS.len()});
    let model = pool.apply("m0", &json!({})).await;
    let content = json!({"weights": weights, "shape": {}});
    let status = json!({"artifact": {"source": model.source(), "uri": "ollama://m0", "content": content}});
    let revision = pool.set_status("m0", status).await.revision();
    let spec = json!({"storageUri": "ollama://m0", "framework": "ollama", "memory": "128Mi"});
    let list =
        json!([{"modelName": "m0", "modelSpec": spec, "uid": "m0", "source": model.source(), "revision": revision}]);
    let shard = names::shard("default", 0);
    let (metadata, data) = (json!({"name": names::config_map(&shard)}), json!({names::MODELS_KEY: list.to_string()}));
    let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
    pool.plane.apply_in(&pool.namespace, &config_map.to_string()).await?;
    pool.shard(0, Value::Null).await;

    let mut command = pinned(MODELSHARD);
    command.args(["agent", "--pool=default", "--namespace", &pool.namespace, "--shard", &shard]);
    command.args(["--pod-name=pod", "--pod-uid=uid", "--pod-ip=127.0.0.1", "--capacity=1000000000"]);
    command.args(["--threads=1", "--parallel=1", "--drain-seconds=1"]);
    command.args([format!("--listen={}", free_address()), format!("--admin-listen={}", free_address())]);
    command.args([format!("--store-url=http://{backend}"), format!("--ollama-host={backend}")]);
    command.arg("--token-file").arg(pool.token_file()).arg("--ollama-models").arg(pool.scratch.join("models"));
    Process::spawn(command.env("KUBECONFIG", pool.plane.kubeconfig()), pool.scratch.join("agent.log"))
}
