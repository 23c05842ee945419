//! Downloads that are slow, cut, throttled or proxied.

use std::time::Duration;

use axum::response::IntoResponse;
use http::{Method, StatusCode};
use lab::{eventually, gguf::Model};
use tokio_util::sync::CancellationToken;

use crate::{
    fixture::{Setup, Store, gguf},
    resolving::staged,
    stage::{File, Stage},
};

/// Serves half of a file and hangs. Cancelling the token cuts the connection; from then on the file is served whole.
fn hanging(stage: &Stage, path: &str, bytes: &[u8]) -> CancellationToken {
    let (file, cut) = (File::new(bytes), CancellationToken::new());
    let signal = cut.clone();
    stage.on(path, move |call| if cut.is_cancelled() { file.answer(call) } else { file.half(call, &cut) });
    signal
}

async fn until_half_way(store: &Store, name: &str) {
    store.until(name, |artifact| artifact.progress.clone().filter(|text| text.starts_with("50% of "))).await;
}

fn second_half(bytes: &[u8]) -> String {
    format!("bytes={}-", bytes.len() / 2)
}

#[tokio::test]
async fn a_slow_download_shows_its_progress_and_resumes_when_cut() {
    let (stage, store) = staged().await;
    let cut = hanging(&stage, "m.gguf", &gguf(1));
    store.add("m", &stage.url("m.gguf")).await;
    until_half_way(&store, "m").await;
    cut.cancel();
    store.expect_weights("m", &gguf(1)).await;
    assert_eq!(stage.ranges("m.gguf"), ["", &second_half(&gguf(1))]);
    assert_eq!(store.until("m", |artifact| Some(artifact.progress.clone())).await, None);
}

#[tokio::test]
async fn a_killed_store_resumes_a_file_unless_it_has_changed() {
    let (stage, mut store) = staged().await;
    for (name, seed) in [("same", 1), ("changed", 2)] {
        hanging(&stage, name, &gguf(seed));
        store.add(name, &stage.url(name)).await;
    }
    until_half_way(&store, "same").await;
    until_half_way(&store, "changed").await;
    store.kill().await;
    assert_eq!(std::fs::read_dir(store.setup.files.join("data/blobs")).unwrap().count(), 0);
    stage.put("same", gguf(1));
    stage.put("changed", gguf(3));
    store.restart().await;
    store.expect_weights("same", &gguf(1)).await;
    store.expect_weights("changed", &gguf(3)).await;
    assert_eq!(stage.ranges("same"), ["", &second_half(&gguf(1))]);
}

#[tokio::test]
async fn a_model_deleted_while_it_downloads_leaves_nothing_and_its_name_serves_again() {
    let (stage, store) = staged().await;
    hanging(&stage, "slow.gguf", &gguf(1));
    store.add("m", &stage.url("slow.gguf")).await;
    until_half_way(&store, "m").await;
    store.delete("m").await;
    store.add("m", &stage.put("m.gguf", gguf(2))).await;
    store.expect_weights("m", &gguf(2)).await;
    let partial = store.setup.files.join("data/partial");
    eventually("the partial file is gone", async || std::fs::read_dir(&partial).unwrap().count() == 0).await;
}

#[tokio::test]
async fn large_downloads_are_bounded_and_hold_up_no_small_one() {
    let (stage, store) = staged().await;
    let start = Model::llama().bytes();
    let names = ["a", "b", "c", "d", "e", "f"];
    for name in names {
        let start = start.clone();
        let url = stage.on(name, move |_| {
            use futures::{StreamExt, stream};
            let body = stream::iter([std::io::Result::Ok(start.clone())]).chain(stream::pending());
            ([("content-length", 100 << 20)], axum::body::Body::from_stream(body))
        });
        store.add(name, &url).await;
    }
    for name in names {
        store.until(name, |artifact| artifact.progress.clone()).await;
    }
    let four = 4 * start.len() as u64;
    eventually("four are under way", async || store.metric("downloaded_bytes_total").await >= four).await;
    store.add("small", &stage.put("small", gguf(1))).await;
    store.expect_weights("small", &gguf(1)).await;
    assert_eq!(store.metric("downloaded_bytes_total").await, four + gguf(1).len() as u64);
}

#[tokio::test]
async fn a_server_that_asks_for_a_pause_gets_it() {
    let (stage, store) = staged().await;
    let (file, seen) = (File::new(gguf(1)), stage.clone());
    let url = stage.on("m.gguf", move |call| match seen.calls("m.gguf").len() {
        1 => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3")]).into_response(),
        _ => file.answer(call),
    });
    store.add("m", &url).await;
    store.expect_weights("m", &gguf(1)).await;
    let calls = stage.calls("m.gguf");
    assert!(calls[1].at - calls[0].at >= Duration::from_secs(3));
}

#[tokio::test]
async fn downloads_use_the_proxy_but_loopback_and_the_api_server_do_not() {
    let (proxy, local) = (Stage::start().await, Stage::start().await);
    let setup =
        Setup::new().listing(&local.url("")).env("HTTP_PROXY", &proxy.url("")).env("HTTPS_PROXY", &proxy.url(""));
    let store = setup.start().await;
    proxy.put("far.gguf", gguf(1));
    store.add("far", "http://models.invalid/far.gguf").await;
    store.add("near", &local.put("near.gguf", gguf(2))).await;
    store.add("tunnelled", "https://models.invalid/m.gguf").await;
    store.expect_weights("far", &gguf(1)).await;
    store.expect_weights("near", &gguf(2)).await;
    assert!(!store.expect_failure("tunnelled", "Unavailable", "cannot read").await.permanent);
    let tunnels = proxy.calls("");
    assert!(
        !tunnels.is_empty()
            && tunnels.iter().all(|call| call.method == Method::CONNECT && call.uri == "models.invalid:443")
    );
    assert!(proxy.calls("near.gguf").is_empty());
}

#[tokio::test]
async fn a_host_that_accepts_and_never_answers_holds_up_no_other_download() {
    let (silent, stage) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Stage::start().await);
    let silent_url = format!("http://{}", silent.local_addr().unwrap());
    let store = Setup::new().listing(&silent_url).listing(&stage.url("")).start().await;
    let mut connections = Vec::new();
    for index in 0..20 {
        store.add(&format!("m{index}"), &format!("{silent_url}/{index}.gguf")).await;
        connections.push(silent.accept().await.unwrap());
    }
    stage.put("good.gguf", gguf(1));
    store.add("good", &stage.url("good.gguf")).await;
    store.expect_weights("good", &gguf(1)).await;
    assert!(store.models.get("m0").await.unwrap().artifact().is_none(), "the others had to time out first");
}
