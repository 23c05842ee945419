//! The facts from a GGUF header that the memory estimate needs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Shape {
    /// The model family, such as llama or bert.
    pub architecture: String,
    /// The length of the file's header, most of it vocabulary.
    pub header_bytes: u64,
    /// The context length that the model was trained for.
    pub trained_context: u32,
    /// Whether the model gives embeddings and not text.
    #[serde(skip_serializing_if = "is_default")]
    pub embeds: bool,
}
