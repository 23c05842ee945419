//! The little that the gateway keeps of a `TrainedModel`.

use std::collections::BTreeMap;

use kube::ResourceExt;

use crate::api::{
    Id, TrainedModel,
    claims::{self, Claim},
    condition::{self, STALLED},
};

#[derive(Debug, PartialEq)]
pub struct Facts {
    pub claim: Claim,
    /// The names that it asks for; it may not get them all.
    pub names: Vec<String>,
    pub labels: BTreeMap<String, String>,
    /// Of the current spec, once the store has resolved it.
    pub revision: Option<Id>,
    /// Why it is no use waiting for a copy.
    pub hopeless: Option<String>,
    pub family: String,
    pub parameters: u64,
    pub quantization: Box<str>,
    pub digest: [u8; 32],
    pub file_bytes: u64,
    pub memory: u64,
    pub context_length: u32,
}

impl Facts {
    pub fn of(model: &TrainedModel) -> Self {
        let (revision, content) = (model.revision(), model.content());
        let digest = content.and_then(|content| content.weights.digest.strip_prefix("sha256:"));
        Self {
            claim: Claim::of(model),
            names: claims::claimed(model).into_iter().collect(),
            labels: model.labels().clone(),
            revision: revision.as_ref().map(|revision| revision.id),
            hopeless: hopeless(model),
            family: content.map(|content| content.shape.architecture.clone()).unwrap_or_default(),
            parameters: content.map_or(0, |content| content.shape.parameter_count),
            quantization: content.map_or("", |content| &content.shape.quantization).into(),
            digest: digest.and_then(|digest| hex::FromHex::from_hex(digest).ok()).unwrap_or_default(),
            file_bytes: content.map_or(0, |content| content.blobs().map(|blob| blob.size).sum()),
            memory: model.status.as_ref().and_then(|status| status.memory.as_ref()).map_or(0, |memory| memory.booked),
            context_length: revision.map_or(model.spec.context_length, |revision| revision.context_length),
        }
    }
}

fn hopeless(model: &TrainedModel) -> Option<String> {
    if model.spec.replicas == 0 {
        return Some("it is scaled to 0 replicas".into());
    }
    let stalled = condition::find(model.conditions(), STALLED)?;
    let current = stalled.holds() && Some(stalled.observed_generation) == model.metadata.generation;
    current.then(|| format!("{}: {}", stalled.reason, stalled.message))
}
