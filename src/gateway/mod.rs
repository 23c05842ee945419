//! The gateway: one Ollama-, OpenAI- and Anthropic-compatible endpoint that routes by model name.
//!
//! ```text
//! server ─▶ dispatch ─▶ request ─▶ forward ─▶ upstream ─▶ agent
//!            │   │     (made safe)    ▲           │
//!          keys catalog ◀───────── routes      answer ─▶ client
//!                                     ▲     (the client's name put back)
//!                       TrainedModels and ModelShards
//! ```

mod answer;
mod catalog;
mod dialect;
mod dispatch;
mod error;
mod forward;
mod keys;
mod limits;
mod metrics;
mod request;
mod routes;
mod server;
mod upstream;

use std::{path::PathBuf, sync::Arc, time::Duration};

use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

pub use self::request::{rebuild_form, sanitise_json};
use self::{keys::Keys, limits::Limits, metrics::Rejections, routes::Routes};
use crate::runtime::{self, PoolArgs, admin, token::Token};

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
    #[command(flatten)]
    limits: Limits,
}

/// What every request needs.
struct Gateway {
    routes: Arc<Routes>,
    /// Absent when the pool is open to all.
    keys: Option<Keys>,
    token: Token,
    limits: Limits,
    rejections: Rejections,
}

pub async fn run(args: Args, shutdown: CancellationToken) -> anyhow::Result<()> {
    let Args { common, api_keys_dir, drain_seconds, limits } = args;
    let routes = Arc::new(Routes::new(runtime::api_server::connect().await?, &common.namespace, &common.pool));
    let mut registry = Registry::with_labels([("pool".into(), common.pool.clone().into())].into_iter());
    let rejections = metrics::register(&mut registry, routes.clone());
    let readiness = admin::serve(common.admin_listen, registry).await?;
    let listener = server::listen(common.listen).await?;
    let token = Token::follow(common.token_file).await?;

    if shutdown.run_until_cancelled(routes.follow()).await.is_none() {
        return Ok(());
    }
    let gateway = Gateway { routes, keys: api_keys_dir.map(Keys::follow), token, limits, rejections };
    tracing::info!(address = %common.listen, "serving");
    server::serve(listener, gateway, &readiness, shutdown, Duration::from_secs(drain_seconds)).await;
    Ok(())
}
