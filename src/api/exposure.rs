//! The part of a `ModelPool` that says how clients reach it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Fragment, SecretRef};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.apiKeysSecretRef) || self.allowAnonymous \
        || !(has(self.ingress) || has(self.httpRoute) || self.service.type != 'ClusterIP')",
    "message": "this exposes the pool outside the cluster to anyone; set apiKeysSecretRef, or allowAnonymous: true",
}]))]
pub struct GatewaySettings {
    /// The gateway's pods.
    #[schemars(range(min = 1, max = 100))]
    pub replicas: u32,
    /// The Service in front of them.
    pub service: ServiceSettings,
    /// Expose the pool through an Ingress.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ingress: Option<IngressSettings>,
    /// Expose the pool through a Gateway API HTTPRoute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http_route: Option<HttpRouteSettings>,
    /// The Secret that holds the API keys. With it, every request needs one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_keys_secret_ref: Option<SecretRef>,
    /// Allow exposing the pool outside the cluster without keys.
    pub allow_anonymous: bool,
    /// Merged by name over the generated pod template, whose container is "gateway".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_template: Option<Fragment>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ServiceSettings {
    /// The Service's type.
    #[serde(rename = "type")]
    pub kind: ServiceType,
    /// Annotations for the Service.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    #[default]
    ClusterIP,
    NodePort,
    LoadBalancer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IngressSettings {
    /// The host name to serve.
    #[schemars(length(min = 1, max = 253))]
    pub host: String,
    /// The IngressClass; the cluster's default if left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class_name: Option<String>,
    /// The Secret that holds the host's certificate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls_secret_name: Option<String>,
    /// Annotations for the Ingress.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HttpRouteSettings {
    /// The Gateways to attach to, as in an HTTPRoute.
    #[schemars(length(min = 1, max = 32))]
    pub parent_refs: Vec<Fragment>,
    /// The host names to serve.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hostnames: Vec<String>,
}

impl Default for GatewaySettings {
    fn default() -> Self {
        Self {
            replicas: 1,
            service: ServiceSettings::default(),
            ingress: None,
            http_route: None,
            api_keys_secret_ref: None,
            allow_anonymous: false,
            pod_template: None,
        }
    }
}
