//! The families that generate text.

use super::{NOISE, ONES, ZEROS, dimensions, gated_feed_forward, head_width, in_blocks, kv_width, query_width};
use super::{vision, with_bias};
use crate::gguf::format::{Fill, Gguf, Value};
use crate::gguf::{Model, vocabulary};

type Tokenizer = fn(&mut Gguf, u32) -> u32;

pub(super) fn llama(model: &Model) -> Gguf {
    usual(model, "llama", vocabulary::sentence_piece)
}

pub(super) fn granite(model: &Model) -> Gguf {
    let mut file = usual(model, "granite", vocabulary::byte_pairs);
    for scale in ["logit_scale", "residual_scale", "embedding_scale", "attention.scale"] {
        file.set(format!("granite.{scale}"), Value::F32(1.0));
    }
    file
}

pub(super) fn qwen2(model: &Model) -> Gguf {
    let mut file = usual(model, "qwen2", vocabulary::byte_pairs);
    in_blocks(&mut file, model, &["attn_q.bias"], &[query_width(model)], ZEROS);
    in_blocks(&mut file, model, &["attn_k.bias", "attn_v.bias"], &[kv_width(model)], ZEROS);
    file
}

pub(super) fn qwen3(model: &Model) -> Gguf {
    let mut file = usual(model, if model.experts > 0 { "qwen3moe" } else { "qwen3" }, vocabulary::byte_pairs);
    head_norms(&mut file, model);
    file
}

pub(super) fn gemma(model: &Model) -> Gguf {
    usual(&Model { tied: true, ..*model }, "gemma", vocabulary::sentence_piece)
}

pub(super) fn gemma2(model: &Model) -> Gguf {
    sliding(model, "gemma2")
}

pub(super) fn gemma3(model: &Model) -> Gguf {
    let mut file = sliding(model, "gemma3");
    head_norms(&mut file, model);
    if model.pooling {
        file.tensor("dense.0.weight", &[model.embedding, 4 * model.embedding], NOISE);
        file.tensor("dense.1.weight", &[4 * model.embedding, model.embedding], NOISE);
    }
    if model.image_size > 0 {
        vision::add_gemma3_encoder(&mut file, model);
    }
    file
}

pub(super) fn phi2(model: &Model) -> Gguf {
    let (width, wide) = (model.embedding, model.feed_forward);
    let mut file = outline(&Model { tied: false, ..*model }, "phi2", vocabulary::byte_pairs);
    file.set("phi2.attention.layer_norm_epsilon", Value::F32(1e-5));
    file.tensor("output_norm.bias", &[width], ZEROS);
    file.tensor("output.bias", &[file.vocabulary()], ZEROS);
    in_blocks(&mut file, model, &["attn_norm.bias", "attn_output.bias"], &[width], ZEROS);
    for block in 0..model.blocks {
        with_bias(&mut file, &format!("blk.{block}.attn_qkv"), &[width, width + 2 * kv_width(model)], NOISE);
        with_bias(&mut file, &format!("blk.{block}.ffn_up"), &[width, wide], NOISE);
        with_bias(&mut file, &format!("blk.{block}.ffn_down"), &[wide, width], NOISE);
    }
    file
}

pub(super) fn phi3(model: &Model) -> Gguf {
    let (width, wide) = (model.embedding, model.feed_forward);
    let mut file = outline(model, "phi3", vocabulary::sentence_piece);
    in_blocks(&mut file, model, &["ffn_norm.weight"], &[width], ONES);
    in_blocks(&mut file, model, &["attn_qkv.weight"], &[width, width + 2 * kv_width(model)], NOISE);
    in_blocks(&mut file, model, &["ffn_up.weight"], &[width, 2 * wide], NOISE);
    in_blocks(&mut file, model, &["ffn_down.weight"], &[wide, width], NOISE);
    file
}

/// What every family has.
fn outline(model: &Model, architecture: &str, tokenizer: Tokenizer) -> Gguf {
    let width = model.embedding;
    let mut file = dimensions(model, architecture);
    file.dimensions(&[("attention.key_length", head_width(model)), ("attention.value_length", head_width(model))]);
    file.set(format!("{architecture}.attention.layer_norm_rms_epsilon"), Value::F32(1e-5));
    file.set(format!("{architecture}.rope.freq_base"), Value::F32(10_000.0));
    let tokens = tokenizer(&mut file, model.vocabulary);
    // Some word always outscores a row of zeros, so the output is printable and never ends early.
    let output = Fill::Noise { zero_rows: vocabulary::NON_WORDS };
    if model.tied {
        file.tensor("token_embd.weight", &[width, tokens], output);
    } else {
        file.tensor("token_embd.weight", &[width, tokens], NOISE);
        file.tensor("output.weight", &[width, tokens], output);
    }
    file.tensor("output_norm.weight", &[width], ONES);
    in_blocks(&mut file, model, &["attn_norm.weight"], &[width], ONES);
    in_blocks(&mut file, model, &["attn_output.weight"], &[query_width(model), width], NOISE);
    file
}

/// Llama's layout, which most families vary only a little.
fn usual(model: &Model, architecture: &str, tokenizer: Tokenizer) -> Gguf {
    let width = model.embedding;
    let mut file = outline(model, architecture, tokenizer);
    in_blocks(&mut file, model, &["ffn_norm.weight"], &[width], ONES);
    in_blocks(&mut file, model, &["attn_q.weight"], &[width, query_width(model)], NOISE);
    in_blocks(&mut file, model, &["attn_k.weight", "attn_v.weight"], &[width, kv_width(model)], NOISE);
    if model.experts > 0 {
        experts(&mut file, model);
    } else {
        gated_feed_forward(&mut file, model);
    }
    file
}

fn experts(file: &mut Gguf, model: &Model) {
    let (width, wide, count) = (model.embedding, model.feed_forward, model.experts);
    file.dimensions(&[("expert_count", count), ("expert_used_count", (count / 8).max(2))]);
    in_blocks(file, model, &["ffn_gate_inp.weight"], &[width, count], NOISE);
    in_blocks(file, model, &["ffn_gate_exps.weight", "ffn_up_exps.weight"], &[width, wide, count], NOISE);
    in_blocks(file, model, &["ffn_down_exps.weight"], &[wide, width, count], NOISE);
}

fn sliding(model: &Model, architecture: &str) -> Gguf {
    let mut file = usual(&Model { tied: true, ..*model }, architecture, vocabulary::sentence_piece);
    file.dimensions(&[("attention.sliding_window", model.sliding_window)]);
    in_blocks(&mut file, model, &["post_attention_norm.weight", "post_ffw_norm.weight"], &[model.embedding], ONES);
    if architecture == "gemma2" {
        file.set("gemma2.attn_logit_softcapping", Value::F32(50.0));
        file.set("gemma2.final_logit_softcapping", Value::F32(30.0));
    }
    file
}

fn head_norms(file: &mut Gguf, model: &Model) {
    in_blocks(file, model, &["attn_q_norm.weight", "attn_k_norm.weight"], &[head_width(model)], ONES);
}
