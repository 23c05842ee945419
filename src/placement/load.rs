//! What a set of copies takes from a shard, and whether that fits.

use std::{iter::Sum, ops::Add};

use super::{Booking, Model, Policy, Replica};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Load {
    pub pinned: u64,
    pub on_demand: u64,
    pub largest_on_demand: u64,
    pub models: u64,
    pub list_bytes: u64,
}

impl Load {
    /// A shared runner counts once, and so does a model that is there in two revisions.
    pub fn of<'a>(replicas: impl IntoIterator<Item = &'a Replica>) -> Self {
        let mut replicas: Vec<_> = replicas.into_iter().collect();
        replicas.sort_by_key(|replica| replica.model);
        let models = replicas.chunk_by(|a, b| a.model == b.model).count() as u64;
        Self { models, ..Self::of_bookings(replicas.into_iter().map(|replica| &replica.booking).collect()) }
    }

    pub(super) fn of_bookings(mut bookings: Vec<&Booking>) -> Self {
        bookings.sort_unstable_by_key(|booking| booking.runner);
        bookings.chunk_by(|a, b| a.runner == b.runner).map(Self::of_runner).sum()
    }

    fn of_runner(bookings: &[&Booking]) -> Self {
        let bytes = bookings.iter().map(|booking| booking.bytes).max().unwrap_or(0);
        let (pinned, on_demand) = if bookings.iter().any(|booking| booking.pinned) { (bytes, 0) } else { (0, bytes) };
        let list_bytes = bookings.iter().map(|booking| booking.list_bytes).sum();
        Self { pinned, on_demand, largest_on_demand: on_demand, models: bookings.len() as u64, list_bytes }
    }

    /// The bytes of a shard's capacity that this takes.
    pub fn booked(&self, policy: &Policy) -> u64 {
        self.weight(policy).max(self.resident())
    }

    /// What must be able to be in memory at once.
    pub fn resident(&self) -> u64 {
        self.pinned + self.largest_on_demand
    }

    /// The part of `booked` that adds up from item to item, which is what packing works with.
    pub(super) fn weight(&self, policy: &Policy) -> u64 {
        self.pinned + (self.on_demand as f64 / policy.overcommit).ceil() as u64
    }

    pub fn fits(&self, capacity: u64, policy: &Policy) -> bool {
        self.booked(policy) <= capacity && self.models <= policy.max_models && self.list_bytes <= policy.max_list_bytes
    }

    /// No fewer shards of the policy's size could hold this.
    pub(super) fn shards_needed(&self, policy: &Policy) -> usize {
        let by_memory = self.weight(policy).div_ceil(policy.capacity.max(1));
        by_memory.max(self.models.div_ceil(policy.max_models)).max(self.list_bytes.div_ceil(policy.max_list_bytes))
            as usize
    }

    /// How far this goes beyond `other`, measure by measure.
    pub(super) fn beyond(self, other: Self) -> Self {
        Self {
            pinned: self.pinned.saturating_sub(other.pinned),
            on_demand: self.on_demand.saturating_sub(other.on_demand),
            largest_on_demand: if self.largest_on_demand > other.largest_on_demand {
                self.largest_on_demand
            } else {
                0
            },
            models: self.models.saturating_sub(other.models),
            list_bytes: self.list_bytes.saturating_sub(other.list_bytes),
        }
    }
}

/// The load of two sets that share no runner.
impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            pinned: self.pinned + other.pinned,
            on_demand: self.on_demand + other.on_demand,
            largest_on_demand: self.largest_on_demand.max(other.largest_on_demand),
            models: self.models + other.models,
            list_bytes: self.list_bytes + other.list_bytes,
        }
    }
}

impl Sum for Load {
    fn sum<I: Iterator<Item = Self>>(loads: I) -> Self {
        loads.fold(Self::default(), Self::add)
    }
}

/// No placement of every model that fits a shard uses fewer shards than this.
pub fn lower_bound(policy: &Policy, models: &[Model]) -> usize {
    let placeable: Vec<_> = models
        .iter()
        .filter_map(|model| Some((model.want.as_ref()?, model.replicas)))
        .filter(|(booking, _)| Load::of_runner(&[booking]).fits(policy.capacity, policy))
        .collect();
    let most_replicas = placeable.iter().map(|&(_, replicas)| replicas).max().unwrap_or(0);
    let nth_copies = |n| placeable.iter().filter(|&&(_, replicas)| replicas > n).map(|&(want, _)| want).collect();
    let total: Load = (0..most_replicas).map(|n| Load::of_bookings(nth_copies(n))).sum();
    total.shards_needed(policy).max(most_replicas).max(policy.min_shards)
}
