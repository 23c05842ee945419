//! Following the list.

use std::time::Instant;

use futures::future::join_all;
use kube::api::{DeleteParams, Patch, PatchParams};
use lab::{Ollama, eventually, gguf::Model, json_of};
use modelshard::api::{CopyState, Entry, names, wire};
use serde_json::json;

use crate::{
    pod::Pod,
    shard::{NAME, Shard, entry, revision, text, with_key},
};

#[tokio::test]
async fn models_come_and_go_without_disturbing_each_other_or_a_strangers() {
    let shard = Shard::new().await;
    let (first, second) = (shard.tiny(1), shard.tiny(2));
    let embedder = entry("embedder", &shard.content(&Model::bert()), json!({}));
    let room_only = Entry { revision: None, ..shard.tiny(3) };
    shard.list([&first, &embedder, &room_only]).await;
    let pod = Pod::start(&shard).await;
    pod.ollama.import("stranger", &shard.path_of(&revision(&second).content.weights)).await.unwrap();
    pod.until_loaded([&first, &embedder]).await;
    eventually("the pod is ready", async || pod.is_ready().await).await;
    let report = pod.report().await.unwrap();
    assert_eq!((format!("http://{}", report.address), report.models.len()), (pod.url.clone(), 2));
    assert!(report.used > 0 && report.models.iter().all(|copy| copy.peak > 0) && !report.ollama_version.is_empty());
    let answer = json_of(pod.post("/api/embed", &embedder, json!({"input": "a"}))).await.unwrap();
    assert!(answer["embeddings"][0][0].is_number());

    let untouched = pod.runners_of(&first);
    shard.list([&first, &second]).await;
    pod.until_loaded([&second]).await;
    eventually("the embedder is gone", async || pod.runners_of(&embedder).is_empty() && pod.manifests() == 3).await;
    assert_eq!(pod.answer(&second).await, pod.ollama.signature("stranger").await.unwrap());
    assert_ne!(pod.answer(&second).await, pod.answer(&first).await);
    assert_eq!(pod.status(&embedder).await, wire::NOT_HERE);
    assert_eq!(pod.metric("loaded", &embedder).await, None);
    assert_eq!(pod.runners_of(&first), untouched);

    shard.list([]).await;
    eventually("only the stranger is left", async || (pod.files(), pod.manifests(), pod.runners().len()) == (0, 1, 1))
        .await;
    pod.ollama.signature("stranger").await.unwrap();
}

#[tokio::test]
async fn variants_share_a_runner_that_outlives_any_one_of_them() {
    let shard = Shard::new().await;
    let content = shard.content(&Model::llama());
    let variant =
        |name: &str| entry(name, &content, json!({"system": name, "template": "{{ .System }} {{ .Prompt }}"}));
    let (billing, support) = (variant("billing"), variant("support"));
    let twin = Entry { model_name: "twin".into(), ..support.clone() };
    shard.list([&billing, &support, &twin]).await;
    let pod = Pod::start(&shard).await;
    pod.until_loaded([&billing, &support, &twin]).await;
    let runner = pod.runners();
    assert_ne!(pod.answer(&billing).await, pod.answer(&support).await);

    let sales = variant("sales");
    shard.list([&sales, &twin]).await;
    pod.until_loaded([&sales]).await;
    eventually("the old manifest is gone", async || pod.manifests() == 2).await;
    assert_ne!(pod.answer(&sales).await, pod.answer(&twin).await);
    assert_eq!((runner.len(), pod.runners(), shard.downloads_of(&content.weights)), (1, runner, 1));
}

#[tokio::test]
async fn models_on_one_file_with_other_contexts_or_adapters_alternate_with_no_reload() {
    let shard = Shard::new().await;
    let base = shard.content(&Model::llama());
    let mut tuned = base.clone();
    tuned.adapter = Some(shard.hold(&Model::llama().lora().bytes()));
    let entries = [
        entry("short", &base, json!({"contextLength": 128})),
        entry("long", &base, json!({"contextLength": 256})),
        entry("tuned", &tuned, json!({"contextLength": 256})),
    ];
    shard.list(&entries).await;
    let pod = Pod::start(&shard).await;
    pod.until_loaded(&entries).await;
    let runners = pod.runners();
    for _ in 0..2 {
        let answers = join_all(entries.iter().map(|entry| pod.answer(entry))).await;
        assert!(answers[0] == answers[1] && answers[1] != answers[2], "{answers:?}");
    }
    assert_eq!((runners.len(), pod.runners(), pod.files()), (3, runners, 2));
}

#[tokio::test]
async fn runners_take_the_pools_threads_and_the_models_context() {
    let shard = Shard::new().await;
    let model = entry("m", &shard.content(&Model::llama()), json!({"contextLength": 96, "parameters": {"top_k": 7}}));
    shard.list([&model]).await;
    let pod = Pod::start(&shard).await;
    pod.until_loaded([&model]).await;
    pod.answer(&model).await;
    let log = pod.ollama.process().log();
    let loads: Vec<_> = log.lines().filter(|line| line.contains("Operation:commit")).collect();
    assert!(matches!(loads[..], [load] if load.contains("NumThreads:1 ") && load.contains("KvSize:96 ")), "{loads:?}");
    assert!(pod.show(&model).await["parameters"].as_str().unwrap().contains("top_k"));
}

#[tokio::test]
async fn a_model_with_no_template_gets_the_one_that_ollama_detects() {
    let shard = Shard::new().await;
    let chatml = "{% for message in messages %}{{'<|im_start|>' + message['role'] + '\n' + message['content'] + \
        '<|im_end|>' + '\n'}}{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}";
    let mut content = shard.content(&Model::llama());
    content.weights = shard.hold(&with_key(&Model::llama(), "tokenizer.chat_template", &text(chatml)));
    let model = entry("m", &content, json!({"residency": "OnDemand"}));
    shard.list([&model]).await;
    let (pod, bare) = tokio::join!(Pod::start(&shard), async { Ollama::start().await.unwrap() });
    bare.import("m", &shard.path_of(&content.weights)).await.unwrap();
    let expected = bare.post("/api/show", &json!({"model": "m"})).await.unwrap();
    pod.until(&model, CopyState::Standby).await;
    let shown = pod.show(&model).await;
    assert_eq!(shown["template"], expected["template"]);
    assert!(shown["parameters"].as_str().unwrap().contains("<|im_end|>"), "{shown}");
    assert_eq!(pod.metric("loads_total", &model).await, Some(0));
}

#[tokio::test]
async fn a_garbled_or_missing_list_changes_nothing() {
    let shard = Shard::new().await;
    let (kept, added) = (shard.tiny(1), shard.tiny(2));
    shard.list([&kept]).await;
    let pod = Pod::start(&shard).await;
    pod.until_loaded([&kept]).await;
    let runner = pod.runners();
    shard.write_list("<html>").await;
    shard.config_maps.delete(&names::config_map(NAME), &DeleteParams::default()).await.unwrap();
    eventually("the garbled list was seen", async || pod.agent.log().contains("keeping the last good list")).await;
    assert_eq!(pod.status(&kept).await, 200);
    shard.list([&kept, &added]).await;
    pod.until_loaded([&added]).await;
    assert_eq!(pod.runners_of(&kept), runner);
}

#[tokio::test]
async fn a_burst_takes_few_reports_and_one_that_is_pruned_comes_back() {
    let shard = Shard::new().await;
    let content = shard.content(&Model::llama());
    let entries: Vec<_> =
        (0..40).map(|n| entry(&format!("v{n}"), &content, json!({"system": n.to_string()}))).collect();
    shard.list(&entries).await;
    let (began, pod) = (Instant::now(), Pod::start(&shard).await);
    pod.until_loaded(&entries).await;
    let (writes, took) = (shard.reports_written(), began.elapsed());
    assert!(writes <= 6 + took.as_secs() as usize, "{writes} writes in {took:?}");

    let prune = Patch::Merge(json!({"status": {"pods": {&pod.uid: null}}}));
    shard.shards.patch_status(NAME, &PatchParams::default(), &prune).await.unwrap();
    pod.until_loaded(&entries).await;
}
