use serde_json::{Value, json};

use crate::desk::{Desk, column, model, object};

/// Twelve models, of which a shard of 1Gi has room for four and one of 2Gi for eight.
fn twelve(residency: &str) -> Desk {
    let spec = json!({"model": {"memory": "224Mi"}, "residency": residency});
    Desk::with((0..12).map(|n| model(&format!("m{n}"), &spec)))
}

fn number(value: &Value) -> f64 {
    value.as_f64().expect("a number")
}

#[test]
fn skewed_traffic_earns_more_overcommit_than_even_traffic() {
    let desk = twelve("OnDemand");
    let sweep = "tune -f in.yaml --shard-memory 1Gi --strategy Pack --overcommit 1,4";
    let even = desk.json(sweep);
    assert_eq!(column(&even["outcomes"], "shards"), json!([1, 3, 1]));
    assert!((number(&even["outcomes"][2]["coldStarts"]) - 8.0 / 12.0).abs() < 0.02, "{even}");
    assert_eq!(even["recommended"]["overcommit"], 1.0);

    desk.write("trace.csv", &format!("model\n{}stranger\n", "m0\nM1:latest\n".repeat(50)));
    let skewed = desk.json(&format!("{sweep} --trace trace.csv"));
    assert_eq!(skewed["recommended"]["coldStarts"], 0.02);
    let spec = json!({"shard": {"memory": "1Gi"}, "ollama": {"parallel": 1}, "strategy": "Pack", "overcommit": 4.0});
    assert_eq!(skewed["patch"], json!({"spec": spec}));
    assert!(skewed["notes"].to_string().contains("stranger"));
}

#[test]
fn the_cheapest_nodes_win_within_the_goals() {
    let desk = twelve("Pinned");
    let sweep = "tune -f in.yaml --shard-memory 1Gi,3Gi --node s,memory=1Gi,price=1 --node l,memory=3Gi,cpu=1,price=2";
    let cheapest = &desk.json(sweep)["recommended"];
    assert_eq!((&cheapest["nodes"]["cost"], &cheapest["lostWithOnePod"]), (&json!(2.0), &json!(12)));
    // The large node has the memory for three small pods, but the CPU for two.
    let safer = &desk.json(&format!("{sweep} --max-lost 4"))["recommended"];
    assert_eq!((&safer["nodes"]["name"], &safer["nodes"]["cost"]), (&json!("s"), &json!(3.0)));
    let unmet = desk.run(&format!("{sweep} --max-lost 1"));
    assert!(unmet.code == 3 && unmet.out.contains("4 models lost with one pod (goal: 1)"), "{}", unmet.out);
}

#[test]
fn a_profile_gives_the_time_to_recover_and_the_queueing() {
    let desk = twelve("Pinned");
    desk.write("rates.csv", "model,rate\nm0,0.25\n");
    desk.write("profile.json", r#"{"models": {"m0": {"loadSeconds": 100, "requestSeconds": 2}}}"#);
    let answer = desk.json(
        "tune -f in.yaml --shard-memory 1Gi --strategy Pack --parallel 1,2,3 --rates rates.csv --profile profile.json",
    );
    // Half a request runs on average: Erlang's C for one, two and three slots.
    for (slots, expected) in [(1, 0.5), (2, 0.1), (3, 1.0 / 66.0)] {
        assert!((number(&answer["outcomes"][slots]["queued"]) - expected).abs() < 1e-9, "{answer}");
    }
    assert_eq!(answer["recommended"]["parallel"], 3);
    assert!((400.0..420.0).contains(&number(&answer["recommended"]["recoverySeconds"])), "{answer}");
}

#[test]
fn a_pool_that_is_already_best_is_left_alone() {
    let pool = object("ModelPool", "default", &json!({"shard": {"memory": "1Gi"}, "strategy": "Spread"}));
    let ran = Desk::with([pool, model("a", &json!({"model": {"memory": "800Mi"}}))]).run("tune -f in.yaml");
    assert!(ran.code == 0 && ran.out.contains("what the pool has now") && !ran.out.contains("kubectl"), "{}", ran.out);
}

#[test]
fn the_report_stands_alone_and_keeps_names_as_text() {
    let desk = twelve("OnDemand");
    desk.write("trace.csv", &format!("model\n{}<script>alert(1)</script>\n", "m0\n".repeat(100)));
    desk.json("tune -f in.yaml --trace trace.csv --node <img/src\"x>,memory=4Gi --report out.html");
    let page = desk.read("out.html");
    assert!(
        page.contains("<circle") && page.contains("m11") && page.contains("&#60;script") && page.contains("&#60;img")
    );
    for foreign in ["<script", "<img", "://", "NaN"] {
        assert!(!page.contains(foreign), "{foreign}");
    }
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let desk = twelve("OnDemand");
    desk.write("bad.csv", "time,model\nsoon,m0\n");
    desk.write("other.csv", "model\nnobody\n");
    for (flags, saying) in [
        ("--trace bad.csv", "bad.csv:2: time: \"soon\""),
        ("--trace other.csv", "no request for a model of the pool"),
        ("--profile bad.csv", "bad.csv is not a profile"),
        ("--shard-memory 100Mi", "at least 256Mi"),
        ("--overcommit 0.5", "from 1 to 1000"),
        ("--node a,memory=4Gi,price=1 --node b,memory=8Gi", "a price for every --node"),
        ("--node a,memory=4Gi --shard-memory 5Gi", "no node holds even one"),
    ] {
        desk.refuses(&format!("tune -f in.yaml {flags}"), saying);
    }
}

#[test]
fn slots_that_were_measured_to_add_no_speed_do_not_pass_for_more_capacity() {
    let desk = twelve("Pinned");
    desk.write("rates.csv", "model,rate\nm0,0.25\n");
    desk.write("profile.json", r#"{"models": {"m0": {"requestSeconds": 2, "tokensPerSecond": {"1": 30, "2": 30}}}}"#);
    let answer = desk.json(
        "tune -f in.yaml --shard-memory 1Gi --strategy Pack --parallel 1,2,4 --rates rates.csv --profile profile.json",
    );
    // One server that is half busy holds n requests or more with a chance of 2^-n.
    for (outcome, expected) in [(1, 0.5), (2, 0.25), (3, 0.0625)] {
        assert!((number(&answer["outcomes"][outcome]["queued"]) - expected).abs() < 1e-9, "{answer}");
    }
}

#[test]
fn a_profile_sizes_the_models_that_nothing_else_does() {
    let desk = Desk::with(["a", "b"].map(|name| model(name, &json!({}))));
    desk.refuses("tune -f in.yaml", "no model of known size");
    let measured = json!({"bookedBytes": 500 << 20, "peakBytes": 300 << 20});
    desk.write("profile.json", &json!({"models": {"a": measured, "b": measured}}).to_string());
    let answer = desk.json("tune -f in.yaml --profile profile.json --shard-memory 1Gi --strategy Pack");
    assert_eq!(answer["outcomes"][1]["shards"], 2);
}

#[test]
fn the_command_takes_a_supposed_change_and_the_chosen_cluster_along() {
    let patch = r#"{"spec":{"shard":{"memory":"3Gi"},"maxShards":7}}"#;
    let ran = twelve("Pinned").run(&format!("tune -f in.yaml --context staging --shard-memory 4Gi --patch {patch}"));
    for expected in ["--context staging patch modelpool default", r#""maxShards":7"#, r#""memory":"3Gi""#] {
        assert!(ran.out.contains(expected), "{}{}", ran.out, ran.err);
    }
    assert!(!ran.out.contains("what the pool has now"), "{}", ran.out);
}

#[test]
fn files_with_none_of_our_kinds_make_no_plan() {
    let desk = Desk::with([json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}})]);
    desk.refuses("plan -f in.yaml --check", "nothing in the files");
}
