//! The facts from a GGUF header that the memory estimate and the model lists need.
//!
//! A shape is stored with every model, so it holds only what the file says. What that costs in memory is for `sizing`
//! to work out, and can be corrected without reading any file again.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Shape {
    /// The model family, such as llama or bert.
    pub architecture: String,
    /// The number of weights.
    pub parameter_count: u64,
    /// How the weights are stored, such as F16 or Q4_K_M.
    pub quantization: String,
    /// The length of the file's header, most of it vocabulary.
    pub header_bytes: u64,
    /// The tokens in the vocabulary.
    pub vocabulary: u32,
    /// The context length that the model was trained for.
    pub trained_context: u32,
    /// Whether the model gives embeddings and not text.
    #[serde(skip_serializing_if = "is_default")]
    pub embeds: bool,
    /// The number of layers.
    pub blocks: u32,
    /// The width of a token's vector.
    pub embedding: u32,
    /// The width of a feed-forward layer. In a mixture of experts, that of all the experts that one token uses.
    pub feed_forward: u32,
    /// The experts that one token uses.
    #[serde(skip_serializing_if = "is_default")]
    pub experts_used: u32,
    /// The attention heads in a layer.
    pub heads: u32,
    /// The heads whose keys and values are cached.
    pub kv_heads: u32,
    /// The width of one head's key.
    pub key_length: u32,
    /// The width of one head's value.
    pub value_length: u32,
    /// The tokens that a sliding-window layer looks back on.
    #[serde(skip_serializing_if = "is_default")]
    pub sliding_window: u32,
    /// The values that a recurrent layer keeps for one request.
    #[serde(skip_serializing_if = "is_default")]
    pub recurrent_state: u32,
    /// The size of the token embeddings, if they serve as the output layer too.
    #[serde(skip_serializing_if = "is_default")]
    pub tied_bytes: u64,
    /// The rank of the LoRA adapter.
    #[serde(skip_serializing_if = "is_default")]
    pub adapter_rank: u32,
    /// The image encoder, whether in the weights or in a projector.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vision: Option<Vision>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Vision {
    /// The side of the square that images are scaled to, in pixels.
    pub image_size: u32,
    /// The side of a patch, in pixels.
    pub patch_size: u32,
    /// The width of a patch's vector.
    pub embedding: u32,
    /// The width of a feed-forward layer.
    pub feed_forward: u32,
    /// The attention heads in a layer.
    pub heads: u32,
}
