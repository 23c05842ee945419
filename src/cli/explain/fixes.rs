//! What would make a model serve, or serve for less.

use std::iter::successors;

use kube::ResourceExt;

use super::Case;
use crate::{
    api::{
        Basis, MIB, Quantity, Residency, Revision, TrainedModelSpec,
        condition::{self, Condition, NAME_CONFLICT, READY, STALLED},
        human,
    },
    sizing,
};

/// Below this a context is of little use, so it is not suggested.
const LEAST_CONTEXT: u32 = 256;

pub(super) fn of(case: &Case, ready: &Condition) -> Vec<String> {
    let (name, conditions) = (case.model.name_any(), case.model.conditions());
    // A model with some of its copies is ready and stalled at once.
    let obstacle = condition::find(conditions, STALLED).filter(|_| ready.holds()).unwrap_or(ready);
    let refresh = format!("then run `modelshard refresh {name}` to try at once");
    let mut fixes = match obstacle.reason.as_str() {
        "TooLarge" => too_large(case),
        "PoolFull" => pool_full(case),
        "Pending" => vec!["If this lasts, `modelshard check` shows whether the controller runs.".into()],
        "ScaledToZero" => vec![format!("Run `kubectl scale tm/{name} --replicas=1`.")],
        "AccessDenied" => vec![format!("Add credentials for this source to the pool's spec.sources, {refresh}.")],
        "NotAllowed" => vec![format!("List this source's prefix in the pool's spec.sources, {refresh}.")],
        "NotFound" | "InvalidURI" | "NotAModel" | "Ambiguous" | "DigestMismatch" => {
            vec![format!("Correct spec.model.storageUri or spec.adapter; or put the source right, {refresh}.")]
        }
        "ConversionFailed" => vec!["Name a GGUF build of the model, which needs no conversion.".into()],
        "ContentLost" => vec![format!("Run `modelshard refresh {name}` to take what the source has now.")],
        "Unavailable" => vec!["Check that the store's pod can reach the source; it keeps trying.".into()],
        "VolumeFull" => vec!["Raise the pool's store.size, or undeploy models that are not needed.".into()],
        "LoadFailed" => vec!["Use a file that the pool's Ollama can load, or a newer ollama.image.".into()],
        _ => Vec::new(),
    };
    if condition::holds(conditions, NAME_CONFLICT) {
        let taken = condition::find(conditions, NAME_CONFLICT).map_or("", |conflict| &conflict.message);
        fixes.push(format!("Take the contested name from one of the models: {taken}."));
    }
    let pool_ready = case.pool.pool.status.as_ref().and_then(|status| condition::find(&status.conditions, READY));
    if fixes.is_empty() && !ready.holds() {
        fixes.push(match pool_ready.filter(|ready| !ready.holds()) {
            Some(pool) => format!("It waits for the pool, which is not ready: {}", pool.message),
            None => "Only time: it is on its way.".into(),
        });
    }
    fixes.extend(misdeclared(case));
    fixes
}

fn too_large(case: &Case) -> Vec<String> {
    let Some(wanted) = &case.wanted else { return Vec::new() };
    let (shard, capacity) = (&case.pool.pool.spec.shard, case.pool.policy().capacity);
    let mut fixes = Vec::new();
    if shard.gpu_memory.as_ref().is_some_and(|gpu| gpu.value() < wanted.booking.bytes) {
        fixes.push(format!("Use a pool whose shard.gpuMemory is at least {}.", in_mebibytes(wanted.booking.bytes)));
    } else {
        let needed = shard.memory.value() + wanted.booking.bytes.saturating_sub(capacity);
        fixes.push(format!(
            "Raise the pool's shard.memory from {} to at least {}.",
            shard.memory,
            in_mebibytes(needed)
        ));
    }
    if let Some(revision) = wanted.entry.revision.as_ref().filter(|_| wanted.entry.basis == Basis::Estimated) {
        let total = |context_length| {
            let spec = TrainedModelSpec { context_length, ..case.model.spec.clone() };
            sizing::estimate(&Revision::new(&revision.content, &spec), case.serving).total.next_multiple_of(MIB)
        };
        let halves = successors(Some(revision.context_length / 2), |length| Some(length / 2));
        fixes.push(match halves.take_while(|&length| length >= LEAST_CONTEXT).find(|&it| total(it) <= capacity) {
            Some(length) => format!("Or lower contextLength to {length}, which needs {}.", human(total(length))),
            None => "Or use a smaller quantisation of the model; no shorter context would do.".into(),
        });
    }
    fixes
}

fn pool_full(case: &Case) -> Vec<String> {
    let placed = case.model.status.as_ref().map_or(0, |status| status.replicas);
    let missing = case.model.spec.replicas.saturating_sub(placed).max(1) as usize;
    let mut fixes = vec![format!("Raise the pool's maxShards to {}.", case.pool.shards.len() + missing)];
    if case.pool.models.iter().any(|model| model.spec.residency == Residency::Pinned) {
        fixes.push("Or make room: give seldom used models `residency: OnDemand`, or undeploy them.".into());
    }
    fixes
}

/// A declared figure that is far from the estimate.
fn misdeclared(case: &Case) -> Option<String> {
    let declared = case.model.spec.model.memory.as_ref()?;
    let estimate = sizing::estimate(case.wanted.as_ref()?.entry.revision.as_ref()?, case.serving);
    let advice = format!("Leave spec.model.memory out to book the estimate of {}", human(estimate.total));
    if declared.value() < estimate.total {
        Some(format!("{advice}; under full load the model may outgrow the declared {declared}."))
    } else {
        (declared.value() > estimate.total * 3 / 2).then(|| format!("{advice} in place of the declared {declared}."))
    }
}

fn in_mebibytes(bytes: u64) -> Quantity {
    Quantity::from_bytes(bytes.next_multiple_of(MIB))
}
