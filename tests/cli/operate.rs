//! A day with the commands, against the real controller, store, agents and Ollama, which the stand-in runs.

use anyhow::Result;
use lab::{ControlPlane, FileServer, Scratch, StandIn, eventually, gguf};
use serde_json::json;

use crate::shell::{MODELSHARD, offline, online};

#[tokio::test]
async fn models_are_deployed_explained_refreshed_drained_and_undeployed() -> Result<()> {
    let (plane, folder) = (ControlPlane::start_with_controllers().await?, Scratch::new("operate")?);
    let (pods, files) = (StandIn::start(&plane, MODELSHARD).await?, FileServer::start(&folder)?);
    let cli = async |line: &str| online(plane.kubeconfig(), &line.replace("URL", &files.base_url())).await;
    let gateway = pods.service_url("default", "default-gateway", 11434)?;
    gguf::Model::llama().write(folder.join("a.gguf"))?;
    cli("install --image modelshard --no-wait").await.exits(0);
    cli("deploy a URL/a.gguf").await.exits(1).says("add --create-pool");
    let spec = json!({"shard": {"memory": "1Gi"}, "maxShards": 1, "sources": [{"prefix": files.base_url()}]});
    let pool = json!({"apiVersion": "modelshard.dev/v1alpha1", "kind": "ModelPool", "metadata": {"name": "default"}, "spec": spec});
    plane.apply(&pool.to_string()).await?;

    cli("deploy a URL/a.gguf --memory 500Mi --timeout 3m").await.exits(0).says("a is ready at http://");
    let first = gguf::signature(&gateway, "a").await?;
    cli("deploy a URL/a.gguf").await.exits(0).says("trainedmodel/a unchanged");
    cli("deploy twin URL/a.gguf --system Ahoy").await.exits(0);
    cli("explain trainedmodel.modelshard.dev/twin")
        .await
        .exits(0)
        .says("shares a runner there with a")
        .says("+ KV cache");
    cli("status").await.exits(0).says("500.0 MiB booked of 896.0 MiB 2 models").says("a 500.0 MiB");

    gguf::Model::llama().seed(1).write(folder.join("b.gguf"))?;
    cli("deploy b URL/b.gguf --memory 500Mi").await.exits(3).says("PoolFull");
    let full = cli("explain b").await.says("default-0 has 396.0 MiB free, which is 104.0 MiB too little");
    full.says("Raise the pool's maxShards to 2");
    cli("deploy b URL/b.gguf --memory 1Gi").await.exits(3).says("TooLarge");
    cli("explain b").await.says("shard.memory from 1Gi to at least 1152Mi");
    assert_eq!(cli("status -A -o json").await.json()["pools"][0]["unready"][0]["reason"], "TooLarge");
    cli("deploy late URL/late.gguf --replicas 0").await.exits(3).says("NotFound");
    gguf::Model::llama().write(folder.join("late.gguf"))?;
    cli("refresh late").await.exits(0);
    cli("undeploy b lat").await.exits(1).says("no TrainedModel named \"lat\"");
    let manifest = folder.join("twin.yaml");
    std::fs::write(&manifest, cli("deploy twin URL/a.gguf --dry-run=client").await.exits(0).out)?;
    cli(&format!("undeploy tm/b late -f {}", manifest.display()))
        .await
        .exits(0)
        .says("/b deleted")
        .says("/twin deleted");

    gguf::Model::llama().seed(2).write(folder.join("a.gguf"))?;
    cli("refresh a --timeout 3m").await.exits(0);
    eventually("the new weights answer", async || gguf::signature(&gateway, "a").await.is_ok_and(|it| it != first))
        .await;
    plane.kubectl(&["patch", "mp/default", "--type=merge", "-p", r#"{"spec": {"maxShards": 3}}"#]).await?;
    let shards = async || cli("status -o json").await.json()["pools"][0]["shards"].take();
    let home = eventually("one shard is left", async || {
        let shards = shards().await;
        shards[0]["name"].as_str().filter(|_| shards[1].is_null()).map(String::from)
    })
    .await;
    plane.kubectl(&["annotate", "tm/a", "modelshard.dev/do-not-move=true"]).await?;
    cli(&format!("drain ms/{home}")).await.exits(3).says("keeps a until");
    cli(&format!("drain {home} --undo")).await.exits(0);
    plane.kubectl(&["annotate", "tm/a", "modelshard.dev/do-not-move-"]).await?;
    cli(&format!("drain {home} --timeout 3m")).await.exits(0).says("is drained and removed");
    assert_ne!(shards().await[0]["name"], home);
    gguf::signature(&gateway, "a").await?;

    assert!(!plane.kubectl(&["get", "modelshard", "-o", "name"]).await?.contains("trainedmodel"));
    assert!(plane.kubectl(&["get", "modelshard-all", "-o", "name"]).await?.contains("trainedmodel"));
    cli("uninstall --delete-models -n default").await.exits(2).says("every namespace");
    cli("uninstall --delete-models").await.exits(0);
    assert_eq!(plane.kubectl(&["get", "deployments", "-A", "-o", "name"]).await?, "");
    plane.kubectl(&["get", "pvc/default-store"]).await?;
    Ok(())
}

#[tokio::test]
async fn deploy_takes_what_people_paste_and_refuses_what_is_ambiguous() {
    for (pasted, uri) in [
        ("qwen2.5:0.5b", "ollama://qwen2.5:0.5b"),
        ("hf.co/org/repo:Q4_K_M", "hf://org/repo:Q4_K_M"),
        ("huggingface.co/org/repo", "https://huggingface.co/org/repo"),
    ] {
        let ran = offline(&format!("deploy bot {pasted} --dry-run -o json"), "").await.exits(0);
        assert_eq!(ran.json()["items"][0]["spec"], json!({"model": {"storageUri": uri}}));
    }
    offline("deploy bot org/repo", "").await.exits(2).says("write hf://org/repo or ollama://org/repo");
    offline("deploy Bot:1 qwen2.5", "").await.exits(2).says("metadata.name");
    offline("deploy bot qwen2.5 --memory 1GB", "").await.exits(2).says("write it like 900Mi");
    offline("deploy bot qwen2.5", "").await.exits(1).says("no cluster to talk to");
}
