//! The header's keys and values, reduced to what sizing asks of them.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    io::Read,
};

use super::{Error, MAX_BLOCKS, MAX_TOKENS, at_most, input::Input};

const TOKENS: &str = "tokenizer.ggml.tokens";
/// The longest tokens in use are runs of a few hundred spaces.
const MAX_TOKEN_BYTES: u64 = 65_536;
const STRING: u32 = 8;
const ARRAY: u32 = 9;
/// What GGUF aligns tensors to unless the file says otherwise.
const DEFAULT_ALIGNMENT: u64 = 32;

#[derive(Clone, Debug)]
pub struct Metadata(HashMap<String, Value>);

#[derive(Clone, Debug)]
enum Value {
    /// An integer, or the largest of a list with one for each layer.
    Number(u64),
    /// A short string that is safe to show.
    Word(String),
    Vocabulary {
        tokens: u64,
        repeats: bool,
    },
    /// Any other list of strings.
    Strings,
    Other,
}

impl Metadata {
    pub(super) fn read(input: &mut Input<impl Read>, count: u64) -> Result<Self, Error> {
        let mut values = HashMap::new();
        for _ in 0..count {
            let key = input.name()?;
            let value = Value::read(input, &key)?;
            // Ollama has two readers, of which one takes the first of two values and the other the last.
            if values.insert(key, value).is_some() {
                return Err(Error::Damaged("a key appears twice"));
            }
        }
        Ok(Self(values))
    }

    pub fn number(&self, key: &str) -> Option<u64> {
        if let Value::Number(number) = self.0.get(key)? { Some(*number) } else { None }
    }

    pub fn word(&self, key: &str) -> Option<&str> {
        if let Value::Word(word) = self.0.get(key)? { Some(word) } else { None }
    }

    pub fn architecture(&self) -> &str {
        self.word("general.architecture").unwrap_or_default()
    }

    /// A number under the architecture's prefix: `block_count` stands for `llama.block_count`.
    pub fn dimension(&self, key: &str) -> Option<u64> {
        self.number(&self.prefixed(key))
    }

    /// Whether a key under the architecture's prefix has a value of any type.
    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(&self.prefixed(key))
    }

    pub fn vocabulary(&self) -> u64 {
        if let Some(Value::Vocabulary { tokens, .. }) = self.0.get(TOKENS) { *tokens } else { 0 }
    }

    pub(super) fn repeats_a_token(&self) -> bool {
        matches!(self.0.get(TOKENS), Some(Value::Vocabulary { repeats: true, .. }))
    }

    pub(super) fn is_text_list_or_absent(&self, key: &str) -> bool {
        matches!(self.0.get(key), None | Some(Value::Strings))
    }

    pub(super) fn alignment(&self) -> Result<u64, Error> {
        const KEY: &str = "general.alignment";
        match self.0.get(KEY) {
            None => Ok(DEFAULT_ALIGNMENT),
            Some(Value::Number(alignment)) if u32::try_from(*alignment).is_ok_and(u32::is_power_of_two) => {
                Ok(*alignment)
            }
            Some(_) => Err(Error::BadKey(KEY)),
        }
    }

    fn prefixed(&self, key: &str) -> String {
        format!("{}.{key}", self.architecture())
    }
}

impl Value {
    fn read(input: &mut Input<impl Read>, key: &str) -> Result<Self, Error> {
        match input.u32()? {
            STRING => Ok(input.short_string()?.filter(|text| is_word(text)).map_or(Self::Other, Self::Word)),
            ARRAY => match (input.u32()?, input.u64()?) {
                (STRING, count) if key == TOKENS => Self::vocabulary(input, count),
                (STRING, count) => Self::strings(input, count),
                (kind, count) => Self::numbers(input, kind, count),
            },
            kind => Self::numbers(input, kind, 1),
        }
    }

    fn vocabulary(input: &mut Input<impl Read>, tokens: u64) -> Result<Self, Error> {
        let mut hashes = Vec::with_capacity(at_most(tokens, MAX_TOKENS, "tokens")? as usize);
        let (random, mut token) = (RandomState::new(), Vec::new());
        for _ in 0..tokens {
            token.resize(at_most(input.u64()?, MAX_TOKEN_BYTES, "bytes in a token")? as usize, 0);
            input.fill(&mut token)?;
            // llama.cpp reads a token up to its first zero byte, and gives each empty one a name of its own.
            let text = &token[..memchr::memchr(0, &token).unwrap_or(token.len())];
            if !text.is_empty() {
                hashes.push(random.hash_one(text));
            }
        }
        hashes.sort_unstable();
        Ok(Self::Vocabulary { tokens, repeats: hashes.windows(2).any(|pair| pair[0] == pair[1]) })
    }

    fn strings(input: &mut Input<impl Read>, count: u64) -> Result<Self, Error> {
        input.check_room(count.saturating_mul(8))?;
        for _ in 0..count {
            let length = input.u64()?;
            input.skip(length)?;
        }
        Ok(Self::Strings)
    }

    fn numbers(input: &mut Input<impl Read>, kind: u32, count: u64) -> Result<Self, Error> {
        let (width, integer) = match kind {
            0 | 1 => (1, true),
            2 | 3 => (2, true),
            4 | 5 => (4, true),
            6 => (4, false),
            7 => (1, false),
            10 | 11 => (8, true),
            12 => (8, false),
            _ => return Err(Error::Damaged("a value has a type that Ollama does not know")),
        };
        if !integer || !(1..=MAX_BLOCKS).contains(&count) {
            return input.skip(count.saturating_mul(width)).map(|()| Self::Other);
        }
        let mut largest = 0;
        for _ in 0..count {
            // A negative number reads as a huge one, as it does in Ollama.
            let mut bytes = [0; 8];
            input.fill(&mut bytes[..width as usize])?;
            largest = largest.max(u64::from_le_bytes(bytes));
        }
        Ok(Self::Number(largest))
    }
}

fn is_word(text: &str) -> bool {
    text.len() <= 40 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}
