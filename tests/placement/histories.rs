//! Random histories. `World` checks the invariants of each step; this checks those of the rest that follows.

use std::time::Duration;

use fastrand::Rng;
use modelshard::{
    api::Strategy,
    placement::{Booking, Health, Load, Planner, Replica},
};
use proptest::prelude::*;

use crate::world::{World, booking, copies};

fn random_booking(random: &mut Rng) -> Booking {
    let runner = if random.u8(..3) == 0 { random.u64(..4) } else { random.u64(4..) };
    let booking = booking(&runner.to_string(), &random.u32(..).to_string(), random.u64(1..70));
    Booking { pinned: random.u8(..4) > 0, ..booking }
}

fn random_step(world: &mut World, random: &mut Rng) {
    let model = random.usize(..world.models.len());
    let shard = (!world.shards.is_empty()).then(|| random.usize(..world.shards.len()));
    let want = world.models[model].want;
    match (random.u8(..24), want, shard) {
        (0..=4, ..) => world.add_booking(random_booking(random)),
        (5..=6, ..) => world.delete(model),
        (7..=8, Some(_), _) => world.models[model].want = Some(random_booking(random)),
        (9, Some(want), _) => {
            world.models[model].want = Some(Booking { revision: random_booking(random).revision, ..want });
        }
        (10, Some(want), _) => {
            world.models[model].want = Some(Booking { bytes: random.u64(1..110), pinned: random.bool(), ..want });
        }
        (11, Some(_), _) => {
            let broken = random_booking(random);
            world.broken_revisions.insert(broken.revision);
            world.models[model].want = Some(broken);
        }
        (12, ..) => world.models[model].replicas = random.usize(..4),
        (13, ..) => world.planner = Planner::default(),
        (14, ..) => world.now += Duration::from_secs(random.u64(..900)),
        (15, _, Some(shard)) => world.shards[shard].draining = random.bool(),
        (16, _, Some(shard)) => {
            // Its pod dies, or its report is stale.
            for replica in &mut world.shards[shard].replicas {
                replica.health = Health::Starting;
            }
        }
        (17, ..) => world.policy.capacity = random.u64(70..140),
        (18, ..) => plan_and_write_only_some_shards(world, random),
        _ => world.load(),
    }
}

/// A leader that dies during a pass, or whose view is stale, gets only some of its lists written.
fn plan_and_write_only_some_shards(world: &mut World, random: &mut Rng) {
    let before = world.shards.clone();
    world.add_booking(random_booking(random));
    world.load();
    world.plan();
    for old in before.into_iter().filter(|_| random.bool()) {
        world.shards.retain(|shard| shard.index != old.index);
        world.shards.push(old);
    }
    world.shards.sort_by_key(|shard| shard.index);
}

fn assert_at_rest(world: &mut World) {
    for _ in 0..20 {
        world.settle();
        world.now += Duration::from_hours(2);
    }
    let plan = world.settle();
    for (position, model) in world.models.iter().enumerate() {
        let Some(want) = model.want else { continue };
        let held = world.copies_of(position);
        let current = held.iter().filter(|(_, copy)| copy.leaving.is_none() && copy.booking == want).count();
        let waits = plan.unplaced.iter().any(|&(unplaced, _)| unplaced == position);
        assert_eq!(current == model.replicas, !waits, "{} has {held:?}", model.name);
        if !waits && !world.broken_revisions.contains(&want.revision) {
            assert_eq!(held.len(), model.replicas, "{} keeps an old copy", model.name);
        }
        if waits && world.shards.len() <= world.policy.max_shards {
            let copy = Replica { model: position, booking: want, leaving: None, health: Health::Starting };
            let has_room = world.shards.iter().any(|shard| {
                let twin = held.iter().any(|(at, held)| *at == shard.index && held.booking.revision == want.revision);
                let load = Load::of(shard.replicas.iter().chain([&copy]));
                !shard.draining && !twin && load.fits(shard.capacity.min(world.policy.capacity), &world.policy)
            });
            assert!(!has_room, "{} waits although there is room", model.name);
        }
    }
    let (shards, moves) = (world.shards.clone(), world.moves);
    world.planner = Planner::default();
    world.settle();
    world.now += Duration::from_hours(2);
    world.settle();
    assert_eq!(world.moves, moves, "the pool oscillates");
    assert!(copies(&shards).eq(copies(&world.shards)), "a restart moved something");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_history_keeps_the_invariants_and_comes_to_rest(seed: u64, steps in 1..120) {
        let mut random = Rng::with_seed(seed);
        let mut world = World::new();
        world.policy.max_shards = random.usize(1..12);
        world.policy.min_shards = random.usize(..2);
        world.policy.max_models = random.u64(3..10);
        world.policy.max_moves = random.usize(1..4);
        world.policy.strategy = if random.bool() { Strategy::Pack } else { Strategy::Spread };
        world.policy.consolidate_after = Some(Duration::from_mins(5));
        world.add(&[10]);
        for _ in 0..steps {
            random_step(&mut world, &mut random);
            if random.u8(..4) > 0 {
                world.plan();
            }
        }
        assert_at_rest(&mut world);
    }
}
