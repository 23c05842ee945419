//! The families that only embed.

use super::{NOISE, ONES, ZEROS, dimensions, gated_feed_forward, in_blocks, with_bias};
use crate::gguf::format::{Gguf, Value};
use crate::gguf::{Model, vocabulary};

pub(super) fn bert(model: &Model) -> Gguf {
    let (width, wide) = (model.embedding, model.feed_forward);
    let mut file = outline(model, "bert");
    file.tensor("position_embd.weight", &[width, model.context], NOISE);
    for block in 0..model.blocks {
        for name in ["attn_q", "attn_k", "attn_v", "attn_output"] {
            with_bias(&mut file, &format!("blk.{block}.{name}"), &[width, width], NOISE);
        }
        with_bias(&mut file, &format!("blk.{block}.ffn_up"), &[width, wide], NOISE);
        with_bias(&mut file, &format!("blk.{block}.ffn_down"), &[wide, width], NOISE);
    }
    file
}

pub(super) fn nomic_bert(model: &Model) -> Gguf {
    let width = model.embedding;
    let mut file = outline(model, "nomic-bert");
    in_blocks(&mut file, model, &["attn_qkv.weight"], &[width, 3 * width], NOISE);
    in_blocks(&mut file, model, &["attn_output.weight"], &[width, width], NOISE);
    gated_feed_forward(&mut file, model);
    file
}

fn outline(model: &Model, architecture: &str) -> Gguf {
    let width = model.embedding;
    let mut file = dimensions(model, architecture);
    file.set(format!("{architecture}.attention.layer_norm_epsilon"), Value::F32(1e-12));
    file.set(format!("{architecture}.attention.causal"), Value::Bool(false));
    let tokens = vocabulary::word_piece(&mut file, model.vocabulary);
    file.tensor("token_embd.weight", &[width, tokens], NOISE);
    file.tensor("token_types.weight", &[width, 2], ZEROS);
    with_bias(&mut file, "token_embd_norm", &[width], ONES);
    for block in 0..model.blocks {
        for norm in ["attn_output_norm", "layer_output_norm"] {
            with_bias(&mut file, &format!("blk.{block}.{norm}"), &[width], ONES);
        }
    }
    file
}
