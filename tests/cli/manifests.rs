use std::{fmt::Write, fs};

use anyhow::Result;
use lab::{ControlPlane, Scratch};
use modelshard::{
    api::TrainedModelSpec,
    cli::manifests::{Files, Schemas},
};
use serde_json::{Value, json};

use crate::shell::offline;

const HEAD: &str = "apiVersion: modelshard.dev/v1alpha1\nkind: TrainedModel\n";

fn model(name: &str) -> String {
    format!(
        "{HEAD}metadata:\n  name: {name}\nspec:\n  model: {{storageUri: 'hf://o/r', memory: 1Gi}}\n  system: |\n    Grüße\n    again\n"
    )
}

fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<(Option<String>, TrainedModelSpec)>> {
    let folder = Scratch::new("manifests")?;
    fs::write(folder.join("in.yaml"), bytes)?;
    let found = Files { paths: vec![folder.join("in.yaml")], recursive: false }.read()?;
    Ok(found.models.into_iter().map(|model| (model.metadata.name, model.spec)).collect())
}

#[tokio::test]
async fn files_as_people_have_them_read_like_clean_ones() -> Result<()> {
    let (a, b) = (model("a"), model("b"));
    let clean = format!("{a}---\n{b}");
    let expected = read(&clean)?;
    assert_eq!(expected[1].1.system.as_deref(), Some("Grüße\nagain\n"));

    let plane = ControlPlane::shared().await?;
    let namespace = plane.namespace().await?;
    plane.apply_in(&namespace, &clean).await?;
    let get =
        async |format| plane.kubectl(&["-n", &namespace, "get", "tm", "--show-managed-fields", "-o", format]).await;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&clean)?;
    let kserve = a.replace("modelshard.dev", "serving.kserve.io");
    for text in [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        format!("# two\n---\n---\n{a}...\n--- # none\n\n---\n{b}---\n"),
        format!("apiVersion: v1\nkind: Secret\ndata: {{1: yes}}\n---\n{kserve}---\n{clean}---\n{a}"),
        json!(objects).to_string(),
        format!("{:#}\n{:#}\n", objects[0], objects[1]),
        format!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": objects})).replace("  ", "\t"),
        get("yaml").await?,
        get("json").await?,
    ] {
        assert_eq!(read(&text).map_err(|error| error.context(text.clone()))?, expected, "{text}");
    }
    let from_powershell: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(from_powershell)?, expected);
    Ok(())
}

#[tokio::test]
async fn folders_and_standard_input_add_up() -> Result<()> {
    let folder = Scratch::new("manifests")?;
    fs::create_dir(folder.join("inner"))?;
    for (file, text) in [
        ("a.yml", &*model("a")),
        ("inner/b.yaml", &model("b")),
        ("README.md", "not: [yaml"),
        ("._a.yml", "\0"),
        ("kustomization.yaml", "resources: [a.yml]"),
    ] {
        fs::write(folder.join(file), text)?;
    }
    let line = format!("validate -f - -f {}", folder.display());
    offline(&line, model("c")).await.exits(0).says("2 models");
    offline(&format!("{line} -R"), model("c")).await.exits(0).says("3 models");
    offline(&line, model("a").replace("1Gi", "2Gi")).await.exits(2).says("a is also defined at standard input:4");
    offline("validate -f -", "").await.exits(3).says("found no ModelPool");
    offline("validate -f absent.yaml", "").await.exits(2).says("cannot read absent.yaml");
    Ok(())
}

#[tokio::test]
async fn an_error_names_the_file_the_line_and_the_field() {
    let after_others = |text: &str| format!("# one\n---\n---\n{}---\n{text}", model("a"));
    let mut list = String::from("kind: List\napiVersion: v1\nitems:\n");
    for name in ["ok", "Bad"] {
        let _ = writeln!(list, "- {}", model(name).trim_end().replace('\n', "\n  "));
    }
    for (text, expected) in [
        (after_others(&model("b").replace("1Gi", "1GB")), ":19: spec.model.memory: must be a quantity"),
        (after_others(&model("b").replace("system", "sytem")), ":20: spec.sytem: is not a known field"),
        (model("b") + "  aliases:\n  - ok\n  - not ok\n", ":12: spec.aliases[1]:"),
        (model("b").replace("storageUri: 'hf://o/r',", ""), ":6: spec.model.storageUri: is required"),
        (model("b").replace("hf://o/r", "qwen2.5:0.5b"), "write ollama://qwen2.5:0.5b"),
        (model("b").replace("hf://o/r", "ftp://o/r"), "spec.model.storageUri: must start with"),
        (model("b").replace("v1alpha1", "v1"), ":1: apiVersion: must be modelshard.dev/v1alpha1"),
        (after_others("spec: {}\n"), ":14: kind: is missing"),
        (model("b") + "\tpool: x\n", "standard input:10: not valid YAML"),
        (list, ":16: metadata.name: \"Bad\" must be lower-case"),
    ] {
        offline("validate -f -", text).await.exits(2).says("standard input:").says(expected);
    }
}

#[tokio::test]
async fn weights_that_are_named_as_a_manifest_are_refused_unread() -> Result<()> {
    let folder = Scratch::new("manifests")?;
    fs::write(folder.join("m.gguf"), b"GGUF\xff")?;
    fs::File::options().write(true).open(folder.join("m.gguf"))?.set_len(513 << 20)?;
    offline(&format!("validate -f {}", folder.join("m.gguf").display()), "").await.exits(2).says("over 512 MiB");
    Ok(())
}

#[tokio::test]
async fn offline_checks_agree_with_the_api_server() -> Result<()> {
    let models = json!([
        {}, {"spec": null}, {"spec": {"model": null}}, {"extra": 1}, {"status": {"replicas": 1}},
        {"metadata": {"name": "a.b-c"}}, {"metadata": {"name": "a_b"}}, {"metadata": {"name": "a".repeat(254)}},
        {"metadata": {"nmae": "a"}}, {"metadata": {"labels": {"a.io/b": "C_d"}}}, {"metadata": {"labels": {"a": "b c"}}},
        {"metadata": {"labels": {"a b": "c"}}}, {"metadata": {"annotations": {"A.io/b": "c d"}}},
        {"metadata": {"annotations": {"a": 1}}},
        {"spec": {"pool": "Big"}}, {"spec": {"contextLength": 15}}, {"spec": {"contextLength": 16}},
        {"spec": {"contextLength": "16"}}, {"spec": {"replicas": -1}},
        {"spec": {"replicas": 2.5}}, {"spec": {"replicas": 101}}, {"spec": {"residency": "pinned"}},
        {"spec": {"quantize": "q8_0"}}, {"spec": {"system": "é".repeat(131_072)}}, {"spec": {"system": "e".repeat(131_073)}},
        {"spec": {"template": "e".repeat(32_768)}}, {"spec": {"template": "e".repeat(32_769)}},
        {"spec": {"aliases": [""]}}, {"spec": {"aliases": ["a:1"]}}, {"spec": {"aliases": vec!["a"; 17]}},
        {"spec": {"adapter": "a.gguf"}}, {"spec": {"parameters": {"temperature": 1}}},
        {"spec": {"parameters": {"num_ctx": 1}}}, {"spec": {"model": {"framework": "onnx"}}},
    ]);
    let pools = json!([
        {}, {"metadata": {"name": "1st"}}, {"spec": {"minShards": 3, "maxShards": 2}}, {"spec": {"overcommit": 0.5}},
        {"spec": {"overcommit": 1.5}}, {"spec": {"shard": {"memory": "255Mi"}}}, {"spec": {"shard": {"memory": 268_435_456}}},
        {"spec": {"shard": {"cpu": 0.5}}}, {"spec": {"shard": {"podTemplate": {"any": {"thing": 1}}}}},
        {"spec": {"store": {"ephemeral": true, "existingClaim": "a"}}}, {"spec": {"store": {"existingClaim": "a"}}},
        {"spec": {"sources": [{"prefix": "s3://a"}, {"prefix": "s3://a"}]}}, {"spec": {"sources": [{"prefix": "pvc://"}]}},
        {"spec": {"ollama": {"env": [{"name": "OLLAMA_HOST"}]}}}, {"spec": {"ollama": {"env": [{"name": "A", "value": "1"}]}}},
        {"spec": {"gateway": {"service": {"type": "NodePort"}}}},
        {"spec": {"shard": {"maxModels": 2000}}}, {"spec": {"shard": {"maxModels": 2001}}},
        {"spec": {"gateway": {"ingress": {"host": "a"}, "allowAnonymous": true}}},
    ]);
    let memories =
        json!(["1Gi", "1.2Gi", "500m", "1e9", "+.5k", "1GB", "1K", "0", "-1", "2Pi", "1Pi", "", 1, 0, 1.5, true]);
    let each = |cases: Value| serde_json::from_value::<Vec<Value>>(cases);
    let sized = each(memories)?.into_iter().map(|memory| json!({"spec": {"model": {"memory": memory}}}));
    let models = each(models)?.into_iter().chain(sized).map(|it| ("TrainedModel", it));

    let (client, schemas) = (ControlPlane::shared().await?.client().await?, Schemas::new());
    let mut disagreements = Vec::new();
    for (kind, change) in models.chain(each(pools)?.into_iter().map(|it| ("ModelPool", it))) {
        let spec = if kind == "ModelPool" { json!({}) } else { json!({"model": {"storageUri": "hf://o/r"}}) };
        let mut object =
            json!({"apiVersion": "modelshard.dev/v1alpha1", "kind": kind, "metadata": {"name": "a"}, "spec": spec});
        json_patch::merge(&mut object, &change);
        let path = format!("/apis/modelshard.dev/v1alpha1/namespaces/default/{}s", kind.to_lowercase());
        let request = http::Request::post(path + "?dryRun=All&fieldValidation=Strict");
        let request = request.header("content-type", "application/json").body(serde_json::to_vec(&object)?)?;
        let (theirs, ours) = (client.request_text(request).await.err(), schemas.admit(object).err());
        if theirs.is_some() != ours.is_some() {
            disagreements.push(format!("{:.100}: the server has {theirs:?} and we have {ours:?}", change.to_string()));
        }
    }
    assert!(disagreements.is_empty(), "{disagreements:#?}");
    Ok(())
}
