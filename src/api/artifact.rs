//! What the store makes of a model's source.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Id, Parameters, Shape};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Artifact {
    /// The hash of the URI, adapter, quantisation and refresh annotation that were resolved.
    pub source: Id,
    /// The URI that was resolved, without its query or credentials.
    pub uri: String,
    /// How much has been downloaded, while a download runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<String>,
    /// What went wrong. Beside content, it means that the pinned files were lost and cannot be fetched again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// The files, pinned by digest, once all are held and valid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Content>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    /// The cause, in one word for programs.
    pub reason: String,
    /// The cause, for people.
    pub message: String,
    /// True when waiting will not help: the source or the spec has to change. The store keeps trying either way.
    pub permanent: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Content {
    /// The model's GGUF file.
    pub weights: Blob,
    /// The vision projector's GGUF file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub projector: Option<Blob>,
    /// The LoRA adapter's GGUF file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adapter: Option<Blob>,
    /// The dimensions that decide how much memory the model needs.
    pub shape: Shape,
    /// How the source says that the model should be prompted.
    #[serde(flatten)]
    pub prompting: Prompting,
}

/// The settings that can differ between models on one runner.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Prompting {
    /// The system prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system: Option<String>,
    /// The prompt template.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    /// Sampling defaults.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parameters: Option<Box<Parameters>>,
    /// The renderer built into Ollama that stands in for a template.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renderer: Option<String>,
    /// The parser built into Ollama that finds tool calls and thinking in the output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parser: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Blob {
    /// The SHA-256 of the file.
    #[schemars(pattern(r"^sha256:[0-9a-f]{64}$"))]
    pub digest: String,
    /// Its length in bytes.
    pub size: u64,
}

impl Content {
    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        std::iter::once(&self.weights).chain(&self.projector).chain(&self.adapter)
    }
}
