//! Each request to llama.cpp leaves a sampler behind, which only Go's collector frees. The collector does not see that
//! memory and would let about 150 pile up, so the agent provokes it.

use super::{
    Serving,
    runner::{self, Engine},
};
use crate::api::{MIB, Revision};

/// An id, a logit and a probability.
const BYTES_PER_TOKEN: u64 = 12;
/// A sweep takes a few milliseconds, which is little beside the requests that leave this much.
const BYTES_PER_SWEEP: u64 = 4 * MIB;
const MOST_REQUESTS_PER_SWEEP: u64 = 128;
/// A sweep comes a little late, and not every one makes the collector run.
const SWEEPS_BOOKED: u64 = 4;

/// After how many requests the model's runner has to be swept, if it leaves samplers behind.
pub fn sweep_interval(revision: &Revision, serving: Serving) -> Option<u64> {
    let samples = runner::engines(revision, serving).contains(&Engine::LlamaCpp) && !revision.content.shape.embeds;
    samples.then(|| (BYTES_PER_SWEEP / sampler_bytes(revision)).clamp(1, MOST_REQUESTS_PER_SWEEP))
}

/// What those that wait for a sweep may take.
pub(super) fn dead_bytes(revision: &Revision, serving: Serving) -> u64 {
    // Requests that start together get one sweep between them.
    let between_sweeps = sweep_interval(revision, serving).map_or(0, |requests| requests.max(serving.parallel.into()));
    SWEEPS_BOOKED * between_sweeps * sampler_bytes(revision)
}

fn sampler_bytes(revision: &Revision) -> u64 {
    BYTES_PER_TOKEN * u64::from(revision.content.shape.vocabulary.max(1))
}
