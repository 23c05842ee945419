use std::io::{self, Read};

use lab::gguf::{Family, Model};
use modelshard::{
    api::{MIB, Shape},
    sizing::{
        self, Serving,
        gguf::{self, Error, Header, Kind},
    },
};
use proptest::{collection::vec, prelude::*, sample::Index};

use crate::estimates::revision_of;

fn read(file: &[u8]) -> Result<Header, Error> {
    gguf::read(file, file.len() as u64)
}

fn shape_of(model: &Model) -> Shape {
    sizing::shape(&read(&model.bytes()).unwrap(), None, None)
}

/// The smallest llama, with `bytes` written `skip` bytes after the end of the name `after`.
fn patched(after: &str, skip: usize, bytes: &[u8]) -> Vec<u8> {
    let mut file = Model::llama().bytes();
    let at = memchr::memmem::find(&file, after.as_bytes()).unwrap() + after.len() + skip;
    file[at..at + bytes.len()].copy_from_slice(bytes);
    file
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// A value is its type and its content.
fn value(kind: u32, content: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes(), content].concat()
}

fn number(number: u32) -> Vec<u8> {
    value(4, &number.to_le_bytes())
}

fn list(kind: u32, count: u64, items: &[u8]) -> Vec<u8> {
    value(9, &value(kind, &[&count.to_le_bytes(), items].concat()))
}

/// A model with one weight and `keys` first, so that its architecture is the last key.
fn with_keys(keys: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let required = [
        ("tokenizer.ggml.tokens", list(8, 1, &text("a"))),
        ("x.block_count", number(2)),
        ("x.embedding_length", number(64)),
        ("general.architecture", value(8, &text("x"))),
    ];
    let mut file = [b"GGUF\x03\0\0\0".as_slice(), &1_u64.to_le_bytes()].concat();
    file.extend(((keys.len() + required.len()) as u64).to_le_bytes());
    file.extend(keys.iter().chain(&required).flat_map(|(key, value)| [text(key), value.clone()].concat()));
    file.extend([text("weight"), value(1, &1_u64.to_le_bytes()), value(0, &[0; 8]), vec![0; 36]].concat());
    file
}

#[test]
fn a_shape_holds_the_dimensions_of_the_file() {
    let model = Model { embedding: 256, heads: 4, kv_heads: 2, head_width: Some(128), ..Model::new(Family::Gemma3) };
    let model = Model { quantized: true, vocabulary: 1000, ..model };
    let shape = shape_of(&model);
    assert_eq!((shape.architecture.as_str(), shape.quantization.as_str()), ("gemma3", "Q4_0"));
    assert_eq!((shape.blocks, shape.embedding, shape.feed_forward, shape.vocabulary), (2, 256, 256, 1000));
    assert_eq!((shape.heads, shape.kv_heads, shape.key_length, shape.value_length), (4, 2, 128, 128));
    assert_eq!((shape.trained_context, shape.sliding_window, shape.embeds), (2048, 512, false));
    assert_eq!(shape.tied_bytes, 1000 * 256 * 18 / 32);
    let block = 256 * (2 * 512 + 2 * 256 + 3 * 256) + 4 * 256 + 2 * 128;
    assert_eq!(shape.parameter_count, 1000 * 256 + 256 + 2 * block);
    assert!(serde_json::to_string(&shape).unwrap().len() < 320, "a shape is stored with every model");
}

#[test]
fn a_mixture_counts_only_the_experts_that_a_token_uses() {
    let shape = shape_of(&Model { experts: 32, ..Model::qwen3() });
    assert_eq!((shape.experts_used, shape.feed_forward), (4, 4 * 256));
}

#[test]
fn adapters_and_projectors_are_told_from_models_and_join_their_shape() {
    let model = Model::llama();
    let [weights, projector, adapter] =
        [model.bytes(), model.projector(224).bytes(), model.lora().bytes()].map(|file| read(&file).unwrap());
    assert_eq!([&weights, &projector, &adapter].map(Header::kind), [Kind::Model, Kind::Projector, Kind::Adapter]);
    let shape = sizing::shape(&weights, Some(&projector), Some(&adapter));
    assert_eq!((shape.adapter_rank, shape.vision.map(|vision| vision.image_size)), (8, Some(224)));
}

#[test]
fn keys_may_come_in_any_order_and_hold_a_value_for_each_layer() {
    let heads = list(5, 2, [2_u32, 8].map(u32::to_le_bytes).as_flattened());
    let shape = sizing::shape(&read(&with_keys(&[("x.attention.head_count", heads)])).unwrap(), None, None);
    assert_eq!((shape.heads, shape.kv_heads, shape.key_length), (8, 8, 8));
}

#[test]
fn reading_stops_after_the_header() {
    let file = Model::qwen3().vocabulary(200_000).bytes();
    let mut rest = file.as_slice();
    let shape = sizing::shape(&gguf::read(&mut rest, file.len() as u64).unwrap(), None, None);
    assert!(shape.header_bytes > 7 * MIB);
    assert!(((file.len() - rest.len()) as u64) < shape.header_bytes + MIB);
}

#[test]
fn a_file_that_ollama_cannot_load_is_refused_with_the_reason() {
    let whole = Model::llama().bytes();
    let cases = [
        (Vec::new(), "not GGUF"),
        (b"<html>secret</html>".to_vec(), "not GGUF"),
        (patched("GGUF", 0, &[1]), "version 2 or 3"),
        (patched("GGUF", 0, &[0, 0, 0, 3]), "little-endian"),
        (whole[..300].to_vec(), "cut short"),
        (whole[..whole.len() - 1].to_vec(), "cut short"),
        (patched("GGUF", 4, &[0xff; 8]), "65536 tensors"),
        (patched("GGUF", 12, &[0xff; 8]), "4096 keys"),
        (patched("general.name", 4, &[0xff; 8]), "cut short"),
        (patched("general.name", 0, &[13]), "type that Ollama does not know"),
        (patched("general.architecture", 12, b"<b>"), "general.architecture"),
        (patched("tokenizer.ggml.token", 0, b"z"), "tokenizer.ggml.tokens"),
        (patched("llama.block_count", 4, &[0]), "block_count"),
        (patched("llama.block_count", 4, &[0xff; 4]), "1024 layers"),
        (patched("token_embd.weight", 0, &[5]), "four dimensions"),
        (patched("token_embd.weight", 20, &[99]), "type that Ollama does not know"),
        (patched("token_embd.weight", 24, &[1]), "not aligned"),
        (patched("token_embd.weight", 4, &[128]), "overlap"),
        (patched("<0x00>", 8, b"<0x00>"), "a token twice"),
        (patched("tokenizer.ggml.tokens", 8, &[0xff; 4]), "1048576 tokens"),
        (with_keys(&[("tokenizer.ggml.merges", number(1))]), "tokenizer.ggml.merges"),
        (with_keys(&[("general.alignment", number(0))]), "general.alignment"),
        (with_keys(&[("x.attention.head_count", list(4, 0, &[]))]), "attention.head_count"),
        (with_keys(&[("secret", number(1)), ("secret", number(2))]), "appears twice"),
        (with_keys(&[("secret", list(9, 1, &[]))]), "type that Ollama does not know"),
        (with_keys(&[("split.count", value(2, &[3, 0]))]), "split GGUF"),
    ];
    for (file, reason) in cases {
        let message = read(&file).map(drop).expect_err(reason).to_string();
        assert!(message.contains(reason) && !message.contains("secret"), "expected {reason:?} in {message:?}");
    }
}

#[test]
fn a_repeated_token_is_accepted_where_ollama_bears_it() {
    let mut file = Model::qwen3().bytes();
    let at = memchr::memmem::find(&file, "\u{120}b".as_bytes()).unwrap();
    file[at + 2] = b'a';
    read(&file).unwrap();
}

#[test]
fn a_header_past_the_limit_is_refused_before_it_is_read() {
    let start = with_keys(&[("huge", list(8, gguf::MAX_HEADER_BYTES / 8, &[]))]);
    let mut endless = start.as_slice().chain(io::repeat(0).take(u64::MAX));
    assert!(matches!(gguf::read(&mut endless, u64::MAX), Err(Error::TooLarge { what: "bytes", .. })));
    assert!(u64::MAX - endless.get_ref().1.limit() < MIB);
}

#[test]
fn a_failing_disk_is_not_blamed_on_the_file() {
    let folder = std::fs::File::open(env!("CARGO_MANIFEST_DIR")).unwrap();
    assert!(matches!(gguf::read(folder, MIB), Err(Error::Io(_))));
}

#[test]
fn mutated_headers_never_panic_the_reader_or_the_estimate() {
    let gemma = Model { image_size: 224, ..Model::new(Family::Gemma3) };
    let files = [gemma, Model { experts: 8, ..Model::qwen3() }, Model::bert()].map(|model| {
        let (file, header_bytes) = (model.bytes(), shape_of(&model).header_bytes as usize);
        (file[..header_bytes].to_vec(), file.len() as u64)
    });
    let bytes = prop_oneof![vec(any::<u8>(), 1..3), vec(Just(0xff), 1..9), vec(Just(0), 1..9)];
    // Half of the edits go to the first keys, which the vocabulary would otherwise outnumber.
    let edits = vec((any::<Index>(), any::<bool>(), bytes), 1..4);
    let config = ProptestConfig { cases: 4000, failure_persistence: None, ..ProptestConfig::default() };
    proptest!(config, |(file in 0..files.len(), edits in edits, endless: bool)| {
        let (mut header, length) = files[file].clone();
        for (at, early, bytes) in edits {
            let at = at.index(if early { 800 } else { header.len() - bytes.len() });
            header[at..at + bytes.len()].copy_from_slice(&bytes);
        }
        if let Ok(header) = gguf::read(header.as_slice(), if endless { u64::MAX } else { length }) {
            let revision = revision_of(&sizing::shape(&header, None, Some(&header)), length, 10_485_760);
            let estimate = sizing::estimate(&revision, Serving { parallel: 64, ..Serving::default() });
            prop_assert!(length < estimate.floor && estimate.floor < estimate.total);
        }
    });
}
