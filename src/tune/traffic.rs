//! The requests that a pool is tuned for, and what a placement makes of them.

use std::collections::HashMap;

use super::{Forecast, Inventory, Trace};
use crate::{
    api::{claims, names},
    placement::Load,
    sizing::eviction::Replay,
};

/// Requests are drawn from rates until first loads hardly count, and the cold-start rate is good to half a point.
const DRAWS_PER_MODEL: usize = 200;
const DRAWS: (usize, usize) = (50_000, 1_000_000);

pub struct Traffic {
    /// Positions in the inventory, in the order of time.
    requests: Vec<u32>,
    /// How many of them each model has.
    counts: Vec<u64>,
    /// Requests a second over the whole pool, if that is known.
    pub rate: Option<f64>,
    /// The names that were asked for and that no model answers to.
    pub strangers: Vec<String>,
}

impl Traffic {
    pub fn recorded(inventory: &Inventory, trace: &Trace) -> Self {
        let (positions, strangers) = look_up(inventory, trace.names.iter());
        let requests: Vec<_> = trace.requests.iter().filter_map(|&name| positions[name as usize]).collect();
        let rate = trace.seconds.map(|seconds| requests.len() as f64 / seconds);
        Self::new(inventory, requests, rate, strangers)
    }

    /// Independent requests at these rates.
    pub fn at_rates(inventory: &Inventory, rates: &[(String, f64)]) -> Self {
        let (positions, strangers) = look_up(inventory, rates.iter().map(|(name, _)| name));
        let known = positions.into_iter().zip(rates).filter_map(|(position, &(_, rate))| Some((position?, rate)));
        let (requests, rate) = draw(known.filter(|&(_, rate)| rate > 0.0));
        Self::new(inventory, requests, Some(rate), strangers)
    }

    /// Every model as popular as any other.
    pub fn even(inventory: &Inventory) -> Self {
        let (requests, _) = draw((0..inventory.demands.len() as u32).map(|position| (position, 1.0)));
        Self::new(inventory, requests, None, Vec::new())
    }

    fn new(inventory: &Inventory, requests: Vec<u32>, rate: Option<f64>, strangers: Vec<String>) -> Self {
        let mut counts = vec![0; inventory.demands.len()];
        for &model in &requests {
            counts[model as usize] += 1;
        }
        Self { requests, counts, rate, strangers }
    }

    pub fn len(&self) -> usize {
        self.requests.len()
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// One model's part of all requests.
    pub fn share(&self, model: usize) -> f64 {
        self.counts[model] as f64 / self.requests.len().max(1) as f64
    }

    /// The part of the requests for placed models that wait for a load, in pods that have just started.
    ///
    /// The gateway prefers a copy that is loaded, so all of a model's requests go to the same one.
    pub fn cold_starts(&self, forecast: &Forecast) -> f64 {
        let mut routes: Vec<Option<Route>> = vec![None; forecast.models.len()];
        let mut pods = Vec::new();
        for shard in &forecast.shards {
            let (mut room, mut bookings) = (shard.capacity, Vec::new());
            for runner in super::runners(shard) {
                let load = Load::of(runner.iter().copied());
                let route = Route { pod: pods.len(), runner: bookings.len(), pinned: load.pinned > 0 };
                for replica in runner {
                    routes[replica.model].get_or_insert(route);
                }
                // Requests for a pinned model need no room, but they do age the others' scores.
                room = room.saturating_sub(load.pinned);
                bookings.push(load.on_demand);
            }
            pods.push(Replay::new(room, bookings));
        }
        let (mut served, mut cold) = (0u32, 0u32);
        for route in self.requests.iter().filter_map(|&model| routes[model as usize]) {
            let loaded = pods[route.pod].request(route.runner);
            served += 1;
            cold += u32::from(!loaded && !route.pinned);
        }
        f64::from(cold) / f64::from(served.max(1))
    }
}

#[derive(Clone, Copy)]
struct Route {
    pod: usize,
    runner: usize,
    pinned: bool,
}

/// The model that answers to each name, as the gateway would find it, and the names that have none.
fn look_up<'a>(inventory: &Inventory, asked: impl Iterator<Item = &'a String>) -> (Vec<Option<u32>>, Vec<String>) {
    let mut models: Vec<_> = (0..).zip(inventory.models()).collect();
    models.sort_by_cached_key(|(_, model)| claims::Claim::of(model));
    let mut keepers = HashMap::new();
    for (position, model) in models {
        for name in claims::claimed(model) {
            keepers.entry(name).or_insert(position);
        }
    }
    let mut strangers = Vec::new();
    let find = |name: &String| {
        let position = keepers.get(&names::canonical(name)).copied();
        strangers.extend(position.is_none().then(|| name.clone()));
        position
    };
    (asked.map(find).collect(), strangers)
}

/// Requests in proportion to the models' weights, the same every time, and the sum of the weights.
fn draw(weights: impl Iterator<Item = (u32, f64)>) -> (Vec<u32>, f64) {
    let mut total = 0.0;
    let add_up = |(model, weight)| {
        total += weight;
        (model, total)
    };
    let steps: Vec<_> = weights.map(add_up).collect();
    let mut rng = fastrand::Rng::with_seed(0);
    let pick = |_| {
        let point = rng.f64() * total;
        Some(steps.get(steps.partition_point(|&(_, upto)| upto < point))?.0)
    };
    ((0..(steps.len() * DRAWS_PER_MODEL).clamp(DRAWS.0, DRAWS.1)).filter_map(pick).collect(), total)
}
