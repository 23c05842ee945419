//! The objects that run a pool.

use anyhow::{Result, ensure};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{PersistentVolumeClaim, Pod, Secret, Service},
    networking::v1::Ingress,
    rbac::v1::Role,
};
use kube::{
    ResourceExt,
    api::{DeleteParams, ListParams},
};
use lab::{Signal, eventually};
use modelshard::api::{
    CopyState, ModelPool,
    condition::{GATEWAY_READY, NAME_CONFLICT, READY, ROUTE_READY, SHARDS_READY},
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, time::timeout};

use crate::fixture::{Fixture, POOL};

fn pod(deployment: &Deployment) -> Value {
    json!(deployment)["spec"]["template"]["spec"].take()
}

#[tokio::test]
async fn nothing_is_written_at_rest_and_a_restart_changes_nothing() -> Result<()> {
    let sources = json!([{"prefix": "pvc://models/"}, {"prefix": "s3://b/", "secretRef": {"name": "s3"}}]);
    let gateway = json!({"allowAnonymous": true, "ingress": {"host": "llm.example"}});
    let (fixture, controller) = Fixture::with_pool(json!({"sources": sources, "gateway": gateway})).await?;
    fixture.apply_model("a", "1.2e8", json!({"parameters": {"temperature": 1}})).await?;
    fixture.resolve("a", 10).await?;
    fixture.serve("a").await?;
    let before = fixture.until_at_rest().await;
    let token = fixture.api::<Secret>().get("default-token").await?;

    controller.signal(Signal::TERM);
    assert!(controller.wait().await?.success());
    let next = fixture.start_controller(&[])?;
    next.until_logged("synced").await?;
    fixture.until_at_rest().await;
    let after: Vec<_> =
        fixture.writes()?.split_off(before).into_iter().map(|write| (write.resource, write.code)).collect();
    assert_eq!(after, [("secrets".to_owned(), 409)]);
    assert_eq!(fixture.api::<Secret>().get("default-token").await?, token);
    Ok(())
}

#[tokio::test]
async fn a_token_that_was_deleted_comes_back_when_a_pod_restarts_for_want_of_it() -> Result<()> {
    let (fixture, _controller) = Fixture::with_pool(json!({"minShards": 1})).await?;
    fixture.until::<Deployment>("default-0", "exists", |_| true).await;
    fixture.until_at_rest().await;
    fixture.report("default-0", &[], CopyState::Loaded, 0).await?;
    fixture.api::<Secret>().delete("default-token", &DeleteParams::default()).await?;

    let agent = json!({"name": "agent", "image": "none", "imageID": "", "ready": false, "restartCount": 1});
    fixture.patch_status::<Pod>("default-0", json!({"containerStatuses": [agent]})).await?;
    eventually("there is a token", async || fixture.api::<Secret>().get("default-token").await).await;
    Ok(())
}

#[tokio::test]
async fn drift_is_repaired_and_logged_and_a_restart_by_kubectl_is_left_alone() -> Result<()> {
    let (fixture, controller) = Fixture::with_pool(json!({"minShards": 1})).await?;
    let original = fixture.until::<Deployment>("default-0", "exists", |_| true).await;
    fixture.kubectl(&["rollout", "restart", "deploy/default-0"]).await?;
    fixture.kubectl(&["set", "image", "deploy/default-0", "agent=other"]).await?;
    let repaired = fixture.until::<Deployment>("default-0", "is repaired", |live| pod(live) == pod(&original)).await;
    assert!(json!(repaired).to_string().contains("restartedAt"));
    assert!(controller.log().contains(".spec.template.spec.containers[0].image"));

    fixture.kubectl(&["delete", "svc/default-gateway"]).await?;
    fixture.until::<Service>("default-gateway", "is back", |_| true).await;
    fixture.kubectl(&["label", "svc/default-store", "modelshard.dev/pool-"]).await?;
    fixture
        .until::<Service>("default-store", "is labelled", |it| it.labels().contains_key("modelshard.dev/pool"))
        .await;
    Ok(())
}

#[tokio::test]
async fn an_object_that_is_not_ours_is_never_adopted() -> Result<()> {
    let fixture = Fixture::new().await?;
    let theirs: Service = fixture.apply("default-gateway", json!({"ports": [{"port": 80}]})).await?;
    let _controller = fixture.start_controller(&[])?;
    fixture.apply_pool(json!({})).await?;
    assert!(fixture.until_pool(GATEWAY_READY, NAME_CONFLICT).await.message.contains("services/default-gateway"));
    assert_eq!(fixture.api::<Service>().get("default-gateway").await?, theirs);

    fixture.kubectl(&["delete", "svc/default-gateway"]).await?;
    fixture.until_pool(GATEWAY_READY, "Starting").await;
    Ok(())
}

#[tokio::test]
async fn a_webhook_that_hangs_on_deployments_holds_up_no_model_and_a_child_deleted_meanwhile_comes_back() -> Result<()>
{
    let fixture = Fixture::new().await?;
    let webhook = TcpListener::bind("127.0.0.1:0").await?;
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": fixture.namespace},
        "webhooks": [{
            "name": "silent.test.example",
            "clientConfig": {"url": format!("https://{}", webhook.local_addr()?)},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": fixture.namespace}},
            "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"], "operations": ["CREATE"]}],
            "failurePolicy": "Ignore",
            "timeoutSeconds": 30,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }],
    });
    fixture.plane.apply(&configuration.to_string()).await?;
    let probe = ["create", "deployment", "probe", "--image=none", "--dry-run=server"];
    eventually("the webhook is in force", async || {
        tokio::select! {
            _ = fixture.kubectl(&probe) => false,
            asked = webhook.accept() => asked.is_ok(),
        }
    })
    .await;

    let _controller = fixture.start_controller(&[])?;
    fixture.apply_pool(json!({})).await?;
    let hanging = timeout(lab::patience(), webhook.accept()).await??;
    fixture.api::<Service>().delete("default-gateway", &DeleteParams::default()).await?;
    fixture.apply_model("a", "1Mi", json!({})).await?;
    fixture.until_placed("default-0: a").await;
    assert!(fixture.api::<Deployment>().list(&ListParams::default()).await?.items.is_empty());

    drop((webhook, hanging));
    fixture.until::<Deployment>("default-0", "exists", |_| true).await;
    fixture.until::<Service>("default-gateway", "is back", |_| true).await;
    Ok(())
}

#[tokio::test]
async fn an_edit_rolls_a_few_shards_at_a_time_and_a_fix_reaches_the_stuck_ones() -> Result<()> {
    let (fixture, _controller) = Fixture::with_pool(json!({"minShards": 4})).await?;
    for index in 0..4 {
        fixture.set_pods(&format!("default-{index}"), 1, 1, 1).await?;
    }
    fixture.until_pool(SHARDS_READY, "Available").await;
    let until_images = async |expected: [&str; 4]| {
        eventually(&format!("the images are {expected:?}"), async || {
            let shards = ListParams::default().labels("app.kubernetes.io/component=shard");
            let deployments = fixture.api::<Deployment>().list(&shards).await?;
            let images: Vec<_> = deployments.iter().map(|it| pod(it)["initContainers"][0]["image"].clone()).collect();
            ensure!(images == expected, "{images:?}");
            Ok(())
        })
        .await;
    };
    let stock = "ollama/ollama:0.24.0";
    for image in ["bad", "good"] {
        fixture.apply_pool(json!({"minShards": 4, "ollama": {"image": image}})).await?;
        fixture.until_pool(SHARDS_READY, "RollingOut").await;
        until_images([image, image, stock, stock]).await;
    }
    fixture.set_pods("default-0", 1, 1, 1).await?;
    until_images(["good", "good", "good", stock]).await;
    Ok(())
}

#[tokio::test]
async fn exposure_shows_in_the_status_and_goes_when_it_is_no_longer_asked_for() -> Result<()> {
    let ingress = json!({"host": "llm.example", "tlsSecretName": "tls"});
    let gateway = json!({"ingress": ingress, "apiKeysSecretRef": {"name": "keys"}});
    let (fixture, _controller) = Fixture::with_pool(json!({"gateway": gateway})).await?;
    fixture.until_pool(ROUTE_READY, "RoutePending").await;
    let address = json!({"loadBalancer": {"ingress": [{"hostname": "lb.example"}]}});
    fixture.patch_status::<Ingress>("default-gateway", address).await?;
    for name in ["default-store", "default-gateway"] {
        fixture.set_pods(name, 1, 1, 1).await?;
    }
    fixture.until_pool(READY, "Available").await;
    assert_eq!(fixture.api::<ModelPool>().get(POOL).await?.status.unwrap_or_default().url, "https://llm.example");

    fixture.apply_pool(json!({})).await?;
    eventually("the Ingress is gone", async || {
        fixture.api::<Ingress>().get_opt("default-gateway").await.is_ok_and(|found| found.is_none())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn an_http_route_is_made_once_the_gateway_api_is_installed() -> Result<()> {
    let route = json!({"parentRefs": [{"name": "edge"}], "hostnames": ["llm.example"]});
    let (fixture, _controller) =
        Fixture::with_pool(json!({"gateway": {"httpRoute": route, "allowAnonymous": true}})).await?;
    assert!(fixture.until_pool(ROUTE_READY, "RoutePending").await.message.contains("Gateway API"));
    // A schemaless stand-in for the Gateway API's own definition.
    let crd = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
        metadata: {name: httproutes.gateway.networking.k8s.io, annotations: {api-approved.kubernetes.io: unapproved}},
        spec: {group: gateway.networking.k8s.io, scope: Namespaced, names: {kind: HTTPRoute, plural: httproutes},
          versions: [{name: v1, served: true, storage: true,
            schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}";
    fixture.plane.apply(&format!("---\n{crd}")).await?;
    let accepted =
        json!({"status": {"parents": [{"conditions": [{"type": "Accepted", "status": "True"}]}]}}).to_string();
    let accept = ["patch", "httproutes/default-gateway", "--type=merge", "-p", &accepted];
    eventually("the route exists", async || fixture.kubectl(&accept).await).await;
    fixture.until_pool(ROUTE_READY, "Available").await;
    Ok(())
}

#[tokio::test]
async fn agents_get_rights_to_their_own_shards_only_and_the_claim_has_no_owner() -> Result<()> {
    let (fixture, _controller) = Fixture::with_pool(json!({})).await?;
    let claim = fixture.until::<PersistentVolumeClaim>("default-store", "exists", |_| true).await;
    assert!(claim.owner_references().is_empty());
    let named = |role: Role| {
        let names = role.rules.into_iter().flatten().map(|rule| rule.resource_names.unwrap_or_default().join(","));
        names.filter(|names| *names != fixture.namespace).collect::<Vec<_>>()
    };
    assert_eq!(named(fixture.until("default-shard", "exists", |_| true).await), [""; 0]);

    fixture.apply_model("a", "1Mi", json!({})).await?;
    let shard = fixture.until::<Deployment>("default-0", "exists", |_| true).await;
    assert_eq!(named(fixture.api().get("default-shard").await?), ["modelconfig-default-0", "default-0", "default-0"]);
    let ollama_mounts = &pod(&shard)["initContainers"][0]["volumeMounts"];
    assert_eq!(*ollama_mounts, json!([{"name": "models", "mountPath": "/var/lib/modelshard"}]));
    Ok(())
}
