//! The three ways to install. The stand-in runs the controller's pods; `tests/e2e` upgrades under load.

use std::fs;

use anyhow::Result;
use lab::{ControlPlane, Scratch, StandIn, eventually, repo_path, tools};
use serde_json::Value;

use crate::shell::{MODELSHARD, Ran, command, offline, online, run};

const MODEL: &str = "{apiVersion: modelshard.dev/v1alpha1, kind: TrainedModel, metadata: {name: mine}, \
    spec: {pool: absent, model: {storageUri: 'pvc://models/mine.gguf'}}}";
const FROM_THE_FUTURE: [&str; 5] = ["label", "crd", "--all", "--overwrite", "app.kubernetes.io/version=99.0.0"];

async fn without_crds(plane: ControlPlane) -> Result<ControlPlane> {
    plane.kubectl(&["delete", "crd", "--all"]).await?;
    Ok(plane)
}

async fn helm(kubeconfig: &std::path::Path, line: &str) -> Result<Ran> {
    let (program, home) = (tools::conda("kubernetes-helm", "helm")?, Scratch::new("helm")?);
    Ok(run(command(program, kubeconfig, line).env("HOME", &*home), "").await)
}

#[tokio::test]
async fn install_upgrades_in_place_and_uninstall_removes_only_its_own() -> Result<()> {
    let plane = without_crds(ControlPlane::start_with_controllers().await?).await?;
    let cli = async |line| online(plane.kubeconfig(), line).await;
    cli("check").await.exits(3).says("is not installed").says("deployment/modelshard-controller Missing");
    cli("status").await.exits(1).says("modelshard is not installed");
    let podless = cli("install --image example.test/ms:1 --timeout 1s").await;
    podless
        .exits(3)
        .says("trainedmodels.modelshard.dev created")
        .says("no default StorageClass")
        .says("gave up waiting");
    cli("check").await.exits(3).says("deployment/modelshard-controller Unready");

    let _pods = StandIn::start(&plane, MODELSHARD).await?;
    let versions = async || plane.kubectl(&["get", "crd", "-o", "jsonpath={.items[*].metadata.resourceVersion}"]).await;
    let before = versions().await?;
    let again = cli("install --image example.test/ms:1").await.exits(0).says("is ready in modelshard-system");
    assert!(!again.out.contains("configured") && !again.out.contains("created"), "{}", again.out);
    assert_eq!(versions().await?, before);
    eventually("all is well", async || cli("check").await.code == Some(0)).await;
    assert_eq!(cli("check -o json").await.json()["installedVersion"], env!("CARGO_PKG_VERSION"));

    plane.kubectl(&FROM_THE_FUTURE).await?;
    cli("install --image example.test/ms:2").await.exits(1).says("the cluster has modelshard 99.0.0");
    let narrowed = cli("install --image example.test/ms:2 --allow-downgrade --namespaces default").await;
    narrowed.exits(0).says("clusterrolebinding/modelshard-controller deleted");
    cli("install --image example.test/ms:2").await.exits(0).says("deployment/modelshard-controller unchanged");
    plane.apply(MODEL).await?;
    eventually("the controller works with its narrower rights", async || {
        cli("status").await.out.contains("PoolNotFound")
    })
    .await;

    plane.kubectl(&["-n", "modelshard-system", "create", "configmap", "notes"]).await?;
    cli("uninstall").await.exits(1).says("the cluster has 1 model and 0 pools");
    cli("uninstall --keep-models").await.exits(0).says("stays, because it holds ConfigMap/notes");
    plane.kubectl(&["get", "tm/mine"]).await?;
    plane.kubectl(&["-n", "modelshard-system", "delete", "configmap", "notes"]).await?;
    cli("uninstall --delete-models").await.exits(0).says("namespace/modelshard-system deleted");
    let left = ["get", "crd,clusterroles,clusterrolebindings,rolebindings,deployments", "-A", "-o", "name"];
    eventually("nothing is left", async || plane.kubectl(&left).await.is_ok_and(|it| !it.contains("modelshard"))).await;
    Ok(())
}

#[tokio::test]
async fn what_was_there_before_is_neither_overwritten_nor_removed() -> Result<()> {
    let plane = ControlPlane::start().await?;
    let (cli, namespace) = (async |line: &str| online(plane.kubeconfig(), line).await, plane.namespace().await?);
    plane.apply_in(&namespace, &MODEL.replace("name: mine", "name: pirate")).await?;
    let installed = cli(&format!("install --image ms --catalog --no-wait -n {namespace}")).await.exits(0);
    installed.says("modelshard.dev unchanged").says("trainedmodel/smollm2 created").says("pirate exists already");
    cli("install --image ms -n default").await.exits(1).says("a cluster has one controller");
    cli("uninstall --delete-models").await.exits(0);
    plane.kubectl(&["get", "crd/trainedmodels.modelshard.dev"]).await?;
    assert_eq!(plane.kubectl(&["get", "ns", &namespace, "-o", "jsonpath={.status.phase}"]).await?, "Active");
    Ok(())
}

#[tokio::test]
async fn helm_upgrades_the_crds_and_keeps_them_and_the_models_on_uninstall() -> Result<()> {
    let plane = without_crds(ControlPlane::start().await?).await?;
    let helm = async |line: &str| helm(plane.kubeconfig(), &format!("{line} -n serving")).await;
    let upgrade = "upgrade --install ms config/chart --create-namespace --set image=ms:1";
    helm("install ms config/chart").await?.exits(1).says("set image to");
    helm(upgrade).await?.exits(0);
    eventually("the CRDs are served", async || plane.apply(MODEL).await).await;
    online(plane.kubeconfig(), "install --image ms").await.exits(1).says("use `helm upgrade`");
    online(plane.kubeconfig(), "uninstall --delete-models").await.exits(1).says("use `helm uninstall`");

    // As the field manager of a later release would.
    plane.kubectl(&[&FROM_THE_FUTURE[..], &["--field-manager=helm"]].concat()).await?;
    helm(upgrade).await?.exits(1).says("the cluster has modelshard 99.0.0");
    helm(&format!("{upgrade} --force-conflicts --set crds.allowDowngrade=true")).await?.exits(0);
    assert!(!plane.kubectl(&["get", "crd", "--show-labels"]).await?.contains("99.0.0"));

    helm("uninstall ms").await?.exits(0);
    assert_eq!(
        plane.kubectl(&["get", "tm,deployments", "-A", "-o", "name"]).await?,
        "trainedmodel.modelshard.dev/mine\n"
    );
    helm(upgrade).await?.exits(0);
    Ok(())
}

/// Without the marks of the tool that made them.
fn comparable(manifests: &str) -> Result<Vec<Value>> {
    // kustomize writes 1.0 as 1.
    let manifests = regex::Regex::new(r"(: \d+)\.0\n")?.replace_all(manifests, "$1\n");
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(&manifests)?;
    objects.retain(|object| object.is_object() && object["kind"] != "Namespace");
    for object in &mut objects {
        let unmarked = serde_json::json!({"annotations": null, "labels": {"app.kubernetes.io/managed-by": null}});
        json_patch::merge(&mut object["metadata"], &unmarked);
    }
    objects.sort_by_key(|object| format!("{}{}", object["kind"], object["metadata"]));
    Ok(objects)
}

#[tokio::test]
async fn the_binary_the_chart_and_a_kustomize_overlay_give_the_same_objects() -> Result<()> {
    let overlay = Scratch::new("overlay")?;
    let base = format!("{}{}", "../".repeat(overlay.components().count()), repo_path("config").display());
    let images = "images: [{name: modelshard, newName: example.test/ms, newTag: '1'}]";
    fs::write(overlay.join("kustomization.yaml"), format!("resources: ['{base}']\n{images}\n"))?;
    let nowhere = std::path::Path::new("/dev/null");
    let kustomize = run(command(tools::program("kubectl")?, nowhere, "kustomize").arg(&*overlay), "").await.exits(0);

    let binary = "install --dry-run --image example.test/ms:1";
    let chart = "template ms config/chart --set image=example.test/ms:1";
    let expected = comparable(&offline(binary, "").await.exits(0).out)?;
    assert_eq!(comparable(&kustomize.out)?, expected);
    assert_eq!(comparable(&helm(nowhere, &format!("{chart} -n modelshard-system")).await?.exits(0).out)?, expected);

    let narrowed = comparable(&offline(&format!("{binary} -n ops --namespaces a,b"), "").await.exits(0).out)?;
    assert_eq!(
        comparable(&helm(nowhere, &format!("{chart} -n ops --set namespaces={{a,b}}")).await?.exits(0).out)?,
        narrowed
    );
    Ok(())
}
