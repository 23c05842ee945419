//! The two real models, converted to GGUF as the store converts them: by an Ollama that serves nothing.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use lab::{Ollama, hub};
use serde_json::json;

use crate::trial::{Trial, Weights};

const CHAT_FILES: [&str; 4] = ["model.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json"];
const POOLING_FILES: [&str; 2] = ["modules.json", "1_Pooling/config.json"];

/// The fitting set has them at short contexts, and every other set at the default one.
pub async fn trials(folder: &Path, seed: u64) -> Result<[Trial; 2]> {
    let context = if seed == 1 { 256 } else { 2048 };
    let chat = convert(hub::CHAT, &CHAT_FILES, folder.join("chat.gguf")).await?;
    let embedding_files = [CHAT_FILES.as_slice(), &POOLING_FILES].concat();
    let embedding = convert(hub::EMBEDDING, &embedding_files, folder.join("embedding.gguf")).await?;
    Ok([chat, embedding].map(|file| Trial::of(Weights::File(file), context)))
}

async fn convert(repo: &str, files: &[&str], to: PathBuf) -> Result<PathBuf> {
    let (ollama, source) = (Ollama::start().await?, hub::files(repo)?);
    let mut create = json!({"model": "real", "stream": false});
    for file in files {
        create["files"][file] = ollama.upload(&source.join(file)).await?.into();
    }
    ollama.post("/api/create", &create).await?;
    let shown = ollama.post("/api/show", &json!({"model": "real"})).await?;
    let blob = shown["modelfile"].as_str().and_then(|text| text.lines().find_map(|line| line.strip_prefix("FROM ")));
    fs::copy(blob.context("Ollama does not say where the converted file is")?, &to)?;
    Ok(to)
}
