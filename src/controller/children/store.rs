//! The store's Deployment, Service and claim.

use std::collections::BTreeSet;

use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    Child, ChildKind, Component,
    pod::{self, Container},
};
use crate::{
    api::{Id, ModelPool, Quantity, names},
    controller::view::View,
};

const DATA: &str = "/var/lib/modelshard";
const SECRETS: &str = "/var/run/modelshard/secrets";
const CLAIMS: &str = "/mnt/claims";

pub fn url(pool: &ModelPool) -> String {
    format!("http://{}.{}.svc:{}", names::store(&pool.name_any()), pool.namespace().unwrap_or_default(), pod::PORT)
}

pub fn children(view: &View, pool: &ModelPool, image: &str) -> Vec<Child> {
    let (settings, name) = (&pool.spec.store, names::store(&pool.name_any()));
    let volume = if settings.ephemeral {
        json!({"name": "data", "emptyDir": {"sizeLimit": settings.size}})
    } else {
        json!({"name": "data", "persistentVolumeClaim": {"claimName": settings.existing_claim.as_ref().unwrap_or(&name)}})
    };
    // Idle, Ollama takes little. A conversion takes a few times the model's size, so there is no limit.
    let ollama = Container::ollama(pool, DATA).write("data", DATA).with(&requests("32Mi"));
    let spec = json!({"initContainers": [ollama.spec], "volumes": [volume], "terminationGracePeriodSeconds": 30});
    let template = pod::template(pool, Component::Store, container(pool, image), &spec, settings.pod_template.as_ref());

    let child = |kind, body: Value| Child::shared(pool, Component::Store, kind, &body);
    let mut children = vec![
        child(
            ChildKind::Deployment,
            json!({"spec": {
                "replicas": 1,
                "revisionHistoryLimit": 2,
                "selector": Component::Store.selector(pool),
                // Its volume has one writer.
                "strategy": {"type": "Recreate"},
                "template": template,
            }}),
        ),
        child(
            ChildKind::Service,
            json!({"spec": {
                "selector": Component::Store.labels(pool),
            // Files can be served while the Ollama beside the store restarts, which makes the pod unready.
            "publishNotReadyAddresses": true,
                "ports": [{"name": "http", "port": pod::PORT, "targetPort": "http"}],
            }}),
        ),
    ];
    if !settings.ephemeral && settings.existing_claim.is_none() {
        // A claim cannot shrink or change its class, and this one may be from an earlier pool of the same name.
        let live = &view.child_object(ChildKind::Claim, &name)["spec"];
        let larger = serde_json::from_value::<Quantity>(live["resources"]["requests"]["storage"].clone()).ok();
        let size = larger.filter(|live| live.value() > settings.size.value()).unwrap_or(settings.size.clone());
        children.push(child(
            ChildKind::Claim,
            json!({"spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": settings.storage_class_name.as_deref().or(live["storageClassName"].as_str()),
                "resources": {"requests": {"storage": size}},
            }}),
        ));
    }
    children
}

fn container(pool: &ModelPool, image: &str) -> Container {
    let sources = &pool.spec.sources;
    let mut store = Container::role(pool, "store", image, pod::PORT)
        .with(&requests("64Mi"))
        .beside_ollama(DATA)
        .write("data", DATA)
        .env("MODELSHARD_DATA_DIR", format!("{DATA}/store"))
        .env("MODELSHARD_SECRETS_DIR", SECRETS)
        .env("MODELSHARD_CLAIMS_DIR", CLAIMS)
        // Kubernetes would expand `$(NAME)` in a variable's value.
        .env("MODELSHARD_SOURCES", json!(sources).to_string().replace('$', r"\u0024"));
    if pool.spec.store.ephemeral {
        // The kubelet evicts a pod that passes the volume's size, and it counts the files' overhead too.
        store = store.env("MODELSHARD_DATA_LIMIT", (pool.spec.store.size.value() / 20 * 19).to_string());
    }
    let secrets: BTreeSet<_> = sources.iter().filter_map(|source| Some(&source.secret_ref.as_ref()?.name)).collect();
    for secret in secrets {
        // Optional, so that one missing Secret fails only the models that need it.
        let source = json!({"secret": {"secretName": secret, "optional": true}});
        store = store.read(&format!("secret-{}", Id::of(secret)), &format!("{SECRETS}/{secret}"), source);
    }
    let claims = sources.iter().filter_map(|source| source.prefix.strip_prefix("pvc://")?.split('/').next());
    for claim in claims.collect::<BTreeSet<_>>() {
        let source = json!({"persistentVolumeClaim": {"claimName": claim, "readOnly": true}});
        store = store.read(&format!("claim-{}", Id::of(&claim)), &format!("{CLAIMS}/{claim}"), source);
    }
    store
}

fn requests(memory: &str) -> Value {
    json!({"resources": {"requests": {"cpu": "10m", "memory": memory}}})
}
