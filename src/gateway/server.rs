//! Accepts connections, and lets go of them gently.

use std::{convert::Infallible, io, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use http::{HeaderValue, header::CONNECTION};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Gateway,
    limits::{BUFFER_BYTES, CONNECTIONS},
};
use crate::runtime::{self, admin::Readiness};

/// How long Services and ingress proxies may go on sending connections to a pod that was told to stop.
const ENDPOINTS_LAG: Duration = Duration::from_secs(5);
/// Closing with unread input resets the connection, and the client would lose the answer that says why.
const LINGER: Duration = Duration::from_secs(2);
/// Accepting fails when descriptors run out, and trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub async fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    // Container runtimes start with as few as 1,024 descriptors, and a stream takes two.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let listener = runtime::listen(address).await?;
    // The default backlog makes a burst of clients wait a second to connect.
    SockRef::from(&listener).listen(CONNECTIONS as i32)?;
    Ok(listener)
}

/// Serves until `shutdown`, a little longer for late arrivals, and then up to `drain` for the requests under way.
pub async fn serve(
    listener: TcpListener,
    gateway: Gateway,
    readiness: &Readiness,
    shutdown: CancellationToken,
    drain: Duration,
) {
    let server = Arc::new(Server { gateway, shutdown, closing: CancellationToken::new() });
    let room = Arc::new(Semaphore::new(CONNECTIONS));
    let accept = async {
        while let Ok(place) = room.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let server = server.clone();
                    tokio::spawn(async move {
                        if let Err(error) = server.converse(stream).await {
                            tracing::debug!(%error, "a connection ended badly");
                        }
                        drop(place);
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    };
    let stop = async {
        readiness.set(true);
        server.shutdown.cancelled().await;
        readiness.set(false);
        sleep(ENDPOINTS_LAG).await;
    };
    tokio::select! {
        () = accept => {}
        () = stop => {}
    }
    drop(listener);
    server.closing.cancel();
    if timeout(drain, room.acquire_many(CONNECTIONS as u32)).await.is_err() {
        tracing::warn!("cutting the requests that outlasted the drain");
    }
}

struct Server {
    gateway: Gateway,
    shutdown: CancellationToken,
    /// Follows `shutdown` once no more connections are accepted.
    closing: CancellationToken,
}

impl Server {
    async fn converse(&self, mut stream: TcpStream) -> io::Result<()> {
        let patience = self.gateway.limits.client_timeout();
        stream.set_nodelay(true)?;
        // The kernel drops a client that stops reading or vanishes, which costs a request nothing.
        let socket = SockRef::from(&stream);
        socket.set_tcp_user_timeout(Some(patience))?;
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(patience).with_interval(patience))?;
        self.answer_requests(&mut stream).await.map_err(io::Error::other)?;
        timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await??;
        Ok(())
    }

    async fn answer_requests(&self, stream: &mut TcpStream) -> hyper::Result<()> {
        let service = service_fn(|request| async {
            let mut response = self.gateway.respond(request).await;
            if self.shutdown.is_cancelled() {
                // Sends the client to another pod now; closing an idle connection later could cross its next request.
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(self.gateway.limits.client_timeout());
        builder.max_buf_size(BUFFER_BYTES).max_header_size(BUFFER_BYTES);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            biased;
            result = &mut connection => return result,
            () = self.closing.cancelled() => connection.as_mut().graceful_shutdown(),
        }
        connection.await
    }
}
