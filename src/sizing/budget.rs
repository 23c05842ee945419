//! How a shard pod's memory is divided, and how many requests it can pay for.
//!
//! ```text
//! shard.memory = agent │ idle server │ spare requests │ capacity: each runner with its booked requests
//! ```

use super::{Serving, runner};
use crate::api::{MIB, Shape, ShardSettings};

/// The agent container's memory limit. Ollama's container gets the rest of the pod.
pub const AGENT_MEMORY: u64 = 64 * MIB;
/// Ollama's server with no request in flight, which was measured at 10 to 20 MiB beside its program's pages.
const IDLE_SERVER_MEMORY: u64 = 32 * MIB;
/// What the requests that no booking pays for may take of the server, over a whole pod.
pub const SPARE_REQUEST_MEMORY: u64 = 32 * MIB;
/// The server's copies of a request that carries an image of 4 MiB.
const IMAGE_REQUEST_BYTES: u64 = 40 * MIB;

/// The environment that Ollama needs in order to stay within the estimates.
///
/// glibc otherwise gives each thread a heap of its own, in which freed memory stays. A runner on Ollama's engine then
/// grows for hundreds of requests, the further the more cores the node has.
pub const OLLAMA_ENV: [(&str, &str); 1] = [("MALLOC_ARENA_MAX", "1")];

/// The bytes that models may book in one shard.
pub fn shard_capacity(shard: &ShardSettings) -> u64 {
    let room = shard.memory.value().saturating_sub(AGENT_MEMORY + IDLE_SERVER_MEMORY + SPARE_REQUEST_MEMORY);
    shard.gpu_memory.as_ref().map_or(room, |gpu| room.min(gpu.value()))
}

/// How many requests may be inside Ollama for one runner.
///
/// Letting in only `booked` for each loaded runner is always safe, and bounds the pod too, since the bookings fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Admission {
    /// The requests that the runner answers at once, and that its booking pays for. At least one.
    pub booked: u32,
    /// What the server takes for each request.
    pub request_bytes: u64,
}

impl Admission {
    pub fn of(shape: &Shape, serving: Serving) -> Self {
        Self { booked: runner::parallel(shape, serving), request_bytes: request_bytes(shape) }
    }

    /// What one more request takes of [`SPARE_REQUEST_MEMORY`], or `None` if it has to wait.
    ///
    /// `in_runner` counts this runner's requests; `spare_taken` sums what the pod's requests have taken. One request
    /// may queue behind each that runs, so that the server prepares it while the runner is busy.
    pub fn admit(self, in_runner: u32, spare_taken: u64) -> Option<u64> {
        if in_runner < self.booked {
            return Some(0);
        }
        let fits = spare_taken.saturating_add(self.request_bytes) <= SPARE_REQUEST_MEMORY;
        (fits && in_runner < self.booked.saturating_mul(2)).then_some(self.request_bytes)
    }
}

/// The server parses the header anew for each request, which takes four to five times its length.
fn request_bytes(shape: &Shape) -> u64 {
    let image = if shape.vision.is_some() { IMAGE_REQUEST_BYTES } else { 0 };
    shape.header_bytes.saturating_mul(5).saturating_add(MIB / 4 + image)
}
