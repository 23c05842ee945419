//! What a model asks to have in a shard's list, and what that books.

use std::sync::Arc;

use super::Booking;
use crate::{
    api::{Basis, Content, Entry, EntrySpec, Id, Leaving, MIB, Quantity, Residency, Revision, TrainedModel},
    sizing::{self, Serving},
};

/// An entry of a shard's list, with what it books.
#[derive(Clone, Debug)]
pub struct Listing {
    pub entry: Arc<Entry>,
    pub booking: Booking,
}

impl Listing {
    pub fn new(mut entry: Entry) -> Self {
        // Counted as if it were leaving, so that marking it so never makes a list too long.
        let leaving = entry.leaving.replace(Leaving::Replaced);
        let list_bytes = serde_json::to_vec(&entry).map_or(0, |json| json.len() + ",\n".len()) as u64;
        entry.leaving = leaving;
        // Nothing shows that an unresolved model shares its weights, so it holds room of its own.
        let alone = || (Id::of(&entry.model_name), Id::of(&entry.model_name));
        let (revision, runner) = entry.revision.as_ref().map_or_else(alone, |revision| (revision.id, revision.runner));
        let pinned = entry.residency == Residency::Pinned;
        Self { booking: Booking { revision, runner, bytes: entry.booked(), pinned, list_bytes }, entry: entry.into() }
    }

    /// What `model` asks for if it has `content`. `None` if nothing says how large it is, or its source failed for good.
    pub fn of(model: &TrainedModel, content: Option<&Content>, serving: Serving) -> Option<Self> {
        let spec = &model.spec;
        let revision = content.map(|content| Revision::new(content, spec));
        let failure = model.artifact().and_then(|artifact| artifact.failure.as_ref());
        let (memory, basis) = match (&spec.model.memory, revision.as_ref().map(|it| sizing::estimate(it, serving))) {
            (_, None) if failure.is_some_and(|failure| failure.permanent) => return None,
            (declared, None) => (declared.clone()?, Basis::Declared),
            (Some(declared), Some(estimate)) if declared.value() >= estimate.floor => {
                (declared.clone(), Basis::Declared)
            }
            (_, Some(estimate)) => (whole_mebibytes(estimate.total), Basis::Estimated),
        };
        let (storage_uri, framework) = (spec.model.storage_uri.clone(), spec.model.framework.clone());
        Some(Self::new(Entry {
            model_name: model.metadata.name.clone().unwrap_or_default(),
            model_spec: EntrySpec { storage_uri, framework, memory },
            uid: model.metadata.uid.clone().unwrap_or_default(),
            source: model.source(),
            basis,
            residency: spec.residency,
            revision,
            leaving: None,
        }))
    }

    fn edited(&self, edit: impl FnOnce(&mut Entry)) -> Self {
        let mut entry = Entry::clone(&self.entry);
        edit(&mut entry);
        Self::new(entry)
    }

    pub fn with_leaving(&self, leaving: Option<Leaving>) -> Self {
        if self.entry.leaving == leaving { self.clone() } else { self.edited(|entry| entry.leaving = leaving) }
    }

    /// With the estimate that is `held`, if that is a higher one for the same revision.
    pub(super) fn keeping(&self, held: &Booking) -> Option<Self> {
        let is_lower = self.booking.revision == held.revision && self.booking.bytes < held.bytes;
        let keep = |entry: &mut Entry| {
            (entry.model_spec.memory, entry.basis) = (Quantity::from_bytes(held.bytes), Basis::Estimated);
        };
        (is_lower && self.entry.basis != Basis::Measured).then(|| self.edited(keep))
    }

    pub(super) fn at_least(self, measured: u64) -> Self {
        if measured <= self.booking.bytes {
            return self;
        }
        self.edited(|entry| (entry.model_spec.memory, entry.basis) = (Quantity::from_bytes(measured), Basis::Measured))
    }
}

impl PartialEq for Listing {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.entry, &other.entry) || self.entry == other.entry
    }
}

pub(super) fn whole_mebibytes(bytes: u64) -> Quantity {
    Quantity::from_bytes(bytes.div_ceil(MIB).saturating_mul(MIB))
}

/// A model, with what it asks for worked out once.
#[derive(Debug)]
pub struct Demand {
    pub name: Arc<str>,
    pub model: TrainedModel,
    listing: Option<Listing>,
}

impl Demand {
    pub fn new(model: TrainedModel, serving: Serving) -> Self {
        let listing = Listing::of(&model, model.content(), serving).map(|listing| {
            // A model that outgrew its shard may be in no list, and then only its status remembers.
            let status = model.status.as_ref().filter(|status| status.revision == Some(listing.booking.revision));
            let memory = status.and_then(|status| status.memory.as_ref());
            listing.at_least(memory.filter(|memory| memory.basis == Basis::Measured).map_or(0, |memory| memory.booked))
        });
        Self { name: model.metadata.name.clone().unwrap_or_default().into(), model, listing }
    }

    /// Keeps a booking that a measurement has raised, since the entry and the report that showed it may both go.
    pub fn remember(&mut self, wanted: &Listing) {
        if let Some(own) = self.listing.take_if(|own| own.booking.revision == wanted.booking.revision) {
            self.listing = Some(if wanted.entry.basis == Basis::Measured { wanted.clone() } else { own });
        }
    }

    pub fn listing(&self) -> Option<&Listing> {
        self.listing.as_ref()
    }
}
