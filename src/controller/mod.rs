//! The controller: places models, and owns every child object and condition.
//!
//! ```text
//! watches ──feed──▶ one worker per pool: View ──pass──▶ lists, shards, children ──▶ Writer
//!                                              └─────▶ status queue, Events ─────▶ (only while leader)
//! ```

mod children;
mod events;
mod feed;
mod leader;
mod lists;
mod metrics;
mod ownership;
mod pass;
mod pods;
mod roster;
mod shards;
mod status;
mod view;
mod watches;
mod worker;
mod writer;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context as _, ensure};
use kube::{Client, ResourceExt};
use prometheus_client::registry::Registry;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::{leader::Election, metrics::Metrics, writer::Writer};
use crate::{api, runtime};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The image of the store, the agents and the gateways; its entry point is this program
    #[arg(long, env = "MODELSHARD_IMAGE", value_name = "REF")]
    pub image: String,
    /// The namespaces to serve, separated by commas [default: all]
    #[arg(long = "namespaces", env = "MODELSHARD_NAMESPACES", value_delimiter = ',', value_name = "NAME")]
    pub namespaces: Vec<String>,
    /// The name of the Lease, in the controller's own namespace, that decides which replica leads
    #[arg(long, env = "MODELSHARD_LEASE", default_value = "modelshard-controller")]
    pub lease: String,
    /// How long after a leader dies the next one takes over
    #[arg(long, env = "MODELSHARD_LEASE_SECONDS", default_value_t = 15, value_parser = clap::value_parser!(u16).range(3..))]
    pub lease_seconds: u16,
    /// Where to serve /healthz, /readyz and /metrics [default: nowhere]
    #[arg(long, env = "MODELSHARD_ADMIN_LISTEN")]
    pub admin_listen: Option<SocketAddr>,
}

/// So that hundreds at once leave the API server room for lists and statuses, and open no thousands of connections.
const NEW_POOLS_AT_ONCE: usize = 4;

/// What all pools' workers share.
struct Context {
    image: String,
    writer: Writer,
    metrics: Metrics,
    new_pool_turns: Arc<Semaphore>,
}

pub async fn run(args: Args, shutdown: CancellationToken) -> anyhow::Result<()> {
    let client = runtime::api_server::connect().await?;
    require_crds(&client).await?;
    let mut registry = Registry::with_prefix("modelshard_controller");
    let metrics = Metrics::register(&mut registry);
    if let Some(address) = args.admin_listen {
        // A replica that stands by is doing its job too.
        runtime::admin::serve(address, registry).await?.set(true);
    }

    let mut election = Election::new(&client, &args.lease, Duration::from_secs(args.lease_seconds.into()));
    let namespaces: Vec<_> = args.namespaces.into_iter().filter(|name| !name.is_empty()).collect();
    while let Some(term) = shutdown.run_until_cancelled(election.win()).await {
        metrics.leader.set(1);
        let writer = Writer::new(client.clone(), term.clone(), metrics.clone());
        let context = Arc::new(Context {
            image: args.image.clone(),
            writer,
            metrics: metrics.clone(),
            new_pool_turns: Semaphore::new(NEW_POOLS_AT_ONCE).into(),
        });
        // Each term starts from fresh lists, so that it knows all that the last leader wrote.
        tokio::select! {
            () = feed::run(client.clone(), &namespaces, context) => {}
            () = election.hold(&term) => tracing::warn!("no longer the leader"),
            () = shutdown.cancelled() => election.resign(&term).await,
        }
        metrics.step_down();
    }
    Ok(())
}

async fn require_crds(client: &Client) -> anyhow::Result<()> {
    let served = match client.list_api_group_resources(api::names::API_VERSION).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Vec::new(),
        other => other.context("cannot reach the API server")?.resources,
    };
    for crd in api::crds() {
        let installed = served.iter().any(|resource| resource.name == crd.spec.names.plural);
        ensure!(installed, "the CRD {} is not installed; run `kubectl apply -k crds`", crd.name_any());
    }
    Ok(())
}
