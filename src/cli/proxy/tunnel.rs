//! Reaching a pool's gateway from outside the cluster, through the API server.

use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Portforwarder},
    client::UpgradeConnectionError,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::Instant,
};

use crate::{api::names, runtime::retry::Backoff};

/// Enough for a pod to be replaced.
const PATIENCE: Duration = Duration::from_mins(1);

/// Each request gets a port-forward of its own to a pod that is ready just then, so there is no state to go stale.
pub struct Tunnel {
    pods: Api<Pod>,
    gateways: ListParams,
}

impl Tunnel {
    /// To the pool of this name in the client's namespace.
    pub fn new(client: Client, pool: &str) -> Self {
        let selector = format!("{},{}=gateway", names::children_of(pool), names::COMPONENT_LABEL);
        Self { pods: Api::default_namespaced(client), gateways: ListParams::default().labels(&selector) }
    }

    /// Sends the request again until an answer begins, which is safe because the gateway changes nothing.
    pub async fn send(&self, request: &Request<Bytes>) -> anyhow::Result<Response<Incoming>> {
        let deadline = Instant::now() + PATIENCE;
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));
        loop {
            match self.send_once(request.clone()).await {
                Err(error) if is_denial(&error) => {
                    return Err(error
                        .context("the proxy needs permission to list pods, and to get and create pods/portforward"));
                }
                Err(_) if Instant::now() < deadline => backoff.pause().await,
                outcome => return outcome.context("cannot reach the pool's gateway"),
            }
        }
    }

    /// A connection to a gateway pod, and what keeps it open.
    pub async fn open(&self) -> anyhow::Result<(impl AsyncRead + AsyncWrite + Unpin + use<>, Portforwarder)> {
        let pods = self.pods.list(&self.gateways).await?;
        let ready: Vec<_> = pods.into_iter().filter(takes_requests).collect();
        let pod = fastrand::choice(ready).context("none of its pods is ready; see `modelshard status`")?;
        let mut forward = self.pods.portforward(&pod.name_any(), &[names::GATEWAY_PORT]).await?;
        let stream = forward.take_stream(names::GATEWAY_PORT).context("the port was not forwarded")?;
        Ok((stream, forward))
    }

    async fn send_once(&self, request: Request<Bytes>) -> anyhow::Result<Response<Incoming>> {
        let (stream, forward) = self.open().await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(async move {
            // A failure shows in the answer's body.
            let _ = connection.await;
            forward.abort();
        });
        Ok(sender.send_request(request.map(Full::new)).await?)
    }
}

fn takes_requests(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none() && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

fn is_denial(error: &anyhow::Error) -> bool {
    let code = match error.downcast_ref() {
        Some(kube::Error::Api(status)) => status.code,
        Some(kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(code))) => code.as_u16(),
        _ => return false,
    };
    code == StatusCode::UNAUTHORIZED || code == StatusCode::FORBIDDEN
}
