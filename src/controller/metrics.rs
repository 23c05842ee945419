//! The controller's Prometheus metrics.

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::runtime::watch::Key;

type Labels = Vec<(&'static str, String)>;

/// A model is in exactly one of these.
pub const MODEL_STATES: [&str; 4] = ["ready", "starting", "unplaced", "failed"];
const MOVE_OUTCOMES: [&str; 2] = ["started", "abandoned"];

#[derive(Clone)]
pub struct Metrics {
    pub leader: Gauge,
    pub pass_seconds: Histogram,
    api_writes: Family<Labels, Counter>,
    shards: Family<Labels, Gauge>,
    booked_bytes: Family<Labels, Gauge>,
    free_bytes: Family<Labels, Gauge>,
    models: Family<Labels, Gauge>,
    moves: Family<Labels, Counter>,
}

/// One pool, after a pass.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub shards: usize,
    pub booked_bytes: u64,
    pub capacity: u64,
    /// In the order of [`MODEL_STATES`].
    pub models: [usize; 4],
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            leader: Gauge::default(),
            pass_seconds: Histogram::new(exponential_buckets(0.001, 2.0, 14)),
            api_writes: Family::default(),
            shards: Family::default(),
            booked_bytes: Family::default(),
            free_bytes: Family::default(),
            models: Family::default(),
            moves: Family::default(),
        };
        registry.register("leader", "Whether this replica leads", metrics.leader.clone());
        registry.register(
            "pass_seconds",
            "Time of one pass over a pool, with its writes",
            metrics.pass_seconds.clone(),
        );
        registry.register("api_writes", "Writes to the API server, the Lease apart", metrics.api_writes.clone());
        registry.register("shards", "Shards of a pool", metrics.shards.clone());
        registry.register("booked_bytes", "Memory that a pool's models book", metrics.booked_bytes.clone());
        registry.register("free_bytes", "Capacity of a pool's shards that is not booked", metrics.free_bytes.clone());
        registry.register("models", "Models of a pool, by state", metrics.models.clone());
        registry.register("moves", "Moves between shards, by outcome", metrics.moves.clone());
        metrics
    }

    pub fn count_write(&self, resource: &str) {
        self.api_writes.get_or_create(&vec![("resource", resource.into())]).inc();
    }

    pub fn count_moves(&self, pool: &Key, started: usize, abandoned: usize) {
        for (outcome, count) in MOVE_OUTCOMES.into_iter().zip([started, abandoned]) {
            self.moves.get_or_create(&labels(pool, Some(("outcome", outcome)))).inc_by(count as u64);
        }
    }

    pub fn set(&self, pool: &Key, totals: &Totals) {
        let free = totals.capacity.saturating_sub(totals.booked_bytes);
        for (family, value) in self.sizes().into_iter().zip([totals.shards as u64, totals.booked_bytes, free]) {
            family.get_or_create(&labels(pool, None)).set(value as i64);
        }
        for (state, count) in MODEL_STATES.into_iter().zip(totals.models) {
            self.models.get_or_create(&labels(pool, Some(("state", state)))).set(count as i64);
        }
    }

    pub fn forget(&self, pool: &Key) {
        for family in self.sizes() {
            family.remove(&labels(pool, None));
        }
        for state in MODEL_STATES {
            self.models.remove(&labels(pool, Some(("state", state))));
        }
        for outcome in MOVE_OUTCOMES {
            self.moves.remove(&labels(pool, Some(("outcome", outcome))));
        }
    }

    /// Only the leader speaks for the pools.
    pub fn step_down(&self) {
        self.leader.set(0);
        self.sizes().into_iter().chain([&self.models]).for_each(Family::clear);
    }

    fn sizes(&self) -> [&Family<Labels, Gauge>; 3] {
        [&self.shards, &self.booked_bytes, &self.free_bytes]
    }
}

fn labels(pool: &Key, more: Option<(&'static str, &str)>) -> Labels {
    let pairs = [("namespace", &*pool.namespace), ("pool", &*pool.name)].into_iter().chain(more);
    pairs.map(|(name, value)| (name, value.into())).collect()
}
