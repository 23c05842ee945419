//! What a pool would do with given models and settings, and which settings serve them best. No I/O happens here.
//!
//! ```text
//! models ─▶ Inventory ─▶ Forecast (the controller's planner)
//!                           │ for each Setting of the Grid
//! trace ──▶ Traffic ─────▶ Outcome (the agent's eviction policy) ─▶ Advice ─▶ report
//! Profile ▶ Timing ─────────┘
//! ```

mod advice;
pub mod figures;
mod forecast;
mod inventory;
mod node;
mod profile;
mod report;
mod setting;
mod sweep;
mod timing;
pub mod trace;
mod traffic;

pub use advice::{Advice, Goals, Verdict};
pub use forecast::{Change, Forecast, Refusal, Start};
pub use inventory::{Inventory, files_of, resolve};
pub use node::Node;
pub use profile::{Measured, Profile, median};
pub use report::Report;
pub use setting::{Grid, LEAST_SHARD_MEMORY, Setting};
pub use sweep::{Outcome, Rental, Study};
pub use timing::Timing;
pub use trace::Trace;
pub use traffic::Traffic;

use crate::placement::{Replica, Shard};

/// A shard's copies, by the runner that they share.
fn runners(shard: &Shard) -> Vec<Vec<&Replica>> {
    let mut replicas: Vec<_> = shard.replicas.iter().collect();
    replicas.sort_by_key(|replica| replica.booking.runner);
    replicas.chunk_by(|a, b| a.booking.runner == b.booking.runner).map(<[_]>::to_vec).collect()
}
