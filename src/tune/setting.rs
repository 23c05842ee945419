//! The four settings of a pool that are tuned, and the values that are tried.

use serde::Serialize;
use serde_json::{Value, json};

use super::Node;
use crate::api::{GIB, MIB, ModelPoolSpec, Quantity, Strategy};

/// The API server's minimum for `shard.memory`.
pub const LEAST_SHARD_MEMORY: u64 = 256 * MIB;
/// Shard sizes that divide a node are rounded down to this, to be easy to read.
const SIZE_STEP: u64 = 64 * MIB;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Setting {
    pub shard_memory: Quantity,
    pub parallel: u32,
    pub strategy: Strategy,
    pub overcommit: f64,
}

impl Setting {
    pub fn of(pool: &ModelPoolSpec) -> Self {
        let (shard_memory, parallel) = (pool.shard.memory.clone(), pool.ollama.parallel);
        Self { shard_memory, parallel, strategy: pool.strategy, overcommit: pool.overcommit }
    }

    pub fn applied_to(&self, pool: &ModelPoolSpec) -> ModelPoolSpec {
        let mut pool = pool.clone();
        (pool.shard.memory, pool.ollama.parallel) = (self.shard_memory.clone(), self.parallel);
        (pool.strategy, pool.overcommit) = (self.strategy, self.overcommit);
        pool
    }

    /// A merge patch for a ModelPool.
    pub fn patch(&self) -> Value {
        json!({"spec": {
            "shard": {"memory": self.shard_memory},
            "ollama": {"parallel": self.parallel},
            "strategy": self.strategy,
            "overcommit": self.overcommit,
        }})
    }
}

impl std::fmt::Display for Setting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { shard_memory, parallel, strategy, overcommit } = self;
        write!(f, "{shard_memory} shards, parallel {parallel}, {strategy:?}, overcommit {overcommit}")
    }
}

/// The values to try. Every combination of them is a setting.
#[derive(Clone, Debug, Default)]
pub struct Grid {
    pub shard_memory: Vec<Quantity>,
    pub parallel: Vec<u32>,
    pub strategy: Vec<Strategy>,
    pub overcommit: Vec<f64>,
}

impl Grid {
    /// Sizes that divide the nodes evenly or, without nodes, the powers of two that pods usually have.
    pub fn usual_sizes(nodes: &[Node]) -> Vec<Quantity> {
        let fractions = |node: &Node| [1, 2, 4, 8].map(|pods| node.memory.value() / pods / SIZE_STEP * SIZE_STEP);
        let mut sizes: Vec<_> = nodes.iter().flat_map(fractions).filter(|&size| size >= LEAST_SHARD_MEMORY).collect();
        if nodes.is_empty() {
            sizes.extend([1, 2, 4, 8, 16, 32].map(|size| size * GIB));
        }
        sizes.sort_unstable();
        sizes.dedup();
        sizes.into_iter().map(Quantity::from_bytes).collect()
    }

    pub fn size(&self) -> usize {
        let lengths = [self.shard_memory.len(), self.parallel.len(), self.strategy.len(), self.overcommit.len()];
        lengths.into_iter().fold(1, usize::saturating_mul)
    }

    /// The present and the supposed setting first, for comparison, and then every other combination once.
    pub fn settings(&self, first: [Setting; 2]) -> Vec<Setting> {
        let mut settings = Vec::from(first);
        settings.dedup();
        for shard_memory in &self.shard_memory {
            for &parallel in &self.parallel {
                for &strategy in &self.strategy {
                    for &overcommit in &self.overcommit {
                        let setting = Setting { shard_memory: shard_memory.clone(), parallel, strategy, overcommit };
                        if !settings.contains(&setting) {
                            settings.push(setting);
                        }
                    }
                }
            }
        }
        settings
    }
}
