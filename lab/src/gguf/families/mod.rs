//! The metadata and tensors that each family of models must have.

mod decoders;
mod encoders;
mod vision;

use super::format::{Fill, Gguf, Value};
use super::{Family, Model};

const NOISE: Fill = Fill::Noise { zero_rows: 0 };
const ONES: Fill = Fill::Constant(1.0);
const ZEROS: Fill = Fill::Constant(0.0);

pub(super) fn describe(model: &Model) -> Gguf {
    let mut file = match model.family {
        Family::Llama => decoders::llama(model),
        Family::Granite => decoders::granite(model),
        Family::Qwen2 => decoders::qwen2(model),
        Family::Qwen3 => decoders::qwen3(model),
        Family::Gemma => decoders::gemma(model),
        Family::Gemma2 => decoders::gemma2(model),
        Family::Gemma3 => decoders::gemma3(model),
        Family::Phi2 => decoders::phi2(model),
        Family::Phi3 => decoders::phi3(model),
        Family::Bert => encoders::bert(model),
        Family::NomicBert => encoders::nomic_bert(model),
        Family::Lora => lora(model),
        Family::Projector => vision::projector(model),
    };
    if model.quantized {
        file.quantize();
    }
    file
}

fn head_width(model: &Model) -> u32 {
    model.head_width.unwrap_or(model.embedding / model.heads)
}

fn query_width(model: &Model) -> u32 {
    head_width(model) * model.heads
}

fn kv_width(model: &Model) -> u32 {
    head_width(model) * model.kv_heads
}

fn dimensions(model: &Model, architecture: &str) -> Gguf {
    const MOSTLY_F16: u32 = 1;
    const MOSTLY_Q4_0: u32 = 2;
    const MEAN_POOLING: u32 = 1;
    let mut file = Gguf::new(architecture);
    file.set("general.name", Value::Text(format!("synthetic-{}", model.seed)));
    file.set("general.file_type", Value::U32(if model.quantized { MOSTLY_Q4_0 } else { MOSTLY_F16 }));
    file.dimensions(&[
        ("block_count", model.blocks),
        ("context_length", model.context),
        ("embedding_length", model.embedding),
        ("feed_forward_length", model.feed_forward),
        ("attention.head_count", model.heads),
        ("attention.head_count_kv", model.kv_heads),
    ]);
    if model.pooling {
        file.dimensions(&[("pooling_type", MEAN_POOLING)]);
    }
    file
}

/// Gives every block a tensor of each name.
fn in_blocks(file: &mut Gguf, model: &Model, names: &[&str], shape: &[u32], content: Fill) {
    for block in 0..model.blocks {
        for name in names {
            file.tensor(format!("blk.{block}.{name}"), shape, content);
        }
    }
}

fn with_bias(file: &mut Gguf, name: &str, shape: &[u32], content: Fill) {
    file.tensor(format!("{name}.weight"), shape, content);
    file.tensor(format!("{name}.bias"), &shape[shape.len() - 1..], ZEROS);
}

fn gated_feed_forward(file: &mut Gguf, model: &Model) {
    let (width, wide) = (model.embedding, model.feed_forward);
    in_blocks(file, model, &["ffn_gate.weight", "ffn_up.weight"], &[width, wide], NOISE);
    in_blocks(file, model, &["ffn_down.weight"], &[wide, width], NOISE);
}

fn lora(model: &Model) -> Gguf {
    const RANK: u32 = 8;
    let (width, wide) = (model.embedding, model.feed_forward);
    let mut file = Gguf::new("llama");
    file.set("general.type", Value::Text("adapter".into()));
    file.set("adapter.type", Value::Text("lora".into()));
    // Strong enough to change what the base model says.
    file.set("adapter.lora.alpha", Value::F32(64.0));
    let dense = [("ffn_gate", width, wide), ("ffn_up", width, wide), ("ffn_down", wide, width)];
    let dense = dense.into_iter().filter(|_| model.experts == 0);
    for (name, from, to) in dense.chain([("attn_v", width, kv_width(model))]) {
        in_blocks(&mut file, model, &[&format!("{name}.weight.lora_a")], &[from, RANK], NOISE);
        in_blocks(&mut file, model, &[&format!("{name}.weight.lora_b")], &[RANK, to], NOISE);
    }
    file
}
