//! Carries out moves, a few at a time, and gives up on those whose target does not come up.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use super::{Health, Move, Policy, Replica, evacuate, fleet::Fleet};
use crate::api::{Id, Leaving};

/// A target that failed is shunned for this many times the patience, so that the next attempts try other shards.
const SHUN_FOR: u32 = 6;

#[derive(Clone, Debug, Default)]
pub struct Mover {
    /// Moves that were planned together and have not started.
    queue: VecDeque<Move>,
    /// When each runner that is leaving a shard was first seen to be.
    in_flight: BTreeMap<(u32, Id), Duration>,
    /// Since when the pool has had more shards than its bookings add up to.
    slack_since: Option<Duration>,
    /// The state in which no shard could be emptied. Trying that again would only burn CPU at rest.
    hopeless: Option<u64>,
    /// No move starts before this, after one was given up.
    resume_at: Duration,
    shunned_until: BTreeMap<u32, Duration>,
}

impl Mover {
    /// The shards that queued or running moves take models from.
    pub fn emptying(&self) -> BTreeSet<u32> {
        self.queue.iter().map(|queued| queued.from).chain(self.in_flight.keys().map(|&(from, _)| from)).collect()
    }

    pub fn wake_at(&self, policy: &Policy, now: Duration) -> Option<Duration> {
        let consolidation = self.slack_since.zip(policy.consolidate_after).map(|(since, delay)| since + delay);
        let deadlines = self.in_flight.values().map(|since| *since + policy.patience);
        let pardons = self.shunned_until.values().copied();
        deadlines.chain(consolidation).chain(pardons).chain([self.resume_at]).filter(|at| *at > now).min()
    }

    /// Lets copies stay whose replacement failed or is overdue. `settle` then drops the replacement as one too many.
    pub fn abandon_stuck(&mut self, fleet: &mut Fleet, now: Duration) -> Vec<Move> {
        self.note_in_flight(fleet, now);
        if self.in_flight.is_empty() {
            return Vec::new();
        }
        let (models, patience) = (fleet.models, fleet.policy.patience);
        let mut arriving = BTreeMap::new();
        for bin in &fleet.bins {
            let pending = bin.shard.replicas.iter().filter(|replica| replica.leaving.is_none() && !replica.serves());
            for replica in pending {
                // Of several, the one that may yet come up decides.
                let best = arriving.entry(replica.model).or_insert((replica.health, bin.shard.index));
                *best = (*best).max((replica.health, bin.shard.index));
            }
        }
        let mut abandoned = Vec::new();
        for shard in fleet.bins.iter_mut().map(|bin| &mut bin.shard) {
            for replica in shard.replicas.iter_mut().filter(|replica| replica.leaving == Some(Leaving::Moved)) {
                let overdue = now >= self.in_flight[&(shard.index, replica.booking.runner)] + patience;
                let target = arriving.get(&replica.model).copied();
                if overdue || target.is_some_and(|(health, _)| health == Health::Failed) {
                    replica.leaving = None;
                    let Some((_, to)) = target else { continue };
                    self.shunned_until.insert(to, now + patience * SHUN_FOR);
                    self.resume_at = now + patience;
                    self.queue.clear();
                    abandoned.push(Move { from: shard.index, to, models: vec![models[replica.model].name.clone()] });
                }
            }
        }
        abandoned
    }

    /// Starts as many moves as the budget allows, planning more when the last have finished.
    pub fn advance(&mut self, fleet: &mut Fleet, now: Duration) -> Vec<Move> {
        self.note_in_flight(fleet, now);
        self.shunned_until.retain(|_, until| *until > now);
        for bin in fleet.bins.iter_mut().filter(|bin| self.shunned_until.contains_key(&bin.shard.index)) {
            bin.open = false;
        }
        // Slack that proved useless does not count: after the next change the whole delay runs again.
        let has_slack = evacuate::has_slack(fleet) && self.hopeless != Some(fingerprint(fleet));
        self.slack_since = has_slack.then(|| self.slack_since.unwrap_or(now));
        if now < self.resume_at {
            return Vec::new();
        }
        let mut started = self.start_queued(fleet, now);
        if self.queue.is_empty() && self.in_flight.is_empty() {
            self.queue = self.next_moves(fleet, now).into();
            started.extend(self.start_queued(fleet, now));
        }
        started
    }

    fn next_moves(&mut self, fleet: &Fleet, now: Duration) -> Vec<Move> {
        let forced = evacuate::forced(fleet);
        let delay = fleet.policy.consolidate_after;
        let due = self.slack_since.zip(delay).is_some_and(|(since, delay)| now >= since + delay);
        if !forced.is_empty() || !due {
            return forced;
        }
        let moves = evacuate::consolidation(fleet);
        if moves.is_empty() {
            (self.slack_since, self.hopeless) = (None, Some(fingerprint(fleet)));
        }
        moves
    }

    fn start_queued(&mut self, fleet: &mut Fleet, now: Duration) -> Vec<Move> {
        let mut started = Vec::new();
        while self.in_flight.len() < fleet.policy.max_moves
            && let Some(next) = self.queue.pop_front()
        {
            if start(fleet, &next).is_some() {
                self.note_in_flight(fleet, now);
                started.push(next);
            } else {
                self.queue.clear();
            }
        }
        started
    }

    fn note_in_flight(&mut self, fleet: &Fleet, now: Duration) {
        let shards = fleet.bins.iter().map(|bin| &bin.shard);
        let moving = shards.flat_map(|shard| {
            let moved = shard.replicas.iter().filter(|replica| replica.leaving == Some(Leaving::Moved));
            moved.map(|replica| (shard.index, replica.booking.runner))
        });
        self.in_flight = moving.map(|key| (key, self.in_flight.get(&key).copied().unwrap_or(now))).collect();
    }
}

/// Adds the copies to the target and marks the originals as leaving. `None` if the pool has changed too much for that.
fn start(fleet: &mut Fleet, planned: &Move) -> Option<()> {
    let models = fleet.models;
    let named = |replica: &Replica| replica.leaving.is_none() && planned.models.contains(&models[replica.model].name);
    let from = fleet.position_of(planned.from)?;
    let copies: Vec<_> = fleet.bins[from].shard.replicas.iter().copied().filter(named).map(Replica::afresh).collect();
    if copies.is_empty() || copies.iter().any(|copy| !models[copy.model].movable) {
        return None;
    }
    let to = match fleet.position_of(planned.to) {
        Some(position) => position,
        None => (fleet.replacements_allowed() > 0).then(|| fleet.add_shard(planned.to))?,
    };
    if !fleet.bins[to].admits(&copies, fleet.policy) {
        return None;
    }
    fleet.bins[to].edit(|replicas| replicas.extend(copies));
    fleet.bins[from].edit(|replicas| {
        replicas.retain(|replica| !named(replica) || replica.serves());
        for replica in replicas.iter_mut().filter(|replica| named(replica)) {
            replica.leaving = Some(Leaving::Moved);
        }
    });
    Some(())
}

/// Changes with anything that could make a shard possible to empty.
fn fingerprint(fleet: &Fleet) -> u64 {
    let mut hasher = DefaultHasher::new();
    let policy = fleet.policy;
    (policy.max_models, policy.overcommit.to_bits(), policy.min_shards).hash(&mut hasher);
    for bin in &fleet.bins {
        (bin.load, bin.limit(policy), bin.open, evacuate::can_be_emptied(fleet, bin)).hash(&mut hasher);
    }
    hasher.finish()
}
