use anyhow::Result;
use lab::{ControlPlane, Ollama, Scratch, gguf::Model};
use serde_json::{Value, json};

use crate::shell::{Ran, offline};

fn specs(ran: &Ran) -> Value {
    let list = ran.json();
    let items = list["items"].as_array().into_iter().flatten();
    items.map(|it| (it["metadata"]["name"].as_str().unwrap_or_default(), it["spec"].clone())).collect()
}

#[tokio::test]
async fn other_operators_models_are_converted_and_every_other_field_is_named() {
    let ran = offline("import -o json -f tests/cli/samples/operators.yaml", "").await.exits(0);
    let smol = json!({"storageUri": "hf://HuggingFaceTB/SmolLM2-135M-Instruct"});
    let expected = json!({
        "billing": {"model": {"storageUri": "s3://models/billing.gguf", "memory": "900Mi"}},
        "qwen": {"model": {"storageUri": "ollama://qwen2.5:0.5b"}, "replicas": 2, "aliases": ["qwen2.5:0.5b"]},
        "smol": {"model": smol, "contextLength": 4096, "residency": "OnDemand"},
        "smol-sql": {
            "model": smol, "contextLength": 4096, "residency": "OnDemand",
            "adapter": "s3://models/sql", "aliases": ["smol_sql"],
        },
    });
    assert_eq!(specs(&ran), expected);
    let metadata = json!({"name": "billing", "namespace": "shop", "labels": {"team": "billing"}});
    assert_eq!(ran.json()["items"][0]["metadata"], metadata);
    let left_out = ran.err.lines().filter_map(|line| line.split_once(" is not carried over")?.0.rsplit(' ').next());
    assert_eq!(
        left_out.collect::<Vec<_>>().join(" "),
        "spec.inferenceService spec.persistentVolume.accessMode spec.storageClassName spec.args[2] spec.maxReplicas"
    );
    ran.says("operators.yaml:10: qwen: spec.storageClassName");
}

#[tokio::test]
async fn what_ollama_cannot_serve_is_refused_and_the_rest_is_still_printed() {
    let sample = include_str!("samples/operators.yaml");
    for (old, new, why, left) in [
        ("billing.gguf\", framework: custom", "billing\", framework: sklearn", "not the framework sklearn", 3),
        ("s3://models/billing", "hdfs://models/billing", "must start with", 3),
        ("replicas: 2", "replicas: 200", "spec.replicas: must be at most 100", 3),
        ("name: qwen}", "name: smol}", "an earlier model has the same name", 3),
        ("VLLM", "FasterWhisper", "the engine FasterWhisper", 2),
        ("TextGeneration", "Reranking", "has no Reranking", 2),
        ("-Instruct", "-Instruct-AWQ", "cannot load AWQ", 2),
    ] {
        let ran = offline("import -o json -f -", sample.replace(old, new)).await.exits(3).says(why);
        assert_eq!(ran.json()["items"].as_array().map(Vec::len), Some(left), "{why}");
    }
}

#[tokio::test]
async fn a_modelfile_reaches_the_cluster_as_ollama_would_read_it() -> Result<()> {
    let ran = offline("import -f tests/cli/samples/Modelfile.mate", "").await.exits(0);
    let ran = ran.says("PARAMETER num_gpu is not carried over").says("MESSAGE is not carried over");
    let create = ["create", "--dry-run=server", "-o", "jsonpath={.spec}", "-f", "-"];
    let spec: Value =
        serde_json::from_str(&ControlPlane::shared().await?.kubectl_with_input(&create, &ran.out).await?)?;
    assert_eq!(spec["model"]["storageUri"], "ollama://qwen2.5:0.5b");
    assert_eq!(spec["system"], "You are a \"first mate\".\n# Not a comment.\nFROM here on, be brief.\n");
    assert_eq!(spec["template"], "{{ .System }} {{ .Prompt }} ");
    assert_eq!(spec["parameters"], json!({"temperature": 0.7, "stop": ["<|im_end|>", "yes"]}));
    assert_eq!(spec["contextLength"], 4096);

    let from_windows = format!("\u{feff}{}", include_str!("samples/Modelfile.mate").replace('\n', "\r\n"));
    assert_eq!(offline("import --name mate --modelfile -", from_windows).await.out, ran.out);
    Ok(())
}

#[tokio::test]
async fn a_modelfile_that_cannot_be_carried_over_says_why() {
    for (text, code, why) in [
        ("FROM ./bot.gguf", 3, "give --from URI"),
        ("FROM bot\nADAPTER lora", 3, "give --adapter URI"),
        ("FROM bot\nPARAMETER top_k many", 3, "top_k must be a number"),
        ("FROM bot\n\nSYSTEM \"\"\"open\n", 2, "standard input:3: SYSTEM"),
        ("FROM bot\nRUN ls", 2, "standard input:2: \"RUN\" is not an instruction"),
        ("SYSTEM hello", 2, "FROM: is required"),
    ] {
        offline("import --name bot --modelfile -", text).await.exits(code).says(why);
    }
    let placed = offline("import --name bot --modelfile - --from s3://b/bot.gguf", "FROM ./bot.gguf").await;
    placed.exits(0).says("storageUri: s3://b/bot.gguf");
}

#[tokio::test]
async fn a_running_ollamas_models_keep_their_names_prompts_and_parameters() -> Result<()> {
    let (ollama, folder) = (Ollama::start().await?, Scratch::new("import")?);
    Model::llama().write(folder.join("tiny.gguf"))?;
    ollama.import("Team/tiny:Q4_0", &folder.join("tiny.gguf")).await?;
    let parameters = json!({"stop": ["\"", "\n\n"], "seed": 123_456_789, "top_p": 0.5});
    let child =
        json!({"model": "mate", "from": "Team/tiny:Q4_0", "system": "Ahoy", "parameters": parameters, "stream": false});
    ollama.post("/api/create", &child).await?;

    let ran = offline(&format!("import -o json --ollama {}", ollama.address()), "").await.exits(0);
    let source = json!({"storageUri": "ollama://Team/tiny:Q4_0"});
    let expected = json!({
        "team-tiny-q4-0": {"model": source, "aliases": ["Team/tiny:Q4_0"]},
        "mate": {"model": source, "system": "Ahoy", "parameters": parameters},
    });
    assert_eq!(specs(&ran), expected);
    ran.says("if that was made from a local file");
    Ok(())
}
