//! Which OnDemand models give up their memory when another has to be loaded.
//!
//! Every request adds to its model's [`Score`], and counts a little more than the request before it. So a score tells
//! both how often and how lately a model was asked for, and it outlives eviction. The lowest idle scores go first.
//! Time is counted in requests: the agent and a [`Replay`] of its trace decide alike.

use std::{cmp::Reverse, collections::BinaryHeap};

/// 2^(1/500): a request counts half after 500 more. That is long enough to rank the tail of a hundred models, and
/// short enough that yesterday's favourite goes within a few thousand requests.
const GROWTH: f64 = 1.001_387_255_711_334_6;
/// Weights are divided by this when they reach it, far below where sums of them would overflow.
const CEILING: f64 = 1e200;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Score(f64);

impl Score {
    /// Orders scores, as floats that are not negative order by their bits.
    pub fn rank(self) -> u64 {
        self.0.to_bits()
    }
}

/// Weighs the requests of one pod.
#[derive(Clone, Debug)]
pub struct Demand {
    weight: f64,
}

impl Default for Demand {
    fn default() -> Self {
        Self { weight: 1.0 }
    }
}

impl Demand {
    /// Counts one request. Follow it with [`Self::rescale`].
    pub fn record(&mut self, score: &mut Score) {
        self.weight *= GROWTH;
        score.0 += self.weight;
    }

    /// Takes all of the pod's scores, shrinks them once in some 300,000 requests, and says whether it did.
    pub fn rescale<'a>(&mut self, scores: impl IntoIterator<Item = &'a mut Score>) -> bool {
        let due = self.weight >= CEILING;
        if due {
            self.weight /= CEILING;
            scores.into_iter().for_each(|score| score.0 /= CEILING);
        }
        due
    }
}

/// A loaded model that is not pinned.
#[derive(Clone, Copy, Debug)]
pub struct Resident<K> {
    pub key: K,
    pub bytes: u64,
    pub score: Score,
    /// It has requests, which it must finish before it goes.
    pub busy: bool,
}

/// The models to evict so that `lacking` bytes come free, or `None` if all of them would not do.
pub fn victims<K: Ord + Copy>(mut residents: Vec<Resident<K>>, mut lacking: u64) -> Option<Vec<K>> {
    residents.sort_unstable_by_key(|resident| (resident.busy, resident.score.rank(), resident.key));
    let mut residents = residents.into_iter();
    let mut victims = Vec::new();
    while lacking > 0 {
        let victim = residents.next()?;
        lacking = lacking.saturating_sub(victim.bytes);
        victims.push(victim.key);
    }
    Some(victims)
}

/// One pod's OnDemand models under requests that come one at a time. A hit takes constant time.
#[derive(Clone, Debug)]
pub struct Replay {
    free: u64,
    demand: Demand,
    models: Vec<Model>,
    /// The loaded models, each under a rank that it had once. Ranks only rise, so a stale one is found out on top.
    loaded: BinaryHeap<Reverse<(u64, usize)>>,
}

#[derive(Clone, Debug)]
struct Model {
    bytes: u64,
    score: Score,
    loaded: bool,
}

impl Replay {
    /// `room` is what the pinned models leave. `bookings` has one figure for each runner; none is loaded at first.
    pub fn new(room: u64, bookings: impl IntoIterator<Item = u64>) -> Self {
        let models = bookings.into_iter().map(|bytes| Model { bytes, score: Score::default(), loaded: false });
        Self { free: room, demand: Demand::default(), models: models.collect(), loaded: BinaryHeap::new() }
    }

    /// Asks for the runner at this index of the bookings, and says whether it was loaded already.
    #[inline]
    pub fn request(&mut self, index: usize) -> bool {
        self.demand.record(&mut self.models[index].score);
        if self.demand.rescale(self.models.iter_mut().map(|model| &mut model.score)) {
            self.loaded = self.loaded.iter().map(|&Reverse((_, index))| Reverse((0, index))).collect();
        }
        let hit = self.models[index].loaded;
        if !hit {
            self.load(index);
        }
        hit
    }

    fn load(&mut self, index: usize) {
        while self.free < self.models[index].bytes {
            let Some(Reverse((rank, lowest))) = self.loaded.pop() else { return };
            let model = &mut self.models[lowest];
            if rank == model.score.rank() {
                model.loaded = false;
                self.free += model.bytes;
            } else {
                self.loaded.push(Reverse((model.score.rank(), lowest)));
            }
        }
        let model = &mut self.models[index];
        model.loaded = true;
        self.free -= model.bytes;
        self.loaded.push(Reverse((model.score.rank(), index)));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn hits(replay: &mut Replay, trace: impl IntoIterator<Item = usize>) -> usize {
        trace.into_iter().filter(|&index| replay.request(index)).count()
    }

    #[test]
    fn a_sweep_over_cold_models_leaves_the_popular_one_loaded() {
        let mut replay = Replay::new(3, [1; 50]);
        hits(&mut replay, [0; 5].into_iter().chain(1..50));
        assert!(replay.request(0));
    }

    #[test]
    fn a_favourite_that_is_no_longer_asked_for_gives_way_however_long_it_reigned() {
        let mut replay = Replay::new(2, [1; 3]);
        hits(&mut replay, std::iter::repeat_n(0, 1_000_000));
        let newcomers = || [1, 2].into_iter().cycle().take(1000);
        hits(&mut replay, newcomers());
        assert_eq!(hits(&mut replay, newcomers()), 1000);
    }

    #[test]
    fn busy_models_go_only_when_the_idle_ones_are_not_enough() {
        let resident = |key, score, busy| Resident { key, bytes: 10, score: Score(score), busy };
        let residents = vec![resident('a', 1.0, true), resident('b', 3.0, false), resident('c', 2.0, false)];
        assert_eq!(victims(residents.clone(), 11), Some(vec!['c', 'b']));
        assert_eq!(victims(residents.clone(), 21), Some(vec!['c', 'b', 'a']));
        assert_eq!(victims(residents, 31), None);
    }

    proptest! {
        #[test]
        fn a_replay_evicts_what_the_agent_would(
            sizes in prop::array::uniform12(1..10u64),
            trace in prop::collection::vec(0..12usize, 0..300),
        ) {
            let mut replay = Replay::new(20, sizes);
            let (mut demand, mut scores, mut loaded) = (Demand::default(), [Score::default(); 12], Vec::new());
            for index in trace {
                demand.record(&mut scores[index]);
                prop_assert_eq!(replay.request(index), loaded.contains(&index));
                if !loaded.contains(&index) {
                    let resident = |&key: &usize| Resident { key, bytes: sizes[key], score: scores[key], busy: false };
                    let wanted = loaded.iter().map(|&key| sizes[key]).sum::<u64>() + sizes[index];
                    let gone = victims(loaded.iter().map(resident).collect(), wanted.saturating_sub(20)).unwrap();
                    loaded.retain(|key| !gone.contains(key));
                    loaded.push(index);
                }
            }
        }
    }
}
