//! Starting, stopping, and going on without the API server.

use std::process::Command;

use lab::{ControlPlane, Signal};
use serde_json::json;

use crate::{
    agent::{Agent, DONE, NDJSON, say},
    pool::Pool,
};

#[tokio::test]
async fn routes_outlast_the_api_server_but_a_new_gateway_waits_for_it() {
    let plane = Box::leak(Box::new(ControlPlane::start().await.unwrap()));
    let (pool, agent) = (Pool::on(plane).await, Agent::answering("a").await);
    pool.serve("m", &[&agent.address]).await;
    let running = pool.gateway(&[]).await;

    pool.plane.api_server().pause().await;
    let late = pool.launch(Command::new(env!("CARGO_BIN_EXE_modelshard")), pool.plane.kubeconfig(), &[]);
    lab::eventually("the new gateway is alive", async || late.admin("/healthz").await).await;
    assert_eq!(running.chat("m").await.0, 200);
    assert_eq!(running.chat("unknown").await.0, 404);
    assert!(late.admin("/readyz").await.is_err());

    pool.plane.api_server().signal(Signal::CONT);
    lab::eventually("the new gateway is ready", async || late.admin("/readyz").await).await;
    assert_eq!(late.chat("m").await.0, 200);
    pool.plane.api_server().signal(Signal::KILL);
    lab::eventually("the watch has failed", async || running.log().contains("watch failed")).await;
    assert_eq!(running.chat("m").await.0, 200);
}

#[tokio::test]
async fn a_stopping_gateway_takes_late_requests_and_finishes_its_streams() {
    let (pool, agent) = (Pool::new().await, Agent::fed(NDJSON).await);
    pool.serve("m", &[&agent.address]).await;
    let gateway = pool.gateway(&[]).await;
    gateway.signal(Signal::TERM);
    lab::eventually("it is unready", async || gateway.admin("/readyz").await.is_err()).await;
    let (response, feed) = agent.open(gateway.post("/api/chat", &json!({"model": "m"})), "{}\n").await;
    assert_eq!(response.headers()["connection"], "close");

    lab::eventually("it accepts no more", async || std::net::TcpStream::connect(gateway.address).is_err()).await;
    say(&feed, DONE);
    drop(feed);
    assert_eq!(response.text().await.unwrap(), format!("{{}}\n{DONE}"));
    assert!(gateway.wait().await.unwrap().success());
}

#[tokio::test]
async fn a_stream_that_outlasts_the_drain_is_cut_visibly() {
    let (pool, agent) = (Pool::new().await, Agent::fed(NDJSON).await);
    pool.serve("m", &[&agent.address]).await;
    let gateway = pool.gateway(&["--drain-seconds=1"]).await;
    let (response, _feed) = agent.open(gateway.post("/api/chat", &json!({"model": "m"})), "{}\n").await;
    gateway.signal(Signal::TERM);
    assert!(response.text().await.is_err());
    assert!(gateway.wait().await.unwrap().success());
}
