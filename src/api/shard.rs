//! `ModelShard`: one Ollama Deployment of a pool, and what its pods report.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Id, Quantity, is_default};

/// Set by the controller.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "modelshard.dev",
    version = "v1alpha1",
    kind = "ModelShard",
    doc = "One Ollama Deployment of a ModelPool. The controller makes and removes these.",
    namespaced,
    shortname = "ms",
    category = "modelshard-all",
    status = "ModelShardStatus",
    printcolumn(name = "Pool", type_ = "string", json_path = ".spec.pool"),
    printcolumn(name = "Models", type_ = "integer", json_path = ".status.summary.models"),
    printcolumn(name = "Booked", type_ = "string", json_path = ".status.summary.booked"),
    printcolumn(name = "Used", type_ = "string", json_path = ".status.summary.used"),
    printcolumn(name = "Capacity", type_ = "string", json_path = ".status.summary.capacity"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.summary.readyPods"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct ModelShardSpec {
    /// The pool that the shard belongs to.
    pub pool: String,
    /// The shard's number in its pool.
    pub index: u32,
    /// The memory of each pod. It follows the pool's as soon as the shard's models fit in that.
    pub memory: Quantity,
    /// The bytes of that memory that models may book.
    pub capacity: u64,
}

/// What the shard holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelShardStatus {
    /// The controller's totals.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<ShardSummary>,
    /// Each pod's own report, by pod UID.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pods: BTreeMap<String, Report>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ShardSummary {
    /// The copies placed here.
    pub models: u32,
    /// The bytes of the capacity that they book.
    pub booked_bytes: u64,
    /// The same, for people.
    pub booked: String,
    /// The memory that the fullest pod's models were measured to use.
    pub used: String,
    /// The capacity, for people.
    pub capacity: String,
    /// Ready pods out of those wanted.
    pub ready_pods: String,
}

/// An agent writes its whole report as a merge patch of its own key, so no field here is ever left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Report {
    /// The pod's name.
    pub name: String,
    /// Where its agent takes requests, as IP and port.
    pub address: String,
    /// The version of its Ollama.
    #[serde(default)]
    pub ollama_version: String,
    /// The hash of the version and the settings that decide how much memory a model needs in this pod.
    #[serde(default)]
    pub sizing: Option<Id>,
    /// True once the pod has been told to stop. It serves on until its replacement does.
    #[serde(default)]
    pub terminating: bool,
    /// The memory that its runners were measured to use, in bytes.
    #[serde(default)]
    pub used: u64,
    /// What has become of each entry that the pod has tried, sorted. One that is absent is still on its way.
    #[serde(default)]
    pub models: Vec<CopyReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CopyReport {
    /// The TrainedModel's name.
    pub name: String,
    /// The revision that this is about.
    pub revision: Id,
    /// Loaded and Standby take requests. Outgrown was stopped for using more than its booking.
    pub state: CopyState,
    /// The highest memory use of its runner, in bytes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub peak: u64,
    /// Why it does not serve.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CopyState {
    Loaded,
    Standby,
    Failed,
    Outgrown,
}

impl CopyState {
    pub fn serves(self) -> bool {
        matches!(self, Self::Loaded | Self::Standby)
    }
}

impl ModelShard {
    /// Each pod's UID and report.
    pub fn reports(&self) -> impl Iterator<Item = (&String, &Report)> {
        self.status.iter().flat_map(|status| &status.pods)
    }
}
