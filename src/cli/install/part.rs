//! One object of an installation, and finding those that are in the cluster.

use std::{collections::BTreeMap, fmt};

use anyhow::Context;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
};
use serde_json::Value;

use super::bundle::{self, MANAGED_BY, Settings};
use crate::cli::output;

pub const CRD: &str = "CustomResourceDefinition";

pub struct Part {
    pub object: DynamicObject,
    resource: ApiResource,
    client: Client,
}

impl Part {
    pub fn all(client: &Client, objects: Vec<Value>) -> anyhow::Result<Vec<Self>> {
        let part = |object| {
            let object: DynamicObject = serde_json::from_value(object)?;
            let kind = GroupVersionKind::try_from(object.types.as_ref().context("an object has no kind")?)?;
            Ok(Self { object, resource: ApiResource::from_gvk(&kind), client: client.clone() })
        };
        objects.into_iter().map(part).collect()
    }

    /// Whatever has the label of `install`, in the order of installing.
    pub async fn installed(client: &Client) -> anyhow::Result<Vec<Self>> {
        let (mut kinds, mut found) = (Self::all(client, bundle::objects(&Settings::default()))?, Vec::new());
        kinds.dedup_by(|a, b| a.kind() == b.kind());
        let ours = ListParams::default().labels(&format!("{}={}", MANAGED_BY.0, MANAGED_BY.1));
        for Self { resource, .. } in kinds {
            let objects = Api::all_with(client.clone(), &resource).list(&ours).await?;
            found.extend(objects.into_iter().map(|object| Self {
                object,
                resource: resource.clone(),
                client: client.clone(),
            }));
        }
        Ok(found)
    }

    pub fn kind(&self) -> &str {
        &self.resource.kind
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.to_string() == other.to_string() && self.object.namespace() == other.object.namespace()
    }

    fn api(&self) -> Api<DynamicObject> {
        match self.object.namespace() {
            Some(namespace) => Api::namespaced_with(self.client.clone(), &namespace, &self.resource),
            None => Api::all_with(self.client.clone(), &self.resource),
        }
    }

    pub async fn get(&self) -> kube::Result<Option<DynamicObject>> {
        self.api().get_opt(&self.object.name_any()).await
    }

    /// Makes the cluster have this object, and writes nothing if it has.
    pub async fn apply(&mut self) -> anyhow::Result<()> {
        let live = self.get().await?;
        // These hold what is not ours, so they do not become ours to remove by having been upgraded.
        let shared =
            live.as_ref().is_some_and(|live| !is_managed(live.labels())) && [CRD, "Namespace"].contains(&self.kind());
        if shared {
            self.object.labels_mut().remove(MANAGED_BY.0);
        }
        let outcome = match live {
            None => self.write(false).await.map(|_| "created")?,
            Some(_) if self.kind() == "Namespace" => "unchanged",
            Some(live) if self.write(true).await.is_ok_and(|applied| settings(&applied) == settings(&live)) => {
                "unchanged"
            }
            Some(_) => self.write(false).await.map(|_| "configured")?,
        };
        Ok(output::print(format_args!("{self} {outcome}"))?)
    }

    /// Makes this object unless there is one of its name, whatever that holds.
    pub async fn offer(&self) -> anyhow::Result<()> {
        let outcome = match self.get().await? {
            None => self.write(false).await.map(|_| "created")?,
            Some(_) => "exists already, and is left as it is",
        };
        Ok(output::print(format_args!("{self} {outcome}"))?)
    }

    async fn write(&self, dry_run: bool) -> anyhow::Result<DynamicObject> {
        let params = PatchParams { dry_run, ..PatchParams::apply(MANAGED_BY.1).force() };
        let written = self.api().patch(&self.object.name_any(), &params, &Patch::Apply(&self.object)).await;
        written.with_context(|| format!("cannot apply {self}"))
    }

    pub async fn delete(&self) -> anyhow::Result<()> {
        match self.api().delete(&self.object.name_any(), &DeleteParams::background()).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            outcome => Ok(output::print(outcome.map(|_| format!("{self} deleted"))?)?),
        }
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind().to_lowercase(), self.object.name_any())
    }
}

/// All that applying can change. The status may change by itself between two reads.
fn settings(object: &DynamicObject) -> impl PartialEq {
    let fields = object.data.as_object().into_iter().flatten().filter(|(name, _)| *name != "status");
    (object.labels(), fields.collect::<Vec<_>>())
}

fn is_managed(labels: &BTreeMap<String, String>) -> bool {
    labels.get(MANAGED_BY.0).is_some_and(|manager| manager == MANAGED_BY.1)
}

/// Whether a CRD is served.
pub fn is_established(crd: &DynamicObject) -> bool {
    let conditions = crd.data["status"]["conditions"].as_array();
    conditions.into_iter().flatten().any(|it| it["type"] == "Established" && it["status"] == "True")
}
