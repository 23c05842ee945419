//! The store: turns a model's source into validated files, pinned by digest, and serves them to agents.

use std::path::PathBuf;

use tokio_util::sync::CancellationToken;

use crate::runtime::PoolArgs;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub common: PoolArgs,
    /// The folder on the store's volume
    #[arg(long, env = "MODELSHARD_DATA_DIR")]
    pub data_dir: PathBuf,
    /// The pool's spec.sources, as JSON
    #[arg(long, env = "MODELSHARD_SOURCES", default_value = "[]")]
    pub sources: String,
    /// Holds a folder for each Secret of the sources, under its name, with a file for each key
    #[arg(long, env = "MODELSHARD_SECRETS_DIR")]
    pub secrets_dir: PathBuf,
    /// Holds each claim of the sources, mounted under its name
    #[arg(long, env = "MODELSHARD_CLAIMS_DIR")]
    pub claims_dir: PathBuf,
    /// The address of the Ollama that converts safetensors
    #[arg(long, env = "OLLAMA_HOST")]
    pub ollama_host: std::net::SocketAddr,
    /// That Ollama's models folder, on the same volume as the data
    #[arg(long, env = "OLLAMA_MODELS")]
    pub ollama_models: PathBuf,
}

pub async fn run(args: Args, shutdown: CancellationToken) -> anyhow::Result<()> {
    shutdown.cancelled().await;
    anyhow::bail!("the store of {} is not built yet", args.common.pool)
}
