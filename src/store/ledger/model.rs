//! The little that the store remembers of each model.

use std::sync::Arc;

use super::{jobs::Goal, pace::Priority};
use crate::{
    api::{Content, Failure, Id, TrainedModel},
    store::{
        resolve::Request,
        volume::{Hold, Holds},
    },
};

/// A change to a model's `status.artifact`.
#[derive(Debug, PartialEq)]
pub enum Update {
    Progress(String),
    Failed(Failure),
    /// The holds cover the time until the status has the content.
    Resolved(Box<Content>, Vec<Hold>),
    /// Sets or clears the failure beside the content.
    Loss(Option<Failure>),
}

impl Update {
    pub fn resolved(content: Content, holds: &Holds) -> Self {
        let held = content.blobs().map(|blob| holds.hold(&blob.digest)).collect();
        Self::Resolved(content.into(), held)
    }
}

pub struct Model {
    pub uid: String,
    pub seen: Seen,
    /// Set while `seen` comes from our own write and the watch has yet to catch up with it.
    pub ahead: bool,
    pub priority: Priority,
    pub job: Option<Id>,
    /// Stays until it is written.
    pub outbox: Option<Arc<Update>>,
    pub writing: bool,
    pub failed_writes: u8,
}

/// One version of the object.
pub struct Seen {
    pub version: u64,
    pub source: Id,
    pub request: Arc<Request>,
    /// The blobs in the status, and whether they are for `source`.
    pub blobs: Vec<Hold>,
    pub is_current: bool,
    /// The hash of the status's failure, if that is for `source`.
    pub failure: Option<Id>,
}

impl Seen {
    pub fn of(model: &TrainedModel, holds: &Holds) -> Self {
        let source = model.source();
        let artifact = model.status.as_ref().and_then(|status| status.artifact.as_deref());
        let current = artifact.filter(|artifact| artifact.source == source);
        let blobs = artifact.iter().flat_map(|artifact| &artifact.content).flat_map(Content::blobs);
        Self {
            version: crate::runtime::watch::version(model),
            source,
            request: Request::of(model).into(),
            blobs: blobs.map(|blob| holds.hold(&blob.digest)).collect(),
            is_current: current.is_some(),
            failure: current.and_then(|artifact| artifact.failure.as_ref()).map(Id::of),
        }
    }

    /// The blobs that the current spec is pinned to; none while it is unresolved.
    pub fn pinned(&self) -> &[Hold] {
        if self.is_current { &self.blobs } else { &[] }
    }

    pub fn goal(&self) -> Goal {
        Goal { request: self.request.clone(), refill: self.pinned().to_vec() }
    }
}

impl Model {
    pub fn new(uid: String, seen: Seen, priority: Priority) -> Self {
        Self { uid, seen, ahead: false, priority, job: None, outbox: None, writing: false, failed_writes: 0 }
    }

    /// Whether the status says this already, or is about to.
    pub fn says(&self, update: &Update) -> bool {
        match (self.outbox.as_deref(), update) {
            (Some(pending), _) => pending == update,
            (None, Update::Failed(failure) | Update::Loss(Some(failure))) => self.seen.failure == Some(Id::of(failure)),
            (None, Update::Loss(None)) => self.seen.failure.is_none(),
            (None, Update::Progress(_) | Update::Resolved(..)) => false,
        }
    }

    /// Whether there is work to do on the source: to resolve it, or to bring back what is reported lost.
    pub fn needs_work(&self) -> bool {
        let is_done = matches!(self.outbox.as_deref(), Some(Update::Resolved(..) | Update::Loss(None)));
        !is_done && (self.seen.pinned().is_empty() || self.seen.failure.is_some())
    }
}
