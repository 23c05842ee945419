//! The labels, owners and checksums by which the controller knows its own objects.

use std::collections::BTreeMap;

use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde_json::{Value, json};

use crate::api::{ModelPool, condition, names};

/// On an object, the hash of what was applied, which shows when a field is no longer wanted. On a pod template, the
/// hash of all that needs a restart.
pub const CHECKSUM: &str = "modelshard.dev/checksum";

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
