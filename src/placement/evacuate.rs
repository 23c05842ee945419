//! Chooses what should move, by trying it on a copy of the fleet.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::{
    Load, Move, Replica,
    assign::{Missing, assign},
    fleet::{Bin, Fleet},
};
use crate::api::Id;

/// If the emptiest shard cannot be emptied, this many of the next are tried, each alone.
const RUNNERS_UP: usize = 8;

/// Copies to take off shards, by the shard's position.
type Evacuees = Vec<(usize, Vec<Replica>)>;

/// The moves that drains, the shard limit and a smaller shard size call for, as far as there is room for them.
pub fn forced(fleet: &Fleet) -> Vec<Move> {
    let surplus = fleet.surplus();
    let mut evacuees = Evacuees::new();
    for (position, bin) in fleet.bins.iter().enumerate() {
        if bin.shard.draining || surplus.contains(&position) {
            evacuees.push((position, movable_runners(fleet, bin).concat()));
        } else if !bin.load.fits(fleet.policy.capacity, fleet.policy) {
            evacuees.push((position, overflow(fleet, bin)));
        }
    }
    evacuees.retain(|(_, replicas)| !replicas.is_empty());
    if evacuees.is_empty() { Vec::new() } else { rehearse(fleet, &evacuees, fleet.replacements_allowed()).0 }
}

pub fn has_slack(fleet: &Fleet) -> bool {
    spare_shards(fleet) > 0
}

/// No more shards than this can be removed.
fn spare_shards(fleet: &Fleet) -> usize {
    let in_use = || fleet.staying().map(|position| &fleet.bins[position].load).filter(|load| load.models > 0);
    // A runner that is on two shards may end up on one, so that the sum of their loads would overstate the need.
    let needed =
        Load::of_bookings(fleet.replicas().map(|replica| &replica.booking).collect()).shards_needed(fleet.policy);
    in_use().count().saturating_sub(needed.max(fleet.policy.min_shards))
}

/// The moves that empty as many of the emptiest shards as can be emptied whole.
pub fn consolidation(fleet: &Fleet) -> Vec<Move> {
    let mut candidates: Vec<_> = fleet.staying().filter(|&at| can_be_emptied(fleet, &fleet.bins[at])).collect();
    candidates.sort_by_key(|&at| (fleet.bins[at].load.pinned + fleet.bins[at].load.on_demand, usize::MAX - at));
    // Filling an empty shard would save none.
    let mut fleet = fleet.clone();
    fleet.bins.iter_mut().for_each(|bin| bin.open &= !bin.shard.replicas.is_empty());
    let fleet = &fleet;
    let empty = |positions: &[usize]| {
        let evacuees = positions.iter().map(|&at| (at, fleet.bins[at].shard.replicas.clone())).collect();
        let (moves, complete) = rehearse(fleet, &evacuees, 0);
        complete.then_some(moves)
    };
    let (mut best, mut possible, mut impossible) = (None, 0, spare_shards(fleet).min(candidates.len()) + 1);
    while possible + 1 < impossible {
        let count = usize::midpoint(possible, impossible);
        match empty(&candidates[..count]) {
            Some(moves) => (best, possible) = (Some(moves), count),
            None => impossible = count,
        }
    }
    best.or_else(|| candidates.chunks(1).skip(1).take(RUNNERS_UP).find_map(empty)).unwrap_or_default()
}

pub fn can_be_emptied(fleet: &Fleet, bin: &Bin) -> bool {
    let free = |replica: &Replica| replica.leaving.is_none() && fleet.models[replica.model].movable;
    !bin.shard.replicas.is_empty() && bin.shard.replicas.iter().all(free)
}

/// A shard's copies that may move, by runner. Moving only some of a runner's models would free nothing.
fn movable_runners(fleet: &Fleet, bin: &Bin) -> Vec<Vec<Replica>> {
    let mut runners: BTreeMap<Id, Vec<Replica>> = BTreeMap::new();
    for replica in bin.shard.replicas.iter().filter(|replica| replica.leaving.is_none()) {
        runners.entry(replica.booking.runner).or_default().push(*replica);
    }
    let movable = |replica: &Replica| {
        fleet.models[replica.model].movable && Load::of([replica]).fits(fleet.policy.capacity, fleet.policy)
    };
    runners.into_values().filter(|replicas| replicas.iter().all(movable)).collect()
}

/// What must leave a shard for the rest to fit the policy: the smallest runners. Nothing, if even all would not do.
fn overflow(fleet: &Fleet, bin: &Bin) -> Vec<Replica> {
    let policy = fleet.policy;
    let mut runners = movable_runners(fleet, bin);
    runners.sort_by_cached_key(|replicas| u64::MAX - Load::of(replicas).booked(policy));
    let movable: HashSet<_> = runners.iter().flatten().map(|replica| replica.model).collect();
    let fixed = |replica: &Replica| replica.leaving.is_none() && !movable.contains(&replica.model);
    let mut staying: Vec<_> = bin.shard.replicas.iter().copied().filter(fixed).collect();
    if !Load::of(&staying).fits(policy.capacity, policy) {
        return Vec::new();
    }
    let mut going = runners.concat();
    going.retain(|replica| {
        let stays = Load::of(staying.iter().chain([replica])).fits(policy.capacity, policy);
        staying.extend(stays.then_some(replica));
        !stays
    });
    going
}

/// The moves that would house the evacuees elsewhere, shard by shard, and whether they house all of them.
fn rehearse(fleet: &Fleet, evacuees: &Evacuees, new_shards: usize) -> (Vec<Move>, bool) {
    let mut trial = fleet.clone();
    for &(position, _) in evacuees {
        trial.bins[position].open = false;
    }
    let missing = evacuees.iter().flat_map(|(_, replicas)| replicas).map(|&replica| Missing::from(replica));
    let complete = assign(&mut trial, missing.collect(), new_shards).is_empty();

    let mut targets: BTreeMap<usize, Vec<u32>> = BTreeMap::new();
    for (position, bin) in trial.bins.iter().enumerate() {
        let held_before = fleet.bins.get(position).map_or(0, |bin| bin.shard.replicas.len());
        for arrival in &bin.shard.replicas[held_before..] {
            targets.entry(arrival.model).or_default().push(bin.shard.index);
        }
    }
    let mut moves = Vec::new();
    for (position, replicas) in evacuees {
        let mut routes: BTreeMap<(Id, u32), Vec<Arc<str>>> = BTreeMap::new();
        for replica in replicas {
            if let Some(to) = targets.get_mut(&replica.model).and_then(Vec::pop) {
                routes.entry((replica.booking.runner, to)).or_default().push(fleet.models[replica.model].name.clone());
            }
        }
        let from = fleet.bins[*position].shard.index;
        moves.extend(routes.into_iter().map(|((_, to), models)| Move { from, to, models }));
    }
    (moves, complete)
}
