//! Image encoders: inside the weights, as Gemma 3 has it, or in a file of their own, as LLaVA does.

use super::{NOISE, ONES, ZEROS, with_bias};
use crate::gguf::Model;
use crate::gguf::format::{Gguf, Value};

const PATCH: u32 = 14;
const WIDTH: u32 = 256;
const WIDE: u32 = 4 * WIDTH;
/// LLaVA leaves out the last layer, so two of them run.
const BLOCKS: u32 = 3;

pub(super) fn add_gemma3_encoder(file: &mut Gguf, model: &Model) {
    dimensions(file, model);
    file.tensor("v.patch_embedding.weight", &[PATCH, PATCH, 3, WIDTH], NOISE);
    file.tensor("v.position_embedding.weight", &[WIDTH, patches(model)], NOISE);
    with_bias(file, "v.post_layernorm", &[WIDTH], ONES);
    blocks(file, ["attn_output", "layer_norm1", "layer_norm2", "mlp.fc1", "mlp.fc2"]);
    file.tensor("mm.mm_soft_emb_norm.weight", &[WIDTH], ONES);
    file.tensor("mm.mm_input_projection.weight", &[model.embedding, WIDTH], NOISE);
}

pub(super) fn projector(model: &Model) -> Gguf {
    let mut file = Gguf::new("clip");
    dimensions(&mut file, model);
    file.dimensions(&[("vision.projection_dim", model.embedding)]);
    file.set("clip.projector_type", Value::Text("mlp".into()));
    file.set("clip.has_vision_encoder", Value::Bool(true));
    file.set("clip.vision.image_mean", Value::F32s(vec![0.5; 3]));
    file.set("clip.vision.image_std", Value::F32s(vec![0.25; 3]));
    file.tensor("v.class_embd", &[WIDTH], ZEROS);
    file.tensor("v.patch_embd.weight", &[PATCH, PATCH, 3, WIDTH], NOISE);
    file.tensor("v.position_embd.weight", &[WIDTH, patches(model) + 1], NOISE);
    blocks(&mut file, ["attn_out", "ln1", "ln2", "ffn_up", "ffn_down"]);
    with_bias(&mut file, "mm.0", &[WIDTH, model.embedding], NOISE);
    with_bias(&mut file, "mm.2", &[model.embedding, model.embedding], NOISE);
    file
}

fn patches(model: &Model) -> u32 {
    (model.image_size / PATCH).pow(2)
}

fn dimensions(file: &mut Gguf, model: &Model) {
    file.dimensions(&[
        ("vision.block_count", BLOCKS),
        ("vision.embedding_length", WIDTH),
        ("vision.feed_forward_length", WIDE),
        ("vision.attention.head_count", 4),
        ("vision.image_size", model.image_size),
        ("vision.patch_size", PATCH),
        ("vision.num_channels", 3),
    ]);
    file.set(format!("{}.vision.attention.layer_norm_epsilon", file.architecture), Value::F32(1e-5));
}

/// The two engines name the same tensors differently.
fn blocks(file: &mut Gguf, [output, first_norm, second_norm, up, down]: [&str; 5]) {
    for block in 0..BLOCKS {
        let mut add = |name, shape: &[u32], fill| with_bias(file, &format!("v.blk.{block}.{name}"), shape, fill);
        for name in ["attn_q", "attn_k", "attn_v", output] {
            add(name, &[WIDTH, WIDTH], NOISE);
        }
        add(first_norm, &[WIDTH], ONES);
        add(second_norm, &[WIDTH], ONES);
        add(up, &[WIDTH, WIDE], NOISE);
        add(down, &[WIDE, WIDTH], NOISE);
    }
}
