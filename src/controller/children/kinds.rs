//! What all children have in common: kinds, labels and ownership.

use std::collections::BTreeMap;

use kube::{
    Resource, ResourceExt,
    api::{ApiResource, GroupVersionKind, ObjectMeta},
};
use serde_json::{Value, json};

use super::Problem;
use crate::{
    api::{Id, ModelPool, condition, names},
    controller::writer::Error,
};

/// On an object, the hash of what was applied, which shows when a field is no longer wanted. On a pod template, the
/// hash of all that needs a restart.
pub const CHECKSUM: &str = "modelshard.dev/checksum";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ChildKind {
    Deployment,
    Service,
    Claim,
    ServiceAccount,
    Role,
    RoleBinding,
    DisruptionBudget,
    NetworkPolicy,
    Ingress,
    HttpRoute,
}

impl ChildKind {
    /// The kinds that every cluster has.
    pub const BUILT_IN: [Self; 9] = [
        Self::Deployment,
        Self::Service,
        Self::Claim,
        Self::ServiceAccount,
        Self::Role,
        Self::RoleBinding,
        Self::DisruptionBudget,
        Self::NetworkPolicy,
        Self::Ingress,
    ];

    pub fn resource(self) -> ApiResource {
        let (group, kind) = match self {
            Self::Deployment => ("apps", "Deployment"),
            Self::Service => ("", "Service"),
            Self::Claim => ("", "PersistentVolumeClaim"),
            Self::ServiceAccount => ("", "ServiceAccount"),
            Self::Role => ("rbac.authorization.k8s.io", "Role"),
            Self::RoleBinding => ("rbac.authorization.k8s.io", "RoleBinding"),
            Self::DisruptionBudget => ("policy", "PodDisruptionBudget"),
            Self::NetworkPolicy => ("networking.k8s.io", "NetworkPolicy"),
            Self::Ingress => ("networking.k8s.io", "Ingress"),
            Self::HttpRoute => ("gateway.networking.k8s.io", "HTTPRoute"),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind))
    }
}

#[derive(Clone, Copy)]
pub enum Component<'a> {
    /// One shard, by name.
    Shard(&'a str),
    /// All of a pool's shards.
    Shards,
    Store,
    Gateway,
}

impl Component<'_> {
    pub fn name(self) -> &'static str {
        match self {
            Self::Shard(_) | Self::Shards => "shard",
            Self::Store => "store",
            Self::Gateway => "gateway",
        }
    }

    pub fn condition(self) -> &'static str {
        match self {
            Self::Shard(_) | Self::Shards => condition::SHARDS_READY,
            Self::Store => condition::STORE_READY,
            Self::Gateway => condition::GATEWAY_READY,
        }
    }

    /// The name of the objects that a pool has one of for this component.
    pub fn shared_name(self, pool: &ModelPool) -> String {
        format!("{}-{}", pool.name_any(), self.name())
    }

    pub fn labels(self, pool: &ModelPool) -> BTreeMap<String, String> {
        let shard = if let Self::Shard(name) = self { Some((names::SHARD_LABEL, name.into())) } else { None };
        let labels = [(names::POOL_LABEL, pool.name_any()), (names::COMPONENT_LABEL, self.name().into())];
        labels.into_iter().chain(shard).map(|(key, value)| (key.into(), value)).collect()
    }

    pub fn selector(self, pool: &ModelPool) -> Value {
        json!({"matchLabels": self.labels(pool)})
    }
}

/// An object as it should be.
pub struct Child {
    pub kind: ChildKind,
    pub name: String,
    pub object: Value,
    pub checksum: Id,
    condition: &'static str,
}

impl Child {
    /// One of the objects that a pool has one of for `component`.
    pub fn shared(pool: &ModelPool, component: Component, kind: ChildKind, body: &Value) -> Self {
        let owner = (kind != ChildKind::Claim).then_some(pool);
        Self::new(component, kind, metadata(pool, &component.shared_name(pool), component, owner), body)
    }

    pub fn new(component: Component, kind: ChildKind, metadata: ObjectMeta, body: &Value) -> Self {
        let ApiResource { api_version, kind: kind_name, .. } = kind.resource();
        let mut object = json!({"apiVersion": api_version, "kind": kind_name, "metadata": metadata});
        // As a merge patch, so that a null in the body is a field left out.
        json_patch::merge(&mut object, body);
        let checksum = Id::of(&object);
        object["metadata"]["annotations"][CHECKSUM] = json!(checksum);
        let is_route = matches!(kind, ChildKind::Ingress | ChildKind::HttpRoute);
        let condition = if is_route { condition::ROUTE_READY } else { component.condition() };
        Self { kind, name: metadata.name.unwrap_or_default(), object, checksum, condition }
    }

    pub fn key(&self) -> (ChildKind, String) {
        (self.kind, self.name.clone())
    }

    pub fn problem(&self, error: Error) -> Problem {
        let object = format!("{}/{}", self.kind.resource().plural, self.name);
        Problem::new(self.condition, &object, error)
    }
}

pub fn metadata(
    pool: &ModelPool,
    name: &str,
    component: Component,
    owner: Option<&impl Resource<DynamicType = ()>>,
) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.into()),
        namespace: pool.namespace(),
        labels: Some(component.labels(pool)),
        owner_references: owner.and_then(|owner| owner.controller_owner_ref(&())).map(|owner| vec![owner]),
        ..ObjectMeta::default()
    }
}

/// Whether an object under one of our names is this pool's. A backup may have lost the owner, and a hand the labels.
pub fn is_ours(object: &impl Resource, pool: &ModelPool) -> bool {
    let labelled = object.labels().get(names::POOL_LABEL) == pool.metadata.name.as_ref();
    (labelled && object.labels().contains_key(names::COMPONENT_LABEL))
        || object
            .owner_references()
            .iter()
            .any(|owner| owner.api_version == names::API_VERSION && owner.controller == Some(true))
}

pub fn is_made_by_us(live: &Value) -> bool {
    let mut owners = live["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    live["metadata"]["annotations"][CHECKSUM].is_string()
        && owners.any(|owner| owner["apiVersion"] == names::API_VERSION)
}
