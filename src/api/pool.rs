//! `ModelPool`: a set of shards behind one endpoint.

use k8s_openapi::api::core::v1::EnvVar;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{GIB, GatewaySettings, Quantity, condition::Condition};

/// What a pool runs by default, and so the release whose API the gateway speaks.
pub const OLLAMA_VERSION: &str = "0.24.0";

/// Part of a Kubernetes object, passed on as it is. Its schema would make the CRD a megabyte.
pub type Fragment = Map<String, Value>;

/// Every field has a default: `spec: {}` is a working pool.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "modelshard.dev",
    version = "v1alpha1",
    kind = "ModelPool",
    doc = "Shared Ollama Deployments that serve many TrainedModels from one endpoint.",
    namespaced,
    shortname = "mp",
    category = "modelshard-all",
    status = "ModelPoolStatus",
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Models", type_ = "integer", json_path = ".status.models"),
    printcolumn(name = "Serving", type_ = "integer", json_path = ".status.readyModels"),
    printcolumn(name = "Shards", type_ = "integer", json_path = ".status.shards"),
    printcolumn(name = "Booked%", type_ = "integer", json_path = ".status.utilisation"),
    printcolumn(name = "URL", type_ = "string", json_path = ".status.url"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.maxShards) || self.minShards <= self.maxShards",
    "message": "minShards is above maxShards; lower the one or raise the other",
    "fieldPath": ".minShards",
}]))]
pub struct ModelPoolSpec {
    /// The size and settings of every shard.
    pub shard: ShardSettings,
    /// Shards to keep even when they are empty.
    #[schemars(range(max = 1000))]
    pub min_shards: u32,
    /// The most shards to run; no limit if left out. An update or a resize may briefly use one more.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100_000))]
    pub max_shards: Option<u32>,
    /// Pack fills shards tightly. Spread puts each model on the emptiest shard.
    pub strategy: Strategy,
    /// OnDemand bookings may total this multiple of the room that pinned models leave in a shard.
    #[schemars(range(min = 1, max = 1000))]
    pub overcommit: f64,
    /// When models are moved so that shards can be removed.
    pub consolidation: Consolidation,
    /// The Ollama in each shard pod.
    pub ollama: OllamaSettings,
    /// The pod that fetches and holds model files.
    pub store: StoreSettings,
    /// Credentials, endpoints and volumes that models may be read with, each bound to a URI prefix.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["prefix"]))]
    pub sources: Vec<Source>,
    /// The endpoint that clients call.
    pub gateway: GatewaySettings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "type(self.memory) == string \
        ? !self.memory.matches('^[+]?[0-9.]{1,20}([eE][-+]?[0-9]{1,2}|[a-zA-Z]{0,2})$') || !isQuantity(self.memory) \
          || !quantity(self.memory).isLessThan(quantity('256Mi')) \
        : self.memory >= 268435456",
    "message": "must be at least 256Mi, since Ollama and the agent need part of it",
    "fieldPath": ".memory",
}]))]
pub struct ShardSettings {
    /// The memory of a whole pod. What is left for models is status.shardCapacity.
    pub memory: Quantity,
    /// The memory of the GPU that podTemplate requests. It caps the capacity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_memory: Option<Quantity>,
    /// The CPU that a pod requests.
    pub cpu: Quantity,
    /// The threads of each model's runner. The larger of 2 and cpu if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1024))]
    pub threads: Option<u32>,
    /// How long a pod or copy that is being replaced may go on serving and finish its streams.
    #[schemars(range(max = 86_400))]
    pub drain_seconds: u32,
    /// The pods of each shard, all holding the same models.
    #[schemars(range(min = 1, max = 100))]
    pub replicas: u32,
    /// The most models on one shard.
    #[schemars(range(min = 1, max = 2000))]
    pub max_models: u32,
    /// Merged by name over the generated pod template, whose containers are "agent" and "ollama".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_template: Option<Fragment>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    #[default]
    Pack,
    Spread,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Consolidation {
    /// Whether to move models in order to remove shards.
    pub enabled: bool,
    /// How long there must have been a shard to spare.
    #[schemars(range(max = 31_536_000))]
    pub delay_seconds: u32,
    /// The most moves in flight at once, for drains and resizes too.
    #[schemars(range(min = 1, max = 10_000))]
    pub max_moves: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct OllamaSettings {
    /// The Ollama image.
    #[schemars(length(min = 1))]
    pub image: String,
    /// The requests that each model answers at once. Memory for context grows with it.
    #[schemars(range(min = 1, max = 64))]
    pub parallel: u32,
    /// More environment for Ollama, such as OLLAMA_KV_CACHE_TYPE.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "ollama_env_schema")]
    pub env: Vec<EnvVar>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[self.ephemeral, has(self.existingClaim), has(self.storageClassName)].filter(set, set).size() <= 1",
    "message": "set only one of ephemeral, existingClaim and storageClassName",
}]))]
pub struct StoreSettings {
    /// The size of the volume.
    pub size: Quantity,
    /// The class of the claim that is made; the cluster's default if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_class_name: Option<String>,
    /// A claim to use in place of making one. ReadWriteOnce is enough.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub existing_claim: Option<String>,
    /// Keep the files on the node's disk, and fetch them again when the pod is replaced.
    pub ephemeral: bool,
    /// Merged by name over the generated pod template, whose containers are "store" and "ollama".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_template: Option<Fragment>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    /// The URIs that this applies to, by whole host and path segments. A claim (pvc://NAME/) or a loopback address
    /// can be read only if it is listed.
    #[schemars(length(max = 1024), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^((ollama|hf|https?|s3|gs|oci)://|pvc://[a-z0-9]([-.a-z0-9]*[a-z0-9])?(/|$))')",
        "message": "must start with ollama://, hf://, http(s)://, s3://, gs://, oci:// or pvc://CLAIM/",
    }]))]
    pub prefix: String,
    /// The Secret that holds the credentials, or a private CA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretRef>,
    /// The address of a mirror or a server of your own, in place of the usual one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), pattern(r"^https?://[^/]"))]
    pub endpoint: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The name of a Secret in the pool's namespace.
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
}

/// What the pool runs and serves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ModelPoolStatus {
    /// The generation of the spec that this status describes; -1 before the controller has seen any.
    pub observed_generation: i64,
    /// Where clients reach the pool.
    pub url: String,
    /// The bytes that models may book in one shard.
    pub shard_capacity: u64,
    /// The shards that exist.
    pub shards: u32,
    /// The shards whose pods are all ready and up to date.
    pub ready_shards: u32,
    /// The models that name this pool.
    pub models: u32,
    /// The models that are ready.
    pub ready_models: u32,
    /// The bytes booked over all shards.
    pub booked_bytes: u64,
    /// The percentage of the shards' capacity that is booked.
    pub utilisation: u32,
    /// StoreReady, ShardsReady, GatewayReady, RouteReady, ModelsPresent and Ready.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

fn ollama_env_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({
        "type": "array",
        "maxItems": 64,
        "items": {
            "type": "object",
            "required": ["name"],
            "properties": {
                "name": {"description": "The variable's name.", "type": "string", "maxLength": 253},
                "value": {"description": "Its value.", "type": "string"},
                "valueFrom": {
                    "description": "Where its value comes from, as in a pod.",
                    "type": "object",
                    "x-kubernetes-preserve-unknown-fields": true,
                },
            },
            "x-kubernetes-validations": [{
                "rule": "!(self.name in ['OLLAMA_HOST', 'OLLAMA_MODELS', 'OLLAMA_NUM_PARALLEL', \
                    'OLLAMA_MAX_LOADED_MODELS', 'OLLAMA_KEEP_ALIVE'])",
                "message": "modelshard sets this variable itself; use ollama.parallel, shard.maxModels or residency",
            }],
        },
    })
}

impl ShardSettings {
    pub fn threads(&self) -> u32 {
        self.threads.unwrap_or(self.cpu.value().clamp(2, 1024) as u32)
    }
}

impl Default for ModelPoolSpec {
    fn default() -> Self {
        Self {
            shard: ShardSettings::default(),
            min_shards: 0,
            max_shards: None,
            strategy: Strategy::Pack,
            overcommit: 4.0,
            consolidation: Consolidation::default(),
            ollama: OllamaSettings::default(),
            store: StoreSettings::default(),
            sources: Vec::new(),
            gateway: GatewaySettings::default(),
        }
    }
}

impl Default for ShardSettings {
    fn default() -> Self {
        Self {
            memory: Quantity::from_bytes(8 * GIB),
            gpu_memory: None,
            cpu: "500m".parse().expect("a valid quantity"),
            threads: None,
            drain_seconds: 300,
            replicas: 1,
            max_models: 100,
            pod_template: None,
        }
    }
}

impl Default for Consolidation {
    fn default() -> Self {
        Self { enabled: true, delay_seconds: 300, max_moves: 4 }
    }
}

impl Default for OllamaSettings {
    fn default() -> Self {
        Self { image: format!("ollama/ollama:{OLLAMA_VERSION}"), parallel: 1, env: Vec::new() }
    }
}

impl Default for StoreSettings {
    fn default() -> Self {
        let size = Quantity::from_bytes(50 * GIB);
        Self { size, storage_class_name: None, existing_claim: None, ephemeral: false, pod_template: None }
    }
}
