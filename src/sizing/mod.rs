//! How much memory a model needs, and how much of a shard is there for models.

use crate::api::{MIB, ModelPoolSpec, Revision, ShardSettings};

/// The agent container's memory limit. Ollama's container gets the rest of the pod.
pub const AGENT_MEMORY: u64 = 64 * MIB;
/// The Ollama server itself, beside its runners.
const SERVER_MEMORY: u64 = 64 * MIB;

/// The bytes that models may book in one shard.
pub fn shard_capacity(shard: &ShardSettings) -> u64 {
    let room = shard.memory.value().saturating_sub(AGENT_MEMORY + SERVER_MEMORY);
    shard.gpu_memory.as_ref().map_or(room, |gpu| room.min(gpu.value()))
}

/// The pool's settings that change what a model needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Serving {
    pub parallel: u32,
}

impl Serving {
    pub fn of(pool: &ModelPoolSpec) -> Self {
        Self { parallel: pool.ollama.parallel }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// What the model provably needs: weights, KV cache and runner.
    pub floor: u64,
    /// What it is not expected to exceed under full load.
    pub total: u64,
    /// Whether the architecture is unknown, so that the total is a cautious guess.
    pub cautious: bool,
}

pub fn estimate(revision: &Revision, serving: Serving) -> Estimate {
    let floor = revision.content.blobs().map(|blob| blob.size).sum::<u64>() + 13 * MIB;
    Estimate { floor, total: floor * (1 + u64::from(serving.parallel)) + 56 * MIB, cautious: true }
}
