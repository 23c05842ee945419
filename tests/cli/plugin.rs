use std::{io, path::Path};

use anyhow::{Context, Result, ensure};
use lab::{ControlPlane, eventually, tools};

use crate::shell::{MODELSHARD, command, offline, online, run};

#[tokio::test]
async fn kubectl_runs_the_plugin_and_completes_its_commands_flags_and_models() -> Result<()> {
    let plane = ControlPlane::shared().await?;
    let (namespace, program) = (plane.namespace().await?, tools::program("kubectl")?);
    let folder = Path::new(env!("CARGO_BIN_EXE_kubectl-modelshard")).parent().context("it lies in a folder")?;
    let kubectl = async |line: &str| run(command(&program, plane.kubeconfig(), line).env("PATH", folder), "").await;

    kubectl(&format!("modelshard -n {namespace} deploy bot qwen2.5 --create-pool --no-wait")).await.exits(0);
    let status = async || kubectl(&format!("modelshard status -n {namespace}")).await;
    eventually("the API server's cache has the model", async || status().await.out.contains("bot")).await;
    status().await.exits(0).says("0 of 1 model ready").says("bot Pending");
    kubectl("modelshard explain").await.exits(2).says("Usage: kubectl modelshard explain");
    for (typed, offered) in [
        ("un", "uninstall\nundeploy\n"),
        ("status --br", "--brief\n"),
        ("status -o y", "yaml\n"),
        (&format!("explain -n {namespace} b"), "bot\n"),
        (&format!("deploy -n {namespace} --pool d"), "default\n"),
    ] {
        // Completion gives up on an API server that is slow.
        eventually(typed, async || {
            let out = kubectl(&format!("__complete modelshard {typed}")).await.out;
            ensure!(out == format!("{offered}:4\n"), "{out}");
            Ok(())
        })
        .await;
    }
    Ok(())
}

#[tokio::test]
async fn the_cluster_is_chosen_as_kubectl_chooses_it() -> Result<()> {
    let plane = ControlPlane::shared().await?;
    let namespace = plane.namespace().await?;
    plane.kubectl(&["-n", &namespace, "create", "serviceaccount", "visitor"]).await?;
    let visitor = plane.kubeconfig_for(&namespace, "visitor").await?;
    let ran = online(plane.kubeconfig(), &format!("status --kubeconfig {} --context account", visitor.display())).await;
    ran.exits(1).says("is forbidden").says(&format!("in the namespace \"{namespace}\""));
    online(plane.kubeconfig(), "status --context absent").await.exits(1).says("absent");
    Ok(())
}

#[tokio::test]
async fn each_shell_gets_a_script() {
    for shell in ["bash", "zsh", "fish"] {
        offline(&format!("completions {shell}"), "").await.exits(0).says("allow-downgrade");
    }
}

#[tokio::test]
async fn a_closed_pipe_is_no_error() -> Result<()> {
    let (reader, writer) = io::pipe()?;
    drop(reader);
    let ran = run(command(MODELSHARD, Path::new("/dev/null"), "install --image ms --dry-run").stdout(writer), "").await;
    assert_eq!(ran.exits(0).err, "");
    Ok(())
}
