//! The one shard beyond `max_shards`, where an update in a full pool waits for its predecessor to make room.

use std::{collections::BTreeMap, mem};

use super::{
    Load, Replica,
    assign::{Missing, assign, assign_among},
    fleet::Fleet,
};

/// Keeps the room that the copies on the surge shard will need in order to leave it.
pub fn reserve_homes(fleet: &mut Fleet, missing: &[Missing]) {
    let surplus = fleet.surplus();
    if surplus.is_empty() {
        return;
    }
    let mut later = fleet.clone();
    let mut waits = vec![false; fleet.models.len()];
    for missing in missing {
        waits[missing.replica.model] = true;
    }
    for bin in &mut later.bins {
        bin.edit(|replicas| replicas.retain(|replica| replica.leaving.is_none() || waits[replica.model]));
    }
    let guests = surplus.into_iter().flat_map(|position| mem::take(&mut later.bins[position].shard.replicas));
    let guests = guests.map(Missing::from).collect();
    assign(&mut later, guests, 0);
    for (bin, later) in fleet.bins.iter_mut().zip(later.bins) {
        bin.reserved = later.load.beyond(bin.load);
    }
}

/// Puts on the surge shard the updates that will fit at home once their predecessors are gone. Returns the rest.
pub fn place_updates(fleet: &mut Fleet, missing: Vec<Missing>) -> Vec<Missing> {
    // A shared runner gives its room back only when all of its models have left, so they are judged together.
    let mut families: BTreeMap<_, Vec<Missing>> = BTreeMap::new();
    for missing in missing {
        families.entry(missing.home.map(|(position, was)| (position, was.runner))).or_default().push(missing);
    }
    let (mut guests, mut left) = (Vec::new(), families.remove(&None).unwrap_or_default());
    for ((position, _), family) in families.into_iter().filter_map(|(home, family)| Some((home?, family))) {
        let home = &mut fleet.bins[position];
        let replaced =
            |old: &&Replica| old.leaving.is_some() && family.iter().any(|new| new.replica.model == old.model);
        let staying = home.shard.replicas.iter().filter(|old| !replaced(old));
        let later = Load::of(staying.chain(family.iter().map(|new| &new.replica)));
        let may_come_home = family.iter().all(|new| fleet.models[new.replica.model].movable);
        if may_come_home
            && home.open
            && home.shard.replicas.iter().any(|old| replaced(&old))
            && home.has_room_for(later, fleet.policy)
        {
            home.reserved = home.reserved + later.beyond(home.load);
            guests.extend(family);
        } else {
            left.extend(family);
        }
    }
    if guests.is_empty() {
        return left;
    }
    let mut surge = fleet.surplus().first().map(|&position| fleet.bins[position].shard.index);
    if fleet.bins.len() == fleet.policy.max_shards {
        // The highest index is what tells the surge shard from the others.
        let index = fleet.bins.iter().map(|bin| bin.shard.index + 1).max().unwrap_or(0);
        let position = fleet.add_shard(index);
        (surge, fleet.bins[position].open) = (Some(index), false);
    }
    left.extend(assign_among(fleet, guests, |_, index| Some(index) == surge));
    left
}
