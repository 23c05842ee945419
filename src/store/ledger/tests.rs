use std::time::Duration;

use serde_json::{Value, json};

use super::{pace::BURST, *};

/// A ledger that has synced and read the shards, and a clock.
struct Bench {
    ledger: Ledger,
    now: Instant,
}

#[derive(Default)]
struct Orders {
    tasks: Vec<Task>,
    writes: Vec<Write>,
}

impl Bench {
    fn new() -> Self {
        let mut bench = Self { ledger: Ledger::default(), now: Instant::now() };
        bench.ledger.put(&resolved(model("old", 1, None)), bench.now);
        bench.ledger.synced();
        bench.orders();
        bench
    }

    fn put(&mut self, model: &TrainedModel) -> Orders {
        self.ledger.put(model, self.now);
        self.orders()
    }

    fn after(&mut self, time: Duration) -> Orders {
        self.now += time;
        self.orders()
    }

    fn finish(&mut self, task: &Task, outcome: Result<Content, Error>) -> Orders {
        self.ledger.attempted(task.job, outcome.map(Some), self.now);
        self.orders()
    }

    /// Answers readings with no shards.
    fn orders(&mut self) -> Orders {
        let mut orders = Orders::default();
        for order in self.ledger.orders(self.now) {
            match order {
                Order::Attempt(task) => orders.tasks.push(task),
                Order::Write(write) => orders.writes.push(write),
                Order::Read(_) => self.ledger.read(Reading { placed: Vec::new(), complete: true }),
            }
        }
        orders
    }
}

impl Orders {
    fn is_empty(&self) -> bool {
        self.tasks.is_empty() && self.writes.is_empty()
    }

    fn task(mut self) -> Task {
        assert_eq!((self.tasks.len(), self.writes.len()), (1, 0));
        self.tasks.remove(0)
    }

    fn write(mut self) -> Write {
        assert_eq!((self.tasks.len(), self.writes.len()), (0, 1));
        self.writes.remove(0)
    }
}

fn model(name: &str, version: u64, memory: Option<&str>) -> TrainedModel {
    let metadata = json!({"name": name, "uid": name, "resourceVersion": version.to_string()});
    let spec = json!({"model": {"storageUri": format!("ollama://{name}"), "memory": memory}});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn content() -> Content {
    serde_json::from_value(json!({"weights": {"digest": "sha256:00", "size": 1}, "shape": {}})).unwrap()
}

fn with_artifact(mut model: TrainedModel, field: &str, value: &Value) -> TrainedModel {
    let artifact = json!({"source": model.source(), "uri": "", field: value});
    model.status = serde_json::from_value(json!({"artifact": artifact})).unwrap();
    model
}

fn resolved(model: TrainedModel) -> TrainedModel {
    with_artifact(model, "content", &json!(content()))
}

#[test]
fn a_watch_that_lags_our_own_write_causes_no_second_one() {
    let mut bench = Bench::new();
    let task = bench.put(&model("m", 1, None)).task();
    let write = bench.finish(&task, Ok(content())).write();
    assert!(bench.put(&model("m", 2, None)).is_empty());
    bench.ledger.written(&write, Some(&resolved(model("m", 4, None))), bench.now);
    assert!(bench.put(&model("m", 3, None)).is_empty());
    assert!(bench.put(&resolved(model("m", 4, None))).is_empty());
    assert!(bench.orders().is_empty());
    assert_eq!(bench.ledger.next_wake(bench.now), None);
}

#[test]
fn a_failed_write_is_repeated_without_resolving_again() {
    let mut bench = Bench::new();
    let task = bench.put(&model("m", 1, None)).task();
    let write = bench.finish(&task, Ok(content())).write();
    bench.ledger.written(&write, None, bench.now);
    assert_eq!(bench.orders().write().update, write.update);
}

#[test]
fn a_new_source_cancels_the_work_on_the_old() {
    let mut bench = Bench::new();
    let old = bench.put(&model("m", 1, None)).task();
    let mut edited = model("m", 2, None);
    edited.spec.model.storage_uri = "ollama://other".into();
    assert_eq!(bench.put(&edited).task().goal.request.uri, "ollama://other");
    assert!(old.cancelled.is_cancelled());
    assert!(bench.finish(&old, Ok(content())).is_empty());
}

#[test]
fn in_a_burst_only_models_that_need_sizing_are_worked_on() {
    let mut bench = Bench::new();
    for i in 0..1000 {
        bench.now += Duration::from_millis(5);
        let orders = bench.put(&model(&format!("m{i}"), 1, Some("1Gi")));
        assert_eq!(orders.tasks.len(), usize::from(i < BURST));
        for task in orders.tasks {
            let write = bench.finish(&task, Ok(content())).write();
            bench.ledger.written(&write, Some(&resolved(model(&write.name, 2, Some("1Gi")))), bench.now);
        }
    }
    bench.put(&model("unsized", 1, None)).task();
    let pause = bench.after(Duration::from_millis(290));
    assert!(pause.is_empty());
    let backlog = bench.after(Duration::from_millis(20)).tasks;
    assert!(!backlog.is_empty());

    assert!(bench.put(&model("lone", 1, Some("1Gi"))).is_empty());
    assert_eq!(bench.finish(&backlog[0], Ok(content())).tasks[0].goal.request.uri, "ollama://lone");
}

#[test]
fn variants_of_one_source_do_not_wait_for_a_burst_to_end() {
    let mut bench = Bench::new();
    for i in 0..4 * BURST {
        let mut variant = model(&format!("m{i}"), 1, Some("1Gi"));
        variant.spec.model.storage_uri = "ollama://base".into();
        let task = bench.put(&variant).task();
        let write = bench.finish(&task, Ok(content())).write();
        variant.metadata.resource_version = Some("2".into());
        bench.ledger.written(&write, Some(&resolved(variant)), bench.now);
    }
}

#[test]
fn a_failure_is_written_once_and_retried_often_while_young_and_rarely_when_old() {
    let (mut bench, error) = (Bench::new(), Error::NotFound("gone".into()));
    let task = bench.put(&model("m", 1, None)).task();
    let write = bench.finish(&task, Err(error.clone())).write();
    let failed = with_artifact(model("m", 2, None), "failure", &json!(error.failure()));
    bench.ledger.written(&write, Some(&failed), bench.now);
    let (began, mut pause) = (bench.now, Duration::ZERO);
    while bench.now - began < Duration::from_hours(4) {
        pause = bench.ledger.next_wake(bench.now).unwrap() - bench.now;
        assert!(pause < Duration::from_secs(30) || bench.now - began > Duration::from_mins(14));
        let task = bench.after(pause).task();
        assert!(bench.finish(&task, Err(error.clone())).is_empty());
    }
    assert_eq!(pause, Duration::from_mins(5));
}

#[test]
fn hosts_that_hang_hold_up_other_models_for_two_seconds_at_most() {
    let mut bench = Bench::new();
    let hanging: Vec<_> = (0..16).map(|i| bench.put(&model(&format!("m{i}"), 1, None)).task()).collect();
    assert!(bench.put(&model("next", 1, None)).is_empty());
    bench.after(Duration::from_secs(2)).task();
    assert!(hanging.iter().all(|task| !task.cancelled.is_cancelled()));
}

#[test]
fn a_deleted_models_blob_is_held_until_a_whole_later_reading_lacks_it() {
    let mut bench = Bench::new();
    let is_held = |bench: &Bench| bench.ledger.holds.is_held("sha256:00");
    bench.ledger.pins.ask(Id::of(&0), "other".into());
    assert_eq!(bench.ledger.orders(bench.now).len(), 1);
    bench.now += Duration::from_millis(1);
    bench.ledger.remove("old", bench.now);
    for (complete, still_held) in [(true, true), (false, true), (true, false)] {
        bench.ledger.read(Reading { placed: Vec::new(), complete });
        assert_eq!(is_held(&bench), still_held);
        bench.ledger.swept(false);
        assert_eq!(bench.ledger.orders(bench.now).len(), usize::from(still_held));
    }
}
