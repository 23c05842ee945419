//! The agent: makes one Ollama match its shard's list, within the shard's memory, and is the only way in to it.
//!
//! ```text
//! ConfigMap ─▶ inputs ─▶ state ◀─▶ driver ─▶ host: disk, processes, Ollama
//! gateway ───▶ proxy ──▶  │ (pure)
//!                         └─ View ─▶ report, handover ◀─▶ ModelShard
//! ```

mod driver;
mod handover;
mod host;
mod inputs;
mod metrics;
mod proxy;
mod report;
mod state;

use std::{net::SocketAddr, path::PathBuf, pin::pin, time::Duration};

use anyhow::Context;
use hyper_util::server::graceful::GracefulShutdown;
use kube::{Api, runtime::watcher};
use tokio::{
    sync::{SetOnce, watch},
    time::{Instant, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

use self::{
    driver::{Driver, Shared},
    handover::Shard,
    host::{Folder, Host, Store},
    proxy::Proxy,
    report::{Life, Reporter},
    state::{Limits, State},
};
use crate::{
    api::{Id, Quantity, Report, names},
    runtime::{self, PoolArgs, admin, ollama::Ollama, token::Token, watch::follow},
};

/// The disk for model files, as a multiple of the capacity: enough for every model at the default overcommit.
const DISK_PER_CAPACITY: u64 = 4;
/// How long a pod that leaves tries to say so. Gateways that have not heard are told by its answers.
const WITHDRAW_PATIENCE: Duration = Duration::from_secs(2);
/// What streams get past the drain time, out of the ten seconds that the pod's grace period adds to it.
const LAST_STREAMS: Duration = Duration::from_secs(7);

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
    /// The most disk for the files of models that stand by [default: four times the capacity]
    #[arg(long, env = "MODELSHARD_DISK")]
    pub disk: Option<Quantity>,
    /// The threads of each runner
    #[arg(long, env = "MODELSHARD_THREADS")]
    pub threads: u32,
    /// The requests that each runner answers at once
    #[arg(long, env = "OLLAMA_NUM_PARALLEL")]
    pub parallel: u32,
    /// The hash of what decides how much memory a model needs here, which goes into the report
    #[arg(long, env = "MODELSHARD_SIZING")]
    pub sizing: Option<Id>,
    /// How long this pod, or a copy that is dropped, may go on serving
    #[arg(long, env = "MODELSHARD_DRAIN_SECONDS")]
    pub drain_seconds: u64,
    /// The pool's store
    #[arg(long, env = "MODELSHARD_STORE_URL")]
    pub store_url: url::Url,
    /// The address of this pod's Ollama
    #[arg(long, env = "OLLAMA_HOST")]
    pub ollama_host: SocketAddr,
    /// Its models folder, which both containers mount
    #[arg(long, env = "OLLAMA_MODELS")]
    pub ollama_models: PathBuf,
}

impl Args {
    fn limits(&self) -> Limits {
        let disk = self.disk.as_ref().map_or(self.capacity.saturating_mul(DISK_PER_CAPACITY), Quantity::value);
        Limits {
            capacity: self.capacity,
            disk,
            parallel: self.parallel,
            drain: Duration::from_secs(self.drain_seconds),
        }
    }
}

pub async fn run(args: Args, shutdown: CancellationToken) -> anyhow::Result<()> {
    // Ollama has our UID and sees our process. This closes our memory, files and environment in /proc to it.
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;

    let PoolArgs { namespace, pool, listen, admin_listen, token_file } = &args.common;
    let client = runtime::api_server::connect().await?;
    let token = Token::follow(token_file.clone()).await?;
    let folder = Folder::open(&args.ollama_models);
    let folder = folder.with_context(|| format!("cannot write to {}", args.ollama_models.display()))?;
    let store = Store::new(args.store_url.clone(), token.clone())?;
    let host = Host::new(folder, Ollama::new(args.ollama_host)?, store, args.threads);
    let shared = Shared::new(State::new(args.limits()));
    let readiness = admin::serve(*admin_listen, metrics::registry(shared.clone(), pool, &args.shard)).await?;
    let listener = runtime::listen(*listen).await?;
    let address = SocketAddr::new(args.pod_ip, listener.local_addr()?.port()).to_string();

    inputs::recover(args.ollama_host, &shared, &host).await;
    let mut driver = Driver::new(shared.clone(), host.clone());
    driver.plan();

    let named = |name: &str| watcher::Config::default().fields(&format!("metadata.name={name}"));
    let lists = follow(Api::namespaced(client.clone(), namespace), named(&names::config_map(&args.shard)));
    let statuses = follow(Api::namespaced(client.clone(), namespace), named(&args.shard));
    let (listed, seen, life) = (SetOnce::new(), watch::Sender::default(), watch::Sender::default());
    let reporter = Reporter {
        shards: Api::namespaced(client.clone(), namespace),
        shard: args.shard.clone(),
        pod_uid: args.pod_uid.clone(),
        blank: Report { name: args.pod_name.clone(), address, sizing: args.sizing, ..Report::default() },
    };
    let become_ready = async {
        listed.wait().await;
        handover::until(&seen, &shared.view, |shard, view| shard.is_ready(&args.pod_uid, view)).await;
        tracing::info!("ready");
        readiness.set(true);
    };
    let background = async {
        tokio::join!(
            inputs::follow_list(lists, &shared, &host, &listed),
            inputs::follow_ollama(args.ollama_host, &shared, &host),
            Shard::follow(statuses, &seen),
            become_ready,
        )
    };
    let connections = GracefulShutdown::new();
    let reporting = reporter.run(shared.view.subscribe(), life.subscribe(), seen.subscribe());
    let deadline = tokio::select! {
        deadline = live(&args, client, &shared, &seen, &life, reporting, shutdown) => deadline,
        () = Proxy::new(shared.clone(), token, args.ollama_host)?.serve(listener, &connections) => Instant::now(),
        _ = background => Instant::now(),
        failed = driver.run() => return failed,
    };
    let _ = timeout_at(deadline, connections.shutdown()).await;
    Ok(())
}

/// Reports until the pod is told to stop, hands over, and finishes its requests. Returns when the pod must be gone.
async fn live(
    args: &Args,
    client: kube::Client,
    shared: &Shared,
    seen: &watch::Sender<Shard>,
    life: &watch::Sender<Life>,
    reporting: impl Future<Output = ()>,
    shutdown: CancellationToken,
) -> Instant {
    let mut reporting = pin!(reporting);
    let hand_over = async {
        shutdown.cancelled().await;
        let drained = Instant::now() + args.limits().drain;
        life.send_replace(Life::Terminating);
        let spare = handover::until(seen, &shared.view, |shard, view| shard.can_spare(&args.pod_uid, view));
        let replaced = tokio::select! {
            spared = timeout_at(drained, spare) => spared.is_ok(),
            () = handover::namespace_ends(client, &args.common.namespace) => false,
        };
        tracing::info!(replaced, "withdrawing");
        drained + LAST_STREAMS
    };
    let deadline = tokio::select! {
        deadline = hand_over => deadline,
        () = &mut reporting => Instant::now(),
    };
    life.send_replace(Life::Withdrawn);
    if !matches!(*seen.borrow(), Shard::Gone) {
        let _ = timeout(WITHDRAW_PATIENCE, reporting).await;
    }
    shared.change(State::close);
    let _ = timeout_at(deadline, handover::until(seen, &shared.view, |_, view| view.requests == 0)).await;
    deadline
}
