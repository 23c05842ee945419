//! Loopback ports and an HTTP client.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use serde_json::Value;

/// Above Ollama's port and below the kernel's ephemeral range, where any outgoing connection could take ours.
const PORTS: Range<u16> = 12_000..32_000;
const BLOCK: u16 = 32;

/// A loopback TCP port that no other caller gets, in this process or another, for as long as this process lives.
pub fn free_port() -> u16 {
    static UNUSED: Mutex<Range<u16>> = Mutex::new(0..0);
    let mut unused = crate::locked(&UNUSED);
    loop {
        match unused.find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()) {
            Some(port) => return port,
            None => *unused = claim_block(),
        }
    }
}

/// A block of TCP ports belongs to the process that holds the UDP port of the same number as its first.
fn claim_block() -> Range<u16> {
    let mut starts: Vec<u16> = PORTS.step_by(BLOCK.into()).collect();
    fastrand::shuffle(&mut starts);
    let (start, claim) = starts
        .into_iter()
        .find_map(|start| Some((start, UdpSocket::bind((Ipv4Addr::LOCALHOST, start)).ok()?)))
        .expect("every block of loopback ports is taken");
    std::mem::forget(claim);
    start..start + BLOCK
}

/// A plain HTTP client that ignores the machine's proxy settings. Make one per tokio runtime.
pub fn http() -> reqwest::Client {
    choose_tls_provider();
    // Reading the system's certificates takes longer than most requests of a test.
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().expect("the client's settings are valid")
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, which nothing on loopback needs")]
pub(crate) fn choose_tls_provider() {
    // An error means that one is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Sends a request. Returns its JSON, or an error with the status and the body.
pub async fn json_of(request: reqwest::RequestBuilder) -> Result<Value> {
    let response = request.send().await?;
    let (status, url) = (response.status(), response.url().clone());
    let body = response.text().await?;
    ensure!(status.is_success(), "{url} answered {status}: {body}");
    Ok(serde_json::from_str(&body)?)
}
