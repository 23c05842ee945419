//! The capacity, the guard and OnDemand.

use futures::future::join_all;
use lab::{
    eventually,
    gguf::{Family, Model},
    json_of,
};
use modelshard::{
    api::{CopyState, MIB, wire},
    sizing::{Serving, estimate},
};
use serde_json::json;

use crate::{
    pod::Pod,
    shard::{BOOKING, Shard, booking, entry, revision},
};

#[tokio::test]
async fn a_dropped_model_holds_its_memory_until_its_requests_end() {
    let shard = Shard::new().await;
    let (old, new) = (shard.tiny(1), shard.tiny(2));
    shard.list([&old]).await;
    let pod = Pod::start_with(&shard, &[("CAPACITY", &BOOKING)]).await;
    pod.until_loaded([&old]).await;
    let in_flight = pod.hold_open(&old).await;
    shard.list([&new]).await;
    eventually("the new model is installed", async || pod.manifests() == 2).await;
    assert_eq!(pod.status(&old).await, wire::NOT_HERE);
    assert_eq!((pod.runners().len(), pod.runners_of(&old).len()), (1, 1));
    in_flight.finish().await.unwrap();
    pod.until_loaded([&new]).await;
    assert_eq!(pod.runners(), pod.runners_of(&new));
}

#[tokio::test]
async fn a_dropped_model_holds_it_for_no_longer_than_the_drain_time() {
    let shard = Shard::new().await;
    let (old, new) = (shard.tiny(1), shard.tiny(2));
    shard.list([&old]).await;
    let pod = Pod::start_with(&shard, &[("CAPACITY", &BOOKING), ("DRAIN_SECONDS", &1)]).await;
    pod.until_loaded([&old]).await;
    let in_flight = pod.hold_open(&old).await;
    shard.list([&new]).await;
    pod.until_loaded([&new]).await;
    assert!(in_flight.finish().await.is_err());
    assert_eq!(pod.runners(), pod.runners_of(&new));
}

#[tokio::test]
async fn a_model_booked_at_a_quarter_is_named_stopped_and_loaded_again_only_with_a_new_booking() {
    let shard = Shard::new().await;
    let neighbour = shard.tiny(1);
    let large = entry("large", &shard.content(&Model::llama().mebibytes(40)), json!({"contextLength": 64}));
    shard.list([&neighbour, &booking(large.clone(), 15 * MIB)]).await;
    let pod = Pod::start(&shard).await;
    let outgrown = pod.until(&large, CopyState::Outgrown).await;
    assert!(outgrown.peak > 40 * MIB && outgrown.message.contains("15.0 MiB booked"), "{outgrown:?}");
    pod.until_loaded([&neighbour]).await;
    assert_eq!((pod.status(&large).await, pod.status(&neighbour).await), (503, 200));
    eventually("its runner is gone", async || pod.runners_of(&large).is_empty()).await;

    shard.list([&neighbour, &booking(large.clone(), outgrown.peak * 2)]).await;
    pod.until_loaded([&large]).await;
    pod.answer(&large).await;
    assert_eq!(
        (pod.metric("loads_total", &large).await, pod.metric("loads_total", &neighbour).await),
        (Some(2), Some(1))
    );
}

#[tokio::test]
async fn on_demand_models_take_turns_in_the_room_that_pinned_ones_leave() {
    let shard = Shard::new().await;
    let [pinned, popular, rare, late] = [shard.tiny(0), shard.on_demand(1), shard.on_demand(2), shard.on_demand(3)];
    shard.list([&pinned, &popular, &rare, &late]).await;
    let pod = Pod::start_with(&shard, &[("CAPACITY", &(3 * BOOKING))]).await;
    pod.until_loaded([&pinned]).await;
    pod.until(&late, CopyState::Standby).await;
    assert_eq!(pod.runners().len(), 1);

    join_all((0..5).map(|_| pod.answer(&popular))).await;
    let first_answer = pod.answer(&rare).await;
    pod.answer(&late).await;
    assert!(pod.runners_of(&rare).is_empty() && pod.runners().len() == 3);
    eventually("the evicted model's manifest is put away", async || pod.manifests() == 3).await;

    let in_flight = pod.hold_open(&late).await;
    assert_eq!(pod.answer(&rare).await, first_answer);
    in_flight.finish().await.unwrap();
    for (entry, loads, evictions) in [(&pinned, 1, 0), (&popular, 1, 1), (&rare, 2, 1), (&late, 1, 0)] {
        let counted = (pod.metric("loads_total", entry).await, pod.metric("evictions_total", entry).await);
        assert_eq!(counted, (Some(loads), Some(evictions)), "{}", entry.model_name);
    }
    pod.until_loaded([&late]).await;
}

#[tokio::test]
async fn callers_of_more_models_than_fit_in_memory_or_on_disk_all_get_their_own_answers() {
    let shard = Shard::new().await;
    let entries: Vec<_> = (0..4).map(|seed| shard.on_demand(seed)).collect();
    shard.list(&entries).await;
    let disk = 2 * revision(&entries[0]).content.weights.size;
    let pod = Pod::start_with(&shard, &[("CAPACITY", &BOOKING), ("DISK", &disk)]).await;
    pod.until(&entries[0], CopyState::Standby).await;
    let twice = async |entry| (pod.answer(entry).await, pod.answer(entry).await);
    let answers = join_all(entries.iter().map(twice)).await;
    assert!(answers.iter().all(|(first, second)| first == second));
    assert_eq!(answers.iter().collect::<std::collections::HashSet<_>>().len(), 4);
    eventually("the disk is within its limit", async || pod.files() == 2).await;
    assert_eq!(pod.runners().len(), 1);
}

#[tokio::test]
async fn unique_prompts_for_a_long_time_leave_a_runner_within_its_estimate() {
    let shard = Shard::new().await;
    // Left alone, its runner would hold 100 MiB of samplers before it first frees any.
    let model =
        entry("m", &shard.content(&Model::new(Family::Qwen2).vocabulary(64_000)), json!({"contextLength": 256}));
    let estimate = estimate(revision(&model), Serving::default());
    shard.list([&booking(model.clone(), estimate.total)]).await;
    let pod = Pod::start(&shard).await;
    pod.until_loaded([&model]).await;
    for round in 0..300 {
        let request = json!({"prompt": format!("{round}"), "stream": false, "options": {"num_predict": 1}});
        json_of(pod.post("/api/generate", &model, request)).await.unwrap();
    }
    let peak = pod.metric("peak_memory_bytes", &model).await.unwrap();
    assert!(peak <= estimate.total - estimate.parts.server, "{peak} against {estimate:?}");
    assert_eq!(pod.metric("loads_total", &model).await, Some(1));
}
