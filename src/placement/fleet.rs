//! The shards while a plan is being made.

use std::cmp::Reverse;

use super::{Health, Load, Model, Policy, Replica, Shard};

#[derive(Clone)]
pub struct Fleet<'a> {
    pub policy: &'a Policy,
    pub models: &'a [Model],
    /// Positions are stable for the whole plan: bins are only ever appended.
    pub bins: Vec<Bin>,
}

#[derive(Clone)]
pub struct Bin {
    pub shard: Shard,
    pub load: Load,
    /// Room promised to copies that will come home from the surge shard.
    pub reserved: Load,
    /// Whether it takes new copies.
    pub open: bool,
}

impl Bin {
    /// Changes the copies, keeping the load in step.
    pub fn edit(&mut self, change: impl FnOnce(&mut Vec<Replica>)) {
        change(&mut self.shard.replicas);
        self.load = Load::of(&self.shard.replicas);
    }

    /// A shard that is about to shrink is filled to its next size; one that is about to grow, to its present one.
    pub fn limit(&self, policy: &Policy) -> u64 {
        self.shard.capacity.min(policy.capacity)
    }

    pub fn has_room_for(&self, load: Load, policy: &Policy) -> bool {
        (load + self.reserved).fits(self.limit(policy), policy)
    }

    pub fn admits(&self, newcomers: &[Replica], policy: &Policy) -> bool {
        self.open
            && !newcomers.iter().any(|newcomer| self.holds_twin_of(newcomer))
            && self.has_room_for(Load::of(self.shard.replicas.iter().chain(newcomers)), policy)
    }

    /// A quick test that spares `admits` for shards that are full by count.
    pub fn has_slot_for(&self, replica: &Replica, policy: &Policy) -> bool {
        self.load.models < policy.max_models
            && self.load.list_bytes + replica.booking.list_bytes <= policy.max_list_bytes
    }

    fn holds_twin_of(&self, other: &Replica) -> bool {
        let twin =
            |replica: &Replica| replica.model == other.model && replica.booking.revision == other.booking.revision;
        self.shard.replicas.iter().any(twin)
    }
}

impl<'a> Fleet<'a> {
    pub fn new(policy: &'a Policy, models: &'a [Model], mut shards: Vec<Shard>) -> Self {
        shards.sort_by_key(|shard| shard.index);
        let mut fleet = Self { policy, models, bins: Vec::with_capacity(shards.len()) };
        for shard in shards {
            fleet.push(shard);
        }
        for position in fleet.surplus() {
            fleet.bins[position].open = false;
        }
        fleet
    }

    fn push(&mut self, shard: Shard) -> usize {
        let mut bin = Bin { load: Load::of(&shard.replicas), reserved: Load::default(), open: !shard.draining, shard };
        // Only a list that was lost and pieced together again can be overbooked.
        while bin.load.resident() > bin.shard.capacity {
            bin.edit(|replicas| {
                replicas.sort_by_key(|replica| Reverse(replica.health));
                replicas.pop();
            });
        }
        self.bins.push(bin);
        self.bins.len() - 1
    }

    /// Adds an empty shard and returns its position.
    pub fn add_shard(&mut self, index: u32) -> usize {
        self.push(Shard { index, capacity: self.policy.capacity, draining: false, replicas: Vec::new() })
    }

    /// The indexes that no shard has, lowest first.
    pub fn free_indexes(&self) -> impl Iterator<Item = u32> + use<> {
        let mut used: Vec<_> = self.bins.iter().map(|bin| bin.shard.index).collect();
        used.sort_unstable();
        (0..u32::MAX).filter(move |index| used.binary_search(index).is_err())
    }

    pub fn position_of(&self, index: u32) -> Option<usize> {
        self.bins.iter().position(|bin| bin.shard.index == index)
    }

    /// The positions of the shards that are not being drained.
    pub fn staying(&self) -> impl Iterator<Item = usize> {
        (0..self.bins.len()).filter(|&position| !self.bins[position].shard.draining)
    }

    /// The positions of the shards beyond `max_shards`: the surge shard, or more after the limit was lowered.
    pub fn surplus(&self) -> Vec<usize> {
        self.staying().skip(self.policy.max_shards).collect()
    }

    /// How many shards may be added in place of those being drained, one beyond `max_shards` at most.
    pub fn replacements_allowed(&self) -> usize {
        let max = self.policy.max_shards;
        max.saturating_sub(self.staying().count()).min((max + 1).saturating_sub(self.bins.len()))
    }

    pub fn keep_minimum(&mut self) {
        let lacking = self.policy.min_shards.saturating_sub(self.staying().count());
        for index in self.free_indexes().take(lacking.min(self.replacements_allowed())) {
            self.add_shard(index);
        }
    }

    pub fn replicas(&self) -> impl Iterator<Item = &Replica> {
        self.bins.iter().flat_map(|bin| &bin.shard.replicas)
    }

    /// How many copies of each model pass `test`.
    pub fn count(&self, test: impl Fn(&Replica) -> bool) -> Vec<usize> {
        let mut counts = vec![0; self.models.len()];
        for replica in self.replicas().filter(|replica| test(replica)) {
            counts[replica.model] += 1;
        }
        counts
    }

    /// The result, without the empty shards that the pool does not need.
    pub fn into_shards(self) -> Vec<Shard> {
        let in_use = self.bins.iter().filter(|bin| !bin.shard.draining && !bin.shard.replicas.is_empty()).count();
        let mut spares = 0..self.policy.min_shards.saturating_sub(in_use);
        let mut shards: Vec<_> = self.bins.into_iter().map(|bin| bin.shard).collect();
        shards.sort_by_key(|shard| shard.index);
        shards.retain(|shard| !shard.replicas.is_empty() || (!shard.draining && spares.next().is_some()));
        for shard in &mut shards {
            shard.replicas.sort_by_key(|replica| (replica.model, replica.booking.revision));
        }
        shards
    }
}

impl Replica {
    /// The same booking on a shard that has yet to load it.
    pub(super) fn afresh(self) -> Self {
        Self { leaving: None, health: Health::Starting, ..self }
    }

    pub(super) fn serves(&self) -> bool {
        self.health == Health::Serving
    }
}
