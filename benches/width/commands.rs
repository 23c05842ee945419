//! kubectl, every command, and the gateway's lists, on a pool of 100 models and then of 1,000.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use lab::{Process, gguf, http, tools};
use modelshard::api::{ModelPool, names};
use serde_json::json;
use tokio::process::Command;

use crate::{
    median, milliseconds, print_table,
    site::{POOL, Site},
};

const MODELS: [u32; 2] = [100, 1000];
/// The models are variants of this many.
const BASES: u32 = 10;
const MODELSHARD: &str = env!("CARGO_BIN_EXE_modelshard");
/// Run three times each.
const READING: [&str; 15] = [
    "kubectl get tm",
    "kubectl get tm -o json",
    "modelshard status",
    "modelshard explain m0",
    "modelshard check",
    "modelshard validate -f models.json",
    "modelshard plan -f models.json",
    "modelshard plan --remove m0",
    "modelshard tune",
    "modelshard tune --report report.html",
    "modelshard import -f theirs.json",
    "modelshard bench m0 --tokens 4 --concurrency 1",
    "modelshard complete -- -n NAMESPACE explain m1",
    "modelshard completions bash",
    "modelshard install --image a --dry-run",
];
/// Run once each, in this order. `NEW` is the URL of a file that the pool has not seen.
const CHANGING: [&str; 5] = [
    "modelshard deploy extra NEW",
    "modelshard deploy extra NEW --system Ahoy",
    "modelshard refresh extra",
    "modelshard undeploy extra",
    "modelshard drain default-0",
];

pub async fn measure(site: &Site) -> Result<()> {
    site.apply_pool(json!({"shard": {"memory": "2Gi"}})).await?;
    let mut columns = Vec::new();
    for count in MODELS {
        write_manifests(site, count)?;
        let mut cells = Vec::new();
        let mut note = |name: &str, time: f64| cells.push((name.into(), format!("{time:.0} ms")));
        let applied = milliseconds(run(site, "kubectl apply --validate=false -f models.json")).await?;
        note("`kubectl apply --validate=false`", applied);
        note("The same, until all are ready", applied + milliseconds(until_ready(site, count)).await?);
        for line in READING {
            note(&format!("`{line}`"), thrice(async || run(site, line).await).await?);
        }
        for path in ["/api/tags", "/api/ps", "/api/version", "/v1/models", "/v1/models/m0"] {
            let url = format!("{}{path}", site.gateway().await?);
            note(&format!("`GET {path}`"), thrice(async || Ok(http().get(&url).send().await?.bytes().await?)).await?);
        }
        note("An answer through `modelshard proxy`", through_proxy(site).await?);
        let (new, home) = (site.publish(count.into())?, site.until_ready("m0").await.status.unwrap_or_default().shards);
        for line in CHANGING {
            let typed = line.replace("NEW", &new).replace("default-0", &home[0]);
            note(&format!("`{line}`"), milliseconds(run(site, &typed)).await?);
        }
        note("`kubectl delete`", milliseconds(run(site, "kubectl delete tm --all --wait=false")).await?);
        until_ready(site, 0).await?;
        columns.push(cells);
    }
    print_table(&format!("Commands on {MODELS:?} models"), &columns);
    Ok(())
}

fn write_manifests(site: &Site, count: u32) -> Result<()> {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for index in 0..count {
        let (metadata, uri) = (json!({"name": format!("m{index}")}), site.publish((index % BASES).into())?);
        let spec = json!({"model": {"storageUri": uri, "memory": "100Mi"}, "system": format!("You are {index}.")});
        ours.push(
            json!({"apiVersion": names::API_VERSION, "kind": "TrainedModel", "metadata": metadata, "spec": spec}),
        );
        let spec = json!({"image": format!("bot:{index}")});
        theirs.push(json!({"apiVersion": "ollama.ayaka.io/v1", "kind": "Model", "metadata": metadata, "spec": spec}));
    }
    for (file, items) in [("models.json", ours), ("theirs.json", theirs)] {
        fs::write(site.folder.join(file), json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string())?;
    }
    Ok(())
}

fn command(site: &Site, line: &str) -> Result<Command> {
    let line = line.replace("NAMESPACE", &site.namespace);
    let mut words = line.split(' ');
    let mut command =
        Command::new(if words.next() == Some("kubectl") { tools::program("kubectl")? } else { MODELSHARD.into() });
    command.args(["-n", &site.namespace]).args(words).current_dir(&site.folder);
    command.env("KUBECONFIG", site.cluster.kubeconfig()).env("HOME", &*site.folder);
    Ok(command)
}

async fn run(site: &Site, line: &str) -> Result<()> {
    let output = command(site, line)?.output().await?;
    // `check` also looks at pools that earlier parts left behind.
    let is_answer = output.status.success() || (line.ends_with("check") && output.status.code() == Some(3));
    ensure!(is_answer, "{line}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

async fn thrice<T>(work: impl AsyncFn() -> Result<T>) -> Result<f64> {
    Ok(median(vec![milliseconds(work()).await?, milliseconds(work()).await?, milliseconds(work()).await?]))
}

async fn until_ready(site: &Site, count: u32) -> Result<()> {
    lab::within(Duration::from_mins(5), "the pool is ready", async || {
        let status = site.api::<ModelPool>().get(POOL).await?.status.unwrap_or_default();
        ensure!(status.ready_models == count && status.ready_shards == status.shards, "{status:?}");
        Ok(())
    })
    .await
}

async fn through_proxy(site: &Site) -> Result<f64> {
    let port = lab::free_port();
    let mut proxy = command(site, &format!("modelshard proxy --port {port}"))?.into_std();
    let proxy = Process::spawn(&mut proxy, site.folder.join("proxy.log"))?;
    let ask = async || gguf::signature(&format!("http://127.0.0.1:{port}"), "m0").await;
    proxy.wait_until("the proxy answers", ask).await?;
    thrice(ask).await
}
