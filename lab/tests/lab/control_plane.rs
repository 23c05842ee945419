use anyhow::Result;
use lab::{Access, ControlPlane, eventually};

#[tokio::test]
async fn a_service_account_has_only_its_own_rights() -> Result<()> {
    let plane = ControlPlane::shared_with_controllers().await?;
    let namespace = plane.namespace().await?;
    plane.kubectl(&["-n", &namespace, "create", "serviceaccount", "nobody"]).await?;
    let account = Access::new(plane.kubeconfig_for(&namespace, "nobody").await?)?;
    let refusal = account.kubectl(&["get", "secrets"]).await.unwrap_err().to_string();
    assert!(refusal.contains(&format!("system:serviceaccount:{namespace}:nobody")), "{refusal}");
    account.client().await?.apiserver_version().await?;
    Ok(())
}

#[tokio::test]
async fn writes_are_counted_by_namespace_and_resource() -> Result<()> {
    let plane = ControlPlane::shared().await?;
    let namespace = plane.namespace().await?;
    plane.apply_in(&namespace, "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}").await?;
    plane.kubectl(&["-n", &namespace, "delete", "configmap/a"]).await?;
    let expected = [("configmaps".to_owned(), 2)].into();
    eventually("both writes show", async || plane.write_counts(&namespace).is_ok_and(|seen| seen == expected)).await;
    Ok(())
}
