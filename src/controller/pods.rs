//! The little that the controller needs to know of a pod.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde::Deserialize;

use crate::api::names;

/// A pod without its spec.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Pod)]
pub struct PodState {
    metadata: ObjectMeta,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodHealth {
    pub uid: String,
    /// The name of its Deployment.
    pub workload: String,
    /// Known not to be running. A pod's status lags its start by a second, so no news counts as good news.
    pub down: bool,
    /// It will never run again.
    pub finished: bool,
    pub ready: bool,
    /// Of all its containers.
    pub restarts: i32,
    /// What keeps it from running, in Kubernetes's words.
    pub trouble: Option<String>,
}

impl PodHealth {
    pub fn of(pod: &PodState, pool: &str) -> Self {
        let (status, label) = (&pod.status, |key| pod.labels().get(key).cloned());
        let component = label(names::COMPONENT_LABEL).unwrap_or_default();
        let condition = |kind: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == kind);
        let ready = condition("Ready").is_some_and(|ready| ready.status == "True");
        let containers = || status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
        let agent = containers().find(|container| container.name == "agent");
        // When a node goes silent its pods are marked unready, but nobody is left to say that of their containers.
        // Five minutes later they are deleted for it, and stay as they are until the node returns.
        let given_up =
            condition("DisruptionTarget").and_then(|it| it.reason.as_deref()) == Some("DeletionByTaintManager");
        let stopping = pod.meta().deletion_timestamp.is_some() && !given_up;
        let finished = matches!(status.phase.as_deref(), Some("Failed" | "Succeeded"));
        let node_lost = !ready && !stopping && agent.is_some() && containers().all(|it| it.ready);
        let unscheduled = condition("PodScheduled").filter(|scheduled| scheduled.status == "False");
        Self {
            uid: pod.uid().unwrap_or_default(),
            workload: label(names::SHARD_LABEL).unwrap_or_else(|| format!("{pool}-{component}")),
            down: node_lost || agent.is_some_and(has_stopped) || finished,
            finished,
            ready,
            restarts: containers().map(|container| container.restart_count).sum(),
            trouble: unscheduled.and_then(|it| it.message.clone()).or_else(|| containers().find_map(trouble)),
        }
    }
}

fn has_stopped(container: &ContainerStatus) -> bool {
    let has_run = container.last_state.as_ref().is_some_and(|last| last.terminated.is_some());
    container.state.as_ref().is_some_and(|state| state.terminated.is_some() || (state.waiting.is_some() && has_run))
}

fn trouble(container: &ContainerStatus) -> Option<String> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let reason =
        waiting.reason.as_deref().filter(|reason| !["ContainerCreating", "PodInitializing"].contains(reason))?;
    Some(format!("container {} is in {reason}: {}", container.name, waiting.message.as_deref().unwrap_or_default()))
}
