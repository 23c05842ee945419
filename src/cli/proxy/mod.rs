//! `proxy`: a pool's endpoint on this machine's loopback.

mod tunnel;

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use anyhow::Context;
use axum::{
    Json, Router,
    body::{self, Body},
    extract::{Request, State},
    response::{IntoResponse, Response},
    serve::ListenerExt,
};
use http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use serde_json::json;
use tokio::net::TcpListener;

pub use self::tunnel::Tunnel;
use super::{Exit, describe, live, output, target::Target};
use crate::api::{ModelPool, names};

/// A request is held whole so that it can be sent again. The gateway's own limit is lower.
const MOST_BODY_BYTES: usize = 256 << 20;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The pool
    #[arg(default_value = "default", value_name = "POOL")]
    pool: String,
    /// The port on 127.0.0.1; 0 takes any free one
    #[arg(short, long, default_value_t = names::GATEWAY_PORT)]
    port: u16,
    /// An API key to add to every request, since the ollama CLI cannot send one
    #[arg(long, env = "MODELSHARD_API_KEY", hide_env_values = true, value_name = "KEY")]
    api_key: Option<String>,
}

struct Proxy {
    tunnel: Tunnel,
    authorization: Option<HeaderValue>,
}

pub async fn run(args: Args, target: &Target) -> anyhow::Result<Exit> {
    let client = target.connect().await?;
    let pool = live::get::<ModelPool>(&client, &args.pool).await?;
    if pool.spec.gateway.api_keys_secret_ref.is_some() && args.api_key.is_none() {
        output::note("warning: this pool asks for an API key; set MODELSHARD_API_KEY to have it added to requests");
    }
    let authorization = args.api_key.map(|key| format!("Bearer {}", key.trim()).parse()).transpose();
    let authorization = authorization.context("the API key has characters that no header can carry")?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).await.with_context(|| {
        format!("cannot listen on 127.0.0.1:{}; if an Ollama runs here, choose another with --port", args.port)
    })?;
    let address = listener.local_addr()?;
    output::print(format_args!("The pool {} is at http://{address} until you press Ctrl-C", args.pool))?;
    output::note(format_args!("Try: OLLAMA_HOST={address} ollama list"));

    let proxy = Arc::new(Proxy { tunnel: Tunnel::new(client, &args.pool), authorization });
    // Each token goes out as it comes.
    let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
    axum::serve(listener, Router::new().fallback(forward).with_state(proxy)).await?;
    Ok(Exit::Done)
}

async fn forward(State(proxy): State<Arc<Proxy>>, request: Request) -> Response {
    let refuse = |status: StatusCode, why: &str| (status, Json(json!({"error": why}))).into_response();
    let (mut head, body) = request.into_parts();
    if !is_from_this_machine(&head.headers) {
        return refuse(
            StatusCode::FORBIDDEN,
            "modelshard proxy answers only to localhost, and to no page of another site",
        );
    }
    let Ok(body) = body::to_bytes(body, MOST_BODY_BYTES).await else {
        return refuse(StatusCode::PAYLOAD_TOO_LARGE, "the request was cut short, or is over 256 MiB");
    };
    for answered_here in [header::TRANSFER_ENCODING, header::EXPECT] {
        head.headers.remove(answered_here);
    }
    head.headers.extend(proxy.authorization.clone().map(|key| (header::AUTHORIZATION, key)));
    match proxy.tunnel.send(&http::Request::from_parts(head, body)).await {
        Ok(response) => response.map(Body::new),
        Err(error) => {
            output::note(format_args!("warning: {}", describe(&error)));
            refuse(StatusCode::BAD_GATEWAY, &describe(&error))
        }
    }
}

/// Any web page can make the browser call localhost, and would then act with this user's access to the cluster.
fn is_from_this_machine(headers: &HeaderMap) -> bool {
    let is_local = |value: &HeaderValue| {
        let Ok(uri) = Uri::try_from(value.as_bytes()) else { return false };
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        // Desktop apps and editors have schemes of their own, which no site can claim.
        let is_app = uri.scheme_str().is_some_and(|scheme| !scheme.starts_with("http"));
        is_app
            || host.eq_ignore_ascii_case("localhost")
            || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback() || address.is_unspecified())
    };
    [header::HOST, header::ORIGIN].iter().filter_map(|name| headers.get(name)).all(is_local)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_local_hosts_and_origins_pass() {
        for (name, value, passes) in [
            (header::HOST, "127.0.0.1:11434", true),
            (header::HOST, "localhost", true),
            (header::HOST, "[::1]:11434", true),
            (header::HOST, "localhost.example:11434", false),
            (header::ORIGIN, "http://localhost:3000", true),
            (header::ORIGIN, "vscode-webview://abc", true),
            (header::ORIGIN, "https://site.example", false),
            (header::ORIGIN, "null", false),
        ] {
            let headers = HeaderMap::from_iter([(name, HeaderValue::from_static(value))]);
            assert_eq!(is_from_this_machine(&headers), passes, "{value}");
        }
    }
}
