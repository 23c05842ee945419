//! The store: turns a model's source into validated files, pinned by digest, and serves them to agents.
//!
//! ```text
//! cluster ◀─▶ driver ◀─▶ ledger (decides)
//!               │
//!            resolve ──▶ source (which files?) ──▶ web (address and credential rules)
//!               ├──────▶ download ──▶ volume ──▶ serve ──▶ agents
//!               └──────▶ convert ───────┘
//! ```

mod cluster;
mod convert;
mod download;
mod driver;
mod error;
mod ledger;
mod manifest;
mod metrics;
mod resolve;
mod safetensors;
mod serve;
mod source;
mod trail;
mod volume;
mod web;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use axum::serve::ListenerExt;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::{
    cluster::Cluster, convert::Converter, download::Downloads, driver::Driver, error::Error, metrics::Metrics,
    resolve::Resolver, source::Sources, volume::Volume,
};
use crate::runtime::{self, PoolArgs, admin, ollama::Ollama, token::Token};

/// Reports of missing blobs that may wait for the driver.
const MISSING_QUEUE: usize = 64;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub common: PoolArgs,
    /// The folder on the store's volume
    #[arg(long, env = "MODELSHARD_DATA_DIR")]
    pub data_dir: PathBuf,
    /// The most bytes to keep there, for a volume that is not a file system of its own
    #[arg(long, env = "MODELSHARD_DATA_LIMIT")]
    pub data_limit: Option<u64>,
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
    /// The time between sweeps of the volume. A file goes when two in a row find it unused
    #[arg(long, env = "MODELSHARD_SWEEP_SECONDS", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    pub sweep_seconds: u32,
}

/// Stops at once on shutdown: downloads resume, and agents retry.
pub async fn run(args: Args, shutdown: CancellationToken) -> anyhow::Result<()> {
    let sources: Vec<_> = serde_json::from_str(&args.sources).context("--sources is not a pool's spec.sources")?;
    let metrics = Metrics::default();
    let readiness = admin::serve(args.common.admin_listen, metrics.registry()).await?;
    let volume = Volume::open(&args.data_dir, args.data_limit)?;

    let (missing, asked_for) = mpsc::channel(MISSING_QUEUE);
    let token = Token::follow(args.common.token_file.clone()).await?;
    let routes = serve::routes(volume.clone(), token, missing, metrics.served_bytes.clone());
    let listener = runtime::listen(args.common.listen).await?.tap_io(|stream| drop(stream.set_nodelay(true)));

    let resolver = Arc::new(Resolver {
        sources: Sources::new(&sources, args.secrets_dir, args.claims_dir),
        downloads: Downloads::new(volume.clone(), metrics.downloaded_bytes.clone()),
        converter: Converter::new(Ollama::new(args.ollama_host)?, args.ollama_models, volume.clone()),
        volume,
    });
    let (cluster, sweep_every) =
        (Cluster::connect(&args.common).await?, Duration::from_secs(args.sweep_seconds.into()));
    let driver = Driver { cluster, resolver, metrics, readiness, sweep_every };
    tokio::select! {
        result = driver.run(asked_for) => result,
        result = axum::serve(listener, routes).into_future() => Ok(result?),
        () = shutdown.cancelled() => Ok(()),
    }
}
