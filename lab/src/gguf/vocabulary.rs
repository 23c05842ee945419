//! Tokenizers that know the letters, padded with made-up words. Each function returns its number of tokens.

use super::format::{Gguf, Value};

/// In a generating model, the control and byte tokens that come before the words.
pub(super) const NON_WORDS: u32 = 3 + 256;

const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const BYTE: i32 = 6;

/// How SentencePiece and byte-level BPE write the space that starts a word.
const PIECE_SPACE: char = '\u{2581}';
const BPE_SPACE: char = '\u{120}';

pub(super) fn sentence_piece(file: &mut Gguf, at_least: u32) -> u32 {
    let mut tokens = Tokens::default();
    tokens.add(UNKNOWN, ["<unk>"]).add(CONTROL, ["<s>", "</s>"]);
    tokens.add(BYTE, (0..=u8::MAX).map(|byte| format!("<0x{byte:02X}>")));
    tokens.add(NORMAL, [PIECE_SPACE]).add(NORMAL, 'a'..='z').add_words(PIECE_SPACE, at_least);
    file.set("tokenizer.ggml.scores", Value::F32s(vec![0.0; tokens.texts.len()]));
    tokens.finish(file, "llama", &[("bos", 1), ("eos", 2)])
}

pub(super) fn byte_pairs(file: &mut Gguf, at_least: u32) -> u32 {
    // Printable bytes stand for themselves, and the other 68 for the characters from U+0100.
    let bytes = ('!'..='~').chain('\u{a1}'..='\u{ac}').chain('\u{ae}'..='\u{143}');
    let mut tokens = Tokens::default();
    tokens.add(CONTROL, ["<unk>", "<s>", "</s>"]).add(NORMAL, bytes).add_words(BPE_SPACE, at_least);
    file.set("tokenizer.ggml.pre", Value::Text("qwen2".into()));
    // As in a real tokenizer, each word is the result of one merge, which doubles the header.
    let words = tokens.texts[NON_WORDS as usize..].iter().map(|word| word.split_at(word.len() - 1));
    file.set("tokenizer.ggml.merges", Value::Texts(words.map(|(stem, last)| format!("{stem} {last}")).collect()));
    tokens.finish(file, "gpt2", &[("bos", 1), ("eos", 2)])
}

pub(super) fn word_piece(file: &mut Gguf, at_least: u32) -> u32 {
    let mut tokens = Tokens::default();
    tokens.add(CONTROL, ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]);
    tokens.add(NORMAL, 'a'..='z').add_words(PIECE_SPACE, at_least);
    file.set("tokenizer.ggml.token_type_count", Value::U32(2));
    // The format itself misspells "separator".
    let special = [("padding", 0), ("unknown", 1), ("cls", 2), ("bos", 2), ("seperator", 3), ("eos", 3), ("mask", 4)];
    tokens.finish(file, "bert", &special)
}

#[derive(Default)]
struct Tokens {
    texts: Vec<String>,
    types: Vec<i32>,
}

impl Tokens {
    fn add(&mut self, kind: i32, texts: impl IntoIterator<Item = impl Into<String>>) -> &mut Self {
        self.texts.extend(texts.into_iter().map(Into::into));
        self.types.resize(self.texts.len(), kind);
        self
    }

    fn add_words(&mut self, space: char, total: u32) {
        self.add(NORMAL, ('a'..='z').map(|letter| format!("{space}{letter}")));
        self.add(NORMAL, (self.texts.len() as u32..total).map(|id| format!("{space}w{id}")));
    }

    fn finish(self, file: &mut Gguf, tokenizer: &str, special: &[(&str, u32)]) -> u32 {
        let count = self.texts.len() as u32;
        file.set("tokenizer.ggml.model", Value::Text(tokenizer.into()));
        file.set("tokenizer.ggml.tokens", Value::Texts(self.texts));
        file.set("tokenizer.ggml.token_type", Value::I32s(self.types));
        for (role, id) in special {
            file.set(format!("tokenizer.ggml.{role}_token_id"), Value::U32(*id));
        }
        count
    }
}
