//! Bad models, a bad store, and processes that die.

use std::fs;

use kube::api::DeleteParams;
use lab::{Signal, eventually, gguf::Model};
use modelshard::api::{Blob, CopyState, GIB, names, wire};
use rustix::{
    fs::{CWD, FileType, Mode, mknodat},
    process::{Pid, kill_process},
};
use serde_json::json;

use crate::{
    pod::Pod,
    shard::{NAME, Shard, entry, revision, with_key},
};

#[tokio::test]
async fn bad_models_say_why_and_hold_up_neither_the_good_one_nor_readiness() {
    let shard = Shard::new().await;
    let good = shard.tiny(1);
    let mut page = shard.content(&Model::llama().seed(2));
    page.weights = shard.hold(b"<!doctype html><title>Sign in</title>");
    let page = entry("page", &page, json!({}));
    let template = entry("template", &revision(&good).content, json!({"template": "{{ .Prompt"}));
    let mut cut = shard.content(&Model::llama().seed(3));
    cut.adapter = Some(shard.hold(&Model { embedding: 256, ..Model::llama() }.lora().bytes()));
    let misfit = entry("misfit", &cut, json!({}));
    shard.list([&page, &template, &misfit, &good]).await;
    let pod = Pod::start(&shard).await;
    assert!(pod.until(&page, CopyState::Failed).await.message.contains("GGUF"));
    assert!(pod.until(&template, CopyState::Failed).await.message.contains("template"));
    assert!(pod.until(&misfit, CopyState::Failed).await.message.starts_with("Ollama says"));
    pod.until_loaded([&good]).await;
    eventually("the pod is ready", async || pod.is_ready().await).await;
    let refusal = pod.ask(&page).send().await.unwrap();
    assert_eq!((refusal.status().as_u16(), refusal.headers().contains_key(wire::REFUSED_HEADER)), (503, true));
    pod.answer(&good).await;
    assert_eq!(pod.metric("loads_total", &good).await, Some(1));
}

#[tokio::test]
async fn a_file_that_is_missing_or_corrupt_in_the_store_is_never_kept_and_is_fetched_again() {
    let shard = Shard::new().await;
    let (missing, corrupt) = (shard.on_demand(1), shard.tiny(2));
    let paths = [&missing, &corrupt].map(|entry| shard.path_of(&revision(entry).content.weights));
    let whole = paths.each_ref().map(|path| fs::read(path).unwrap());
    fs::remove_file(&paths[0]).unwrap();
    fs::write(&paths[1], &whole[0]).unwrap();
    shard.list([&missing, &corrupt]).await;
    let pod = Pod::start(&shard).await;
    assert!(pod.until(&missing, CopyState::Failed).await.message.contains("404"));
    assert!(pod.until(&corrupt, CopyState::Failed).await.message.contains("does not match its digest"));
    eventually("no file is kept", async || pod.files() == 0).await;

    for (path, bytes) in paths.iter().zip(whole) {
        fs::write(path, bytes).unwrap();
    }
    pod.until(&missing, CopyState::Standby).await;
    pod.until_loaded([&corrupt]).await;
}

#[tokio::test]
async fn a_file_that_crashes_ollama_gets_two_tries_and_its_neighbour_comes_back() {
    const ZERO_AS_U32: [u8; 8] = [4, 0, 0, 0, 0, 0, 0, 0];
    let shard = Shard::new().await;
    let good = shard.tiny(1);
    let mut content = shard.content(&Model::llama());
    content.weights = shard.hold(&with_key(&Model::llama(), "general.alignment", &ZERO_AS_U32));
    let bad = entry("bad", &content, json!({}));
    shard.list([&good]).await;
    let mut pod = Pod::start(&shard).await;
    pod.until_loaded([&good]).await;
    shard.list([&good, &bad]).await;
    eventually("the file is blamed", async || pod.until(&bad, CopyState::Failed).await.message.contains("crashed"))
        .await;
    let mut deaths = 0;
    eventually("the neighbour answers after the second crash", async || {
        if pod.ollama.process().exit_status().is_some() {
            deaths += 1;
            // It may crash again before it has answered.
            let _ = pod.ollama.restart().await;
        }
        deaths >= 2 && pod.status(&good).await == 200
    })
    .await;
    assert_eq!(deaths, 2);
}

#[tokio::test]
async fn large_downloads_that_hang_hold_up_no_small_model() {
    let shard = Shard::new().await;
    let small = shard.tiny(1);
    let large = [1, 2, 3].map(|digit| {
        let mut content = revision(&small).content.clone();
        content.weights = Blob { digest: format!("sha256:{digit:064}"), size: GIB };
        // The file server waits for ever to open a pipe.
        mknodat(CWD, shard.path_of(&content.weights), FileType::Fifo, Mode::RUSR, 0).unwrap();
        entry(&format!("large{digit}"), &content, json!({}))
    });
    shard.list(&large).await;
    let pod = Pod::start(&shard).await;
    eventually("they hang", async || shard.store.requests().len() >= 2).await;
    shard.list(large.iter().chain([&small])).await;
    pod.until_loaded([&small]).await;
    assert!(!pod.is_ready().await);
    shard.list([&small]).await;
    eventually("the pod is ready without them", async || pod.is_ready().await).await;
}

#[tokio::test]
async fn a_runner_that_is_killed_comes_back_unasked_and_alone() {
    let shard = Shard::new().await;
    let (victim, neighbour) = (shard.tiny(1), shard.tiny(2));
    shard.list([&victim, &neighbour]).await;
    let pod = Pod::start(&shard).await;
    pod.until_loaded([&victim, &neighbour]).await;
    let spared = pod.runners_of(&neighbour);
    kill_process(Pid::from_raw(pod.runners_of(&victim).pop_first().unwrap()).unwrap(), Signal::KILL).unwrap();
    pod.until_metric("loads_total", &victim, 2).await;
    pod.until_loaded([&victim]).await;
    pod.answer(&victim).await;
    assert_eq!((pod.runners_of(&victim).len(), pod.runners_of(&neighbour)), (1, spared));
}

#[tokio::test]
async fn when_ollama_dies_the_report_says_so_its_orphans_go_and_all_is_loaded_again() {
    let shard = Shard::new().await;
    let (pinned, standing) = (shard.tiny(1), shard.on_demand(2));
    shard.list([&pinned, &standing]).await;
    let mut pod = Pod::start(&shard).await;
    pod.until_loaded([&pinned]).await;
    let before = pod.answer(&pinned).await;
    eventually("the pod is ready", async || pod.is_ready().await).await;

    pod.ollama.process().signal(Signal::KILL);
    pod.until(&pinned, CopyState::Failed).await;
    pod.until(&standing, CopyState::Failed).await;
    assert_eq!(pod.status(&pinned).await, 503);
    assert!(pod.is_ready().await);
    eventually("nothing is left to crash the next", async || (pod.runners().len(), pod.manifests()) == (0, 0)).await;

    pod.ollama.restart().await.unwrap();
    pod.until_loaded([&pinned]).await;
    pod.until(&standing, CopyState::Standby).await;
    assert_eq!(pod.answer(&pinned).await, before);
}

#[tokio::test]
async fn a_new_agent_takes_over_the_runners_with_no_list_to_read_and_clears_what_was_draining() {
    let shard = Shard::new().await;
    let (pinned, warm, dropped) = (shard.tiny(1), shard.on_demand(2), shard.tiny(3));
    shard.list([&pinned, &warm, &dropped]).await;
    let mut pod = Pod::start(&shard).await;
    pod.until_loaded([&pinned, &dropped]).await;
    pod.answer(&warm).await;
    let kept = &pod.runners() - &pod.runners_of(&dropped);
    let _stream = pod.hold_open(&dropped).await;
    shard.list([&pinned, &warm]).await;
    pod.until_report("the model is dropped", |report| report.models.len() == 2).await;

    pod.kill_agent().await;
    shard.config_maps.delete(&names::config_map(NAME), &DeleteParams::default()).await.unwrap();
    pod.start_agent();
    pod.until_metric("loaded", &warm, 1).await;
    assert_ne!(pod.answer(&pinned).await, pod.answer(&warm).await);
    assert_eq!((pod.runners(), pod.files(), pod.manifests()), (kept, 2, 2));
    assert_eq!(pod.ollama.get("/api/ps").await.unwrap()["models"].as_array().unwrap().len(), 2);
}
