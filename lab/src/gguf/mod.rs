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

/// The usual width of an attention head.
const HEAD_WIDTH: u32 = 64;
/// Ollama's kernels want rows in multiples of this.
const ROW_STEP: u32 = 32;
/// Just more than any tokenizer needs.
const FEW_TOKENS: u32 = 320;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Generates; runs on llama.cpp.
    Llama,
    /// Generates; runs on Ollama's own engine.
    Qwen3,
    /// This and the next five generate, on llama.cpp.
    Qwen2,
    Gemma,
    Gemma2,
    Phi2,
    Phi3,
    Granite,
    /// Generates; runs on Ollama's own engine.
    Gemma3,
    /// Embeds.
    Bert,
    NomicBert,
    /// An image encoder for a llama model of the same dimensions.
    Projector,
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
    /// The width of an attention head, if the heads together are not as wide as `embedding`.
    pub head_width: Option<u32>,
    /// Makes a mixture of this many experts of a llama or qwen3. A token uses an eighth of them, and at least two.
    pub experts: u32,
    /// The window of gemma2 and gemma3.
    pub sliding_window: u32,
    /// The side of the images that a projector takes. Gives gemma3 an image encoder, if it has 262,144 tokens.
    pub image_size: u32,
    /// Whether the token embeddings are the output layer too, as they always are in gemma.
    pub tied: bool,
    /// Q4_0 in place of 16-bit weights.
    pub quantized: bool,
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
            pooling: matches!(family, Family::Bert | Family::NomicBert),
            head_width: None,
            experts: 0,
            sliding_window: 512,
            image_size: 0,
            tied: false,
            quantized: false,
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
        Self { family: Family::Lora, quantized: false, ..*self }
    }

    /// An image encoder that fits this llama model. `image_size` is a multiple of 14.
    pub fn projector(&self, image_size: u32) -> Self {
        Self { family: Family::Projector, image_size, ..*self }
    }

    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    pub fn vocabulary(self, vocabulary: u32) -> Self {
        Self { vocabulary, ..self }
    }

    /// Chooses the widths so that the weights take about this much. Set blocks, context and vocabulary first.
    pub fn mebibytes(mut self, mebibytes: u64) -> Self {
        // A block of the usual proportions holds about 16 squares of the width, at 2 bytes a weight.
        let width = ((mebibytes << 20) / u64::from(self.blocks) / 32).isqrt() as u32;
        self.heads = (width / HEAD_WIDTH).max(1);
        self.embedding = self.heads * HEAD_WIDTH;
        self.kv_heads = if matches!(self.family, Family::Bert | Family::NomicBert) { self.heads } else { 1 };
        self.filled_to(mebibytes)
    }

    /// Chooses only `feed_forward`, so that the weights take about this much.
    pub fn filled_to(self, mebibytes: u64) -> Self {
        let target = mebibytes << 20;
        // Describing a large vocabulary is slow, and the weights grow evenly with it.
        let weights =
            |feed_forward, vocabulary| families::describe(&Self { feed_forward, vocabulary, ..self }).weight_bytes();
        let few = self.vocabulary.min(FEW_TOKENS);
        let per_token = weights(0, FEW_TOKENS + 1) - weights(0, FEW_TOKENS);
        let fixed = weights(0, few) + per_token * u64::from(self.vocabulary - few);
        let per_step = weights(ROW_STEP, few) - weights(0, few);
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
