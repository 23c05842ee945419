//! A whole cluster, with real kubelets.
//!
//! ```text
//!              the cluster's network namespace (no link to the machine's)
//!   etcd, API server, controller manager, scheduler, DNS, the test's own thread
//!                  │ veth                          │ veth
//!       node1: containerd, kubelet, kube-proxy    node2, on request
//! ```

mod images;
mod local;
mod network;
mod node;

use std::env;
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Service;
use local::Local;
pub use network::Inside;

use crate::{Access, ControlPlane, FileServer, Process, locked};

/// A cluster with the repository's CRDs, a default StorageClass and the images of modelshard and Ollama.
///
/// It dereferences to [`Access`]. Call [`Self::enter`] before anything else, on a `current_thread` runtime as
/// `#[tokio::test]` makes.
#[derive(Debug)]
pub struct Cluster(Kind);

#[derive(Debug)]
enum Kind {
    Local(Box<Local>),
    Existing { access: Access, image: String, host_address: IpAddr, forwards: Mutex<Vec<Process>> },
}

impl Cluster {
    /// The image that has Ollama. In a local cluster it also has BusyBox.
    pub const OLLAMA_IMAGE: &str = images::OLLAMA;
    /// The image of the second binary that a local cluster was started with.
    pub const NEXT_IMAGE: &str = images::MODELSHARD[1];

    /// The existing cluster of `LAB_KUBECONFIG` if that is set, else [`Self::start`].
    pub async fn existing_or_start(modelshard: &Path) -> Result<Option<Self>> {
        let Some(kubeconfig) = env::var_os("LAB_KUBECONFIG") else { return Self::start(&[modelshard]).await };
        let required = |name: &str| env::var(name).with_context(|| format!("with LAB_KUBECONFIG, set {name} too"));
        Ok(Some(Self(Kind::Existing {
            access: Access::new(kubeconfig)?,
            image: required("LAB_IMAGE")?,
            host_address: required("LAB_HOST_ADDRESS")?.parse().context("LAB_HOST_ADDRESS is no IP address")?,
            forwards: Mutex::default(),
        })))
    }

    /// Starts a cluster of one node, `node1`, with images of up to two `modelshard` binaries. Where the machine
    /// cannot host a kubelet it says so and returns `None`; under `CI=true` that is an error.
    pub async fn start(modelshard: &[&Path]) -> Result<Option<Self>> {
        if let Some(obstacle) = node::obstacle() {
            let message = format!("this machine cannot host a kubelet: {obstacle}");
            ensure!(!env::var("CI").is_ok_and(|ci| ci == "true"), message);
            // Unlike `eprintln!`, this gets past the test harness.
            writeln!(std::io::stderr(), "\nNOT RUN: whatever needs a real cluster, since {message}")?;
            return Ok(None);
        }
        Ok(Some(Self(Kind::Local(Box::new(Local::start(modelshard).await?)))))
    }

    /// Moves this thread into the cluster's network, where the API server, pods and Services can be reached, and
    /// nothing else: download what you need first. With an existing cluster it does nothing.
    pub fn enter(&self) -> Result<Inside> {
        self.local().map_or_else(|_| Ok(Inside::stay()), |local| local.network.enter())
    }

    /// The modelshard image.
    pub fn image(&self) -> &str {
        match &self.0 {
            Kind::Local(_) => images::MODELSHARD[0],
            Kind::Existing { image, .. } => image,
        }
    }

    /// Serves a folder at an address that pods can reach.
    pub fn serve(&self, folder: impl AsRef<Path>) -> Result<FileServer> {
        let address = match &self.0 {
            Kind::Local(_) => network::HOST_ADDRESS.into(),
            Kind::Existing { host_address, .. } => *host_address,
        };
        let _inside = self.enter()?;
        FileServer::start_on(folder, SocketAddr::new(address, 0))
    }

    /// A URL for a Service: its cluster address, or with an existing cluster a port-forward to one of its pods.
    pub async fn service_url(&self, namespace: &str, name: &str, port: u16) -> Result<String> {
        let Kind::Existing { forwards, .. } = &self.0 else {
            let service = kube::Api::<Service>::namespaced(self.client().await?, namespace).get(name).await?;
            let address = service.spec.and_then(|spec| spec.cluster_ip).context("the Service has no address")?;
            return Ok(format!("http://{address}:{port}"));
        };
        let forward =
            self.spawn_kubectl(&["port-forward", "-n", namespace, &format!("svc/{name}"), &format!(":{port}")])?;
        let announced = async || {
            let log = forward.log();
            let address = log.split_once("Forwarding from ").and_then(|(_, rest)| rest.split_once(' '));
            Ok(format!("http://{}", address.context("no address yet")?.0))
        };
        let url = forward.wait_until("the port is forwarded", announced).await?;
        locked(forwards).push(forward);
        Ok(url)
    }

    /// Starts one more node, and returns its name once it is ready.
    pub async fn add_node(&self) -> Result<String> {
        let _inside = self.enter()?;
        self.local()?.add_node().await
    }

    /// Drops every packet from and to a node, as a dead link would, or ends that. The rules are the cluster's own.
    pub fn connect_node(&self, node: &str, connected: bool) -> Result<()> {
        let _inside = self.local()?.network.enter()?;
        for rule in [["INPUT", "-i"], ["FORWARD", "-i"], ["FORWARD", "-o"]] {
            let mut iptables = std::process::Command::new(crate::tools::debian("iptables", "iptables")?);
            crate::process::run(
                iptables.arg(if connected { "-D" } else { "-I" }).args(rule).args([node, "-j", "DROP"]),
            )?;
        }
        Ok(())
    }

    /// For its count of writes and its API server's process.
    pub fn control_plane(&self) -> Result<&ControlPlane> {
        Ok(&self.local()?.plane)
    }

    fn local(&self) -> Result<&Local> {
        match &self.0 {
            Kind::Local(local) => Ok(local),
            Kind::Existing { .. } => anyhow::bail!("this cannot be done with an existing cluster"),
        }
    }
}

impl Deref for Cluster {
    type Target = Access;

    fn deref(&self) -> &Access {
        match &self.0 {
            Kind::Local(local) => &local.plane,
            Kind::Existing { access, .. } => access,
        }
    }
}
