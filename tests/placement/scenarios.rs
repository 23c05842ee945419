//! The policy, one rule a test.

use std::time::Duration;

use modelshard::{
    api::{Leaving, Strategy},
    placement::{Booking, Unplaced, lower_bound},
};

use crate::world::{World, booking};

/// Two full shards that have each lost a model, so that one would do.
fn half_empty() -> World {
    let mut world = World::new();
    world.policy.consolidate_after = Some(Duration::from_mins(5));
    world.add(&[60, 40]);
    world.settle();
    world.add(&[70, 30]);
    world.settle();
    world.delete(0);
    world.delete(2);
    world.settle();
    world
}

#[test]
fn a_batch_is_packed_tighter_than_first_fit_decreasing_would() {
    let mut world = World::new();
    world.add(&[44, 44, 32, 32, 24, 24]);
    world.settle();
    assert_eq!(world.booked(), [100, 100]);
    assert_eq!(lower_bound(&world.policy, &world.models), 2);
}

#[test]
fn pack_takes_the_fullest_shard_and_spread_the_emptiest() {
    for (strategy, booked) in [(Strategy::Pack, [90, 60]), (Strategy::Spread, [80, 70])] {
        let mut world = World::new();
        world.add(&[80, 60]);
        world.settle();
        world.policy.strategy = strategy;
        world.add(&[10]);
        world.settle();
        assert_eq!(world.booked(), booked);
    }
}

#[test]
fn empty_shards_go_down_to_the_minimum() {
    let mut world = World::new();
    world.policy.min_shards = 2;
    world.add(&[90, 90, 90]);
    world.settle();
    (0..3).for_each(|model| world.delete(model));
    world.settle();
    assert_eq!(world.booked(), [0, 0]);
}

#[test]
fn a_model_that_does_not_fit_says_why_and_is_placed_when_room_appears() {
    let mut world = World::new();
    world.policy.max_shards = 1;
    world.add(&[80, 30, 101]);
    assert_eq!(world.settle().unplaced, [(1, Unplaced::PoolFull), (2, Unplaced::TooLarge)]);
    world.delete(0);
    assert_eq!(world.settle().unplaced, [(2, Unplaced::TooLarge)]);
}

#[test]
fn the_model_count_and_the_list_size_limit_a_shard() {
    for (max_models, max_list_bytes, shards) in [(4, 1000, 3), (100, 25, 5)] {
        let mut world = World::new();
        (world.policy.max_models, world.policy.max_list_bytes) = (max_models, max_list_bytes);
        world.add(&[1; 10]);
        world.settle();
        assert_eq!(world.shards.len(), shards);
    }
}

#[test]
fn copies_of_one_model_go_to_different_shards() {
    let mut world = World::new();
    world.add(&[10]);
    world.models[0].replicas = 3;
    world.settle();
    assert_eq!(world.shards_of(0), [0, 1, 2]);
}

#[test]
fn variants_join_their_runner_and_are_booked_once() {
    let mut world = World::new();
    world.add(&[50]);
    world.add_booking(booking("base", "a", 90));
    world.settle();
    world.add_booking(booking("base", "b", 90));
    world.add_booking(booking("base", "c", 90));
    world.settle();
    assert_eq!(world.booked(), [90, 50]);
}

#[test]
fn on_demand_models_overcommit_only_the_unpinned_room() {
    let mut world = World::new();
    world.policy.max_shards = 1;
    world.add(&[60]);
    world.settle();
    for (runner, bytes) in [("a", 40), ("b", 40), ("c", 40), ("d", 40), ("e", 40), ("too large", 41)] {
        world.add_booking(Booking { pinned: false, ..booking(runner, "1", bytes) });
    }
    let waiting: Vec<_> = world.settle().unplaced.into_iter().map(|(model, _)| model).collect();
    assert_eq!(waiting, [5, 6]);
}

#[test]
fn a_failed_update_leaves_the_old_revision_serving_and_going_back_reloads_nothing() {
    let mut world = World::new();
    world.add(&[40]);
    world.settle();
    let (good, bad) = (world.copies_of(0), booking("other", "2", 40));
    world.broken_revisions.insert(bad.revision);
    let first = world.models[0].want.replace(bad);
    world.settle();
    assert_eq!(world.booked(), [80]);
    world.models[0].want = first;
    world.plan();
    assert_eq!(world.copies_of(0), good);
}

#[test]
fn an_update_in_a_full_pool_surges_and_comes_home_to_room_that_was_kept_for_it() {
    let mut world = World::new();
    world.policy.max_shards = 1;
    world.add(&[60]);
    world.settle();
    world.models[0].want = Some(booking("other", "2", 90));
    world.plan();
    assert_eq!(world.booked(), [60, 90]);
    let rival = world.add(&[30]);
    world.add(&[10]);
    assert_eq!(world.settle().unplaced, [(rival, Unplaced::PoolFull)]);
    assert_eq!(world.booked(), [100]);
}

#[test]
fn an_update_that_could_never_come_home_waits() {
    let mut world = World::new();
    world.policy.max_shards = 1;
    world.add(&[50, 50]);
    world.settle();
    world.models[0].want = Some(booking("other", "2", 60));
    assert_eq!(world.settle().unplaced, [(0, Unplaced::PoolFull)]);
    assert_eq!(world.booked(), [100]);
}

#[test]
fn consolidation_waits_for_the_delay_then_empties_the_cheapest_shard() {
    let mut world = half_empty();
    assert_eq!(world.plan().wake_at, Some(Duration::from_mins(5)));
    world.now = Duration::from_mins(5);
    world.plan();
    assert_eq!(world.booked(), [70, 30]);
    assert_eq!(world.settle().wake_at, None);
    assert_eq!(world.booked(), [70]);
}

#[test]
fn a_model_that_must_not_move_stays_and_the_other_shard_goes() {
    let mut world = half_empty();
    world.models[3].movable = false;
    world.now = Duration::from_mins(5);
    world.settle();
    assert_eq!((world.shards_of(1), world.shards_of(3)), (vec![1], vec![1]));
}

#[test]
fn a_move_to_a_shard_that_does_not_come_up_is_given_up() {
    let mut world = half_empty();
    world.dead_shards.insert(0);
    world.now = Duration::from_mins(5);
    world.now = world.settle().wake_at.unwrap();
    assert_eq!(world.copies_of(3)[1].1.leaving, Some(Leaving::Moved));
    assert_eq!(world.plan().abandoned.len(), 1);
    assert_eq!((world.shards_of(3), world.copies_of(3)[0].1.leaving), (vec![1], None));
}

#[test]
fn slack_that_cannot_be_used_costs_no_timer() {
    let mut world = World::new();
    world.policy.consolidate_after = Some(Duration::from_mins(5));
    world.add(&[60, 60, 60]);
    world.now = world.settle().wake_at.unwrap();
    world.settle();
    assert_eq!(world.plan().wake_at, None);
}

#[test]
fn a_drained_shard_is_replaced_even_at_the_limit() {
    let mut world = World::new();
    (world.policy.max_shards, world.policy.max_moves) = (1, 1);
    world.add(&[30, 30, 30]);
    world.settle();
    world.shards[0].draining = true;
    world.settle();
    assert_eq!((world.booked(), world.shards[0].index), (vec![90], 1));
}

#[test]
fn a_smaller_shard_size_moves_only_the_overflow_and_a_larger_one_is_consolidated() {
    let mut world = World::new();
    world.policy.consolidate_after = Some(Duration::ZERO);
    world.add(&[50, 30, 20]);
    world.settle();
    world.policy.capacity = 80;
    world.settle();
    assert_eq!((world.booked(), world.moves), (vec![80, 20], 1));
    world.policy.capacity = 200;
    world.settle();
    assert_eq!(world.booked(), [100]);
}
