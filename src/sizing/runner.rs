//! How Ollama 0.24 sets up the runner for a model: its engine, attention, batch and cache.

use super::{KvCache, Serving, family};
use crate::api::{Revision, Shape};

/// Ollama's `num_batch`, which neither a model's parameters nor a request can change here.
const BATCH: u64 = 512;
/// Both engines round the cache up to a multiple of this many tokens.
const CACHE_STEP: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    LlamaCpp,
    Ollama,
}

#[derive(Clone, Copy, Debug)]
pub struct Runner {
    pub engine: Engine,
    pub parallel: u64,
    /// Without it, the scores of every head for every pair of tokens are in memory at once.
    pub flash_attention: bool,
    pub kv_cache: KvCache,
    /// The tokens that are computed at once.
    pub batch: u64,
    /// The tokens that each of those is compared with.
    pub attended: u64,
    /// The tokens in a layer's cache. An encoder has none.
    pub cached: u64,
    /// The layers that cache only a sliding window.
    pub windowed_blocks: u64,
    /// The tokens in the cache of each of those.
    pub windowed: u64,
}

/// The requests that the runner answers at once.
pub fn parallel(shape: &Shape, serving: Serving) -> u32 {
    if shape.embeds { 1 } else { serving.parallel.max(1) }
}

/// The engines that may get the model. Ollama's own hands what it cannot run to llama.cpp.
pub fn engines(revision: &Revision, serving: Serving) -> &'static [Engine] {
    const EITHER: &[Engine] = &[Engine::LlamaCpp, Engine::Ollama];
    let shape = &revision.content.shape;
    match shape.architecture.as_str() {
        _ if revision.content.projector.is_some() => &[Engine::LlamaCpp],
        "qwen3moe" if shape.embeds => &[Engine::LlamaCpp],
        name if family::prefers_own_engine(name) => &[Engine::Ollama],
        "llama" | "qwen2" | "gemma2" if serving.new_engine => EITHER,
        name if family::is_measured(name) => &[Engine::LlamaCpp],
        _ => EITHER,
    }
}

impl Runner {
    pub fn new(engine: Engine, revision: &Revision, serving: Serving) -> Self {
        let shape = &revision.content.shape;
        let (context, parallel) = (u64::from(revision.context_length), u64::from(parallel(shape, serving)));
        let (flash_attention, kv_cache) = attention(engine, shape, serving);
        let padded = |tokens: u64| tokens.next_multiple_of(CACHE_STEP);
        let batch = context.min(BATCH);
        let (batch, attended, cached) = match engine {
            _ if is_encoder(shape) => (context * parallel, context * parallel, 0),
            // llama.cpp gives each request a cache of its own, and embeds a whole input in one batch.
            Engine::LlamaCpp => {
                (if shape.embeds { context } else { batch }, padded(context), padded(context) * parallel)
            }
            Engine::Ollama => (batch, padded(context * parallel), padded(context * parallel)),
        };
        let (blocks, window) = (u64::from(shape.blocks), u64::from(shape.sliding_window));
        // llama.cpp, as Ollama sets it up, caches the whole context in sliding-window layers too.
        let windowed_blocks = match shape.architecture.as_str() {
            _ if engine == Engine::LlamaCpp || cached == 0 || window == 0 || window >= context => 0,
            "gemma3" => blocks - blocks / 6,
            "gemma2" => blocks / 2,
            _ => 0,
        };
        let windowed = padded((window + u64::from(parallel > 1)) * parallel + batch);
        Self { engine, parallel, flash_attention, kv_cache, batch, attended, cached, windowed_blocks, windowed }
    }
}

fn is_encoder(shape: &Shape) -> bool {
    shape.architecture.contains("bert") || (shape.architecture == "gemma3" && shape.embeds)
}

/// Whether flash attention is on, and the type that the cache really gets.
fn attention(engine: Engine, shape: &Shape, serving: Serving) -> (bool, KvCache) {
    let name = shape.architecture.as_str();
    let supported = !shape.embeds && !matches!(name, "gemma2" | "grok") && shape.key_length == shape.value_length;
    let wanted = match (serving.flash_attention, engine) {
        (Some(wanted), _) => wanted,
        (None, Engine::Ollama) => family::prefers_flash_attention(name),
        // Left to itself llama.cpp turns it on, but Ollama does not know that and keeps the cache at 16 bits.
        (None, Engine::LlamaCpp) => return (name != "grok", KvCache::F16),
    };
    if wanted && supported { (true, serving.kv_cache) } else { (false, KvCache::F16) }
}
