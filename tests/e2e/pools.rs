//! Pools come, change and go.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{Container, Pod};
use lab::{Cluster, eventually};
use modelshard::api::{MIB, Quantity};
use serde_json::json;

use crate::site::{Site, scenario};

const SHARD: &str = "deployment/default-0";

/// The shard's pod, once it has only one.
async fn shard_pod(site: &Site) -> Result<Pod> {
    let mut pods = site.pods("shard").await?;
    ensure!(pods.len() == 1, "the shard has {} pods", pods.len());
    Ok(pods.remove(0))
}

fn containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten().chain(&spec.containers))
}

fn memory_limit(container: &Container) -> Option<u64> {
    let limit = container.resources.as_ref()?.limits.as_ref()?.get("memory")?;
    Some(serde_json::from_value::<Quantity>(json!(limit)).ok()?.value())
}

#[tokio::test]
async fn models_wait_for_their_pool_and_outlive_it() -> Result<()> {
    scenario(async |site| {
        let waits = async || site.until_ready_is("early", "waiting", |ready| ready.reason == "PoolNotFound").await;
        site.apply_model("early", &site.publish(1)?).await?;
        waits().await;
        site.apply_pool(json!({})).await?;
        site.assert_serves("early", 1).await?;

        site.kubectl(&["delete", "mp/default", "--timeout=2m"]).await?;
        waits().await;
        eventually("only the store's claim is left", async || {
            let left = site.kubectl(&["get", "ms,pods,services,pvc", "-o", "name"]).await?;
            ensure!(left == "persistentvolumeclaim/default-store\n", left);
            Ok(())
        })
        .await;

        site.apply_pool(json!({})).await?;
        site.until_ready("early").await;
        let namespace = format!("namespace/{}", site.namespace);
        site.kubectl(&["delete", &namespace, "--wait=false"]).await?;
        let gone = async || site.kubectl(&["get", "pods", "-o", "name"]).await.is_ok_and(|pods| pods.is_empty());
        eventually("the pods go, without waiting five minutes for a replacement", gone).await;
        // Kubernetes looks at the namespace again after half of its pods' grace period, or when it changes.
        let _ = site.kubectl(&["annotate", &namespace, "look=again"]).await;
        let gone =
            async || site.kubectl(&["get", &namespace, "--ignore-not-found"]).await.is_ok_and(|left| left.is_empty());
        eventually("the namespace is gone", gone).await;
        Ok(())
    })
    .await
}

#[tokio::test]
async fn edits_of_a_pool_reach_its_pods_and_then_all_is_still() -> Result<()> {
    scenario(async |site| {
        site.apply_pool(json!({})).await?;
        site.apply_model("bot", &site.publish(1)?).await?;
        site.until_ready("bot").await;

        // The default image under its full name, since no other can be pulled.
        let ollama = json!({"image": Cluster::OLLAMA_IMAGE, "env": [{"name": "GREETING", "value": "hello"}]});
        let template =
            json!({"spec": {"containers": [{"name": "ollama", "env": [{"name": "TEAM", "value": "search"}]}]}});
        site.apply_pool(json!({"ollama": ollama, "shard": {"memory": "1536Mi", "podTemplate": template}})).await?;
        let edited = eventually("one pod runs with the new settings", async || {
            let pod = shard_pod(site).await?;
            ensure!(containers(&pod).any(|container| container.image.as_deref() == Some(Cluster::OLLAMA_IMAGE)));
            ensure!(containers(&pod).filter_map(memory_limit).sum::<u64>() == 1536 * MIB);
            let seen = site.kubectl(&["exec", SHARD, "-c", "ollama", "--", "sh", "-c", "echo $GREETING $TEAM"]).await?;
            ensure!(seen == "hello search\n", seen);
            Ok(pod)
        })
        .await;

        site.kubectl(&["rollout", "restart", SHARD]).await?;
        site.kubectl(&["rollout", "status", SHARD, "--timeout=2m"]).await?;
        let restarted = eventually("the old pod is gone", async || shard_pod(site).await).await;
        assert_ne!(restarted.metadata.uid, edited.metadata.uid);

        let generations = ["get", "mp,ms,tm,deployments", "-o", "jsonpath={.items[*].metadata.generation}"];
        let before = site.kubectl(&generations).await?;
        site.assert_serves("bot", 1).await?;
        // That nothing happens cannot be waited for. A controller that fights a change does so at once.
        tokio::time::sleep(Duration::from_secs(3)).await;
        assert_eq!(site.kubectl(&generations).await?, before);
        assert_eq!(shard_pod(site).await?.metadata.uid, restarted.metadata.uid);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn every_pod_works_under_an_arbitrary_uid() -> Result<()> {
    const UID: i64 = 1_000_680_000;
    scenario(async |site| {
        let role = json!({"podTemplate": {"spec": {"securityContext": {"runAsUser": UID, "runAsGroup": 0}}}});
        site.apply_pool(json!({"shard": role, "store": role, "gateway": role})).await?;
        site.apply_model("bot", &site.publish(1)?).await?;
        site.assert_serves("bot", 1).await?;
        for component in ["shard", "store", "gateway"] {
            let pod = site.pods(component).await?.remove(0);
            let of_pod = pod.spec.as_ref().unwrap().security_context.as_ref().unwrap().run_as_user;
            for container in containers(&pod) {
                let own = container.security_context.as_ref().and_then(|context| context.run_as_user);
                assert_eq!(own.or(of_pod), Some(UID), "{} of the {component}", container.name);
            }
        }
        Ok(())
    })
    .await
}
