//! The connection to the API server.

use std::time::Duration;

use anyhow::Context;
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{ConfigExt, retry::RetryPolicy},
};
use tower::{BoxError, ServiceBuilder};

/// A connection is probed when it has been idle this long, and given up after three times as long without an answer.
const PROBE_AFTER: Duration = Duration::from_secs(4);

/// A client for the cluster of `KUBECONFIG`, or else the one that this pod runs in.
pub async fn connect() -> anyhow::Result<Client> {
    client(config().await?)
}

pub async fn config() -> anyhow::Result<Config> {
    Config::infer().await.context("no cluster to talk to; set KUBECONFIG or run in a pod")
}

/// kube's own client sends no TCP keep-alive, so after a network fault its watches stay silent for minutes. It also
/// leaves Nagle's algorithm on, which holds a request's second write for 40 ms.
pub fn client(config: Config) -> anyhow::Result<Client> {
    // Probes would reach the proxy only.
    if config.proxy_url.is_some() {
        return Ok(config.try_into()?);
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(PROBE_AFTER));
    tcp.set_keepalive(Some(PROBE_AFTER));
    tcp.set_keepalive_interval(Some(PROBE_AFTER));
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(3 * PROBE_AFTER));
    let mut tls = TimeoutConnector::new(config.rustls_https_connector_with_connector(tcp)?);
    tls.set_connect_timeout(config.connect_timeout);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .retry(RetryPolicy::server_retry())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(legacy::Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(tls));
    Ok(Client::new(service, config.default_namespace))
}
