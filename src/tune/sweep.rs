//! Tries each setting: places the models, replays the traffic, and adds up the figures.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZero,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use serde::Serialize;

use super::{Forecast, Inventory, Node, Setting, Start, Timing, Traffic};
use crate::{
    api::ModelPoolSpec,
    placement::{Load, Policy, Shard},
    sizing::{self, Serving},
};

/// What stays the same from one setting to the next.
pub struct Study<'a> {
    pub inventory: &'a Inventory,
    pub pool: &'a ModelPoolSpec,
    pub start: Start<'a>,
    pub nodes: &'a [Node],
    pub traffic: &'a Traffic,
    pub timing: &'a Timing,
}

/// Parts of a whole run from 0 to 1.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    #[serde(flatten)]
    pub setting: Setting,
    pub shards: usize,
    /// The memory of all shard pods.
    pub memory_bytes: u64,
    /// The cheapest nodes that hold those pods. `None` if none were given, or none holds even one.
    pub nodes: Option<Rental>,
    /// The part of the shards' capacity that is booked.
    pub utilisation: f64,
    pub cold_starts: f64,
    pub queued: Option<f64>,
    /// The most models that have no other copy when one pod goes.
    pub lost_with_one_pod: usize,
    /// How long the slowest shard's pod takes to be replaced.
    pub recovery_seconds: f64,
    /// The copies that change shard on the way there.
    pub moves: usize,
    pub unplaced: usize,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rental {
    pub name: String,
    pub count: u64,
    pub memory_bytes: u64,
    pub cost: Option<f64>,
}

impl Rental {
    fn expense(&self) -> f64 {
        self.cost.unwrap_or(self.memory_bytes as f64)
    }
}

impl Outcome {
    /// What is to be kept low: the price of the nodes, else their memory, else that of the pods.
    pub fn expense(&self) -> f64 {
        self.nodes.as_ref().map_or(self.memory_bytes as f64, Rental::expense)
    }
}

impl Study<'_> {
    /// The outcome of each setting, in order, worked out on every core. `done` is called after each.
    pub fn sweep(&self, settings: &[Setting], done: impl Fn() + Sync) -> Vec<Outcome> {
        let parallels: BTreeSet<_> = settings.iter().map(|setting| setting.parallel).collect();
        let inventories: BTreeMap<_, _> = parallels.into_iter().map(|it| (it, self.inventory_at(it))).collect();
        let outcomes: Vec<_> = settings.iter().map(|_| OnceLock::new()).collect();
        let next = AtomicUsize::new(0);
        let work = || {
            while let at = next.fetch_add(1, Ordering::Relaxed)
                && let Some(setting) = settings.get(at)
            {
                outcomes[at].get_or_init(|| self.outcome(&inventories[&setting.parallel], setting));
                done();
            }
        };
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        thread::scope(|scope| (0..cores).for_each(|_| _ = scope.spawn(work)));
        outcomes.into_iter().filter_map(OnceLock::into_inner).collect()
    }

    /// The placement behind a setting's outcome.
    pub fn forecast(&self, setting: &Setting) -> (Policy, Forecast) {
        self.place(&self.inventory_at(setting.parallel), &setting.applied_to(self.pool))
    }

    fn inventory_at(&self, parallel: u32) -> Inventory {
        self.inventory.served_with(Serving { parallel, ..self.inventory.serving })
    }

    fn place(&self, inventory: &Inventory, pool: &ModelPoolSpec) -> (Policy, Forecast) {
        let policy = Policy::of(pool, sizing::shard_capacity(&pool.shard));
        let forecast = Forecast::new(inventory, &policy, self.start);
        (policy, forecast)
    }

    fn outcome(&self, inventory: &Inventory, setting: &Setting) -> Outcome {
        let pool = setting.applied_to(self.pool);
        let (policy, forecast) = self.place(inventory, &pool);
        let shards = &forecast.shards;
        let pods = shards.len() as u64 * u64::from(pool.shard.replicas);
        let booked: u64 = shards.iter().map(|shard| Load::of(&shard.replicas).booked(&policy)).sum();
        let capacity: u64 = shards.iter().map(|shard| shard.capacity).sum();
        let moves = match self.start {
            Start::From(before) => forecast.changes(before).iter().filter(|change| change.is_move()).count(),
            _ => 0,
        };
        Outcome {
            setting: setting.clone(),
            shards: shards.len(),
            memory_bytes: forecast.memory(&pool),
            nodes: self.rent(&pool, pods),
            utilisation: booked as f64 / capacity.max(1) as f64,
            cold_starts: self.traffic.cold_starts(&forecast),
            queued: self.timing.queued(inventory, &pool, &forecast, self.traffic),
            lost_with_one_pod: if pool.shard.replicas > 1 { 0 } else { most_only_copies(&forecast) },
            recovery_seconds: shards.iter().map(|shard| self.timing.recovery_seconds(shard)).fold(0.0, f64::max),
            moves,
            unplaced: forecast.unplaced.len(),
        }
    }

    fn rent(&self, pool: &ModelPoolSpec, pods: u64) -> Option<Rental> {
        let rental = |node: &Node| {
            let count = pods.div_ceil(NonZero::new(node.pods(&pool.shard))?.get());
            // Rounded, so that equal costs compare as equal.
            let cost = node.price.map(|price| (price * count as f64 * 1e6).round() / 1e6);
            Some(Rental {
                name: node.name.clone(),
                count,
                memory_bytes: count.saturating_mul(node.memory.value()),
                cost,
            })
        };
        self.nodes.iter().filter_map(rental).min_by(|a, b| a.expense().total_cmp(&b.expense()))
    }
}

fn most_only_copies(forecast: &Forecast) -> usize {
    let mut copies = vec![0; forecast.models.len()];
    for replica in forecast.shards.iter().flat_map(|shard| &shard.replicas) {
        copies[replica.model] += 1;
    }
    let only_copies = |shard: &Shard| shard.replicas.iter().filter(|replica| copies[replica.model] == 1).count();
    forecast.shards.iter().map(only_copies).max().unwrap_or(0)
}
