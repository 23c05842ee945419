//! The state under a simulated host, whose steps end in any order.

use std::task::Poll;

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::api::{CopyState, MIB, Revision};

const CAPACITY: u64 = 300 * MIB;
const PROCESS: Process = Process { pid: 2, parent: 1 };

/// Models 2n and 2n+1 share a runner, and 0 and 1 are pinned.
fn entry(model: usize) -> Entry {
    let content = json!({"weights": {"digest": format!("sha256:{}", model / 2), "size": 10}, "shape": {}});
    let spec = json!({"model": {"storageUri": "x"}, "system": model.to_string()});
    let revision = Revision::new(&serde_json::from_value(content).unwrap(), &serde_json::from_value(spec).unwrap());
    serde_json::from_value(json!({
        "modelName": model.to_string(),
        "modelSpec": {"storageUri": "x", "framework": "ollama", "memory": 100 * MIB},
        "uid": "",
        "source": revision.id,
        "residency": if model < 2 { "Pinned" } else { "OnDemand" },
        "revision": revision,
    }))
    .unwrap()
}

fn revision(model: usize) -> Revision {
    entry(model).revision.unwrap()
}

struct World {
    state: State,
    now: Instant,
    steps: Vec<Step>,
    waiting: Vec<(usize, Ticket)>,
    running: Vec<(usize, Ticket)>,
    /// The runners that hold memory.
    resident: Vec<Id>,
}

impl World {
    fn new(models: impl IntoIterator<Item = usize>) -> Self {
        let mut state = State::new(Limits { capacity: CAPACITY, disk: 30, parallel: 1, drain: Duration::from_mins(5) });
        state.set_ollama(Some("1".into()));
        let (steps, waiting, running, resident) = Default::default();
        let mut world = Self { state, now: Instant::now(), steps, waiting, running, resident };
        world.list(models);
        world
    }

    fn list(&mut self, models: impl IntoIterator<Item = usize>) {
        self.state.set_list(&models.into_iter().map(entry).collect::<Vec<_>>(), self.now);
    }

    fn ask(&mut self, model: usize) {
        self.waiting.extend(self.state.enter(revision(model).id, Need::Runner).map(|(ticket, _)| (model, ticket)));
    }

    fn end_request(&mut self, index: usize) -> usize {
        let (model, ticket) = self.running.remove(index);
        self.state.leave(&ticket);
        model
    }

    /// Plans and admits, and checks what must hold at every instant.
    fn turn(&mut self) {
        let up: Vec<_> = self.state.runners.iter().filter(|(_, it)| it.phase == Phase::Up).map(|(&id, _)| id).collect();
        for step in self.state.plan(self.now) {
            match &step {
                Step::Abandon(_) => continue,
                Step::Load { revision, .. } => self.resident.push(revision.runner),
                Step::Stop { runner, force: false, .. } if up.contains(runner) => {
                    assert!(
                        self.running.iter().all(|&(model, _)| revision(model).runner != *runner),
                        "stopped at work"
                    );
                    assert!(!self.state.runners[runner].pinned, "a pinned runner was evicted");
                }
                _ => {}
            }
            self.steps.push(step);
        }
        assert!(self.resident.len() as u64 * 100 * MIB <= CAPACITY);
        for (model, mut ticket) in std::mem::take(&mut self.waiting) {
            match self.state.poll_turn(&mut ticket, std::task::Waker::noop(), Duration::ZERO) {
                Poll::Pending => self.waiting.push((model, ticket)),
                Poll::Ready(Err(_)) => drop(self.state.leave(&ticket)),
                Poll::Ready(Ok(())) => {
                    assert!(self.resident.contains(&revision(model).runner), "admitted to no runner");
                    self.running.push((model, ticket));
                }
            }
        }
    }

    fn end_step(&mut self, index: usize, failure: Option<&Failure>) {
        let climb = |it: &Revision, stage, reached| {
            (it.runner, failure.cloned().map_or(reached, |failure| Outcome::Failed(it.id, stage, failure)))
        };
        let (runner, outcome) = match self.steps.remove(index) {
            Step::Fetch(it) => climb(&it, Stage::Fetched, Outcome::At(it.id, Stage::Fetched)),
            Step::Install { revision: it, .. } => climb(&it, Stage::Installed, Outcome::At(it.id, Stage::Installed)),
            Step::Load { revision, .. } => climb(&revision, Stage::Loaded, Outcome::Loaded(Some(PROCESS))),
            Step::Stop { runner, .. } => (runner, Outcome::Stopped),
            Step::Park(it) => (it.runner, Outcome::At(it.id, Stage::Fetched)),
            Step::Discard { revision, .. } => (revision.runner, Outcome::Discarded(revision.id)),
            Step::Abandon(_) => unreachable!("it has no outcome"),
        };
        if matches!(outcome, Outcome::Stopped | Outcome::Failed(_, Stage::Loaded, _)) {
            self.resident.retain(|&other| other != runner);
        }
        self.state.finish(runner, outcome, self.now);
    }

    /// Lets every step succeed until there is none.
    fn settle(&mut self) {
        for _ in 0..1000 {
            self.turn();
            if self.steps.is_empty() {
                return;
            }
            self.end_step(0, None);
        }
        panic!("the steps never end: {:?}", self.steps);
    }

    fn standing(&self, model: usize) -> Option<CopyState> {
        self.state.view().copies.iter().find(|copy| copy.name == model.to_string()).map(|copy| copy.state)
    }
}

#[derive(Clone, Debug)]
enum Event {
    List(Vec<usize>),
    Ask(usize),
    EndRequest(usize),
    EndStep(usize, bool),
    Ollama(bool),
    Wait(u64),
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        1 => prop::sample::subsequence((0..10).collect::<Vec<_>>(), 0..=10).prop_map(Event::List),
        6 => (0..10usize).prop_map(Event::Ask),
        4 => any::<usize>().prop_map(Event::EndRequest),
        16 => (any::<usize>(), prop::bool::weighted(0.05)).prop_map(|(index, fails)| Event::EndStep(index, fails)),
        1 => prop::bool::weighted(0.8).prop_map(Event::Ollama),
        1 => (0..400u64).prop_map(Event::Wait),
    ]
}

proptest! {
    #[test]
    fn any_history_stays_within_capacity_and_ends_with_everyone_served(events in prop::collection::vec(event(), 0..200)) {
        let mut world = World::new(0..10);
        for event in events {
            match event {
                Event::List(models) => world.list(models),
                Event::Ask(model) => world.ask(model),
                Event::EndRequest(index) if !world.running.is_empty() => drop(world.end_request(index % world.running.len())),
                Event::EndStep(index, fails) if !world.steps.is_empty() => {
                    let failure = fails.then(|| Failure { message: "no".into(), crashed: false });
                    world.end_step(index % world.steps.len(), failure.as_ref());
                }
                Event::Ollama(up) => world.state.set_ollama(up.then(String::new)),
                Event::Wait(seconds) => world.now += Duration::from_secs(seconds),
                Event::EndRequest(_) | Event::EndStep(..) => {}
            }
            world.turn();
        }
        world.state.set_ollama(Some(String::new()));
        world.now += Duration::from_mins(1);
        world.list(0..6);
        world.settle();
        while !world.running.is_empty() {
            world.end_request(0);
            world.settle();
        }
        prop_assert!(world.waiting.is_empty() && world.state.models().count() == 6);
        prop_assert_eq!([world.standing(0), world.standing(1)], [Some(CopyState::Loaded); 2]);
        prop_assert!((2..6).all(|model| world.standing(model).is_some_and(CopyState::serves)));
        world.list([]);
        world.settle();
        prop_assert!(world.state.runners.is_empty() && world.resident.is_empty() && world.state.spare_taken == 0);
    }
}

#[test]
fn a_cold_model_gets_in_although_the_loaded_ones_are_never_idle() {
    let mut world = World::new([0, 2, 4, 6]);
    for model in [2, 2, 4, 4] {
        world.ask(model);
    }
    world.settle();
    world.ask(6);
    let served = (0..10).any(|_| {
        world.settle();
        let model = world.end_request(0);
        world.ask(model);
        model == 6
    });
    assert!(served);
}

#[test]
fn variants_take_turns_however_long_one_of_their_queues_is() {
    let mut world = World::new([0, 1]);
    world.settle();
    for model in [0; 30].into_iter().chain([1]) {
        world.ask(model);
    }
    world.turn();
    world.end_request(0);
    world.turn();
    assert!(world.running.iter().any(|&(model, _)| model == 1));
}

#[test]
fn nothing_is_loaded_into_memory_that_the_container_does_not_really_have() {
    let mut world = World::new([0]);
    world.settle();
    world.state.set_headroom(Some(99 * MIB), world.now);
    world.list([0, 2]);
    world.ask(2);
    world.settle();
    assert!(world.running.is_empty());
    world.state.set_headroom(Some(100 * MIB), world.now);
    world.settle();
    assert_eq!(world.running.len(), 1);
}

#[test]
fn a_runner_past_its_booking_finishes_its_request_unless_the_pod_runs_out() {
    let mut world = World::new([0, 2]);
    world.ask(2);
    world.settle();
    let runner = revision(2).runner;
    world.state.measured(runner, PROCESS, Some(150 * MIB), world.now);
    world.settle();
    assert_eq!((world.state.condemned().count(), world.resident.len()), (0, 2));
    world.state.set_headroom(Some(60 * MIB), world.now);
    assert_eq!(world.state.condemned().collect::<Vec<_>>(), [runner]);
    world.end_request(0);
    world.settle();
    assert_eq!([world.standing(0), world.standing(2)], [Some(CopyState::Loaded), Some(CopyState::Outgrown)]);
}

#[test]
fn a_full_container_stops_the_runner_whose_booking_leaves_nothing_for_the_server() {
    let mut world = World::new([0, 2]);
    world.ask(2);
    world.settle();
    world.state.measured(revision(0).runner, PROCESS, Some(50 * MIB), world.now);
    world.state.measured(revision(2).runner, PROCESS, Some(100 * MIB), world.now);
    assert!(!world.state.alarmed());
    world.state.set_headroom(Some(MIB), world.now);
    assert_eq!(world.state.condemned().collect::<Vec<_>>(), [revision(2).runner]);
}

#[test]
fn a_model_that_crashes_ollama_twice_is_left_alone_for_an_hour() {
    let mut world = World::new([0]);
    let mut tries = Vec::new();
    for _minute in 0..59 {
        for _ in 0..3 {
            world.turn();
            let Some(step) = world.steps.first() else { break };
            let loading = if let Step::Load { alone, .. } = step { Some(*alone) } else { None };
            tries.extend(loading);
            world.end_step(0, loading.map(|_| Failure { message: "crashed".into(), crashed: true }).as_ref());
        }
        world.now += Duration::from_mins(1);
    }
    assert_eq!(tries, [false, true]);
}

#[test]
fn an_on_demand_update_serves_only_once_it_has_loaded() {
    let mut world = World::new([2]);
    let old = Entry { leaving: Some(Leaving::Replaced), ..entry(2) };
    let new = Entry { model_name: old.model_name.clone(), ..entry(4) };
    world.state.set_list(&[old, new], world.now);
    let state_of_new = |world: &World| {
        world.state.view().copies.iter().find(|copy| copy.revision == revision(4).id).map(|copy| copy.state)
    };
    assert_eq!(state_of_new(&world), None);
    world.settle();
    assert_eq!(state_of_new(&world), Some(CopyState::Loaded));
}

#[test]
fn a_node_whose_disk_runs_short_gets_no_files_past_the_pods_capacity() {
    for (room, fetched) in [(None, 3), (Some(20), 2), (Some(-1000), 1)] {
        let mut world = World::new([2, 4, 6, 8]);
        world.state.limits.capacity = 10;
        for _ in 0..20 {
            let held = 10 * world.state.models().filter(|model| model.stage > Stage::Listed).count() as i64;
            world.state.set_disk_room(room.map(|room| room - held));
            world.turn();
            while !world.steps.is_empty() {
                world.end_step(0, None);
            }
        }
        assert_eq!(world.state.models().filter(|model| model.stage > Stage::Listed).count(), fetched, "{room:?}");
    }
}

#[test]
fn a_full_pod_still_queues_one_request_for_each_model() {
    let mut world = World::new(2..12);
    let mut queued =
        |model| (0..100).take_while(|_| world.state.enter(revision(model).id, Need::Runner).is_ok()).count();
    let queues: Vec<_> = (2..12).map(&mut queued).collect();
    assert!(queues[0] > 64 && queues[..4].iter().sum::<usize>() == 256, "{queues:?}");
    assert_eq!(queues[4..], [1; 6]);
}
