//! Reads and checks the header of a GGUF file, which anyone may have written.
//!
//! ```text
//! "GGUF" version tensor-count key-count │ keys and values │ tensor table │ padding │ weights
//! └──────────────────────────────── header ──────────────────────────────┘
//! ```
//!
//! The header is read once, as a stream. Of the vocabulary only a hash for each token is kept, and only while it is
//! read, so memory stays under 10 MiB whatever the file.

mod input;
mod metadata;
mod tensors;

use std::io::{self, Read};

use input::Input;
pub(super) use metadata::Metadata;
pub(super) use tensors::Tensors;

use super::family;
use crate::api::MIB;

/// Four times the largest headers in use. Ollama parses the header again for every request.
pub const MAX_HEADER_BYTES: u64 = 64 * MIB;
/// Real files have under a hundred.
pub const MAX_KEYS: u64 = 4096;
/// The largest models have a few thousand.
pub const MAX_TENSORS: u64 = 65_536;
/// Four times the largest vocabularies in use.
pub const MAX_TOKENS: u64 = 1 << 20;
/// Ollama's server drops longer per-layer lists, and then panics on the empty list.
pub const MAX_BLOCKS: u64 = 1024;

/// No message repeats text from the file, which the reader of a status may have no right to see.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the file is not GGUF; name a .gguf file, not a page that links to one")]
    NotGguf,
    #[error("the file is not little-endian GGUF of version 2 or 3; convert the model again with current tools")]
    Version,
    #[error("the GGUF file is cut short; upload it again")]
    Truncated,
    #[error(
        "the file is one part of a split GGUF, which Ollama cannot load; join the parts with llama-gguf-split --merge"
    )]
    Split,
    #[error("the GGUF header is past the limit of {limit} {what}")]
    TooLarge { what: &'static str, limit: u64 },
    #[error("the GGUF header is damaged: {0}")]
    Damaged(&'static str),
    #[error("Ollama cannot load the GGUF file: its {0} is missing or invalid")]
    BadKey(&'static str),
    /// The only error that is not the file's fault.
    #[error("cannot read the GGUF file: {0}")]
    Io(#[source] io::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Model,
    Adapter,
    Projector,
}

#[derive(Clone, Debug)]
pub struct Header {
    pub(super) bytes: u64,
    pub(super) metadata: Metadata,
    pub(super) tensors: Tensors,
}

/// Reads the header at the start of `file`, which needs no buffering, and checks it against the file's length.
pub fn read(file: impl Read, file_len: u64) -> Result<Header, Error> {
    let mut input = Input::new(file, file_len);
    if file_len < 4 || input.bytes()? != *b"GGUF" {
        return Err(Error::NotGguf);
    }
    if !matches!(input.u32()?, 2 | 3) {
        return Err(Error::Version);
    }
    let tensor_count = at_most(input.u64()?, MAX_TENSORS, "tensors")?;
    let key_count = at_most(input.u64()?, MAX_KEYS, "keys")?;
    let metadata = Metadata::read(&mut input, key_count)?;
    if metadata.number("split.count") > Some(1) {
        return Err(Error::Split);
    }
    let alignment = metadata.alignment()?;
    let tensors = Tensors::read(&mut input, tensor_count, alignment)?;
    let bytes = input.position();
    if bytes.next_multiple_of(alignment).saturating_add(tensors.end) > file_len {
        return Err(Error::Truncated);
    }
    let header = Header { bytes, metadata, tensors };
    header.check_loadable()?;
    Ok(header)
}

impl Header {
    /// What Ollama will take the file for.
    pub fn kind(&self) -> Kind {
        let has_blocks = |key| self.metadata.dimension(key) > Some(0);
        match self.metadata.word("general.type") {
            Some("adapter") => Kind::Adapter,
            Some("projector" | "mmproj") => Kind::Projector,
            _ if self.architecture() == "clip" => Kind::Projector,
            _ if has_blocks("vision.block_count") && !has_blocks("block_count") => Kind::Projector,
            _ => Kind::Model,
        }
    }

    /// The model family: a short word of letters, digits and `-_.`.
    pub fn architecture(&self) -> &str {
        self.metadata.architecture()
    }

    /// The server that all of a shard's models share trusts these keys, and panics over some of them.
    fn check_loadable(&self) -> Result<(), Error> {
        let metadata = &self.metadata;
        let require = |key, holds: bool| holds.then_some(()).ok_or(Error::BadKey(key));
        require("general.architecture", !self.architecture().is_empty())?;
        require("tensor table", self.tensors.parameters > 0)?;
        if self.kind() != Kind::Model {
            return Ok(());
        }
        require("tokenizer.ggml.tokens", metadata.vocabulary() > 0)?;
        // The server reads the vocabulary with llama.cpp too, which ends the process over these two.
        require("tokenizer.ggml.merges", metadata.is_text_list_or_absent("tokenizer.ggml.merges"))?;
        if metadata.repeats_a_token() && !family::prefers_own_engine(self.architecture()) {
            return Err(Error::Damaged("the vocabulary has a token twice"));
        }
        for key in ["block_count", "embedding_length"] {
            require(key, metadata.dimension(key) > Some(0))?;
        }
        for key in ["block_count", "vision.block_count", "audio.block_count"] {
            at_most(metadata.dimension(key).unwrap_or(0), MAX_BLOCKS, "layers")?;
        }
        for key in ["attention.head_count", "attention.head_count_kv", "feed_forward_length"] {
            require(key, !metadata.has(key) || metadata.dimension(key).is_some())?;
        }
        Ok(())
    }
}

fn at_most(count: u64, limit: u64, what: &'static str) -> Result<u64, Error> {
    if count <= limit { Ok(count) } else { Err(Error::TooLarge { what, limit }) }
}
