//! The gateway's Deployment, and the ways in to it.

use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    Child, ChildKind, Component,
    pod::{self, Container},
};
use crate::api::{
    ModelPool,
    names::{self, GATEWAY_PORT},
};

const KEYS: &str = "/var/run/modelshard/keys";
/// A pod counts as available, and so models as ready, only after the nodes have had time to route its Service to it.
const ROUTING_SECONDS: u32 = 2;

/// The endpoint inside the cluster.
pub fn service_url(pool: &ModelPool) -> String {
    format!("http://{}.{}.svc:{GATEWAY_PORT}", names::gateway(&pool.name_any()), pool.namespace().unwrap_or_default())
}

pub fn children(pool: &ModelPool, image: &str) -> Vec<Child> {
    let (settings, component) = (&pool.spec.gateway, Component::Gateway);
    let mut gateway = Container::role(pool, "gateway", image, GATEWAY_PORT)
        .with(&json!({"resources": {"requests": {"cpu": "50m", "memory": "64Mi"}}}))
        .env("MODELSHARD_DRAIN_SECONDS", pool.spec.shard.drain_seconds);
    if let Some(keys) = &settings.api_keys_secret_ref {
        // Optional, so that the pod starts and refuses every request with a message that says why.
        let source = json!({"secret": {"secretName": keys.name, "optional": true}});
        gateway = gateway.env("MODELSHARD_API_KEYS_DIR", KEYS).read("keys", KEYS, source);
    }
    let spec = json!({"topologySpreadConstraints": pod::spread_over_nodes(pool, component)});
    let template = pod::template(pool, component, gateway, &spec, settings.pod_template.as_ref());
    let mut deployment = pod::surging(pool, component, settings.replicas, &template);
    deployment["spec"]["minReadySeconds"] = json!(ROUTING_SECONDS);

    let name = names::gateway(&pool.name_any());
    let service = json!({
        "metadata": {"annotations": settings.service.annotations},
        "spec": {
            "type": settings.service.kind,
            "selector": component.labels(pool),
            "ports": [{"name": "http", "port": GATEWAY_PORT, "targetPort": "http"}],
        },
    });
    let ingress = settings.ingress.as_ref().map(|ingress| {
        let backend = json!({"service": {"name": name, "port": {"name": "http"}}});
        json!({
            "metadata": {"annotations": ingress.annotations},
            "spec": {
                "ingressClassName": ingress.class_name,
                "tls": ingress.tls_secret_name.as_ref().map(|secret| json!([{"hosts": [ingress.host], "secretName": secret}])),
                "rules": [{"host": ingress.host, "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}}],
            },
        })
    });
    let http_route = settings.http_route.as_ref().map(|route| {
        // No timeout: an answer streams for as long as it takes.
        let rule = json!({"backendRefs": [{"name": name, "port": GATEWAY_PORT}], "timeouts": {"request": "0s"}});
        json!({"spec": {"parentRefs": route.parent_refs, "hostnames": route.hostnames, "rules": [rule]}})
    });
    let bodies: [(ChildKind, Option<Value>); 5] = [
        (ChildKind::Deployment, Some(deployment)),
        (ChildKind::DisruptionBudget, Some(pod::disruption_budget(pool, component))),
        (ChildKind::Service, Some(service)),
        (ChildKind::Ingress, ingress),
        (ChildKind::HttpRoute, http_route),
    ];
    bodies.into_iter().filter_map(|(kind, body)| Some(Child::shared(pool, component, kind, &body?))).collect()
}
