//! How Ollama sets up the runner for a model.

use super::Serving;
use crate::api::Shape;

/// The requests that the runner answers at once.
pub fn parallel(shape: &Shape, serving: Serving) -> u32 {
    if shape.embeds { 1 } else { serving.parallel.max(1) }
}
