//! From headers to the few facts that are stored with a model.

use super::gguf::{Header, Metadata};
use crate::api::{Shape, Vision};

/// The values of `general.file_type` in order, under the names that Ollama shows.
const QUANTIZATIONS: &str = "F32 F16 Q4_0 Q4_1 MXFP4 Q4_2 Q4_3 Q8_0 Q5_0 Q5_1 Q2_K Q3_K_S Q3_K_M Q3_K_L Q4_K_S Q4_K_M \
    Q5_K_S Q5_K_M Q6_K IQ2_XXS IQ2_XS Q2_K_S IQ3_XS IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ3_M IQ2_S IQ2_M IQ4_XS IQ1_M BF16 \
    Q4_0_4_4 Q4_0_4_8 Q4_0_8_8 TQ1_0 TQ2_0 MXFP4";

pub fn shape(weights: &Header, projector: Option<&Header>, adapter: Option<&Header>) -> Shape {
    let (metadata, tensors) = (&weights.metadata, &weights.tensors);
    let get = |key| dimension(metadata, key);
    let or = |key, default| metadata.dimension(key).map_or(default, narrow);
    let (embedding, heads) = (get("embedding_length"), get("attention.head_count"));
    let head_length = embedding / heads.max(1);
    let quantization = metadata.number("general.file_type").and_then(|n| QUANTIZATIONS.split(' ').nth(n as usize));
    Shape {
        architecture: weights.architecture().into(),
        parameter_count: tensors.parameters,
        quantization: quantization.unwrap_or("unknown").into(),
        header_bytes: weights.bytes,
        vocabulary: narrow(metadata.vocabulary()),
        trained_context: get("context_length"),
        embeds: metadata.has("pooling_type"),
        blocks: get("block_count"),
        embedding,
        feed_forward: feed_forward(metadata),
        experts_used: get("expert_used_count"),
        heads,
        kv_heads: or("attention.head_count_kv", heads),
        key_length: or("attention.key_length", head_length),
        value_length: or("attention.value_length", head_length),
        sliding_window: get("attention.sliding_window"),
        recurrent_state: recurrent_state(metadata),
        tied_bytes: if tensors.has_output_layer { 0 } else { tensors.token_embedding_bytes },
        adapter_rank: adapter.map_or(0, |adapter| narrow(adapter.tensors.adapter_rank)),
        vision: vision(&projector.unwrap_or(weights).metadata),
    }
}

fn feed_forward(metadata: &Metadata) -> u32 {
    let get = |key| metadata.dimension(key).unwrap_or(0);
    let dense = get("feed_forward_length");
    let expert = metadata.dimension("expert_feed_forward_length").unwrap_or(dense);
    let routed = expert.saturating_mul(get("expert_used_count"));
    narrow(dense.max(routed.saturating_add(get("expert_shared_feed_forward_length"))))
}

/// A state matrix, and the inputs that the convolution still needs.
fn recurrent_state(metadata: &Metadata) -> u32 {
    let get = |key| u64::from(dimension(metadata, key));
    let (inner, state) = (get("ssm.inner_size"), get("ssm.state_size"));
    let convolved = inner + 2 * get("ssm.group_count") * state;
    narrow(convolved.saturating_mul(get("ssm.conv_kernel")).saturating_add(inner * state))
}

fn vision(metadata: &Metadata) -> Option<Vision> {
    let get = |key| dimension(metadata, key);
    metadata.has("vision.block_count").then(|| Vision {
        image_size: get("vision.image_size"),
        patch_size: get("vision.patch_size"),
        embedding: get("vision.embedding_length"),
        feed_forward: get("vision.feed_forward_length"),
        heads: get("vision.attention.head_count"),
    })
}

fn dimension(metadata: &Metadata, key: &str) -> u32 {
    metadata.dimension(key).map_or(0, narrow)
}

/// Fits a number into a status field, which the API server may check as a signed 32-bit integer.
fn narrow(number: u64) -> u32 {
    number.min(i32::MAX as u64) as u32
}
