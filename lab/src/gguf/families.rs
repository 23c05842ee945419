//! The metadata and tensors that each family of models must have.

use super::format::{Fill, Gguf, Value};
use super::{Family, Model, vocabulary};

const NOISE: Fill = Fill::Noise { zero_rows: 0 };
const ONES: Fill = Fill::Constant(1.0);
const ZEROS: Fill = Fill::Constant(0.0);

pub(super) fn describe(model: &Model) -> Gguf {
    match model.family {
        Family::Llama => decoder(model, "llama", vocabulary::sentence_piece),
        Family::Qwen3 => qwen3(model),
        Family::Bert => bert(model),
        Family::Lora => lora(model),
    }
}

fn head_width(model: &Model) -> u32 {
    model.embedding / model.heads
}

fn kv_width(model: &Model) -> u32 {
    head_width(model) * model.kv_heads
}

fn dimensions(model: &Model, architecture: &str) -> Gguf {
    const MOSTLY_F16: u32 = 1;
    const MEAN_POOLING: u32 = 1;
    let mut file = Gguf::default();
    file.set("general.architecture", Value::Text(architecture.into()));
    file.set("general.name", Value::Text(format!("synthetic-{}", model.seed)));
    file.set("general.file_type", Value::U32(MOSTLY_F16));
    let numbers = [
        ("block_count", model.blocks),
        ("context_length", model.context),
        ("embedding_length", model.embedding),
        ("feed_forward_length", model.feed_forward),
        ("attention.head_count", model.heads),
        ("attention.head_count_kv", model.kv_heads),
    ];
    for (key, number) in numbers.into_iter().chain(model.pooling.then_some(("pooling_type", MEAN_POOLING))) {
        file.set(format!("{architecture}.{key}"), Value::U32(number));
    }
    file
}

fn decoder(model: &Model, architecture: &str, tokenizer: fn(&mut Gguf, u32) -> u32) -> Gguf {
    let (width, wide, kv) = (model.embedding, model.feed_forward, kv_width(model));
    let mut file = dimensions(model, architecture);
    file.set(format!("{architecture}.attention.layer_norm_rms_epsilon"), Value::F32(1e-5));
    let tokens = tokenizer(&mut file, model.vocabulary);
    file.tensor("token_embd.weight", &[width, tokens], NOISE);
    file.tensor("output_norm.weight", &[width], ONES);
    // Some word always outscores a row of zeros, so the output is printable and never ends early.
    file.tensor("output.weight", &[width, tokens], Fill::Noise { zero_rows: vocabulary::NON_WORDS });
    let matrices = [
        ("attn_q", [width, width]),
        ("attn_k", [width, kv]),
        ("attn_v", [width, kv]),
        ("attn_output", [width, width]),
        ("ffn_gate", [width, wide]),
        ("ffn_up", [width, wide]),
        ("ffn_down", [wide, width]),
    ];
    for block in 0..model.blocks {
        for norm in ["attn_norm", "ffn_norm"] {
            file.tensor(format!("blk.{block}.{norm}.weight"), &[width], ONES);
        }
        for (name, shape) in &matrices {
            file.tensor(format!("blk.{block}.{name}.weight"), shape, NOISE);
        }
    }
    file
}

fn qwen3(model: &Model) -> Gguf {
    let mut file = decoder(model, "qwen3", vocabulary::byte_pairs);
    file.set("qwen3.attention.key_length", Value::U32(head_width(model)));
    file.set("qwen3.attention.value_length", Value::U32(head_width(model)));
    file.set("qwen3.rope.freq_base", Value::F32(10_000.0));
    for block in 0..model.blocks {
        for norm in ["attn_q_norm", "attn_k_norm"] {
            file.tensor(format!("blk.{block}.{norm}.weight"), &[head_width(model)], ONES);
        }
    }
    file
}

fn bert(model: &Model) -> Gguf {
    let (width, wide) = (model.embedding, model.feed_forward);
    let mut file = dimensions(model, "bert");
    file.set("bert.attention.layer_norm_epsilon", Value::F32(1e-12));
    file.set("bert.attention.causal", Value::Bool(false));
    let tokens = vocabulary::word_piece(&mut file, model.vocabulary);
    file.tensor("token_embd.weight", &[width, tokens], NOISE);
    file.tensor("token_types.weight", &[width, 2], ZEROS);
    file.tensor("position_embd.weight", &[width, model.context], NOISE);
    let mut with_bias = |name: &str, shape: &[u32], fill| {
        file.tensor(format!("{name}.weight"), shape, fill);
        file.tensor(format!("{name}.bias"), &shape[shape.len() - 1..], ZEROS);
    };
    with_bias("token_embd_norm", &[width], ONES);
    for block in 0..model.blocks {
        for name in ["attn_q", "attn_k", "attn_v", "attn_output"] {
            with_bias(&format!("blk.{block}.{name}"), &[width, width], NOISE);
        }
        with_bias(&format!("blk.{block}.ffn_up"), &[width, wide], NOISE);
        with_bias(&format!("blk.{block}.ffn_down"), &[wide, width], NOISE);
        for norm in ["attn_output_norm", "layer_output_norm"] {
            with_bias(&format!("blk.{block}.{norm}"), &[width], ONES);
        }
    }
    file
}

fn lora(model: &Model) -> Gguf {
    const RANK: u32 = 8;
    let mut file = Gguf::default();
    file.set("general.architecture", Value::Text("llama".into()));
    file.set("general.type", Value::Text("adapter".into()));
    file.set("adapter.type", Value::Text("lora".into()));
    // Strong enough to change what the base model says.
    file.set("adapter.lora.alpha", Value::F32(64.0));
    file.tensor("blk.0.attn_v.weight.lora_a", &[model.embedding, RANK], NOISE);
    file.tensor("blk.0.attn_v.weight.lora_b", &[RANK, kv_width(model)], NOISE);
    file
}
