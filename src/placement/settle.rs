//! Brings the placed copies in line with the models: make before break.

use std::collections::HashMap;

use super::{Booking, Health, Load, Replica, assign::Missing, fleet::Fleet};
use crate::api::Leaving;

/// Afterwards every copy is either as its model wants it or leaving. Returns the copies that are still to be placed.
pub fn settle(fleet: &mut Fleet) -> Vec<Missing> {
    let mut homes = retire_outdated(fleet);
    let models = fleet.models;

    // Copies beyond the number asked for go at once, those that serve last.
    let current = fleet.count(|replica| replica.leaving.is_none());
    let excess = current.iter().zip(models).map(|(current, model)| current.saturating_sub(model.replicas));
    drop_worst(fleet, excess.collect(), |replica| replica.leaving.is_none());

    // Leaving copies stay for as long as they make up the number that serves.
    let serving = fleet.count(|replica| replica.leaving.is_none() && replica.serves());
    let leaving = fleet.count(|replica| replica.leaving.is_some());
    let replaced = (0..models.len()).map(|at| (serving[at] + leaving[at]).saturating_sub(models[at].replicas));
    drop_worst(fleet, replaced.collect(), |replica| replica.leaving.is_some());

    let mut missing = Vec::new();
    for (position, model) in models.iter().enumerate() {
        let Some(booking) = model.want else { continue };
        for _ in current[position]..model.replicas {
            let home = homes.get_mut(&position).and_then(Vec::pop);
            let replica = Replica { model: position, booking, leaving: None, health: Health::Starting };
            missing.push(Missing { replica, home });
        }
    }
    missing
}

/// Books each outdated copy anew where it is if only its booking changed, else marks it as leaving if it serves, else
/// drops it. Returns, by model, where those that were not booked anew are and what they booked.
fn retire_outdated(fleet: &mut Fleet) -> HashMap<usize, Vec<(usize, Booking)>> {
    let (models, policy) = (fleet.models, fleet.policy);
    let is_current =
        |replica: &Replica| replica.leaving.is_none() && models[replica.model].want == Some(replica.booking);
    let mut current = fleet.count(is_current);
    let mut homes: HashMap<_, Vec<_>> = HashMap::new();
    for (position, bin) in fleet.bins.iter_mut().enumerate() {
        for at in (0..bin.shard.replicas.len()).rev() {
            let old = bin.shard.replicas[at];
            let model = &models[old.model];
            if is_current(&old) || (old.leaving == Some(Leaving::Moved) && model.want == Some(old.booking)) {
                continue;
            }
            let same_revision = model.want.filter(|want| want.revision == old.booking.revision);
            if let Some(booking) = same_revision.filter(|_| current[old.model] < model.replicas) {
                let mut rebooked = bin.shard.replicas.clone();
                rebooked[at] = Replica { booking, leaving: None, ..old };
                let load = Load::of(&rebooked);
                if bin.has_room_for(load, policy) || load.beyond(bin.load) == Load::default() {
                    (bin.shard.replicas, bin.load) = (rebooked, load);
                    current[old.model] += 1;
                    continue;
                }
            }
            homes.entry(old.model).or_default().push((position, old.booking));
            if old.serves() || old.leaving.is_some() {
                bin.shard.replicas[at].leaving = Some(Leaving::Replaced);
            } else {
                bin.edit(|replicas| _ = replicas.remove(at));
            }
        }
    }
    homes
}

/// Drops, for each model, `quota` of the copies that pass `test`: the least healthy, from the shards least worth keeping.
fn drop_worst(fleet: &mut Fleet, mut quota: Vec<usize>, test: impl Fn(&Replica) -> bool) {
    let mut candidates = Vec::new();
    for (position, bin) in fleet.bins.iter().enumerate() {
        let worth = (bin.open, bin.load.booked(fleet.policy));
        let droppable = bin.shard.replicas.iter().filter(|replica| quota[replica.model] > 0 && test(replica));
        candidates.extend(droppable.map(|replica| (worth, position, *replica)));
    }
    candidates.sort_by_key(|&(worth, _, replica)| (replica.health, worth));
    for (_, position, replica) in candidates {
        if quota[replica.model] > 0 {
            quota[replica.model] -= 1;
            fleet.bins[position].edit(|replicas| replicas.retain(|other| *other != replica));
        }
    }
}
