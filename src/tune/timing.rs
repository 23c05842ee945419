//! The figures that depend on how long things take: queueing and recovery. They are estimates, unlike placement.

use std::collections::HashMap;

use super::{Forecast, Inventory, Profile, Traffic};
use crate::{
    api::{MIB, ModelPoolSpec},
    placement::{Replica, Shard},
    sizing::Admission,
};

/// From a pod's loss to a running successor, on a node that has the images.
const POD_START_SECONDS: f64 = 5.0;
/// A gigabit link to the store.
const FETCHED_PER_SECOND: f64 = 110.0 * MIB as f64;
/// Without a profile: a runner starts in about this time, and then reads its file from a local disk.
const RUNNER_START_SECONDS: f64 = 0.3;
const READ_PER_SECOND: f64 = 500.0 * MIB as f64;

/// The API server's limit on `ollama.parallel`.
const MOST_PARALLEL: u32 = 64;

/// By the models' positions in the inventory.
pub struct Timing(Vec<Pace>);

struct Pace {
    /// `None` if only the booking says how large the files are.
    file_bytes: Option<u64>,
    load_seconds: Option<f64>,
    request_seconds: Option<f64>,
    neighbour_slowdown: f64,
    /// How many requests' worth a runner gets done with 1, 2, 3... inside it. Empty if that was not measured.
    gains: Vec<f64>,
}

impl Timing {
    /// `request_seconds` overrides the profile, whose requests may not be like the real ones.
    pub fn new(inventory: &Inventory, profile: &Profile, request_seconds: Option<f64>) -> Self {
        let load = profile.figure(|measured| measured.load_seconds);
        let request = profile.figure(|measured| measured.request_seconds);
        let slowdown = profile.figure(|measured| measured.neighbour_slowdown);
        let gains: Vec<_> = (1..=MOST_PARALLEL).map(|requests| profile.figure(move |it| it.gain(requests))).collect();
        let paces = inventory.demands.iter().map(|demand| Pace {
            file_bytes: demand.model.content().map(|content| content.blobs().map(|blob| blob.size).sum()),
            load_seconds: load(&demand.name),
            request_seconds: request_seconds.or_else(|| request(&demand.name)),
            neighbour_slowdown: slowdown(&demand.name).unwrap_or(1.0).max(1.0),
            gains: gains.iter().map_while(|gain| gain(&demand.name)).collect(),
        });
        Self(paces.collect())
    }

    pub fn knows_requests(&self) -> bool {
        self.0.iter().all(|pace| pace.request_seconds.is_some())
    }

    pub fn knows_sharing(&self) -> bool {
        self.0.iter().all(|pace| !pace.gains.is_empty())
    }

    /// How long a new pod takes to fetch the shard's files and load its pinned models, one after another.
    pub fn recovery_seconds(&self, shard: &Shard) -> f64 {
        let seconds = |runner: &Vec<&Replica>| {
            let pace = &self.0[runner[0].model];
            let bytes = pace.file_bytes.unwrap_or(runner[0].booking.bytes) as f64;
            let load = pace.load_seconds.unwrap_or(RUNNER_START_SECONDS + bytes / READ_PER_SECOND);
            bytes / FETCHED_PER_SECOND + if runner.iter().any(|replica| replica.booking.pinned) { load } else { 0.0 }
        };
        POD_START_SECONDS + super::runners(shard).iter().map(seconds).sum::<f64>()
    }

    /// The part of the requests that find every slot of their runner taken, if they come independently of each other.
    /// `None` unless both the rate and the length of requests are known.
    pub fn queued(&self, inventory: &Inventory, pool: &ModelPoolSpec, at: &Forecast, traffic: &Traffic) -> Option<f64> {
        let rate = traffic.rate.filter(|_| self.knows_requests())?;
        // A runner's copies are one queue, since the gateway picks the least busy.
        let mut queues: HashMap<_, Queue> = HashMap::new();
        for shard in &at.shards {
            let share =
                |replica: &Replica| traffic.share(replica.model) / at.models[replica.model].replicas.max(1) as f64;
            let busy = |replica: &Replica| rate * share(replica) * self.0[replica.model].request_seconds.unwrap_or(0.0);
            let all_busy: f64 = shard.replicas.iter().map(busy).sum();
            for runner in super::runners(shard) {
                let (first, own_busy) = (runner[0], runner.iter().copied().map(busy).sum::<f64>());
                let neighbours = (all_busy - own_busy) / f64::from(pool.shard.replicas);
                let content = inventory.demands[first.model].model.content();
                let slots =
                    content.map_or(pool.ollama.parallel, |it| Admission::of(&it.shape, inventory.serving).booked);
                let queue = queues.entry(first.booking.runner).or_default();
                queue.share += runner.iter().copied().map(share).sum::<f64>();
                queue.busy += own_busy * (1.0 + (self.0[first.model].neighbour_slowdown - 1.0) * neighbours);
                (queue.slots, queue.gains) = (slots, &self.0[first.model].gains);
                queue.copies += pool.shard.replicas;
            }
        }
        let mut parts: Vec<_> = queues.values().map(|queue| queue.share * queue.chance_of_waiting()).collect();
        // In a fixed order, so that rounding is the same in every run.
        parts.sort_by(f64::total_cmp);
        Some(parts.iter().fold(0.0, |sum, part| sum + part))
    }
}

#[derive(Default)]
struct Queue<'a> {
    share: f64,
    /// The mean number of requests that would run if each had a runner to itself.
    busy: f64,
    copies: u32,
    /// Of each copy.
    slots: u32,
    gains: &'a [f64],
}

impl Queue<'_> {
    /// Erlang's C formula by way of his B, with requests that slow each other down as was measured.
    fn chance_of_waiting(&self) -> f64 {
        let all = self.copies * self.slots;
        let blocked = (1..=all).fold(1.0, |b, inside| self.busy * b / (self.pace(inside) + self.busy * b));
        let usage = self.busy / self.pace(all);
        if usage < 1.0 { blocked / (1.0 - usage * (1.0 - blocked)) } else { 1.0 }
    }

    /// How many requests' worth gets done with this many spread over the copies.
    fn pace(&self, inside: u32) -> f64 {
        let gain = |requests: u32| {
            let measured = requests.checked_sub(1).and_then(|at| self.gains.get(at as usize));
            measured.copied().unwrap_or(requests.into())
        };
        let (each, fuller) = (inside / self.copies, inside % self.copies);
        f64::from(self.copies - fuller) * gain(each) + f64::from(fuller) * gain(each + 1)
    }
}
