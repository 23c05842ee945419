//! `models.json`: the list in a shard's ConfigMap, and the record of placement.

use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};

use super::{Basis, Id, Quantity, Residency, Revision, is_default, names};

/// One copy of one revision. While a model is updated, its name is in two entries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub model_name: String,
    pub model_spec: EntrySpec,
    /// Tells the model from an earlier one of the same name.
    pub uid: String,
    /// See [`super::TrainedModel::source`].
    pub source: Id,
    #[serde(default, skip_serializing_if = "is_default")]
    pub basis: Basis,
    #[serde(default, skip_serializing_if = "is_default")]
    pub residency: Residency,
    /// Absent while the entry only holds room for a model that the store has not resolved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
    /// Set on a copy that goes as soon as its replacement serves. Until then it serves as any other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaving: Option<Leaving>,
}

/// KServe's `modelSpec`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EntrySpec {
    pub storage_uri: String,
    pub framework: String,
    /// The booking. Entries on one runner share the largest of theirs.
    pub memory: Quantity,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Leaving {
    /// The model's spec changed.
    Replaced,
    /// The copy is moving to another shard.
    Moved,
}

#[derive(Debug, thiserror::Error)]
#[error("models.json is missing or is not a list of models: {0}")]
pub struct GarbledList(#[from] serde_json::Error);

impl Entry {
    pub fn list_in(config_map: &ConfigMap) -> Result<Vec<Self>, GarbledList> {
        let text = config_map.data.as_ref().and_then(|data| data.get(names::MODELS_KEY));
        Ok(serde_json::from_str(text.map_or("", String::as_str))?)
    }

    pub fn booked(&self) -> u64 {
        self.model_spec.memory.value()
    }
}
