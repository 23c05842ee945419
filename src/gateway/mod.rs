//! The gateway: one Ollama-, OpenAI- and Anthropic-compatible endpoint that routes by model name.

use std::path::PathBuf;

use tokio_util::sync::CancellationToken;

use crate::runtime::PoolArgs;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub common: PoolArgs,
    /// The folder where the Secret of API keys is mounted; with it, every request needs a key
    #[arg(long, env = "MODELSHARD_API_KEYS_DIR")]
    pub api_keys_dir: Option<PathBuf>,
    /// How long streams may go on after a signal to stop
    #[arg(long, env = "MODELSHARD_DRAIN_SECONDS")]
    pub drain_seconds: u64,
}

pub async fn run(args: Args, shutdown: CancellationToken) -> anyhow::Result<()> {
    shutdown.cancelled().await;
    anyhow::bail!("the gateway of {} is not built yet", args.common.pool)
}
