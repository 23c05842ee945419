//! The platform team's road, in a cluster of its own, since an upgrade rolls every pool.

use std::{
    cell::Cell,
    ffi::OsStr,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use lab::{Cluster, Process, Scratch, gguf, http, tools};

use crate::traffic::{self, Call};

const MODELSHARD: &str = env!("CARGO_BIN_EXE_modelshard");

/// Returns what the program printed, or an error with that.
async fn run(program: impl AsRef<OsStr>, line: &str, env: &[(&str, &OsStr)]) -> Result<String> {
    let mut command = tokio::process::Command::new(program);
    let output = command
        .args(line.split(' '))
        .envs(env.iter().copied())
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output()
        .await?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(output.status.success(), "{line}: {text}");
    Ok(text)
}

#[tokio::test]
async fn an_upgrade_fails_no_request_and_the_ollama_cli_works_through_the_proxy() -> Result<()> {
    let (helm, ollama) = (tools::conda("kubernetes-helm", "helm")?, tools::program("ollama")?);
    let Some(cluster) = Cluster::start(&[Path::new(MODELSHARD)]).await? else { return Ok(()) };
    let (_inside, folder) = (cluster.enter()?, Scratch::new("tools")?);
    let (files, port) = (cluster.serve(&folder)?, lab::free_port());
    let (address, kubectl) = (format!("127.0.0.1:{port}"), tools::program("kubectl")?);
    let env = [
        ("KUBECONFIG", cluster.kubeconfig().as_os_str()),
        ("HOME", folder.as_os_str()),
        ("OLLAMA_HOST", address.as_ref()),
        ("OLLAMA_NO_CLOUD", "1".as_ref()),
    ];
    let kubectl = async |line: &str| run(&kubectl, line, &env).await;
    let release = "upgrade --install ms config/chart -n ops --create-namespace --set crds.install=false --wait --set";

    run(&helm, &format!("{release} image={}", cluster.image()), &env).await?;
    kubectl("create secret generic keys --from-literal=team=sesame").await?;
    let spec = "{shard: {memory: 1Gi, cpu: 10m}, gateway: {apiKeysSecretRef: {name: keys}}}";
    let pool =
        format!("{{apiVersion: modelshard.dev/v1alpha1, kind: ModelPool, metadata: {{name: default}}, spec: {spec}}}");
    cluster.apply(&pool).await?;
    // Random weights never end an answer by themselves.
    let modelfile = folder.join("bot.Modelfile");
    std::fs::write(&modelfile, "FROM ./bot.gguf\nPARAMETER num_predict 8\n")?;
    gguf::Model::llama().write(folder.join("bot.gguf"))?;
    let imported =
        run(MODELSHARD, &format!("import -f {} --from {}", modelfile.display(), files.url("bot.gguf")), &env).await?;
    cluster.apply(&imported.replace("1 model converted, 0 refused\n", "")).await?;
    run(MODELSHARD, &format!("deploy bot {} --timeout 4m", files.url("bot.gguf")), &env).await?;

    let mut command = Command::new(MODELSHARD);
    command.args(["proxy", "--port", &port.to_string()]).envs(env).env("MODELSHARD_API_KEY", "sesame");
    let proxy = Process::spawn(&mut command, folder.join("proxy.log"))?;
    let url = format!("http://{address}");
    let expected = proxy.wait_until("the model answers", async || gguf::signature(&url, "bot").await).await?;
    assert!(run(&ollama, "list", &env).await?.contains("bot"));
    assert!(run(&ollama, "show bot", &env).await?.contains("llama"));
    assert!(run(&ollama, "run bot hello --verbose", &env).await?.contains("eval count"));
    let from_a_site = http().get(format!("{url}/api/tags")).header("origin", "https://site.example").send().await?;
    assert_eq!(from_a_site.status(), 403);

    cluster.apply(&pool.replace("name: default", "name: open").replace("apiKeysSecretRef: {name: keys}", "")).await?;
    run(MODELSHARD, &format!("deploy twin {} --pool open --timeout 4m", files.url("bot.gguf")), &env).await?;
    let open = cluster.service_url("default", "open-gateway", 11434).await?;
    let twin = lab::eventually("the Service leads to the gateway", async || gguf::signature(&open, "twin").await).await;

    // The same image under another name rolls every pod, as a new one would.
    let by_id = kubectl("get pods -n ops -o jsonpath={.items[0].status.containerStatuses[0].imageID}").await?;
    let is_done = Cell::new(false);
    let upgrade = async || {
        run(&helm, &format!("{release} image={by_id}"), &env).await?;
        let rolled = async || kubectl("get pods -o jsonpath={..spec.containers[*].image}").await;
        let rolled = async || rolled().await.is_ok_and(|images| !images.contains(cluster.image()));
        lab::within(std::time::Duration::from_mins(5), "every old pod is gone", rolled).await
    };
    let changes = async {
        // The proxy waits for a gateway, so a pool without keys shows what clients of the Service see.
        let tally = traffic::under(&open, &[Call::Ask("twin".into(), vec![twin.clone()])], upgrade).await?;
        ensure!(tally.answered > 0 && tally.failures.is_empty(), "{tally:#?}");
        kubectl("delete pod -l app.kubernetes.io/component=gateway --now").await?;
        kubectl("rollout status deployment/default-gateway --timeout=2m").await?;
        is_done.set(true);
        Ok(())
    };
    let requests = async {
        let mut count = 0;
        while !is_done.get() {
            count += 1;
            assert_eq!(gguf::signature(&url, "bot").await.with_context(|| format!("request {count}"))?, expected);
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        anyhow::Ok(count)
    };
    println!("{} requests were answered", tokio::try_join!(changes, requests)?.1);

    run(&helm, "uninstall ms -n ops --wait", &env).await?;
    assert_eq!(gguf::signature(&url, "bot").await?, expected);
    Ok(())
}
