//! The controller's Deployment, wherever and however it was installed.

use anyhow::{Context, ensure};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Container, Pod},
};
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::bundle::{MANAGED_BY, NAMESPACES_VARIABLE, Settings};

const SELECTOR: &str = "app.kubernetes.io/name=modelshard,app.kubernetes.io/component=controller";

pub struct Controller(Deployment);

impl Controller {
    pub async fn find(client: &Client) -> anyhow::Result<Option<Self>> {
        let found = Api::<Deployment>::all(client.clone()).list(&ListParams::default().labels(SELECTOR)).await;
        Ok(found.context("cannot look for the controller")?.into_iter().next().map(Self))
    }

    pub fn settings(&self) -> Settings {
        let env = self.container().into_iter().flat_map(|container| container.env.iter().flatten());
        let lists = env.filter(|variable| variable.name == NAMESPACES_VARIABLE).filter_map(|it| it.value.as_deref());
        Settings {
            image: self.container().and_then(|container| container.image.clone()).unwrap_or_default(),
            namespace: self.0.namespace().unwrap_or_default(),
            namespaces: lists.flat_map(|list| list.split_terminator(',')).map(Into::into).collect(),
        }
    }

    fn container(&self) -> Option<&Container> {
        self.0.spec.as_ref()?.template.spec.as_ref()?.containers.first()
    }

    /// Helm would undo what is done behind its back.
    pub fn refuse_if_helms(&self, command: &str) -> anyhow::Result<()> {
        let is_helms = self.0.labels().get(MANAGED_BY.0).is_some_and(|manager| manager == "Helm");
        ensure!(
            !is_helms,
            "modelshard was installed with Helm, in {}; use `helm {command}`",
            self.settings().namespace
        );
        Ok(())
    }

    /// Why not all of its pods are up to date and ready, if that is so.
    pub async fn trouble(&self, client: &Client) -> anyhow::Result<Option<String>> {
        let wanted = self.0.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1);
        let status = self.0.status.clone().unwrap_or_default();
        let counts = [status.replicas, status.updated_replicas, status.available_replicas];
        if status.observed_generation == self.0.metadata.generation && counts == [Some(wanted); 3] {
            return Ok(None);
        }
        let pods = Api::<Pod>::namespaced(client.clone(), &self.settings().namespace);
        let pods = pods.list(&ListParams::default().labels(SELECTOR)).await?;
        let refused = status.conditions.iter().flatten().find(|it| it.type_ == "ReplicaFailure");
        let cause = refused.and_then(|it| it.message.clone()).or_else(|| pods.iter().find_map(pod_trouble));
        let [_, updated, ready] = counts.map(Option::unwrap_or_default);
        let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
        Ok(Some(format!("{ready} ready and {updated} up to date of {wanted} pods{cause}")))
    }
}

fn pod_trouble(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let unscheduled = status.conditions.iter().flatten().find(|it| it.type_ == "PodScheduled" && it.status == "False");
    let mut waiting = status.container_statuses.iter().flatten().filter_map(|it| it.state.as_ref()?.waiting.as_ref());
    unscheduled.and_then(|it| it.message.clone()).or_else(|| waiting.find_map(|it| it.message.clone()))
}
