//! Where each model stands after a pass: the few facts that its status depends on, cheap to compare.

use crate::{
    api::{Basis, CopyState, Id, TrainedModel, claims::Conflict},
    placement::{Demand, Listing, Snapshot, Unplaced},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    /// What the current spec asks for; `None` while an earlier revision stands in for it, or nothing does.
    pub listing: Option<Listing>,
    pub unplaced: Option<Unplaced>,
    /// The shards that hold any copy.
    pub shards: Vec<u32>,
    /// Copies of the current spec: placed and staying, serving, and in memory.
    pub placed: u32,
    pub serving: u32,
    pub loaded: u32,
    pub old_revision_serves: bool,
    pub peak: u64,
    /// Why a copy of the current spec failed to load.
    pub load_failure: Option<String>,
    pub conflicts: Vec<Conflict>,
}

/// In the order of the metrics' `MODEL_STATES`.
#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Ready,
    Starting,
    Unplaced,
    Failed,
}

impl Standing {
    /// Without what the plan and the other models have to say: `unplaced` and `conflicts`.
    pub fn of_all(demands: &[&Demand], snapshot: &Snapshot) -> Vec<Self> {
        let for_current_source = |demand: &Demand, wanted: &Listing| {
            demand.listing() == Some(wanted) || wanted.entry.source == demand.model.source()
        };
        let listings = demands.iter().zip(&snapshot.wanted);
        let listings =
            listings.map(|(demand, wanted)| wanted.clone().filter(|wanted| for_current_source(demand, wanted)));
        let mut standings: Vec<_> = listings.map(|listing| Self { listing, ..Self::default() }).collect();
        for shard in &snapshot.shards {
            for replica in &shard.replicas {
                let standing = &mut standings[replica.model];
                if let Err(position) = standing.shards.binary_search(&shard.index) {
                    standing.shards.insert(position, shard.index);
                }
                let report = snapshot.reported.get(&(shard.index, replica.model, replica.booking.revision));
                let state = report.map(|report| report.state);
                if standing.listing.as_ref().is_none_or(|listing| listing.booking.revision != replica.booking.revision)
                {
                    standing.old_revision_serves |= state.is_some_and(CopyState::serves);
                    continue;
                }
                standing.placed += u32::from(replica.leaving.is_none());
                standing.serving += u32::from(state.is_some_and(CopyState::serves));
                standing.loaded += u32::from(state == Some(CopyState::Loaded));
                standing.peak = standing.peak.max(report.map_or(0, |report| report.peak));
                if let Some(failed) = report.filter(|report| report.state == CopyState::Failed) {
                    standing.load_failure = Some(failed.message.clone());
                }
            }
        }
        standings
    }

    pub fn revision(&self) -> Option<Id> {
        Some(self.listing.as_ref()?.entry.revision.as_ref()?.id)
    }

    pub fn booked(&self) -> Option<(u64, Basis)> {
        self.listing.as_ref().map(|listing| (listing.booking.bytes, listing.entry.basis))
    }

    /// The claim of another model on this one's own name.
    pub fn name_taken(&self, model: &TrainedModel) -> Option<&Conflict> {
        self.conflicts.iter().find(|conflict| Some(&conflict.name) == model.metadata.name.as_ref())
    }

    pub fn is_ready(&self, model: &TrainedModel, gateway_serves: bool) -> bool {
        self.serving > 0 && gateway_serves && self.name_taken(model).is_none()
    }

    /// As it is while the gateway serves.
    pub fn state(&self, model: &TrainedModel) -> State {
        let source_failed = || self.revision().is_none() && model.artifact().is_some_and(|it| it.failure.is_some());
        if self.is_ready(model, true) {
            State::Ready
        } else if self.unplaced.is_some() {
            State::Unplaced
        } else if self.load_failure.is_some() || self.name_taken(model).is_some() || source_failed() {
            State::Failed
        } else {
            State::Starting
        }
    }
}
