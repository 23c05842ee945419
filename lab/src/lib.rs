//! Real components for modelshard's tests, benchmarks and demo. Nothing here ships.
//!
//! ```no_run
//! # async fn example() -> anyhow::Result<()> {
//! let plane = lab::ControlPlane::shared().await?;
//! let namespace = plane.namespace().await?;
//! plane.kubectl(&["-n", &namespace, "create", "configmap", "greeting"]).await?;
//! lab::eventually("the ConfigMap exists", async || plane.kubectl(&["-n", &namespace, "get", "cm/greeting"]).await).await;
//! # Ok(()) }
//! ```
//!
//! Whatever the lab starts ends when its handle is dropped, or else with the process that started it. No handle is
//! tied to a tokio runtime, so any of them may live in a static.

mod access;
mod cluster;
mod control_plane;
mod file_server;
pub mod gguf;
pub mod hub;
mod install;
mod net;
mod ollama;
mod process;
mod scratch;
mod stand_in;
pub mod tools;
mod wait;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use access::Access;
pub use cluster::{Cluster, Inside};
pub use control_plane::{ControlPlane, Write};
pub use file_server::FileServer;
pub use install::CONTROLLER_NAMESPACE;
pub use net::{free_port, http, json_of};
pub use ollama::Ollama;
pub use process::{Process, Signal};
pub use scratch::Scratch;
use sha2::{Digest, Sha256};
pub use stand_in::StandIn;
pub use wait::{Outcome, eventually, patience, within};

/// A pool's token, for roles that are started without a controller.
pub const TOKEN: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

/// A file's SHA-256, as manifests write it.
pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// Whether a benchmark's command line names this part of it, or none.
pub fn is_wanted(part: &str) -> bool {
    let named: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    named.is_empty() || named.iter().any(|name| name == part)
}

/// A path inside the repository.
pub fn repo_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(relative)
}

/// A test that panics must not fail the others that share a handle with it.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
