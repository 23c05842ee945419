//! A stand-in for the scheduler and the kubelet, which runs pods as local processes without root.
//!
//! It gives each pod loopback ports and folders of its own, and rewrites the pod's variables to match (see
//! `translate`). It isolates nothing, enforces no limit, and ignores images, hooks and all probes but readiness.

mod container;
mod pod;
mod services;
mod translate;
mod volumes;

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret, Service};
use kube::api::{Patch, PatchParams};
use kube::runtime::reflector::{self, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::oneshot;
use tokio::task::{LocalSet, spawn_local};

use crate::{Access, Scratch, locked};

/// Runs every pod of a [`crate::ControlPlane`] that has controllers, until dropped. Start one per control plane.
///
/// A container without a `command` runs the modelshard binary, one whose command is `ollama` runs the lab's Ollama,
/// and any other command is looked up on `PATH`.
pub struct StandIn {
    node: Arc<Node>,
    stop: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// What the pods' tasks share.
struct Node {
    access: Access,
    client: Client,
    runtime: tokio::runtime::Handle,
    modelshard: PathBuf,
    pods: Store<Pod>,
    secrets: Store<Secret>,
    services: Store<Service>,
    claims: Store<PersistentVolumeClaim>,
    /// By namespace and name.
    running: Mutex<HashMap<(String, String), Running>>,
    /// The loopback port of each Service's forwarder.
    forwarders: Mutex<HashMap<services::Address, u16>>,
    folder: Scratch,
}

/// How to reach a pod from outside its task.
#[derive(Clone)]
struct Running {
    ports: translate::Ports,
    pids: HashMap<String, u32>,
    ready: bool,
}

impl StandIn {
    /// `modelshard` is the binary that stands for the modelshard image: `env!("CARGO_BIN_EXE_modelshard")`.
    pub async fn start(plane: &Access, modelshard: impl AsRef<Path>) -> Result<Self> {
        let access = Access::new(plane.kubeconfig())?;
        let modelshard = std::path::absolute(modelshard)?;
        let (started, start) = oneshot::channel();
        let (stop, stopped) = oneshot::channel();
        // A runtime of its own lets it outlive the test that started it.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let thread = std::thread::spawn(move || {
            LocalSet::new().block_on(&runtime, async {
                let _ = started.send(Node::start(access, modelshard).await);
                let _ = stopped.await;
            });
        });
        Ok(Self { node: start.await??, stop: Some((stop, thread)) })
    }

    /// `http://127.0.0.1:<port>`, which forwards each connection to a ready pod of the Service. The Service need not
    /// exist yet; while it has no ready pod, connections are closed.
    pub fn service_url(&self, namespace: &str, name: &str, port: u16) -> Result<String> {
        services::url(&self.node, services::Address { namespace: namespace.into(), name: name.into(), port })
    }

    /// The URL of a port that the pod's spec names, while the pod runs.
    pub fn pod_url(&self, namespace: &str, pod: &str, port: u16) -> Result<String> {
        let running = self.node.running(namespace, pod).with_context(|| format!("{pod} does not run"))?;
        Ok(format!(
            "http://127.0.0.1:{}",
            running.ports.local(port).with_context(|| format!("{pod} has no port {port}"))?
        ))
    }

    /// The process of a container, while it runs.
    pub fn pid(&self, namespace: &str, pod: &str, container: &str) -> Option<u32> {
        self.node.running(namespace, pod)?.pids.get(container).copied()
    }

    /// All that a container has printed, over its restarts and also after its pod is gone.
    pub fn log(&self, namespace: &str, pod: &str, container: &str) -> String {
        let log = std::fs::read(self.node.log_path(namespace, pod, container));
        String::from_utf8_lossy(&log.unwrap_or_default()).into_owned()
    }

    /// Holds `<namespace>/<pod>.<container>.log` for every container.
    pub fn logs_dir(&self) -> PathBuf {
        self.node.folder.join("logs")
    }

    /// The folder that holds a PersistentVolumeClaim's files.
    pub fn claim_dir(&self, namespace: &str, claim: &str) -> Result<PathBuf> {
        let folder = self.node.claim_dir(namespace, claim);
        std::fs::create_dir_all(&folder)?;
        Ok(folder)
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.stop.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Node {
    async fn start(access: Access, modelshard: PathBuf) -> Result<Arc<Self>> {
        let client = access.client().await?;
        let (pods, pod_changes) = follow::<Pod>(&client);
        let (claims, claim_changes) = follow(&client);
        let (secrets, secret_changes) = follow(&client);
        let (services, service_changes) = follow(&client);
        let node = Arc::new(Self {
            access,
            client,
            runtime: tokio::runtime::Handle::current(),
            modelshard,
            pods,
            secrets,
            services,
            claims,
            running: Mutex::default(),
            forwarders: Mutex::default(),
            folder: Scratch::new("stand-in")?,
        });
        spawn_local(secret_changes.count());
        spawn_local(service_changes.count());
        let client = node.client.clone();
        spawn_local(claim_changes.for_each(move |claim| bind_claim(client.clone(), claim)));
        spawn_local(node.clone().run_pods(pod_changes));
        Ok(node)
    }

    async fn run_pods(self: Arc<Self>, changes: impl Stream<Item = Pod>) {
        let mut seen = HashSet::new();
        let mut changes = std::pin::pin!(changes);
        while let Some(pod) = changes.next().await {
            if seen.insert(pod.uid()) {
                spawn_local(pod::run(self.clone(), pod));
            }
        }
    }

    fn running(&self, namespace: &str, pod: &str) -> Option<Running> {
        locked(&self.running).get(&(namespace.into(), pod.into())).cloned()
    }

    fn log_path(&self, namespace: &str, pod: &str, container: &str) -> PathBuf {
        self.folder.join(format!("logs/{namespace}/{pod}.{container}.log"))
    }

    fn claim_dir(&self, namespace: &str, claim: &str) -> PathBuf {
        self.folder.join(format!("claims/{namespace}/{claim}"))
    }
}

/// Every object of a kind, and its changes. The store is current only while the changes are read.
fn follow<K>(client: &Client) -> (Store<K>, impl Stream<Item = K> + use<K>)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let (store, writer) = reflector::store();
    let events = watcher(Api::all(client.clone()), watcher::Config::default()).default_backoff();
    (store, events.reflect(writer).applied_objects().filter_map(|change| std::future::ready(change.ok())))
}

async fn bind_claim(client: Client, claim: PersistentVolumeClaim) {
    if claim.status.as_ref().and_then(|status| status.phase.as_deref()) != Some("Bound") {
        let claims = Api::<PersistentVolumeClaim>::namespaced(client, &claim.namespace().unwrap_or_default());
        let bound = Patch::Merge(json!({"status": {"phase": "Bound"}}));
        // No pod waits for the phase.
        let _ = claims.patch_status(&claim.name_any(), &PatchParams::default(), &bound).await;
    }
}
