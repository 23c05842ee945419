//! One pod, from binding to the final delete.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{self as core, Pod, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::runtime::reflector::ObjectRef;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::container::{self, Container};
use super::translate::{self, POD_IP, Ports};
use super::volumes::Volumes;
use super::{Node, Running, locked, services};
use crate::{Signal, http};

const STEP: Duration = Duration::from_millis(100);

pub(super) async fn run(node: Arc<Node>, pod: Pod) {
    let _ = node.pods.wait_until_ready().await;
    let mut local = LocalPod::new(node, pod);
    while let Some(current) = local.current() {
        // Whatever failed is tried again at the next step; `kubectl describe` says what it was.
        let problem = local.step(&current).await.err().map(|error| format!("{error:#}"));
        if local.report(problem).await.is_ok() && local.has_stopped() {
            let _ = local.delete().await;
        }
        tokio::time::sleep(STEP).await;
    }
    locked(&local.node.running).remove(&(local.namespace.clone(), local.pod.name_any()));
    local.containers.clear();
    let _ = std::fs::remove_dir_all(&local.folder);
}

struct LocalPod {
    node: Arc<Node>,
    api: Api<Pod>,
    http: reqwest::Client,
    pod: Pod,
    spec: PodSpec,
    namespace: String,
    folder: PathBuf,
    ports: Ports,
    bound: bool,
    /// Empty until all of them can start.
    containers: Vec<Container>,
    stopping: Option<Stopping>,
    /// Whether it is ready, and since when.
    ready: (bool, Time),
    reported: Value,
}

struct Stopping {
    since: Instant,
    signalled: Vec<String>,
}

impl LocalPod {
    fn new(node: Arc<Node>, pod: Pod) -> Self {
        let namespace = pod.namespace().unwrap_or_default();
        let spec = pod.spec.clone().unwrap_or_default();
        Self {
            api: Api::namespaced(node.client.clone(), &namespace),
            http: http(),
            folder: node.folder.join("pods").join(pod.uid().unwrap_or_default()),
            ports: Ports::allot(&spec),
            bound: spec.node_name.is_some(),
            containers: Vec::new(),
            stopping: None,
            ready: (false, Time(Timestamp::now())),
            reported: Value::Null,
            node,
            pod,
            spec,
            namespace,
        }
    }

    fn current(&self) -> Option<Arc<Pod>> {
        self.node.pods.get(&ObjectRef::from_obj(&self.pod)).filter(|current| current.uid() == self.pod.uid())
    }

    async fn step(&mut self, current: &Pod) -> Result<()> {
        for container in &mut self.containers {
            container.observe(&self.http).await;
        }
        if let Some(grace) = current.metadata.deletion_grace_period_seconds {
            self.stop(Duration::from_secs(grace.unsigned_abs()));
            return Ok(());
        }
        self.bind().await?;
        self.volumes().refresh()?;
        if self.containers.is_empty() {
            let mut containers = Vec::new();
            for spec in translate::containers(&self.spec) {
                containers.push(self.create(spec).await?);
            }
            self.containers = containers;
        }
        self.containers.iter_mut().try_for_each(Container::keep_running)
    }

    /// The API server deletes a pod that has no node at once, with no grace.
    async fn bind(&mut self) -> Result<()> {
        if !self.bound {
            let name = self.pod.name_any();
            let binding = json!({"metadata": {"name": name}, "target": {"name": "stand-in"}});
            let _: Value = self.api.create_subresource("binding", &name, &PostParams::default(), &binding).await?;
            self.bound = true;
        }
        Ok(())
    }

    fn volumes(&self) -> Volumes<'_> {
        let specs = self.spec.volumes.as_deref().unwrap_or_default();
        Volumes { node: &self.node, namespace: &self.namespace, specs, folder: &self.folder }
    }

    async fn create(&self, spec: &core::Container) -> Result<Container> {
        let runs_for_ever = spec.restart_policy.is_some() || self.spec.containers.contains(spec);
        ensure!(runs_for_ever, "the stand-in runs no init container that is not a sidecar");
        let mounts = self.volumes().mount(spec)?;
        let mut command = container::command(spec, &self.node.modelshard)?;
        command.current_dir(&mounts.root).env("HOME", &mounts.root).env("TMPDIR", &mounts.root);
        if self.volumes().give_token_to(spec) {
            let account = self.spec.service_account_name.as_deref().unwrap_or("default");
            command.env("KUBECONFIG", self.node.access.kubeconfig_for(&self.namespace, account).await?);
        }
        for variable in spec.env.iter().flatten() {
            let service_url = |address| services::url(&self.node, address);
            command.env(&variable.name, translate::value(variable, &self.pod, &self.ports, &mounts, service_url)?);
        }
        let probe = spec.readiness_probe.as_ref().and_then(|probe| probe.http_get.as_ref());
        let probe_url = probe.map(|probe| {
            let port = translate::port_number(&self.spec, &probe.port).and_then(|port| self.ports.local(port));
            let port = port.context("no variable names the port of the readiness probe")?;
            anyhow::Ok(format!("http://{POD_IP}:{port}{}", probe.path.as_deref().unwrap_or_default()))
        });
        let log = self.node.log_path(&self.namespace, &self.pod.name_any(), &spec.name);
        std::fs::create_dir_all(log.parent().context("a log lies in a folder")?)?;
        Ok(Container::new(spec, command, log, probe_url.transpose()?))
    }

    /// SIGTERM for the main containers, then for each sidecar in reverse order; SIGKILL for all after `grace`.
    fn stop(&mut self, grace: Duration) {
        let stopping = self.stopping.get_or_insert_with(|| Stopping { since: Instant::now(), signalled: Vec::new() });
        let running: Vec<_> = self.containers.iter().filter(|container| container.pid().is_some()).collect();
        for (index, container) in running.iter().enumerate() {
            let its_turn = !container.is_sidecar || index + 1 == running.len();
            if stopping.since.elapsed() >= grace {
                container.signal(Signal::KILL);
            } else if its_turn && !stopping.signalled.contains(&container.name) {
                container.signal(Signal::TERM);
                stopping.signalled.push(container.name.clone());
            }
        }
    }

    fn has_stopped(&self) -> bool {
        self.stopping.is_some() && self.containers.iter().all(|container| container.pid().is_none())
    }

    async fn delete(&self) -> kube::Result<()> {
        let this_pod = Preconditions { uid: self.pod.uid(), resource_version: None };
        let now = DeleteParams::default().grace_period(0).preconditions(this_pod);
        self.api.delete(&self.pod.name_any(), &now).await.map(drop)
    }

    async fn report(&mut self, problem: Option<String>) -> kube::Result<()> {
        let ready = !self.containers.is_empty() && self.containers.iter().all(Container::is_ready);
        if ready != self.ready.0 {
            self.ready = (ready, Time(Timestamp::now()));
        }
        let pids = self.containers.iter().filter_map(|container| Some((container.name.clone(), container.pid()?)));
        let running = Running { ports: self.ports.clone(), pids: pids.collect(), ready };
        locked(&self.node.running).insert((self.namespace.clone(), self.pod.name_any()), running);

        let patch = json!({"metadata": {"uid": self.pod.uid()}, "status": self.status(problem.as_deref())});
        if patch != self.reported {
            self.api.patch_status(&self.pod.name_any(), &PatchParams::default(), &Patch::Strategic(&patch)).await?;
            self.reported = patch;
        }
        Ok(())
    }

    fn status(&self, problem: Option<&str>) -> Value {
        let (ready, since) = &self.ready;
        let condition =
            |kind| json!({"type": kind, "status": if *ready { "True" } else { "False" }, "lastTransitionTime": since});
        let statuses = |sidecars: bool| -> Vec<Value> {
            self.containers.iter().filter(|container| container.is_sidecar == sidecars).map(Container::status).collect()
        };
        let phase = match (self.has_stopped(), self.containers.is_empty()) {
            (true, _) => "Succeeded",
            (false, true) => "Pending",
            (false, false) => "Running",
        };
        json!({
            "phase": phase,
            "message": problem,
            "podIP": POD_IP,
            "podIPs": [{"ip": POD_IP}],
            "startTime": self.pod.metadata.creation_timestamp,
            "conditions": [condition("ContainersReady"), condition("Ready")],
            "initContainerStatuses": statuses(true),
            "containerStatuses": statuses(false),
        })
    }
}
