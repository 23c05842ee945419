//! What the pods of all three components have in common.

use kube::ResourceExt;
use serde_json::{Value, json};

use super::{CHECKSUM, Component, access::token_name, items, merge::merge_template};
use crate::api::{Fragment, Id, ModelPool, names::ADMIN_PORT};

/// Where the agent and the store serve.
pub const PORT: u16 = 8080;
const OLLAMA_HOST: &str = "127.0.0.1:11434";
const TOKEN_DIR: &str = "/var/run/modelshard/token";
/// The customary "nonroot". Nothing depends on it, so a pod template may set any other.
const USER: u32 = 65532;
/// After its drain time a process still needs a moment to exit.
const EXIT_SECONDS: u32 = 10;

/// A container and the volumes that it needs.
pub struct Container {
    pub spec: Value,
    pub volumes: Vec<Value>,
}

impl Container {
    /// One of this program's roles. Only this container gets the pool's token and the service account's.
    pub fn role(pool: &ModelPool, role: &str, image: &str, port: u16) -> Self {
        let probe = |path: &str, period: u32, failures: u32| {
            let http_get = json!({"path": path, "port": "admin"});
            json!({"httpGet": http_get, "periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures})
        };
        let service_account = json!({"projected": {"sources": [
            {"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
        ]}});
        Self::new(
            role,
            image,
            &json!({
                "args": [role],
                "ports": [{"name": "http", "containerPort": port}, {"name": "admin", "containerPort": ADMIN_PORT}],
                "readinessProbe": probe("/readyz", 1, 5),
                "livenessProbe": probe("/healthz", 10, 6),
            }),
        )
        .env("MODELSHARD_NAMESPACE", pool.namespace().unwrap_or_default())
        .env("MODELSHARD_POOL", pool.name_any())
        .env("MODELSHARD_LISTEN", format!("0.0.0.0:{port}"))
        .env("MODELSHARD_ADMIN_LISTEN", format!("0.0.0.0:{ADMIN_PORT}"))
        .env("MODELSHARD_TOKEN_FILE", format!("{TOKEN_DIR}/token"))
        .read("token", TOKEN_DIR, json!({"secret": {"secretName": token_name(pool)}}))
        .read("service-account", "/var/run/secrets/kubernetes.io/serviceaccount", service_account)
    }

    /// Ollama as a native sidecar, which outlives the role beside it, with all of its files in `home`.
    pub fn ollama(pool: &ModelPool, home: &str) -> Self {
        Self::new(
            "ollama",
            &pool.spec.ollama.image,
            &json!({"command": ["ollama", "serve"], "restartPolicy": "Always"}),
        )
        .beside_ollama(home)
        .env("HOME", home)
        .env("TMPDIR", home)
        .env("OLLAMA_NO_CLOUD", 1)
        // At start it would delete the blobs that are not in a manifest yet.
        .env("OLLAMA_NOPRUNE", 1)
    }

    pub fn beside_ollama(self, home: &str) -> Self {
        self.env("OLLAMA_HOST", OLLAMA_HOST).env("OLLAMA_MODELS", format!("{home}/ollama"))
    }

    fn new(name: &str, image: &str, more: &Value) -> Self {
        let spec = json!({
            "name": name,
            "image": image,
            "env": [],
            "volumeMounts": [],
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
        });
        Self { spec, volumes: Vec::new() }.with(more)
    }

    pub fn with(mut self, more: &Value) -> Self {
        json_patch::merge(&mut self.spec, more);
        self
    }

    pub fn env(self, name: &str, value: impl std::fmt::Display) -> Self {
        self.put("env", json!({"name": name, "value": value.to_string()}))
    }

    pub fn env_from_field(self, name: &str, field: &str) -> Self {
        self.put("env", json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}}))
    }

    pub fn read(mut self, name: &str, path: &str, mut source: Value) -> Self {
        source["name"] = json!(name);
        self.volumes.push(source);
        self.put("volumeMounts", json!({"name": name, "mountPath": path, "readOnly": true}))
    }

    /// Mounts a volume that the pod defines.
    pub fn write(self, name: &str, path: &str) -> Self {
        self.put("volumeMounts", json!({"name": name, "mountPath": path}))
    }

    /// Adds an item to one of the container's lists, in place of any with its name.
    pub fn put(mut self, list: &str, item: Value) -> Self {
        if let Some(items) = self.spec[list].as_array_mut() {
            items.retain(|other| other["name"] != item["name"]);
            items.push(item);
        }
        self
    }
}

/// A pod template, with the user's `overlay` merged in and a checksum that changes with anything in it.
pub fn template(
    pool: &ModelPool,
    component: Component,
    main: Container,
    more: &Value,
    overlay: Option<&Fragment>,
) -> Value {
    let more_volumes = items(&more["volumes"]).cloned();
    let volumes: Vec<_> = main.volumes.into_iter().chain(more_volumes).collect();
    let mut spec = json!({
        "serviceAccountName": component.shared_name(pool),
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": pool.spec.shard.drain_seconds + EXIT_SECONDS,
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": USER,
            "runAsGroup": USER,
            "fsGroup": USER,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [main.spec],
    });
    json_patch::merge(&mut spec, more);
    spec["volumes"] = json!(volumes);
    let mut template = json!({"metadata": {}, "spec": spec});
    if let Some(overlay) = overlay {
        merge_template(&mut template, overlay);
    }
    let checksum = Id::of(&template);
    json_patch::merge(
        &mut template,
        &json!({"metadata": {"labels": component.labels(pool), "annotations": {CHECKSUM: checksum}}}),
    );
    template
}

/// A Deployment's spec that starts a new pod before it stops an old one.
pub fn surging(pool: &ModelPool, component: Component, replicas: u32, template: &Value) -> Value {
    json!({"spec": {
        "replicas": replicas,
        "revisionHistoryLimit": 2,
        "selector": component.selector(pool),
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "template": template,
    }})
}

/// One pod at a time, and always one that is not ready, so that no drain is blocked for ever.
pub fn disruption_budget(pool: &ModelPool, component: Component) -> Value {
    json!({"spec": {"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": component.selector(pool)}})
}

/// A preference and no more, for the same reason.
pub fn spread_over_nodes(pool: &ModelPool, component: Component) -> Value {
    json!([{
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": component.selector(pool),
    }])
}
