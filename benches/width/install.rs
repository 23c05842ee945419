//! Installing and uninstalling, beside kustomize and kubectl doing the same.

use anyhow::{Result, ensure};
use tokio::process::Command;

use crate::{milliseconds, site::Site};

pub async fn measure(site: &Site) -> Result<()> {
    let cluster = site.cluster;
    let modelshard = async |args: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_modelshard"));
        let output = command.args(args).env("KUBECONFIG", cluster.kubeconfig()).output().await?;
        ensure!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    };
    let install = ["install", "--image", cluster.image()];
    // Takes over what the lab has installed, so that there is something to uninstall.
    modelshard(&install).await?;
    let current = milliseconds(modelshard(&install)).await?;
    let removal = milliseconds(modelshard(&["uninstall"])).await?;
    let fresh = milliseconds(modelshard(&install)).await?;
    modelshard(&["uninstall"]).await?;
    let by_kubectl = milliseconds(cluster.install(cluster.image())).await?;
    println!(
        "\ninstall: {fresh:.0} ms, and {by_kubectl:.0} ms by kubectl; {current:.0} ms if current; uninstall: {removal:.0} ms"
    );
    Ok(())
}
