//! How much memory a model needs, and how much of a shard is there for models.
//!
//! ```text
//! file ──gguf::read──▶ Header ──shape──▶ Shape ──estimate──▶ Estimate
//!                                 (stored)     ▲ context length, Serving
//! ```

mod budget;
mod estimate;
pub mod eviction;
mod family;
pub mod gguf;
mod runner;
mod samplers;
mod serving;
mod shape;

pub use budget::*;
pub use estimate::*;
pub use samplers::sweep_interval;
pub use serving::*;
pub use shape::shape;
