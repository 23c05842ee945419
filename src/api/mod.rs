//! The resources, and every other format that one role writes and another reads.
//!
//! ```text
//! ModelPool ──owns──▶ ModelShard ──owns──▶ ConfigMap (a list of Entry) and Deployment
//!     ▲                   └─ status.pods: one Report per agent
//! TrainedModel
//!     └─ status.artifact: the store's Content, which with the spec makes a Revision
//! ```

mod artifact;
pub mod claims;
pub mod condition;
mod crd;
pub mod digest;
mod entry;
mod exposure;
mod model;
pub mod names;
mod pool;
mod quantity;
mod revision;
mod shape;
mod shard;
pub mod uri;
pub mod wire;

pub use artifact::*;
pub use crd::crds;
pub use entry::*;
pub use exposure::*;
pub use model::*;
pub use pool::*;
pub use quantity::*;
pub use revision::*;
pub use shape::*;
pub use shard::*;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
