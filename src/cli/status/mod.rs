//! `status`: every shard's memory and models.

mod picture;

use std::collections::HashMap;

use kube::ResourceExt;
use serde::Serialize;

use super::{
    Exit,
    live::{self, Survey},
    output::{self, Output},
    target::{Scope, Target},
};
use crate::{
    api::{
        CopyReport, CopyState, Leaving, ModelPool, Residency, TrainedModel,
        condition::{self, Condition, READY},
    },
    placement::{Listing, Policy},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Show only this pool
    #[arg(value_name = "POOL")]
    pool: Option<String>,
    /// Leave out the models on each shard
    #[arg(long)]
    brief: bool,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    output: Output,
}

/// Sizes are in bytes.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    pools: Vec<Pool>,
    without_pool: Vec<Unready>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Pool {
    namespace: String,
    name: String,
    ready: bool,
    message: String,
    url: String,
    models: usize,
    ready_models: usize,
    shards: Vec<Shard>,
    unready: Vec<Unready>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Shard {
    name: String,
    capacity: u64,
    booked: u64,
    /// In the fullest pod.
    used: u64,
    ready_pods: String,
    draining: bool,
    models: Vec<Placed>,
}

#[derive(Serialize)]
struct Placed {
    name: String,
    booked: u64,
    peak: u64,
    residency: Residency,
    /// `None` until a pod has tried it.
    state: Option<CopyState>,
    leaving: Option<Leaving>,
}

#[derive(Serialize)]
struct Unready {
    namespace: String,
    name: String,
    reason: String,
    message: String,
}

pub async fn run(args: Args, target: &Target) -> anyhow::Result<Exit> {
    let client = target.connect().await?;
    let survey = Survey::read(&client, args.scope, args.pool.as_deref()).await?;
    if survey.pools.is_empty() && survey.strays.is_empty() {
        if let Some(name) = &args.pool {
            return Err(live::not_found::<ModelPool>(&client, name));
        }
        let place = if args.scope.all_namespaces { "any namespace" } else { client.default_namespace() };
        output::note(format_args!("No pools in {place}. `modelshard deploy NAME URI --create-pool` starts one."));
    }
    let status = Status {
        pools: survey.pools.iter().map(Pool::of).collect(),
        without_pool: survey.strays.iter().filter_map(Unready::of).collect(),
    };
    args.output.print(&status, |status| picture::draw(status, args.brief, output::is_fancy()))?;
    Ok(Exit::Done)
}

/// `Ready`, unless the controller has yet to see the present spec.
pub(super) fn readiness(conditions: &[Condition], generation: Option<i64>) -> Condition {
    let current = condition::find(conditions, READY).filter(|ready| Some(ready.observed_generation) == generation);
    current
        .cloned()
        .unwrap_or_else(|| Condition::new(READY, false, "Pending", "The controller has not seen this spec yet"))
}

impl Pool {
    fn of(live: &live::Pool) -> Self {
        let status = live.pool.status.clone().unwrap_or_default();
        let ready = readiness(&status.conditions, live.pool.metadata.generation);
        let (policy, unready) = (live.policy(), live.models.iter().filter_map(Unready::of).collect::<Vec<_>>());
        Self {
            namespace: live.pool.namespace().unwrap_or_default(),
            name: live.pool.name_any(),
            ready: ready.holds(),
            message: ready.message,
            url: status.url,
            models: live.models.len(),
            ready_models: live.models.len() - unready.len(),
            shards: live.shards.iter().map(|shard| Shard::of(shard, &policy)).collect(),
            unready,
        }
    }
}

impl Shard {
    fn of(live: &live::Shard, policy: &Policy) -> Self {
        let holding = live.holding();
        let mut best: HashMap<_, &CopyReport> = HashMap::new();
        for report in holding.reports.iter().flat_map(|report| &report.models) {
            let rank = |it: &CopyReport| (it.state.serves(), it.state == CopyState::Loaded, it.peak);
            let known = best.entry((&report.name, report.revision)).or_insert(report);
            *known = if rank(report) > rank(known) { report } else { known };
        }
        let placed = |Listing { entry, booking }: &Listing| {
            let report = best.get(&(&entry.model_name, booking.revision));
            Placed {
                name: entry.model_name.clone(),
                booked: booking.bytes,
                peak: report.map_or(0, |report| report.peak),
                residency: entry.residency,
                state: report.map(|report| report.state),
                leaving: entry.leaving,
            }
        };
        let summary = live.shard.status.as_ref().and_then(|status| status.summary.as_ref());
        Self {
            name: live.shard.name_any(),
            capacity: holding.capacity,
            booked: live.load().booked(policy),
            used: holding.reports.iter().map(|report| report.used).max().unwrap_or(0),
            ready_pods: summary.map_or_else(|| "0".into(), |summary| summary.ready_pods.clone()),
            draining: holding.draining,
            models: live.list.iter().map(placed).collect(),
        }
    }
}

impl Unready {
    fn of(model: &TrainedModel) -> Option<Self> {
        let ready = readiness(model.conditions(), model.metadata.generation);
        (!ready.holds()).then(|| Self {
            namespace: model.namespace().unwrap_or_default(),
            name: model.name_any(),
            reason: ready.reason,
            message: ready.message,
        })
    }
}
