//! What every long-running role needs: logs, signals, probes, watches, retries and the pool's token.

pub mod admin;
pub mod allowance;
pub mod api_server;
pub mod ollama;
pub mod retry;
pub mod shared;
pub mod token;
pub mod watch;

use std::{
    io,
    net::{Ipv6Addr, SocketAddr},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Context;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

/// The settings that the controller gives every pod of a pool.
#[derive(Clone, Debug, clap::Args)]
pub struct PoolArgs {
    /// The pool's namespace
    #[arg(long, env = "MODELSHARD_NAMESPACE")]
    pub namespace: String,
    /// The pool's name
    #[arg(long, env = "MODELSHARD_POOL")]
    pub pool: String,
    /// Where to serve
    #[arg(long, env = "MODELSHARD_LISTEN")]
    pub listen: SocketAddr,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "MODELSHARD_ADMIN_LISTEN")]
    pub admin_listen: SocketAddr,
    /// The file that holds the pool's token
    #[arg(long, env = "MODELSHARD_TOKEN_FILE")]
    pub token_file: PathBuf,
}

/// Runs a role with JSON logs. Its token is cancelled on SIGTERM or SIGINT, and it returns when it has finished.
pub fn run_role<F: Future<Output = anyhow::Result<()>>>(role: impl FnOnce(CancellationToken) -> F) -> ExitCode {
    // The allocator asks for huge pages, which would more than double what a small role holds. It is only a saving.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    tracing_subscriber::fmt().json().flatten_event(true).with_env_filter(filter).with_writer(io::stderr).init();
    match block_on(async { role(cancelled_by_signal()?).await }) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Runs the program's main future, with TLS ready.
pub fn block_on<T>(main: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    // Fails only when a provider is installed already.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere with a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // A pod sees all of its node's cores, and a thread for each would cost memory that no role has use for.
    let workers = std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let result = runtime.block_on(main);
    runtime.shutdown_background();
    result
}

fn cancelled_by_signal() -> io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = CancellationToken::new();
    let cancel = shutdown.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("shutting down");
        cancel.cancel();
    });
    Ok(shutdown)
}

/// Hex digits that nobody can guess, two for each byte.
pub fn secret<const BYTES: usize>() -> String {
    let mut random = [0; BYTES];
    getrandom::fill(&mut random).expect("the kernel provides random bytes");
    hex::encode(random)
}

/// A client for plain HTTP within the pod or the pool, which proxy variables must not divert.
pub fn local_client() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build()
}

/// Listens on `address`. `0.0.0.0` takes IPv6 too where the kernel has it, so that one pod spec suits every cluster.
pub async fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let both_families = address.ip().is_unspecified().then(|| (Ipv6Addr::UNSPECIFIED, address.port()).into());
    let candidates: Vec<SocketAddr> = both_families.into_iter().chain([address]).collect();
    TcpListener::bind(&*candidates).await.with_context(|| format!("cannot listen on {address}"))
}
