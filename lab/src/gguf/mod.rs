//! Synthetic models that real Ollama loads and runs. Their weights are noise from a seed, so each seed has an output
//! of its own at temperature 0, and a test can prove which model answered. They never stop by themselves: always set
//! `num_predict`.
//!
//! ```no_run
//! lab::gguf::Model::llama().seed(7).mebibytes(8).write("seven.gguf")?;
//! # anyhow::Ok(())
//! ```

mod families;
mod format;
mod vocabulary;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;

use crate::{http, json_of};

/// Every attention head is this wide.
const HEAD_WIDTH: u32 = 64;
/// Ollama's kernels want rows in multiples of this.
const ROW_STEP: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Generates; runs on llama.cpp.
    Llama,
    /// Generates; runs on Ollama's own engine.
    Qwen3,
    /// Embeds.
    Bert,
    /// An adapter for a llama model of the same dimensions.
    Lora,
}

/// The recipe for a GGUF file. Set dimensions with struct syntax: `Model { blocks: 8, ..Model::llama() }`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Model {
    pub family: Family,
    pub seed: u64,
    pub blocks: u32,
    pub embedding: u32,
    pub feed_forward: u32,
    pub heads: u32,
    pub kv_heads: u32,
    /// The trained context length.
    pub context: u32,
    /// The number of tokens, if more than the few hundred that the tokenizer needs.
    pub vocabulary: u32,
    /// Makes an embedder of a family that would generate.
    pub pooling: bool,
}

impl Model {
    /// The smallest model of a family, under 1 MiB, with seed 0.
    pub fn new(family: Family) -> Self {
        Self {
            family,
            seed: 0,
            blocks: 2,
            embedding: HEAD_WIDTH,
            feed_forward: 4 * HEAD_WIDTH,
            heads: 1,
            kv_heads: 1,
            context: 2048,
            vocabulary: 0,
            pooling: family == Family::Bert,
        }
    }

    pub fn llama() -> Self {
        Self::new(Family::Llama)
    }

    pub fn qwen3() -> Self {
        Self::new(Family::Qwen3)
    }

    pub fn bert() -> Self {
        Self::new(Family::Bert)
    }

    /// An adapter that fits this llama model and changes its output.
    pub fn lora(&self) -> Self {
        Self { family: Family::Lora, ..*self }
    }

    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    pub fn vocabulary(self, vocabulary: u32) -> Self {
        Self { vocabulary, ..self }
    }

    /// Chooses the widths so that the weights take about this much. Set blocks, context and vocabulary first.
    pub fn mebibytes(mut self, mebibytes: u64) -> Self {
        let target = mebibytes << 20;
        // A block of the usual proportions holds about 16 squares of the width, at 2 bytes a weight.
        let width = (target / u64::from(self.blocks) / 32).isqrt() as u32;
        self.heads = (width / HEAD_WIDTH).max(1);
        self.embedding = self.heads * HEAD_WIDTH;
        self.kv_heads = if self.family == Family::Bert { self.heads } else { 1 };
        let weights_with = |feed_forward| families::describe(&Self { feed_forward, ..self }).weight_bytes();
        let (fixed, per_step) = (weights_with(0), weights_with(ROW_STEP) - weights_with(0));
        let steps = target.saturating_sub(fixed).checked_div(per_step).unwrap_or_default();
        Self { feed_forward: ROW_STEP * (steps as u32).max(1), ..self }
    }

    /// Writes the file, which appears whole or not at all.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let partial = path.with_added_extension("partial");
        let file = File::create(&partial).with_context(|| format!("cannot create {}", partial.display()))?;
        let mut out = BufWriter::new(file);
        families::describe(self).write(self.seed, &mut out)?;
        out.flush()?;
        Ok(std::fs::rename(partial, path)?)
    }

    /// The file's content.
    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        families::describe(self).write(self.seed, &mut bytes).expect("writing to memory cannot fail");
        bytes
    }
}

/// What `model` generates for a fixed prompt at temperature 0, asked of the Ollama API at `url`. It is the same
/// wherever the same weights run, and differs between seeds.
pub async fn signature(url: &str, model: &str) -> Result<String> {
    let options = json!({"temperature": 0, "num_predict": 12});
    let request = json!({"model": model, "prompt": "a b c", "stream": false, "options": options});
    let answer = json_of(http().post(format!("{url}/api/generate")).json(&request)).await?;
    Ok(answer["response"].as_str().with_context(|| format!("no response in {answer}"))?.to_owned())
}
