use anyhow::Result;
use lab::gguf;
use modelshard::{
    api::{MIB, ModelPoolSpec, TrainedModel},
    placement::Demand,
    sizing::{self, Serving},
    tune,
};
use serde_json::{Value, json};

use crate::desk::{Desk, column, model, object};

fn sized(name: &str, memory: impl Into<Value>) -> Value {
    model(name, &json!({"model": {"memory": memory.into()}}))
}

#[test]
fn sizes_in_bytes_give_exactly_the_promised_json() {
    let desk = Desk::with([sized("a", 108), sized("b", 42), sized("huge", 151)]);
    let reason =
        "TooLarge: it needs 151 B and a shard has room for 150 B; raise shard.memory or lower its contextLength";
    let expected = json!({
        "capacity": 150,
        "lowerBound": 1,
        "shards": [{"index": 0, "booked": 150, "models": ["a", "b"]}],
        "unplaced": [{"name": "huge", "reason": reason}],
    });
    assert_eq!(desk.json("plan -f in.yaml --capacity 150"), expected);
    assert_eq!(
        column(&desk.json("plan -f in.yaml --capacity 150 --max-models 1")["shards"], "booked"),
        json!([108, 42])
    );
    let table = desk.run("plan -f in.yaml --capacity 150 --check");
    assert!(table.code == 3 && table.out.contains("a, b") && table.out.contains(reason), "{}", table.out);
}

#[test]
fn a_pool_in_the_files_sets_the_size_and_the_limits() {
    let pool = object("ModelPool", "default", &json!({"shard": {"memory": "1Gi"}, "maxShards": 2}));
    let desk = Desk::with([pool, model("a", &json!({"model": {"memory": "100Mi"}, "replicas": 3}))]);
    let plan = desk.json("plan -f in.yaml");
    assert_eq!(plan["capacity"], 896 * MIB);
    assert_eq!(column(&plan["shards"], "models"), json!([["a"], ["a"]]));
    assert!(plan["unplaced"][0]["reason"].to_string().contains("PoolFull"));
    assert_eq!(desk.json(r#"plan -f in.yaml --patch {"spec":{"maxShards":3}}"#)["unplaced"], json!([]));
    desk.refuses(r#"plan -f in.yaml --patch {"spec":{"maxShards":0}}"#, "maxShards");
}

#[test]
fn on_demand_models_are_overcommitted() {
    let spec = json!({"model": {"memory": 100}, "residency": "OnDemand"});
    let desk = Desk::with((0..9).map(|n| model(&format!("m{n}"), &spec)));
    assert_eq!(column(&desk.json("plan -f in.yaml --capacity 200")["shards"], "booked"), json!([200, 100]));
}

#[test]
fn models_on_one_source_share_a_runner_and_a_declared_size() {
    let variant = |name, memory: Option<u64>, context: u32| {
        model(name, &json!({"model": {"storageUri": "ollama://base", "memory": memory}, "contextLength": context}))
    };
    let models =
        [variant("a", Some(40), 2048), variant("b", None, 2048), variant("short", None, 512), model("x", &json!({}))];
    let plan = Desk::with(models).json("plan -f in.yaml --capacity 100");
    assert_eq!(plan["shards"], json!([{"index": 0, "booked": 80, "models": ["a", "b", "short"]}]));
    assert_eq!(column(&plan["unplaced"], "name"), json!(["x"]));
    assert!(plan["unplaced"][0]["reason"].to_string().contains("set spec.model.memory"));
}

#[test]
fn a_local_file_or_a_status_sizes_a_model_as_the_controller_would() -> Result<()> {
    let desk = Desk::with([sized("tiny", 1)]);
    let path = desk.folder.join("tiny.gguf");
    gguf::Model::llama().write(&path)?;
    let size = path.metadata()?.len();
    let shape = sizing::shape(&sizing::gguf::read(std::fs::File::open(path)?, size)?, None, None);
    let content = json!({"weights": {"digest": format!("sha256:{:064}", 0), "size": size}, "shape": shape});
    let mut resolved: TrainedModel = serde_json::from_value(sized("tiny", 1))?;
    tune::resolve(&mut resolved, serde_json::from_value(content)?);
    let demand = Demand::new(resolved.clone(), Serving::of(&ModelPoolSpec::default()));
    let booked = demand.listing().map_or(0, |listing| listing.booking.bytes);
    assert!(booked > size);

    for mirror in ["s3://models/=.", "s3://models/tiny.gguf=tiny.gguf"] {
        assert_eq!(desk.json(&format!("plan -f in.yaml --gguf {mirror}"))["shards"][0]["booked"], booked);
    }
    desk.refuses("plan -f in.yaml --gguf s3://models/tiny.gguf=in.yaml", "in.yaml: the file is not GGUF");
    desk.write_objects([json!(resolved), model("twin", &json!({"model": {"storageUri": "s3://models/tiny.gguf"}}))]);
    assert_eq!(
        desk.json("plan -f in.yaml")["shards"],
        json!([{"index": 0, "booked": booked, "models": ["tiny", "twin"]}])
    );
    Ok(())
}

#[test]
fn models_of_different_pools_are_never_mixed() {
    let desk = Desk::with([sized("a", 1), model("b", &json!({"pool": "other", "model": {"memory": 1}}))]);
    desk.refuses("plan -f in.yaml", "choose one with --pool");
    desk.refuses("plan -f in.yaml --pool typo", "nothing in the files is about the pool");
    desk.refuses("plan -f in.yaml --pool other --remove a", "no model named \"a\"");
    assert_eq!(desk.json("plan -f in.yaml --pool other")["shards"][0]["models"], json!(["b"]));
}
