//! The names, labels and annotations that users and their tools rely on.

use std::collections::BTreeMap;

pub const GROUP: &str = "modelshard.dev";
pub const API_VERSION: &str = "modelshard.dev/v1alpha1";

/// This program's version, which the CRDs carry under `VERSION_LABEL`.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const VERSION_LABEL: &str = "app.kubernetes.io/version";

pub const POOL_LABEL: &str = "modelshard.dev/pool";
pub const SHARD_LABEL: &str = "modelshard.dev/shard";
pub const COMPONENT_LABEL: &str = "app.kubernetes.io/component";

/// On a model: any new value makes the store resolve the source again.
pub const REFRESH: &str = "modelshard.dev/refresh";
/// On a model: it stays on its shard, even through a drain or a resize.
pub const DO_NOT_MOVE: &str = "modelshard.dev/do-not-move";
/// On a shard: move its models elsewhere and remove it.
pub const DRAIN: &str = "modelshard.dev/drain";

/// The key of a shard's ConfigMap that holds its list of entries.
pub const MODELS_KEY: &str = "models.json";
pub const GATEWAY_PORT: u16 = 11434;
/// Where every pod of a pool serves its probes and metrics.
pub const ADMIN_PORT: u16 = 9090;

/// Whether an annotation is there, with any value but "false".
pub fn is_set(annotations: &BTreeMap<String, String>, key: &str) -> bool {
    annotations.get(key).is_some_and(|value| !value.eq_ignore_ascii_case("false"))
}

pub fn shard(pool: &str, index: u32) -> String {
    format!("{pool}-{index}")
}

pub fn config_map(shard: &str) -> String {
    format!("modelconfig-{shard}")
}

pub fn shard_of_config_map(name: &str) -> Option<&str> {
    name.strip_prefix("modelconfig-")
}

/// The gateway's Deployment and Service.
pub fn gateway(pool: &str) -> String {
    format!("{pool}-gateway")
}

/// The store's Deployment, Service and claim.
pub fn store(pool: &str) -> String {
    format!("{pool}-store")
}

/// The label selector for a pool's children.
pub fn children_of(pool: &str) -> String {
    format!("{POOL_LABEL}={pool}")
}

/// The field selector for a pool's models.
pub fn models_of(pool: &str) -> String {
    format!("spec.pool={pool}")
}

/// The name under which Ollama would know `name`: two names are the same model when these are equal.
pub fn canonical(name: &str) -> String {
    let mut name = name.to_ascii_lowercase();
    name.truncate(name.strip_suffix(":latest").unwrap_or(&name).len());
    name
}

/// The number in a shard's name, if the shard is this pool's.
pub fn shard_index(pool: &str, name: &str) -> Option<u32> {
    let index = name.rsplit_once('-')?.1.parse().ok()?;
    (name == shard(pool, index)).then_some(index)
}
