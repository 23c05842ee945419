//! What a model adds to its pod's memory under full load: its runner's peak resident set, and the server's growth.
//!
//! The terms follow what Ollama allocates. Their factors were fitted with `benches/estimate`.

use super::runner::{self, Engine, Runner};
use super::{Admission, KvCache, Serving, family, samplers};
use crate::api::{Content, MIB, Revision, Shape, Vision};

/// More than any machine has. Every product stops here, so that sums of them cannot overflow.
const UNREACHABLE: u64 = 1 << 46;
/// The least that a runner process takes for itself.
const LEAST_PROCESS: u64 = 13 * MIB;
/// A runner with nothing in it. Its resident set counts 31 MiB of Ollama's program, although runners share those pages.
const PROCESS: u64 = 56 * MIB;
/// The copies of a four-megapixel image between the request and the encoder.
const DECODED_IMAGE: u64 = 64 * MIB;
/// Encoders that take images at their own size, as Qwen's do, cut them into at most this many patches.
const MOST_PATCHES: u64 = 8192;
/// Ollama's engine keeps 24 earlier states of a recurrent layer beside the present one.
const RECURRENT_COPIES: u64 = 25;
/// Intermediate results are 32-bit floats.
const FLOAT: u64 = 4;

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
    /// The intermediate results of one batch of tokens, and of one image.
    pub compute: u64,
    /// The runner process, its tokenizer and its samplers.
    pub runner: u64,
    /// What Ollama's server takes for the model: another tokenizer, and the booked requests.
    pub server: u64,
    /// For what the terms miss in models larger than those that they were fitted on.
    pub margin: u64,
}

pub fn estimate(revision: &Revision, serving: Serving) -> Estimate {
    let on = |&engine| estimate_on(engine, revision, serving);
    let either =
        |a: Estimate, b: Estimate| Estimate { floor: a.floor.min(b.floor), ..if a.total >= b.total { a } else { b } };
    runner::engines(revision, serving).iter().map(on).reduce(either).expect("every model has an engine")
}

fn estimate_on(engine: Engine, revision: &Revision, serving: Serving) -> Estimate {
    let shape = &revision.content.shape;
    let runner = Runner::new(engine, revision, serving);
    let cautious = !family::is_measured(&shape.architecture);
    let images = shape.vision.map_or(0, |vision| image_compute(vision, shape, &runner, cautious));
    let (weights, kv_cache) = (weights(&revision.content, engine), kv_cache(shape, &runner));
    let compute = text_compute(shape, &runner) + images;
    let dead_samplers = if engine == Engine::LlamaCpp { samplers::dead_bytes(revision, serving) } else { 0 };
    let parts = Parts {
        weights,
        kv_cache,
        compute,
        runner: process(shape, &runner) + dead_samplers,
        server: server(shape, engine, Admission::of(shape, serving)),
        margin: if cautious { (weights + kv_cache) / 8 + compute } else { (weights + kv_cache) / 50 + compute / 8 },
    };
    Estimate {
        // An unknown family need not cache every token in every layer.
        floor: weights + if cautious { 0 } else { kv_cache } + LEAST_PROCESS,
        total: weights + kv_cache + compute + parts.runner + parts.server + parts.margin,
        cautious,
        parts,
    }
}

fn weights(content: &Content, engine: Engine) -> u64 {
    // Where a file has no output layer, Ollama's engine loads the token embeddings twice, even for an embedder.
    let second_copy = if engine == Engine::Ollama { content.shape.tied_bytes } else { 0 };
    content.blobs().map(|blob| blob.size).chain([second_copy]).map(|bytes| bytes.min(UNREACHABLE)).sum()
}

fn kv_cache(shape: &Shape, runner: &Runner) -> u64 {
    let blocks = u64::from(shape.blocks);
    let tokens =
        product([blocks - runner.windowed_blocks, runner.cached]) + product([runner.windowed_blocks, runner.windowed]);
    let values = product([tokens, shape.kv_heads.into(), u64::from(shape.key_length) + u64::from(shape.value_length)]);
    let states = product([blocks, shape.recurrent_state.into(), runner.parallel, RECURRENT_COPIES, FLOAT]);
    values * runner.kv_cache.block_bytes() / 32 + states
}

fn text_compute(shape: &Shape, runner: &Runner) -> u64 {
    let (embedding, heads) = (u64::from(shape.embedding), u64::from(shape.heads));
    let width = embedding.max(product([heads, shape.key_length.into()]));
    let experts = product([2, shape.experts_used.into(), embedding]);
    let layer = 4 * width + 3 * u64::from(shape.feed_forward) + experts + u64::from(shape.adapter_rank);
    // Ollama's engine builds each mask in Go and copies it, and prepares one batch while another runs.
    let masks = match runner.engine {
        _ if runner.cached == 0 => u64::from(runner.engine == Engine::LlamaCpp),
        Engine::LlamaCpp => 2,
        Engine::Ollama if runner.windowed_blocks > 0 => 10,
        Engine::Ollama => 8,
    };
    let scores = if runner.flash_attention { 0 } else { heads };
    let batch = product([runner.batch, layer + product([runner.attended, masks + scores]), FLOAT]);
    // To shift a full context, a layer's quantised keys are unpacked.
    let unpacked = if runner.kv_cache == KvCache::F16 { 0 } else { runner.cached };
    batch + product([unpacked, shape.kv_heads.into(), shape.key_length.into(), FLOAT])
}

fn image_compute(vision: Vision, shape: &Shape, runner: &Runner, cautious: bool) -> u64 {
    let side = u64::from(vision.image_size / vision.patch_size.max(1));
    let patches = product([side, side]).max(if cautious || side == 0 { MOST_PATCHES } else { 0 });
    // llama.cpp decides on flash attention for a projector by itself.
    let flash_attention = runner.flash_attention && runner.engine == Engine::Ollama;
    let scores = if flash_attention { 0 } else { product([patches, vision.heads.into()]) };
    let layer = 6 * u64::from(vision.embedding) + 2 * u64::from(vision.feed_forward) + scores;
    // The embeddings of four images are cached, and garbage doubles them.
    let embeddings = product([8, patches.min(runner.attended), shape.embedding.into(), FLOAT]);
    product([patches, layer, FLOAT]) + embeddings + product([runner.parallel + 1, DECODED_IMAGE])
}

fn process(shape: &Shape, runner: &Runner) -> u64 {
    // Ollama's engine describes the graph anew for each batch, and its tokenizer lives in a heap that is half garbage.
    let (per_block, tokenizer) = match runner.engine {
        Engine::LlamaCpp => (MIB / 8, 7),
        Engine::Ollama => (MIB * 3 / 4, 10),
    };
    let samplers = product([4 * runner.parallel, shape.vocabulary.into(), FLOAT]);
    PROCESS + product([shape.blocks.into(), per_block]) + product([tokenizer, shape.header_bytes]) + samplers
}

fn server(shape: &Shape, engine: Engine, admission: Admission) -> u64 {
    /// Even the smallest model lets the server's heap grow to the size at which Go first collects.
    const FIRST_GARBAGE: u64 = 8 * MIB;
    let tokenizer = if engine == Engine::LlamaCpp { 10 } else { 8 };
    let requests = product([admission.booked.into(), admission.request_bytes]);
    FIRST_GARBAGE + product([tokenizer, shape.header_bytes]) + requests
}

fn product<const N: usize>(factors: [u64; N]) -> u64 {
    factors.into_iter().fold(1, u64::saturating_mul).min(UNREACHABLE)
}
