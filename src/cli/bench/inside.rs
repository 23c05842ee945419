//! What the gateway cannot tell: which models are neighbours, and what the agents have measured.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Context;
use futures::{StreamExt, stream};
use kube::Client;

use crate::{
    api::names,
    cli::live::Pool,
    placement::Listing,
    tune::{Measured, Profile},
};

/// The agents' metrics come through the API server, which may have no way to the pods.
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(5);
const CONCURRENT_SCRAPES: usize = 16;

/// A model that is sure to run in the same pod as this one, on another runner, with neither evicting the other.
pub fn neighbour<'a>(pool: &'a Pool, model: &str) -> Option<&'a str> {
    let listings = || pool.shards.iter().flat_map(|shard| shard.list.iter().map(move |listing| (shard, listing)));
    let only_copy = |name: &str| {
        let mut copies = listings().filter(|(_, listing)| listing.entry.model_name == name);
        copies.next().filter(|_| copies.next().is_none() && pool.pool.spec.shard.replicas == 1)
    };
    let (shard, own) = only_copy(model)?;
    let pinned: BTreeMap<_, _> =
        shard.list.iter().filter(|it| it.booking.pinned).map(|it| (it.booking.runner, it.booking.bytes)).collect();
    let extra =
        |listing: &Listing| if pinned.contains_key(&listing.booking.runner) { 0 } else { listing.booking.bytes };
    let room = shard.shard.spec.capacity.saturating_sub(pinned.values().sum::<u64>() + extra(own));
    let serves = |name: &str| {
        shard.shard.reports().flat_map(|(_, report)| &report.models).any(|it| it.name == name && it.state.serves())
    };
    let mut others: Vec<_> =
        shard.list.iter().filter(|it| it.booking.runner != own.booking.runner && extra(it) <= room).collect();
    others.sort_by_key(|other| extra(other));
    others.into_iter().map(|other| &*other.entry.model_name).find(|name| serves(name) && only_copy(name).is_some())
}

/// Adds memory from the pool's statuses, which change in coarse steps.
pub fn add_statuses(pool: &Pool, profile: &mut Profile) {
    for model in &pool.models {
        let memory = model.status.as_ref().and_then(|status| status.memory.as_ref());
        let measured = model.metadata.name.as_ref().and_then(|name| profile.models.get_mut(name));
        if let Some((memory, measured)) = memory.zip(measured) {
            (measured.booked_bytes, measured.peak_bytes) =
                (Some(memory.booked), Some(memory.measured).filter(|&it| it > 0));
        }
    }
}

/// Adds exact peaks and load times from the metrics of the agents that hold the measured models.
pub async fn add_metrics(client: &Client, pool: &Pool, profile: &mut Profile) -> anyhow::Result<()> {
    let reports = pool.shards.iter().flat_map(|shard| shard.shard.reports()).map(|(_, report)| report);
    let holders = reports.filter(|report| report.models.iter().any(|copy| profile.models.contains_key(&copy.name)));
    let scrapes: Vec<_> = holders.map(|report| scrape(client, &report.name)).collect();
    let mut pages = stream::iter(scrapes).buffer_unordered(CONCURRENT_SCRAPES);
    while let Some(page) = pages.next().await {
        let page = page?;
        for (name, measured) in &mut profile.models {
            add_page(&page, name, measured);
        }
    }
    Ok(())
}

async fn scrape(client: &Client, pod: &str) -> anyhow::Result<String> {
    let (namespace, port) = (client.default_namespace(), names::ADMIN_PORT);
    let request = http::Request::get(format!("/api/v1/namespaces/{namespace}/pods/{pod}:{port}/proxy/metrics"));
    let page = tokio::time::timeout(SCRAPE_TIMEOUT, client.request_text(request.body(Vec::new())?)).await;
    Ok(page.with_context(|| format!("no answer from {pod}"))??)
}

fn add_page(page: &str, model: &str, measured: &mut Measured) {
    let label = format!("model=\"{model}\"");
    let value = |metric: &str| {
        let line = page.lines().find(|line| line.starts_with(metric) && line.contains(&label))?;
        line.rsplit(' ').next()?.parse().ok().filter(|value: &f64| *value > 0.0)
    };
    measured.peak_bytes = measured.peak_bytes.max(value("modelshard_model_peak_memory_bytes{").map(|it| it as u64));
    if let Some((seconds, loads)) =
        value("modelshard_model_load_seconds_total{").zip(value("modelshard_model_loads_total{"))
    {
        measured.load_seconds = Some(seconds / loads);
    }
}
