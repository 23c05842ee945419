//! Where the controller would put the models: its own planner, with every load and rollout taken to succeed.

use std::{collections::BTreeMap, time::Duration};

use serde::Serialize;

use super::{Inventory, inventory::files_of};
use crate::{
    api::{Basis, Id, ModelPoolSpec, human},
    placement::{Health, Holding, Load, Model, Plan, Planner, Policy, Shard, Snapshot, Unplaced},
};

/// Applied models reach the controller a few at a time. More passes than this change the outcome little.
const ARRIVAL_PASSES: usize = 16;
/// A pool comes to rest in a few dozen passes. This only bounds the time if it should not.
const MOST_PASSES: usize = 1000;

#[derive(Clone, Copy)]
pub enum Start<'a> {
    /// An empty pool that is given all of the models in one pass.
    Together,
    /// An empty pool to which the models are applied in their order, run to rest.
    Arriving,
    /// A pool's present shards, run to rest.
    From(&'a [Holding<'a>]),
}

pub struct Forecast {
    /// In the inventory's order.
    pub models: Vec<Model>,
    pub shards: Vec<Shard>,
    pub unplaced: Vec<Refusal>,
}

/// A model that lacks at least one copy.
#[derive(Debug, Serialize)]
pub struct Refusal {
    pub name: String,
    /// One word for programs, a colon, and what to do.
    pub reason: String,
}

/// A copy that is added (no `from`), removed (no `to`) or moved.
#[derive(Debug, Serialize)]
pub struct Change {
    pub model: String,
    pub from: Option<u32>,
    pub to: Option<u32>,
}

impl Change {
    pub fn is_move(&self) -> bool {
        self.from.is_some() && self.to.is_some()
    }
}

impl Forecast {
    pub fn new(inventory: &Inventory, policy: &Policy, start: Start) -> Self {
        let holdings = if let Start::From(holdings) = start { holdings } else { &[] };
        let (models, shards) = planner_input(inventory, holdings);
        let plan = match start {
            Start::Together => Planner::default().plan(policy, &models, shards, Duration::ZERO),
            Start::Arriving => run_to_rest(policy, &models, arrive(policy, &models, &inventory.arrival)),
            Start::From(_) => run_to_rest(policy, &models, shards),
        };
        let unplaced = refusals(inventory, policy, &models, &plan);
        Self { models, shards: plan.shards, unplaced }
    }

    pub fn names<'a>(&'a self, shard: &'a Shard) -> impl Iterator<Item = &'a str> {
        shard.replicas.chunk_by(|a, b| a.model == b.model).map(|copies| &*self.models[copies[0].model].name)
    }

    /// That of all shard pods.
    pub fn memory(&self, pool: &ModelPoolSpec) -> u64 {
        (self.shards.len() as u64 * u64::from(pool.shard.replicas)).saturating_mul(pool.shard.memory.value())
    }

    /// How the forecast differs from these shards, by model.
    pub fn changes(&self, before: &[Holding]) -> Vec<Change> {
        let mut places: BTreeMap<&str, (Vec<u32>, Vec<u32>)> = BTreeMap::new();
        for holding in before {
            for listings in holding.list.chunk_by(|a, b| a.entry.model_name == b.entry.model_name) {
                places.entry(&listings[0].entry.model_name).or_default().0.push(holding.index);
            }
        }
        for shard in &self.shards {
            for name in self.names(shard) {
                let (left, joined) = places.entry(name).or_default();
                match left.iter().position(|&index| index == shard.index) {
                    Some(stays) => _ = left.remove(stays),
                    None => joined.push(shard.index),
                }
            }
        }
        let changes = places.into_iter().flat_map(|(model, (left, joined))| {
            let copies = 0..left.len().max(joined.len());
            copies.map(move |n| Change { model: model.into(), from: left.get(n).copied(), to: joined.get(n).copied() })
        });
        changes.collect()
    }
}

/// The controller's snapshot, but with each unresolved model as it will be once the store has answered, and
/// each estimate as it will be once the pods have rolled.
fn planner_input(inventory: &Inventory, holdings: &[Holding]) -> (Vec<Model>, Vec<Shard>) {
    let demands: Vec<_> = inventory.demands.iter().collect();
    let Snapshot { mut models, shards, wanted, .. } = Snapshot::new(&demands, holdings, inventory.serving);
    for ((model, demand), wanted) in models.iter_mut().zip(demands).zip(wanted) {
        model.movable = demand.model.is_movable();
        let Some(own) = demand.listing() else { continue };
        match wanted.filter(|wanted| wanted.entry.revision.is_some() && wanted.entry.source == own.entry.source) {
            Some(wanted) if wanted.entry.basis == Basis::Estimated => model.want = Some(own.booking),
            Some(_) => {}
            None => {
                model.want.insert(own.booking).runner =
                    Id::of(&(files_of(&demand.model), demand.model.spec.context_length));
            }
        }
    }
    (models, shards)
}

fn arrive(policy: &Policy, models: &[Model], arrival: &[usize]) -> Vec<Shard> {
    let mut order: Vec<_> = (0..models.len()).collect();
    order.sort_by_key(|&model| arrival[model]);
    let mut arrived: Vec<_> = models.iter().map(|model| Model { want: None, ..model.clone() }).collect();
    let (mut planner, mut shards) = (Planner::default(), Vec::new());
    for batch in order.chunks(models.len().div_ceil(ARRIVAL_PASSES).max(1)) {
        for &model in batch {
            arrived[model].want = models[model].want;
        }
        shards = planner.plan(policy, &arrived, shards, Duration::ZERO).shards;
    }
    shards
}

fn run_to_rest(policy: &Policy, models: &[Model], mut shards: Vec<Shard>) -> Plan {
    // Moves that are planned together end in the same places however few of them run at once.
    let policy = &Policy { max_moves: usize::MAX, ..policy.clone() };
    let (mut planner, mut now, mut passes) = (Planner::default(), Duration::ZERO, 0..MOST_PASSES);
    loop {
        let mut plan = planner.plan(policy, models, shards.clone(), now);
        plan.shards.iter_mut().for_each(|shard| come_up(shard, policy));
        let unchanged = plan.shards == shards;
        if (unchanged && plan.wake_at.is_none()) || passes.next().is_none() {
            return plan;
        }
        now = plan.wake_at.filter(|_| unchanged).unwrap_or(now);
        shards = plan.shards;
    }
}

/// What the agents and the rollout do between two passes.
fn come_up(shard: &mut Shard, policy: &Policy) {
    for replica in shard.replicas.iter_mut().filter(|replica| replica.health == Health::Starting) {
        replica.health = Health::Serving;
    }
    if Load::of(&shard.replicas).resident() <= policy.capacity {
        shard.capacity = policy.capacity;
    }
}

fn refusals(inventory: &Inventory, policy: &Policy, models: &[Model], plan: &Plan) -> Vec<Refusal> {
    let refusal = |(position, model): (usize, &Model)| {
        let demand = &inventory.demands[position];
        let unplaced = plan.unplaced.binary_search_by_key(&position, |&(model, _)| model).map(|at| plan.unplaced[at].1);
        let reason = match (unplaced, demand.model.artifact().and_then(|artifact| artifact.failure.as_ref())) {
            (Ok(why @ Unplaced::TooLarge), _) => format!(
                "{}: it needs {} and a shard has room for {}; raise shard.memory or lower its contextLength",
                why.reason(),
                human(model.want?.bytes),
                human(policy.capacity),
            ),
            (Ok(why @ Unplaced::PoolFull), _) => {
                format!("{}: no shard has room for another copy; raise maxShards or shard.memory", why.reason())
            }
            _ if demand.listing().is_some() || model.replicas == 0 => return None,
            (_, Some(failure)) => format!("{}: {}", failure.reason, failure.message),
            _ => "NotSized: set spec.model.memory, or name its GGUF file with --gguf URI=PATH".into(),
        };
        Some(Refusal { name: model.name.to_string(), reason })
    };
    models.iter().enumerate().filter_map(refusal).collect()
}
