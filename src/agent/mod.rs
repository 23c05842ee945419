//! The agent: makes one Ollama match its shard's list, within the shard's memory, and is the only way in to it.

use std::path::PathBuf;

use tokio_util::sync::CancellationToken;

use crate::runtime::PoolArgs;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub common: PoolArgs,
    /// The ModelShard that this pod belongs to
    #[arg(long, env = "MODELSHARD_SHARD")]
    pub shard: String,
    /// This pod's name
    #[arg(long, env = "MODELSHARD_POD_NAME")]
    pub pod_name: String,
    /// This pod's UID
    #[arg(long, env = "MODELSHARD_POD_UID")]
    pub pod_uid: String,
    /// The address at which gateways reach this pod
    #[arg(long, env = "MODELSHARD_POD_IP")]
    pub pod_ip: std::net::IpAddr,
    /// The bytes that this pod has for models
    #[arg(long, env = "MODELSHARD_CAPACITY")]
    pub capacity: u64,
    /// The threads of each runner
    #[arg(long, env = "MODELSHARD_THREADS")]
    pub threads: u32,
    /// The requests that each runner answers at once
    #[arg(long, env = "OLLAMA_NUM_PARALLEL")]
    pub parallel: u32,
    /// How long this pod, or a copy that is dropped, may go on serving
    #[arg(long, env = "MODELSHARD_DRAIN_SECONDS")]
    pub drain_seconds: u64,
    /// The pool's store
    #[arg(long, env = "MODELSHARD_STORE_URL")]
    pub store_url: url::Url,
    /// The address of this pod's Ollama
    #[arg(long, env = "OLLAMA_HOST")]
    pub ollama_host: std::net::SocketAddr,
    /// Its models folder, which both containers mount
    #[arg(long, env = "OLLAMA_MODELS")]
    pub ollama_models: PathBuf,
}

pub async fn run(args: Args, shutdown: CancellationToken) -> anyhow::Result<()> {
    shutdown.cancelled().await;
    anyhow::bail!("the agent of {} is not built yet", args.common.pool)
}
