//! The kinds of children, and a child as it should be.

use kube::api::{ApiResource, GroupVersionKind, ObjectMeta};
use serde_json::{Value, json};

use super::{CHECKSUM, Component, Problem, metadata};
use crate::{
    api::{Id, ModelPool, condition},
    controller::writer::Error,
};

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

/// A child's kind and name.
pub type ChildKey = (ChildKind, String);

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

    pub fn key(&self) -> ChildKey {
        (self.kind, self.name.clone())
    }

    pub fn problem(&self, error: Error) -> Problem {
        let object = format!("{}/{}", self.kind.resource().plural, self.name);
        Problem::new(self.condition, &object, error)
    }
}
