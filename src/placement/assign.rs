//! Finds a shard for each copy that needs one.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{
    Booking, Load, Policy, Replica, Unplaced,
    fleet::{Bin, Fleet},
    packing::{self, Item, Space},
    surge,
};
use crate::api::Id;

#[derive(Clone, Copy)]
pub struct Missing {
    pub replica: Replica,
    /// The position of the shard that holds or held the copy that this one replaces, and what that one booked.
    pub home: Option<(usize, Booking)>,
}

impl Missing {
    fn runner(&self) -> Id {
        self.replica.booking.runner
    }

    fn need(&self) -> (Id, u64, bool) {
        (self.runner(), self.replica.booking.bytes, self.replica.booking.pinned)
    }
}

impl From<Replica> for Missing {
    fn from(replica: Replica) -> Self {
        Self { replica: replica.afresh(), home: None }
    }
}

/// Places what `settle` found missing, sparing the shards that moves are `emptying` unless that would cost a new one.
pub fn place_missing(fleet: &mut Fleet, missing: Vec<Missing>, emptying: &BTreeSet<u32>) -> Vec<(usize, Unplaced)> {
    let policy = fleet.policy;
    let (mut missing, too_large): (Vec<_>, Vec<_>) =
        missing.into_iter().partition(|missing| Load::of([&missing.replica]).fits(policy.capacity, policy));
    if !missing.is_empty() {
        surge::reserve_homes(fleet, &missing);
        if !emptying.is_empty() {
            missing = assign_among(fleet, missing, |open, index| open && !emptying.contains(&index));
        }
        missing = assign(fleet, missing, policy.max_shards.saturating_sub(fleet.bins.len()));
        missing = surge::place_updates(fleet, missing);
        for bin in &mut fleet.bins {
            bin.reserved = Load::default();
        }
    }
    let because = |reason| move |missing: Missing| (missing.replica.model, reason);
    let mut unplaced: Vec<_> = too_large.into_iter().map(because(Unplaced::TooLarge)).collect();
    unplaced.extend(missing.into_iter().map(because(Unplaced::PoolFull)));
    unplaced.sort_by_key(|&(model, _)| model);
    unplaced.dedup();
    unplaced
}

/// Like [`assign`], with no new shard, and with `open` saying which shards are open, from whether each is and its index.
pub fn assign_among(fleet: &mut Fleet, missing: Vec<Missing>, open: impl Fn(bool, u32) -> bool) -> Vec<Missing> {
    let was_open: Vec<_> = fleet.bins.iter().map(|bin| bin.open).collect();
    for bin in &mut fleet.bins {
        bin.open = open(bin.open, bin.shard.index);
    }
    let left = assign(fleet, missing, 0);
    for (bin, open) in fleet.bins.iter_mut().zip(was_open) {
        bin.open = open;
    }
    left
}

/// Puts copies on the open shards and up to `new_shards` more, and returns those that found no room.
pub fn assign(fleet: &mut Fleet, missing: Vec<Missing>, new_shards: usize) -> Vec<Missing> {
    let most_shards = fleet.bins.len() + new_shards;
    let mut left = Vec::new();
    for mut pending in rounds(missing) {
        let mut family_size = usize::MAX;
        while !pending.is_empty() {
            let families;
            (families, pending) = by_runner(join_relatives(fleet, pending), fleet.policy, family_size);
            let unpacked = pack(fleet, &families, most_shards - fleet.bins.len());
            if family_size == 1 {
                // Where one copy found no room, none like it will.
                let refused: HashSet<_> = unpacked.iter().map(Missing::need).collect();
                left.extend(pending.extract_if(.., |missing| refused.contains(&missing.need())).chain(unpacked));
            } else if !unpacked.is_empty() {
                // A family that no shard takes whole may fit in parts: one member goes ahead and the others join it.
                pending.extend(unpacked);
                family_size = 1;
            }
        }
    }
    left
}

/// Every model's first missing copy, then every second, and so on: no two copies of one round exclude each other.
fn rounds(mut missing: Vec<Missing>) -> Vec<Vec<Missing>> {
    missing.sort_by_key(|missing| missing.replica.model);
    let mut rounds: Vec<Vec<Missing>> = Vec::new();
    for copies in missing.chunk_by(|a, b| a.replica.model == b.replica.model) {
        rounds.resize_with(rounds.len().max(copies.len()), Vec::new);
        for (round, copy) in rounds.iter_mut().zip(copies) {
            round.push(*copy);
        }
    }
    rounds
}

/// Puts each copy beside its runner, where it costs no more memory, or else where it was. Returns the rest.
fn join_relatives(fleet: &mut Fleet, mut round: Vec<Missing>) -> Vec<Missing> {
    let mut hosts = hosts(fleet, &round);
    // A copy that has not grown gets its own room back before one that has can take it.
    round.sort_by_key(|missing| missing.home.is_none_or(|(_, was)| missing.replica.booking.bytes > was.bytes));
    round.retain(|&Missing { replica, home }| {
        let hosts = hosts.entry(replica.booking.runner).or_default();
        let home = home.map(|(position, _)| position);
        let with_slot = hosts.iter().copied().filter(|&host| fleet.bins[host].has_slot_for(&replica, fleet.policy));
        let mut choices = home.filter(|home| hosts.contains(home)).into_iter().chain(with_slot).chain(home);
        let Some(position) = choices.find(|&position| fleet.bins[position].admits(&[replica], fleet.policy)) else {
            return true;
        };
        fleet.bins[position].edit(|replicas| replicas.push(replica));
        hosts.insert(position);
        false
    });
    round
}

/// For each runner of the missing copies, the positions of the shards that have it.
fn hosts<'a>(fleet: &Fleet, missing: impl IntoIterator<Item = &'a Missing>) -> HashMap<Id, BTreeSet<usize>> {
    let mut hosts: HashMap<_, _> = missing.into_iter().map(|missing| (missing.runner(), BTreeSet::new())).collect();
    for (position, bin) in fleet.bins.iter().enumerate() {
        for replica in &bin.shard.replicas {
            if let Some(positions) = hosts.get_mut(&replica.booking.runner) {
                positions.insert(position);
            }
        }
    }
    hosts
}

/// For each runner a family of as many of its copies as one shard takes, up to `size`; and the copies left over.
fn by_runner(missing: Vec<Missing>, policy: &Policy, size: usize) -> (Vec<Vec<Missing>>, Vec<Missing>) {
    let (mut families, mut over) = (Vec::<Vec<Missing>>::new(), Vec::new());
    let mut positions = HashMap::new();
    for copy in missing {
        let position = *positions.entry(copy.runner()).or_insert(families.len());
        families.resize_with(families.len().max(position + 1), Vec::new);
        families[position].push(copy);
    }
    for family in families.iter_mut().filter(|family| family.len() > 1) {
        let fits = |&count: &usize| load_of(&family[..count]).fits(policy.capacity, policy);
        let count = (2..=family.len().min(size)).take_while(fits).last().unwrap_or(1);
        over.extend(family.split_off(count));
    }
    (families, over)
}

fn load_of(family: &[Missing]) -> Load {
    Load::of(family.iter().map(|missing| &missing.replica))
}

/// Packs families whole onto shards that lack their runner, where loads simply add up. Returns what found no room.
fn pack(fleet: &mut Fleet, families: &[Vec<Missing>], new_shards: usize) -> Vec<Missing> {
    if families.is_empty() {
        return Vec::new();
    }
    let policy = fleet.policy;
    let mut hosts = hosts(fleet, families.iter().flatten());
    let item = |family: &Vec<Missing>| Item {
        load: load_of(family),
        avoid: hosts.remove(&family[0].runner()).unwrap_or_default(),
    };
    let space =
        |bin: &Bin| Space { load: bin.load + bin.reserved, capacity: if bin.open { bin.limit(policy) } else { 0 } };
    let items: Vec<_> = families.iter().map(item).collect();
    let spaces: Vec<_> = fleet.bins.iter().map(space).collect();
    let packed = packing::pack(policy, &spaces, &items, new_shards);

    for index in fleet.free_indexes().take(packed.bins.len() - spaces.len()) {
        fleet.add_shard(index);
    }
    for (bin, contents) in fleet.bins.iter_mut().zip(packed.bins).filter(|(_, contents)| !contents.is_empty()) {
        bin.edit(|replicas| replicas.extend(contents.iter().flat_map(|&at| &families[at]).map(|copy| copy.replica)));
    }
    packed.homeless.into_iter().flat_map(|at| &families[at]).copied().collect()
}
