//! A pool in miniature: models, shards and a planner, with the invariants checked after every plan.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use modelshard::{
    api::{Id, Leaving, ModelPoolSpec},
    placement::{Booking, Health, Model, Plan, Planner, Policy, Replica, Shard},
};

pub struct World {
    pub policy: Policy,
    pub models: Vec<Model>,
    pub shards: Vec<Shard>,
    pub planner: Planner,
    pub now: Duration,
    /// Revisions that fail to load, and shards whose pods never start.
    pub broken_revisions: BTreeSet<Id>,
    pub dead_shards: BTreeSet<u32>,
    pub moves: usize,
}

/// A pinned booking on the runner called `runner`, in the revision called `revision`.
pub fn booking(runner: &str, revision: &str, bytes: u64) -> Booking {
    Booking { revision: Id::of(&(runner, revision)), runner: Id::of(&runner), bytes, pinned: true, list_bytes: 10 }
}

impl World {
    /// Shards hold 100 bytes, and nothing is consolidated unless a test asks.
    pub fn new() -> Self {
        Self {
            policy: Policy { consolidate_after: None, ..Policy::of(&ModelPoolSpec::default(), 100) },
            models: Vec::new(),
            shards: Vec::new(),
            planner: Planner::default(),
            now: Duration::ZERO,
            broken_revisions: BTreeSet::new(),
            dead_shards: BTreeSet::new(),
            moves: 0,
        }
    }

    /// Adds a model on a runner of its own for each size, and returns the position of the last.
    pub fn add(&mut self, sizes: &[u64]) -> usize {
        for &bytes in sizes {
            self.add_booking(booking(&format!("m{}", self.models.len()), "1", bytes));
        }
        self.models.len() - 1
    }

    pub fn add_booking(&mut self, want: Booking) {
        let name = format!("m{}", self.models.len()).into();
        self.models.push(Model { name, want: Some(want), replicas: 1, movable: true });
    }

    /// The controller leaves a deleted model's copies out of its input.
    pub fn delete(&mut self, model: usize) {
        self.models[model].want = None;
        for shard in &mut self.shards {
            shard.replicas.retain(|replica| replica.model != model);
        }
    }

    pub fn plan(&mut self) -> Plan {
        let plan = self.planner.plan(&self.policy, &self.models, self.shards.clone(), self.now);
        self.check(&plan);
        self.moves += plan.started.len();
        self.shards.clone_from(&plan.shards);
        plan
    }

    /// Every pod loads what it can, and takes the pool's size if its bookings fit that.
    pub fn load(&mut self) {
        for shard in self.shards.iter_mut().filter(|shard| !self.dead_shards.contains(&shard.index)) {
            for replica in shard.replicas.iter_mut().filter(|replica| replica.health != Health::Serving) {
                let broken = self.broken_revisions.contains(&replica.booking.revision);
                replica.health = if broken { Health::Failed } else { Health::Serving };
            }
            if resident(shard) <= self.policy.capacity {
                shard.capacity = self.policy.capacity;
            }
        }
    }

    /// Plans and loads until nothing changes, with the clock standing still.
    pub fn settle(&mut self) -> Plan {
        for _ in 0..1000 {
            let before = self.shards.clone();
            let plan = self.plan();
            self.load();
            if self.shards == before {
                return plan;
            }
        }
        panic!("the pool never comes to rest: {:#?}", self.shards);
    }

    pub fn copies_of(&self, model: usize) -> Vec<(u32, Replica)> {
        copies(&self.shards).filter(|(_, replica)| replica.model == model).collect()
    }

    pub fn shards_of(&self, model: usize) -> Vec<u32> {
        self.copies_of(model).into_iter().map(|(index, _)| index).collect()
    }

    pub fn booked(&self) -> Vec<u64> {
        self.shards.iter().map(resident).collect()
    }

    fn check(&self, plan: &Plan) {
        for shard in &plan.shards {
            assert!(resident(shard) <= shard.capacity, "shard {} is overbooked", shard.index);
            let distinct: BTreeSet<_> = shard.replicas.iter().map(|copy| (copy.model, copy.booking.revision)).collect();
            assert_eq!(distinct.len(), shard.replicas.len(), "shard {} holds a copy twice", shard.index);
        }
        assert!(plan.shards.len() <= self.shards.len().max(self.policy.max_shards + 1), "more than one surge shard");
        let moving = |shards| {
            let moved = copies(shards).filter(|(_, replica)| replica.leaving == Some(Leaving::Moved));
            moved.map(|(index, replica)| (index, replica.booking.runner)).collect::<BTreeSet<_>>().len()
        };
        assert!(moving(&plan.shards) <= moving(&self.shards).max(self.policy.max_moves), "too many moves in flight");

        for (position, model) in self.models.iter().enumerate() {
            let own = |shards| copies(shards).filter(move |(_, replica)| replica.model == position);
            let serving = |shards| own(shards).filter(|(_, replica)| replica.health == Health::Serving).count();
            assert!(serving(&plan.shards) >= serving(&self.shards).min(model.replicas), "{} broke first", model.name);

            let at_rest = own(&self.shards).all(|(_, copy)| copy.leaving.is_none() && Some(copy.booking) == model.want);
            let has_cause = own(&self.shards).count() > model.replicas
                || plan.started.iter().any(|started| started.models.contains(&model.name));
            if at_rest && !has_cause {
                let after: Vec<_> = own(&plan.shards).collect();
                assert!(own(&self.shards).all(|copy| after.contains(&copy)), "{} moved without a cause", model.name);
            }
        }
    }
}

pub fn copies(shards: &[Shard]) -> impl Iterator<Item = (u32, Replica)> {
    shards.iter().flat_map(|shard| shard.replicas.iter().map(|replica| (shard.index, *replica)))
}

/// Pinned runners plus the largest on-demand one, worked out apart from the planner's own arithmetic.
fn resident(shard: &Shard) -> u64 {
    let mut runners: BTreeMap<Id, (u64, bool)> = BTreeMap::new();
    for Replica { booking, .. } in &shard.replicas {
        let runner = runners.entry(booking.runner).or_default();
        *runner = (runner.0.max(booking.bytes), runner.1 || booking.pinned);
    }
    let sizes = |pinned: bool| runners.values().filter(move |runner| runner.1 == pinned).map(|runner| runner.0);
    sizes(true).sum::<u64>() + sizes(false).max().unwrap_or(0)
}
