//! The parts of a cluster on this machine.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::images;
use super::network::{HOST_ADDRESS, Network};
use super::node::{self, Node};
use crate::control_plane::daemon;
use crate::{ControlPlane, Process, Scratch};

/// Each claim takes one for good.
const VOLUMES: usize = 100;

#[derive(Debug)]
pub(super) struct Local {
    nodes: Mutex<Vec<Node>>,
    _scheduler_and_dns: [Process; 2],
    pub plane: ControlPlane,
    pub network: Network,
    folder: Scratch,
}

impl Local {
    pub(super) async fn start(modelshard: &[&Path]) -> Result<Self> {
        // Whatever must be downloaded comes first: there is no way out of the cluster's network.
        node::install_packages()?;
        crate::tools::debian("openssl", "openssl")?;
        let folder = Scratch::new("cluster")?;
        images::build(&folder.join("images"), modelshard)?;
        let network = Network::create(&folder).await?;
        let _inside = network.enter()?;

        let plane = ControlPlane::start_on(HOST_ADDRESS, Some("*")).await?;
        fs::copy(plane.kubeconfig(), folder.join("kubeconfig"))?;
        let zone = "kubernetes cluster.local {\n kubeconfig kubeconfig lab\n}";
        fs::write(folder.join("Corefile"), format!(". {{\n bind {HOST_ADDRESS}\n errors\n {zone}\n}}\n"))?;
        let scheduler =
            daemon(&folder, "kube-scheduler", "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0")?;
        let dns = daemon(&folder, "coredns", "-conf Corefile")?;
        let local = Self { nodes: Mutex::default(), _scheduler_and_dns: [scheduler, dns], plane, network, folder };
        tokio::try_join!(local.add_node(), local.offer_storage())?;
        Ok(local)
    }

    /// The calling thread must be inside the cluster's network.
    pub(super) async fn add_node(&self) -> Result<String> {
        let mut nodes = self.nodes.lock().await;
        let number = nodes.len() + 1;
        let node = Node::start(number, &self.plane, &self.folder, &self.folder.join("images"))?;
        node.until_ready(&self.plane).await?;
        nodes.push(node);
        Ok(format!("node{number}"))
    }

    /// A default class whose volumes are folders that any UID may write, since `fsGroup` does not apply to them.
    async fn offer_storage(&self) -> Result<()> {
        let class = json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": "lab", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
            "provisioner": "kubernetes.io/no-provisioner",
        });
        let volumes = (0..VOLUMES).map(|index| self.volume(&format!("volume-{index}")));
        let items = volumes.chain([Ok(class)]).collect::<Result<Vec<_>>>()?;
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
        self.plane.kubectl_with_input(&["create", "--validate=false", "-f", "-"], &list).await.map(drop)
    }

    fn volume(&self, name: &str) -> Result<Value> {
        let path = self.folder.join("volumes").join(name);
        fs::create_dir_all(&path)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o777))?;
        let spec = json!({
            "storageClassName": "lab",
            "capacity": {"storage": "1Ti"},
            "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": path},
        });
        Ok(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}))
    }
}
