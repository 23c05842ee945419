//! What a model adds to its pod's memory under full load.

use super::{Admission, KvCache, Serving};
use crate::api::{MIB, Revision};

/// More than any machine has. Every product stops here, so that sums of them cannot overflow.
const UNREACHABLE: u64 = 1 << 46;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// What the model provably needs: weights, KV cache and runner.
    pub floor: u64,
    /// What it is not expected to exceed under full load: the sum of the parts.
    pub total: u64,
    /// Whether the architecture is unknown, so that the total is a cautious guess.
    pub cautious: bool,
    pub parts: Parts,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Parts {
    /// The model, its projector and its adapter.
    pub weights: u64,
    /// The keys and values of every token of context.
    pub kv_cache: u64,
    /// The intermediate results of one batch of tokens or one image.
    pub compute: u64,
    /// The runner process and its tokenizer.
    pub runner: u64,
    /// What Ollama's server takes for the model: another tokenizer, and the booked requests.
    pub server: u64,
}

pub fn estimate(revision: &Revision, serving: Serving) -> Estimate {
    let shape = &revision.content.shape;
    let admission = Admission::of(shape, serving);
    let context = product([revision.context_length.into(), admission.booked.into()]);
    let batch = u64::from(if shape.embeds { revision.context_length } else { revision.context_length.min(512) });
    let head = u64::from(shape.key_length) + u64::from(shape.value_length);
    let cached = product([context, shape.blocks.into(), shape.kv_heads.into(), head]);
    let cache = if serving.flash_attention == Some(true) && !shape.embeds { serving.kv_cache } else { KvCache::F16 };
    let scores = product([context, u64::from(shape.heads) + 2]);
    let parts = Parts {
        weights: revision.content.blobs().map(|blob| product([blob.size])).sum(),
        kv_cache: if shape.architecture.ends_with("bert") { 0 } else { cached * cache.block_bytes() / 32 },
        compute: product([4, batch, 4 * u64::from(shape.embedding) + 3 * u64::from(shape.feed_forward) + scores]),
        runner: 56 * MIB + product([8, shape.header_bytes]),
        server: product([8, shape.header_bytes]) + product([admission.booked.into(), admission.request_bytes]),
    };
    Estimate {
        floor: parts.weights + parts.kv_cache + 13 * MIB,
        total: parts.weights + parts.kv_cache + parts.compute + parts.runner + parts.server,
        cautious: !["llama", "qwen3", "bert"].contains(&shape.architecture.as_str()),
        parts,
    }
}

fn product<const N: usize>(factors: [u64; N]) -> u64 {
    factors.into_iter().fold(1, u64::saturating_mul).min(UNREACHABLE)
}
