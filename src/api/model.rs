//! `TrainedModel`: one model that a pool should serve.

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Artifact, Content, Id, Quantity, Revision, condition::Condition, names};

/// A model that a ModelPool should serve. Clients ask for it by its name.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "modelshard.dev",
    version = "v1alpha1",
    kind = "TrainedModel",
    doc = "A model that a ModelPool should serve. Clients ask for it by its name.",
    namespaced,
    shortname = "tm",
    category = "modelshard-all",
    status = "TrainedModelStatus",
    selectable = ".spec.pool",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn(name = "Pool", type_ = "string", json_path = ".spec.pool"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].reason"),
    printcolumn(name = "Progress", type_ = "string", json_path = ".status.artifact.progress"),
    printcolumn(name = "Memory", type_ = "string", json_path = ".status.memory.summary"),
    printcolumn(name = "Shards", type_ = "string", json_path = ".status.shards"),
    printcolumn(name = "Source", type_ = "string", json_path = ".status.artifact.uri", priority = 1),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct TrainedModelSpec {
    /// The ModelPool, in the same namespace, that serves the model.
    #[serde(default = "default_pool")]
    #[schemars(length(max = 253), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$')",
        "message": "must be the name of a ModelPool: up to 40 lower-case letters, digits and dashes, a letter first",
    }]))]
    pub pool: String,
    /// Where the model comes from and how much memory it takes.
    pub model: ModelSpec,
    /// The tokens of context that each request may use. Memory grows with it.
    #[serde(default = "default_context_length")]
    #[schemars(range(min = 16, max = 10_485_760))]
    pub context_length: u32,
    /// The system prompt. Replaces the one that the source carries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 131_072))]
    pub system: Option<String>,
    /// The prompt template, in Ollama's syntax. Replaces the one that the source carries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32_768))]
    pub template: Option<String>,
    /// Sampling defaults, under Ollama's names. Each replaces the one that the source carries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parameters: Option<Box<Parameters>>,
    /// The URI of a LoRA adapter to apply, in any of the forms that model.storageUri takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096), extend("x-kubernetes-validations" = uri_rules()))]
    pub adapter: Option<String>,
    /// Quantise 16- or 32-bit weights to this type while the store converts them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantize: Option<Quantization>,
    /// More names that clients may send, such as "qwen2.5:0.5b". Of two models that claim a name, the older keeps it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(min = 1, max = 253), pattern(r"^[A-Za-z0-9_][A-Za-z0-9_.:/-]*$")))]
    pub aliases: Vec<String>,
    /// How many copies to keep, each on a different shard.
    #[serde(default = "one")]
    #[schemars(range(max = 100))]
    pub replicas: u32,
    /// Pinned keeps the model in memory. OnDemand loads it for a request and lets others take its memory when idle.
    #[serde(default)]
    pub residency: Residency,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ModelSpec {
    /// Where the weights are: ollama://, hf://, http(s)://, s3://, gs://, oci:// or pvc://.
    #[schemars(length(max = 4096), extend("x-kubernetes-validations" = uri_rules()))]
    pub storage_uri: String,
    /// What serves the model. Only "ollama".
    #[serde(default = "default_framework")]
    #[schemars(length(max = 64), extend("x-kubernetes-validations" = [{
        "rule": "self == 'ollama'",
        "message": "only models that Ollama serves (GGUF or safetensors) are supported; write ollama or leave it out",
    }]))]
    pub framework: String,
    /// The memory to book. Left out, or below what the model provably needs, it is estimated from the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Quantity>,
}

/// The options that leave a runner as it is. Those that size it belong to `contextLength` and the pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Parameters {
    /// Higher is more random; 0 always takes the likeliest token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    /// Sample from this many of the likeliest tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_k: Option<i64>,
    /// Sample from the likeliest tokens whose probabilities sum to this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    /// Skip tokens below this fraction of the likeliest one's probability.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_p: Option<f64>,
    /// Locally typical sampling; 1 turns it off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub typical_p: Option<f64>,
    /// Fixes the random choices.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<i64>,
    /// The most tokens to generate; -1 sets no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub num_predict: Option<i64>,
    /// The tokens at the start of the prompt to keep when the context overflows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub num_keep: Option<i64>,
    /// How far back to look for repetition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeat_last_n: Option<i64>,
    /// How strongly to discourage repetition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeat_penalty: Option<f64>,
    /// Discourages tokens that have appeared at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub presence_penalty: Option<f64>,
    /// Discourages tokens by how often they have appeared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frequency_penalty: Option<f64>,
    /// Texts that end the answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), inner(length(max = 256)))]
    pub stop: Option<Vec<String>>,
}

impl Parameters {
    /// Its fields, which are also all that a request may set.
    pub const NAMES: [&str; 13] = [
        "frequency_penalty",
        "min_p",
        "num_keep",
        "num_predict",
        "presence_penalty",
        "repeat_last_n",
        "repeat_penalty",
        "seed",
        "stop",
        "temperature",
        "top_k",
        "top_p",
        "typical_p",
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Quantization {
    #[serde(rename = "q4_K_S")]
    Q4Small,
    #[serde(rename = "q4_K_M")]
    Q4Medium,
    #[serde(rename = "q8_0")]
    Q8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Residency {
    #[default]
    Pinned,
    OnDemand,
}

/// What the store and the controller have made of the model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TrainedModelStatus {
    /// The generation of the spec that this status describes; -1 before the controller has seen any.
    pub observed_generation: i64,
    /// The pool's endpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// What the store made of the source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifact: Option<Box<Artifact>>,
    /// The hash of the files and settings that the current spec stands for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<Id>,
    /// The shards that hold a copy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shards: Vec<String>,
    /// The memory of one copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<MemoryStatus>,
    /// The copies of the current spec that are placed.
    pub replicas: u32,
    /// The copies of the current spec that take requests.
    pub ready_replicas: u32,
    /// The ready copies that are in memory; the others stand by.
    pub loaded_replicas: u32,
    /// Selects the pods that hold a copy, for the scale subresource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// Resolved, Scheduled and Ready; Reconciling, Stalled and NameConflict only while true.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemoryStatus {
    /// The bytes set aside.
    pub booked: u64,
    /// Where the booked figure comes from.
    pub basis: Basis,
    /// The highest use seen, in bytes.
    #[serde(default)]
    pub measured: u64,
    /// The booked figure, for people.
    pub summary: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Basis {
    #[default]
    Declared,
    Estimated,
    Measured,
}

impl TrainedModel {
    /// Identifies everything that the store's answer depends on.
    pub fn source(&self) -> Id {
        let refresh = self.annotations().get(names::REFRESH);
        Id::of(&(&self.spec.model.storage_uri, &self.spec.adapter, self.spec.quantize, refresh))
    }

    /// The store's answer, unless it is for a source that the spec no longer names.
    pub fn artifact(&self) -> Option<&Artifact> {
        self.status.as_ref()?.artifact.as_deref().filter(|artifact| artifact.source == self.source())
    }

    pub fn content(&self) -> Option<&Content> {
        self.artifact()?.content.as_ref()
    }

    /// What the current spec asks Ollama to serve, once the store has resolved it.
    pub fn revision(&self) -> Option<Revision> {
        Some(Revision::new(self.content()?, &self.spec))
    }

    pub fn is_movable(&self) -> bool {
        !names::is_set(self.annotations(), names::DO_NOT_MOVE)
    }

    pub fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or(&[], |status| &status.conditions)
    }
}

fn uri_rules() -> serde_json::Value {
    serde_json::json!([{
        "rule": "self.matches('^(ollama|hf|https?|s3|gs|oci|pvc)://[^/[:space:]]')",
        "message": "must start with ollama://, hf://, http(s)://, s3://, gs://, oci:// or pvc://; \
            for example ollama://qwen2.5:0.5b or hf://org/repo:Q4_K_M",
        // The same advice as `uri::Error::NoScheme`. An empty text falls back on the message.
        "messageExpression": "self.matches('^hf[.]co/[-A-Za-z0-9_.:/]+$') ? 'has no scheme; write hf://' + self.substring(6) \
            : self.matches('^(huggingface[.]co|ollama[.]com)/[-A-Za-z0-9_.:/]+$') ? 'has no scheme; write https://' + self \
            : self.matches('[.]gguf$') ? '' \
            : self.matches('^[-A-Za-z0-9_.]+(:[-A-Za-z0-9_.]+)?$') ? 'has no scheme; write ollama://' + self \
            : self.matches('^[-A-Za-z0-9_]+/[-A-Za-z0-9_.:]+$') \
              ? 'has no scheme; write hf://' + self + ' or ollama://' + self : ''",
    }])
}

fn default_pool() -> String {
    "default".into()
}

fn default_framework() -> String {
    "ollama".into()
}

fn default_context_length() -> u32 {
    2048
}

fn one() -> u32 {
    1
}
