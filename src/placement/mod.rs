//! The planner: which shard holds which copy of which model. Pure and deterministic; even the time is an argument.
//!
//! One call of [`Planner::plan`] takes the shards as they are and returns them as they should be next:
//!
//! 1. `settle` retires what is outdated or surplus, keeping whatever serves until its replacement does;
//! 2. `assign` gives each missing copy a shard: beside its runner, where it was, or where `packing` finds room;
//! 3. `evacuate` chooses what leaves drained, oversized and spare shards, and `moves` carries that out, a few at a time.
//!
//! An update, a move and a change of replicas are one mechanism: a copy is marked as leaving, which makes another
//! missing, and `settle` drops the first when the second serves. A placed copy never changes shard in any other way.
//!
//! `listing` and `snapshot` turn resources, lists and reports into the planner's input.

mod assign;
mod evacuate;
mod fleet;
mod listing;
mod load;
mod moves;
mod packing;
mod settle;
mod snapshot;
mod surge;

use std::{sync::Arc, time::Duration};

use fleet::Fleet;
pub use listing::{Demand, Listing};
pub use load::{Load, lower_bound};
pub use snapshot::{Holding, Snapshot};

use crate::api::{Id, Leaving, ModelPoolSpec, Strategy};

/// A ConfigMap holds 1 MiB; the rest is for its metadata.
const MAX_LIST_BYTES: u64 = 1_000_000;

#[derive(Clone, Debug)]
pub struct Policy {
    /// The bytes that models may book in a new shard.
    pub capacity: u64,
    pub max_models: u64,
    pub max_list_bytes: u64,
    pub overcommit: f64,
    pub min_shards: usize,
    pub max_shards: usize,
    pub strategy: Strategy,
    /// How long a shard must have been spare before it is emptied; `None` for never.
    pub consolidate_after: Option<Duration>,
    pub max_moves: usize,
    /// How long the target of a move has to come up.
    pub patience: Duration,
}

impl Policy {
    pub fn of(pool: &ModelPoolSpec, capacity: u64) -> Self {
        let seconds = |seconds: u32| Duration::from_secs(seconds.into());
        Self {
            capacity,
            max_models: pool.shard.max_models.into(),
            max_list_bytes: MAX_LIST_BYTES,
            overcommit: pool.overcommit,
            min_shards: pool.min_shards as usize,
            max_shards: pool.max_shards.unwrap_or(u32::MAX) as usize,
            strategy: pool.strategy,
            consolidate_after: pool.consolidation.enabled.then(|| seconds(pool.consolidation.delay_seconds)),
            max_moves: pool.consolidation.max_moves as usize,
            // The drain time is the pool's own word on how slow its pods are; a move may also wait for a new node.
            patience: seconds(2 * pool.shard.drain_seconds.max(30)),
        }
    }
}

/// What one copy takes from a shard.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Booking {
    pub revision: Id,
    /// Copies on one runner in one shard take the largest of their `bytes`, once.
    pub runner: Id,
    pub bytes: u64,
    pub pinned: bool,
    /// The length of its entry in the shard's list.
    pub list_bytes: u64,
}

#[derive(Clone, Debug)]
pub struct Model {
    pub name: Arc<str>,
    /// `None` while there is nothing to place.
    pub want: Option<Booking>,
    pub replicas: usize,
    pub movable: bool,
}

/// One copy of a model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Replica {
    /// The model's position in the planner's input.
    pub model: usize,
    pub booking: Booking,
    pub leaving: Option<Leaving>,
    pub health: Health,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Failed,
    Starting,
    Serving,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Shard {
    pub index: u32,
    /// What its pods have room for, which during a resize is not the policy's figure.
    pub capacity: u64,
    pub draining: bool,
    pub replicas: Vec<Replica>,
}

#[derive(Debug)]
pub struct Plan {
    /// By index, each with its copies by model. A shard that is left out is to be removed.
    pub shards: Vec<Shard>,
    /// The models that lack at least one copy, by position.
    pub unplaced: Vec<(usize, Unplaced)>,
    pub started: Vec<Move>,
    pub abandoned: Vec<Move>,
    /// When to plan again even if nothing changes.
    pub wake_at: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unplaced {
    /// It would not fit an empty shard.
    TooLarge,
    /// No shard has room, and the pool may have no more.
    PoolFull,
}

impl Unplaced {
    pub fn reason(self) -> &'static str {
        match self {
            Self::TooLarge => "TooLarge",
            Self::PoolFull => "PoolFull",
        }
    }
}

/// Models on one runner, going from one shard to another.
#[derive(Clone, Debug, PartialEq)]
pub struct Move {
    pub from: u32,
    pub to: u32,
    pub models: Vec<Arc<str>>,
}

/// Remembers only timers and the moves still to start. Losing it, as in a restart, delays moves and nothing else.
#[derive(Clone, Debug, Default)]
pub struct Planner {
    mover: moves::Mover,
}

impl Planner {
    /// `now` may count from any instant, as long as it never goes back.
    pub fn plan(&mut self, policy: &Policy, models: &[Model], shards: Vec<Shard>, now: Duration) -> Plan {
        let mut fleet = Fleet::new(policy, models, shards);
        let abandoned = self.mover.abandon_stuck(&mut fleet, now);
        let missing = settle::settle(&mut fleet);
        fleet.keep_minimum();
        let unplaced = assign::place_missing(&mut fleet, missing, &self.mover.emptying());
        let started = self.mover.advance(&mut fleet, now);
        Plan { shards: fleet.into_shards(), unplaced, started, abandoned, wake_at: self.mover.wake_at(policy, now) }
    }
}
