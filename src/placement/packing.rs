//! Bin packing: best fit decreasing, then a bounded search that squeezes out one bin after another.
//!
//! The search turns the items of the emptiest new bin out. It then picks pairs of bins at random, and each pair trades
//! up to two items for up to two so that the pair's free room gathers in one of them. The homeless trade too, for
//! anything that is no larger. Trades that gain nothing are made as well, which keeps the search from getting stuck.
//! When nobody is homeless a bin has been saved. Only new items are ever traded; what a shard held before stays.

use std::{cmp::Reverse, collections::BTreeSet, ops::RangeInclusive};

use fastrand::Rng;

use super::{Load, Policy};
use crate::api::Strategy;

/// The trades that the search may weigh, for each pair of an item with another item or a bin, and in all. One takes a
/// few nanoseconds, so the search ends within a tenth of a second.
const EFFORT_PER_PAIR: usize = 300;
const MOST_EFFORT: usize = 24_000_000;
/// How many of a bin's items one trade considers.
const SAMPLE: usize = 6;
/// How many of the tightest bins an item tries before the roomiest. Those with the bytes for it seldom refuse it.
const TIGHTEST: usize = 32;

/// Something to place, and the existing bins that it must stay out of.
pub struct Item {
    pub load: Load,
    pub avoid: BTreeSet<usize>,
}

/// An existing bin.
#[derive(Clone, Copy)]
pub struct Space {
    pub load: Load,
    pub capacity: u64,
}

pub struct Packed {
    /// The items put into each existing bin, then into each new one.
    pub bins: Vec<Vec<usize>>,
    pub homeless: Vec<usize>,
}

pub fn pack(policy: &Policy, spaces: &[Space], items: &[Item], new_bins: usize) -> Packed {
    let weights = items.iter().map(|item| item.load.weight(policy)).collect();
    let problem = Problem { policy, spaces, items, weights };
    let mut best = problem.greedy(Strategy::Pack, spaces.len(), spaces.len() + new_bins);
    Search::new(&problem).improve(&mut best);
    if policy.strategy == Strategy::Spread {
        let spread = problem.greedy(Strategy::Spread, best.bins.len(), best.bins.len());
        if spread.homeless.len() <= best.homeless.len() {
            return spread;
        }
    }
    best
}

struct Problem<'a> {
    policy: &'a Policy,
    spaces: &'a [Space],
    items: &'a [Item],
    weights: Vec<u64>,
}

impl Problem<'_> {
    fn space(&self, bin: usize) -> Space {
        self.spaces.get(bin).copied().unwrap_or(Space { load: Load::default(), capacity: self.policy.capacity })
    }

    fn load(&self, bin: usize, contents: &[usize]) -> Load {
        contents.iter().fold(self.space(bin).load, |load, &item| load + self.items[item].load)
    }

    fn takes(&self, bin: usize, contents: &[usize]) -> bool {
        contents.iter().all(|&item| !self.items[item].avoid.contains(&bin))
            && self.load(bin, contents).fits(self.space(bin).capacity, self.policy)
    }

    fn room(&self, bin: usize, load: Load) -> u64 {
        let full = load.models >= self.policy.max_models;
        if full { 0 } else { self.space(bin).capacity.saturating_sub(load.weight(self.policy)) }
    }

    /// Largest first, each into the tightest bin that takes it or, to spread, the roomiest.
    fn greedy(&self, strategy: Strategy, bins: usize, most_bins: usize) -> Packed {
        let mut packed = Packed { bins: vec![Vec::new(); bins], homeless: Vec::new() };
        let mut loads: Vec<_> = (0..bins).map(|bin| self.space(bin).load).collect();
        let mut by_room: BTreeSet<_> = (0..bins).map(|bin| (self.room(bin, loads[bin]), bin)).collect();
        let mut order: Vec<_> = (0..self.items.len()).collect();
        order.sort_by_key(|&item| Reverse(self.weights[item]));
        for at in order {
            let item = &self.items[at];
            let roomy = || by_room.range((self.weights[at].max(1), 0)..).copied();
            let tightest = roomy().take(if strategy == Strategy::Pack { TIGHTEST } else { 0 });
            let takes = |&(_, bin): &(u64, usize)| {
                !item.avoid.contains(&bin) && (loads[bin] + item.load).fits(self.space(bin).capacity, self.policy)
            };
            let bin = if let Some(entry) = tightest.chain(roomy().rev()).find(takes) {
                by_room.remove(&entry);
                entry.1
            } else if loads.len() < most_bins {
                loads.push(Load::default());
                packed.bins.push(Vec::new());
                loads.len() - 1
            } else {
                packed.homeless.push(at);
                continue;
            };
            packed.bins[bin].push(at);
            loads[bin] = loads[bin] + item.load;
            by_room.insert((self.room(bin, loads[bin]), bin));
        }
        packed
    }

    /// No packing has fewer new bins.
    fn fewest_new_bins(&self) -> usize {
        let policy = self.policy;
        let free = |bin: usize| {
            let load = self.spaces[bin].load;
            let room = self.room(bin, load);
            let models = if room == 0 { 0 } else { policy.max_models - load.models };
            Load { pinned: room, models, list_bytes: policy.max_list_bytes, ..Load::default() }
        };
        let all: Load = self.items.iter().map(|item| item.load).sum();
        let all = Load { pinned: all.weight(policy), on_demand: 0, ..all };
        all.beyond((0..self.spaces.len()).map(free).sum()).shards_needed(policy)
    }
}

struct Search<'a> {
    problem: &'a Problem<'a>,
    effort: usize,
    /// Seeded alike every time, so the same input gives the same packing.
    random: Rng,
    /// What either side could give in the trade being weighed; kept to save allocating it each time.
    hands: [Vec<Hand>; 2],
}

/// None, one or two items of a bin, by position, the later first.
#[derive(Clone, Copy, Default)]
struct Hand {
    positions: [Option<usize>; 2],
    weight: i64,
}

impl<'a> Search<'a> {
    fn new(problem: &'a Problem) -> Self {
        let pairs = problem.items.len() * (problem.items.len() + problem.spaces.len());
        let effort = (EFFORT_PER_PAIR * pairs).min(MOST_EFFORT);
        Self { problem, effort, random: Rng::with_seed(0), hands: Default::default() }
    }

    fn improve(&mut self, best: &mut Packed) {
        let problem = self.problem;
        let (existing, fewest) = (problem.spaces.len(), problem.spaces.len() + problem.fewest_new_bins());
        while problem.items.len() > 1 && self.effort > 0 {
            let (mut bins, mut homeless) = (best.bins.clone(), best.homeless.clone());
            if homeless.is_empty() {
                let weight = |&bin: &usize| bins[bin].iter().map(|&item| problem.weights[item]).sum::<u64>();
                let Some(emptiest) = (existing..bins.len()).min_by_key(weight) else { return };
                homeless = bins.swap_remove(emptiest);
            }
            if bins.len() < fewest.max(1) {
                return;
            }
            let Some(bins) = self.house(bins, homeless) else { return };
            *best = Packed { bins, homeless: Vec::new() };
        }
    }

    /// Trades until nobody is homeless, or gives up when the effort runs out.
    fn house(&mut self, mut bins: Vec<Vec<usize>>, homeless: Vec<usize>) -> Option<Vec<Vec<usize>>> {
        let problem = self.problem;
        // The homeless are one more bin, which may overflow but takes on no weight.
        let street = bins.len();
        let room = |bin: usize, contents: &[usize]| {
            problem.space(bin).capacity.saturating_sub(problem.load(bin, contents).weight(problem.policy)) as i64
        };
        let mut rooms: Vec<_> = bins.iter().enumerate().map(|(bin, contents)| room(bin, contents)).collect();
        bins.push(homeless);
        rooms.push(0);
        self.spend(10 * problem.items.len());
        while !bins[street].is_empty() {
            if self.effort == 0 {
                return None;
            }
            let (a, b) = self.pair(&rooms[..street]);
            self.spend(30);
            let Ok([from, to]) = bins.get_disjoint_mut([a, b]) else { continue };
            let (room_a, room_b) = (rooms[a], rooms[b]);
            // The sum of the squares of the rooms grows as room gathers; the homeless only want to weigh less.
            let gain =
                |shift: i64| if a == street { shift as f64 } else { shift as f64 * (shift + room_a - room_b) as f64 };
            let Some([new_a, new_b]) = self.best_trade([from, to], -room_a..=room_b, gain) else { continue };
            if (a == street || problem.takes(a, &new_a)) && problem.takes(b, &new_b) {
                rooms[a] = if a == street { 0 } else { room(a, &new_a) };
                rooms[b] = room(b, &new_b);
                (*from, *to) = (new_a, new_b);
            }
        }
        bins.pop();
        Some(bins)
    }

    /// Two full bins have nothing to gain, so the second is mostly the roomiest of a few. The first is any bin or, one
    /// time in four, the street, whose position is after the last.
    fn pair(&mut self, rooms: &[i64]) -> (usize, usize) {
        let [any, others @ ..] = [(); 4].map(|()| self.random.usize(..rooms.len()));
        let roomy = others.into_iter().max_by_key(|&bin| rooms[bin]).unwrap_or(any);
        match self.random.u8(..8) {
            0 => (rooms.len(), any),
            1 => (rooms.len(), roomy),
            _ => (any, roomy),
        }
    }

    /// Two bins after the trade that gains most, and no less than nothing, among those whose shift of weight from the
    /// first to the second is `allowed`.
    fn best_trade(
        &mut self,
        bins: [&mut [usize]; 2],
        allowed: RangeInclusive<i64>,
        gain: impl Fn(i64) -> f64,
    ) -> Option<[Vec<usize>; 2]> {
        let [first, second] = bins;
        self.deal(0, first);
        self.deal(1, second);
        let bins = [&*first, &*second];
        self.spend(self.hands[0].len() * self.hands[1].len());
        let (mut best, mut best_gain, mut ties) = (None, 0.0, 0);
        for &given in &self.hands[0] {
            for &taken in self.hands[1].iter().filter(|taken| allowed.contains(&(given.weight - taken.weight))) {
                let gain = gain(given.weight - taken.weight);
                if gain > best_gain || (gain >= best_gain && given.weight > 0) {
                    ties = if gain > best_gain { 1 } else { ties + 1 };
                    if self.random.u32(..ties) == 0 {
                        (best, best_gain) = (Some([given, taken]), gain);
                    }
                }
            }
        }
        let hands = best?;
        self.spend(50);
        Some([0, 1].map(|side| {
            let mut contents = bins[side].to_vec();
            hands[side].positions.into_iter().flatten().for_each(|at| _ = contents.swap_remove(at));
            contents.extend(hands[1 - side].positions.into_iter().flatten().map(|at| bins[1 - side][at]));
            contents
        }))
    }

    /// Brings a sample of `items` to their front and lists the hands that it makes.
    fn deal(&mut self, side: usize, items: &mut [usize]) {
        let hands = &mut self.hands[side];
        hands.clear();
        hands.push(Hand::default());
        for at in 0..items.len().min(SAMPLE) {
            if items.len() > SAMPLE {
                items.swap(at, self.random.usize(at..items.len()));
            }
            for other in 0..hands.len() {
                let Hand { positions: [partner, None], weight } = hands[other] else { continue };
                hands.push(Hand {
                    positions: [Some(at), partner],
                    weight: weight + self.problem.weights[items[at]] as i64,
                });
            }
        }
    }

    fn spend(&mut self, effort: usize) {
        self.effort = self.effort.saturating_sub(effort);
    }
}
