//! What clients may take of the gateway. Together these bound its memory.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use super::error::Error;

/// Each costs about 30 KiB while it streams.
pub const CONNECTIONS: usize = 8192;
/// A quarter of the connections, so that a flood for one model leaves room for the others.
const REQUESTS_PER_MODEL: usize = CONNECTIONS / 4;
/// The most that a connection buffers in one place, and so the longest request head.
pub const BUFFER_BYTES: usize = 64 << 10;
/// After decompression. Holds the 25 MB of audio that OpenAI's clients may send, or several photographs.
pub const BODY_BYTES: usize = 32 << 20;
/// All bodies in memory at once, but for those within [`BUFFER_BYTES`], which the number of connections bounds.
const ALL_BODIES_BYTES: usize = 8 * BODY_BYTES;
/// A body is kept until its answer starts, so a model with a long queue could otherwise hold them all.
const BODIES_PER_MODEL_BYTES: usize = ALL_BODIES_BYTES / 2;

static CHARGED: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug, clap::Args)]
pub struct Limits {
    /// How long a request may wait for a copy of its model to serve
    #[arg(long, env = "MODELSHARD_WAIT_SECONDS", default_value_t = 60, value_parser = seconds())]
    wait_seconds: u64,
    /// How long a client may take to send a request's head, to send its body, or to resume reading
    // The default outlasts the 60 s for which ingress proxies keep an idle connection.
    #[arg(long, env = "MODELSHARD_CLIENT_TIMEOUT_SECONDS", default_value_t = 75, value_parser = seconds())]
    client_timeout_seconds: u64,
}

fn seconds() -> clap::builder::RangedU64ValueParser {
    clap::value_parser!(u64).range(1..=3600)
}

impl Limits {
    pub fn wait(&self) -> Duration {
        Duration::from_secs(self.wait_seconds)
    }

    pub fn client_timeout(&self) -> Duration {
        Duration::from_secs(self.client_timeout_seconds)
    }
}

/// Refuses what would take one model past its share of the gateway.
pub fn check_share(requests: usize, body_bytes: usize) -> Result<(), Error> {
    if requests <= REQUESTS_PER_MODEL && body_bytes <= BODIES_PER_MODEL_BYTES { Ok(()) } else { Err(Error::ModelFull) }
}

/// One body's share of the memory for all bodies, given back on drop.
#[derive(Debug, Default)]
pub struct Charge(usize);

impl Charge {
    pub fn raise_to(&mut self, bytes: usize) -> Result<(), Error> {
        if bytes > BUFFER_BYTES.max(self.0) {
            let raised = |all: usize| Some(all - self.0 + bytes).filter(|&all| all <= ALL_BODIES_BYTES);
            CHARGED.fetch_update(Ordering::Relaxed, Ordering::Relaxed, raised).map_err(|_| Error::GatewayFull)?;
            self.0 = bytes;
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.0
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.0 > 0 {
            CHARGED.fetch_sub(self.0, Ordering::Relaxed);
        }
    }
}
