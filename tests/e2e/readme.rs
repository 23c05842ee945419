//! The README's road to a user's own cluster, typed into a shell as it stands there, and then an upgrade by kustomize.
//! `MODELSHARD_PROGRAMS` names a folder of other binaries to start with; the upgrade is always to this build.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use lab::{Cluster, Process, Scratch, gguf, repo_path, tools};
use serde_json::json;

use crate::traffic::{self, Call};

const IMAGE: &str = "registry.example/modelshard:0.2.0";
/// `tests/demo` runs `make demo`, `make installed` runs `cargo install`, and the lab makes its image without Docker.
const RUN_ELSEWHERE: [&str; 4] = ["make demo", "make test", "cargo install", "docker build"];

#[tokio::test]
async fn the_readmes_commands_serve_a_model_and_kustomize_upgrades_it_with_no_failed_request() -> Result<()> {
    let built = Path::new(env!("CARGO_BIN_EXE_modelshard"));
    let programs = env::var_os("MODELSHARD_PROGRAMS").map_or_else(|| built.with_file_name(""), PathBuf::from);
    let (hub, kubectl) = (lab::hub::mirror()?, tools::program("kubectl")?);
    let Some(cluster) = Cluster::start(&[&programs.join("modelshard"), built]).await? else { return Ok(()) };
    let (_inside, home) = (cluster.enter()?, Scratch::new("readme")?);
    // The lab has installed this build's CRDs, and the programs may be older.
    let bundle = Command::new(programs.join("modelshard")).args(["install", "--image=none", "--dry-run"]).output()?;
    for crd in
        str::from_utf8(&bundle.stdout)?.split("\n---\n").filter(|it| it.contains("\nkind: CustomResourceDefinition"))
    {
        cluster.kubectl_with_input(&["replace", "-f", "-"], crd).await?;
    }
    // The cluster has no way out, so the pool is there beforehand, with mirrors.
    let (hub, registry) = (cluster.serve(hub)?, cluster.serve(&home)?);
    publish(&home.join("v2/library/qwen2.5"), "0.5b")?;
    let mut pool: serde_json::Value =
        serde_saphyr::from_str(&fs::read_to_string(repo_path("config/samples/pool.yaml"))?)?;
    pool["spec"]["sources"] = json!([{"prefix": "hf://", "endpoint": hub.base_url()}, {"prefix": "ollama://", "endpoint": registry.base_url()}]);
    cluster.apply(&pool.to_string()).await?;

    let path = env::join_paths([programs, kubectl.with_file_name(""), "/usr/bin".into()])?;
    let start = |line: &str, log: usize| {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &line.replace(IMAGE, cluster.image())]).current_dir(&home).env_clear().env("PATH", &path);
        shell.env("HOME", &*home).env("KUBECONFIG", cluster.kubeconfig()).env("OLLAMA_NO_CLOUD", "1");
        Process::spawn(&mut shell, home.join(format!("{log}.log")))
    };
    let (mut typed, readme) = (Vec::new(), fs::read_to_string(repo_path("README.md"))?);
    let blocks = readme.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    for line in blocks.flat_map(str::lines).filter(|line| !RUN_ELSEWHERE.iter().any(|it| line.starts_with(it))) {
        let command = start(line, typed.len())?;
        if line.contains(" proxy") {
            command.until_logged("127.0.0.1:").await?;
        } else {
            let status = lab::within(Duration::from_mins(8), line, async || command.exit_status()).await;
            ensure!(status.is_ok_and(|status| status.success()), "{line}\n{}", command.log());
        }
        println!("$ {line}\n{}", command.log());
        typed.push(command);
    }
    let answer = typed.last().context("the README has no commands")?.log();
    assert!(!answer.contains("Error") && answer.contains(char::is_alphabetic), "{answer}");

    let stored = ["get", "tm", "-o=jsonpath={.items[*].status['artifact', 'revision', 'shards']}"];
    let before = (cluster.kubectl(&stored).await?, hub.requests(), registry.requests());
    upgrade_by_kustomize(&cluster, &home).await?;
    assert!(before.0.contains("sha256:"), "{}", before.0);
    assert_eq!((cluster.kubectl(&stored).await?, hub.requests(), registry.requests()), before);
    Ok(())
}

/// A synthetic model, laid out as a registry serves it. Random weights never end an answer by themselves.
fn publish(repository: &Path, tag: &str) -> Result<()> {
    ["blobs", "manifests"].iter().try_for_each(|folder| fs::create_dir_all(repository.join(folder)))?;
    let layer = |kind: &str, bytes: &[u8]| {
        let digest = lab::digest(bytes);
        fs::write(repository.join("blobs").join(&digest), bytes)?;
        anyhow::Ok(
            json!({"mediaType": format!("application/vnd.ollama.image.{kind}"), "digest": digest, "size": bytes.len()}),
        )
    };
    let layers = [layer("model", &gguf::Model::llama().bytes())?, layer("params", br#"{"num_predict": 16}"#)?];
    Ok(fs::write(repository.join("manifests").join(tag), json!({"schemaVersion": 2, "layers": layers}).to_string())?)
}

async fn upgrade_by_kustomize(cluster: &Cluster, overlay: &Path) -> Result<()> {
    let base = format!("{}{}", "../".repeat(overlay.components().count()), repo_path("config").display());
    let (name, tag) = Cluster::NEXT_IMAGE.split_once(':').context("the image has no tag")?;
    let kustomization =
        json!({"resources": [base], "images": [{"name": "modelshard", "newName": name, "newTag": tag}]});
    fs::write(overlay.join("kustomization.yaml"), kustomization.to_string())?;

    let service = cluster.service_url("default", "default-gateway", 11434).await?;
    let right = gguf::signature(&service, "support-bot").await?;
    let calls = [Call::Ask("support-bot".into(), vec![right.clone()])];
    let tally = traffic::under(&service, &calls, async || {
        cluster.kubectl(&["apply", "-k", &overlay.to_string_lossy()]).await?;
        let images = async || cluster.kubectl(&["get", "pods", "-A", "-o=jsonpath={..spec.containers[*].image}"]).await;
        let rolled = async || images().await.is_ok_and(|images| !images.contains(cluster.image()));
        lab::within(Duration::from_mins(5), "every old pod is gone", rolled).await?;
        cluster.kubectl(&["wait", "--for=condition=Ready", "--timeout=2m", "tm", "--all"]).await?;
        cluster.kubectl(&["create", "rolebinding", "team", "--clusterrole=edit", "--user=team"]).await?;
        let as_team = ["--as=team", "delete", "tm", "pirate", "--dry-run=server"];
        lab::eventually("the edit role covers models", async || cluster.kubectl(&as_team).await).await;
        cluster.kubectl(&["delete", "-k", &repo_path("config/controller").to_string_lossy()]).await.map(drop)
    });
    let tally = tally.await?;
    assert!(tally.answered > 0 && tally.failures.is_empty(), "{tally:#?}");
    assert_eq!(gguf::signature(&service, "support-bot").await?, right);
    Ok(())
}
