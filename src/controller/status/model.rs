//! A TrainedModel's status.

use kube::ResourceExt;

use super::{Outlook, Standing, queue::Rank};
use crate::{
    api::{
        Basis, MemoryStatus, Residency, TrainedModel, TrainedModelStatus,
        condition::{self, Condition, NAME_CONFLICT, READY, RECONCILING, RESOLVED, SCHEDULED, STALLED},
        human, names,
    },
    placement::Unplaced,
    sizing::{self, Serving},
};

/// What keeps a model from being as its spec says.
struct Obstacle {
    reason: String,
    message: String,
    /// Whether it takes a change by someone, and not just time.
    stalls: bool,
}

impl Obstacle {
    fn passing(reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into(), stalls: false }
    }

    fn lasting(reason: &str, message: impl Into<String>) -> Self {
        Self { stalls: true, ..Self::passing(reason, message) }
    }

    fn condition(&self, kind: &str, holds: bool) -> Condition {
        Condition::new(kind, holds, &self.reason, &self.message)
    }
}

pub fn status(model: &TrainedModel, standing: &Standing, outlook: &Outlook) -> TrainedModelStatus {
    let shards: Vec<_> = standing.shards.iter().map(|&index| names::shard(&model.spec.pool, index)).collect();
    let replicas = model.spec.replicas;
    TrainedModelStatus {
        observed_generation: model.metadata.generation.unwrap_or(0),
        url: outlook.pool.as_ref().map(|pool| pool.url.clone()),
        artifact: model.status.as_ref().and_then(|status| status.artifact.clone()),
        revision: standing.revision(),
        selector: (!shards.is_empty()).then(|| format!("{} in ({})", names::SHARD_LABEL, shards.join(","))),
        shards,
        memory: standing.booked().map(|(booked, basis)| MemoryStatus {
            booked,
            basis,
            measured: standing.peak,
            summary: human(booked).to_string(),
        }),
        replicas: standing.placed,
        // During a move there is one more for a moment.
        ready_replicas: standing.serving.min(replicas),
        loaded_replicas: standing.loaded.min(replicas),
        conditions: conditions(model, standing, outlook),
    }
}

fn conditions(model: &TrainedModel, standing: &Standing, outlook: &Outlook) -> Vec<Condition> {
    let pool = &model.spec.pool;
    let no_pool = || {
        let message = format!("There is no ModelPool named {pool} in this namespace; create it, or set spec.pool");
        outlook.pool.is_none().then(|| Obstacle::passing("PoolNotFound", message))
    };
    let unresolved = no_pool().filter(|_| model.content().is_none()).or_else(|| unresolved(model, standing));
    let capacity = outlook.pool.as_ref().map_or(0, |pool| pool.shard_capacity);
    let unscheduled = no_pool().or_else(|| unscheduled(model, standing, capacity));
    let unserved = unserved(model, standing, outlook.gateway_serves);

    let done = |kind: &str, message: String| Condition::new(kind, true, kind, message);
    let resolved =
        unresolved.as_ref().map_or_else(|| done(RESOLVED, String::new()), |it| it.condition(RESOLVED, false));
    let booking = || done(SCHEDULED, booking_note(model, standing, outlook.serving));
    let scheduled = unscheduled.as_ref().map_or_else(booking, |it| it.condition(SCHEDULED, false));

    // The first obstacle on the way to serving, unless a later one is what lasts.
    let mut obstacles = [unresolved, unscheduled, unserved].into_iter().flatten().collect::<Vec<_>>();
    obstacles.sort_by_key(|obstacle| (obstacle.reason != "PoolNotFound", !obstacle.stalls));
    let mut obstacle = obstacles.into_iter().next();
    if let Some(obstacle) = obstacle.as_mut().filter(|_| standing.old_revision_serves) {
        obstacle.message += "; the previous revision is still serving";
    }
    let ready = match &obstacle {
        _ if model.spec.replicas == 0 => Condition::new(READY, false, "ScaledToZero", "spec.replicas is 0"),
        Some(obstacle) if !standing.is_ready(model, outlook.gateway_serves) => obstacle.condition(READY, false),
        _ if standing.loaded == 0 && model.spec.residency == Residency::OnDemand => {
            Condition::new(READY, true, "Standby", "Loads on the first request")
        }
        _ => Condition::new(READY, true, "Serving", ""),
    };
    let unfinished = obstacle.map(|it| it.condition(if it.stalls { STALLED } else { RECONCILING }, true));
    [ready, resolved, scheduled].into_iter().chain(unfinished).chain(name_conflict(standing)).collect()
}

fn unresolved(model: &TrainedModel, standing: &Standing) -> Option<Obstacle> {
    let artifact = model.artifact();
    if let Some(failure) = artifact.and_then(|artifact| artifact.failure.as_ref()) {
        return Some(Obstacle { stalls: failure.permanent, ..Obstacle::passing(&failure.reason, &failure.message) });
    }
    standing.revision().is_none().then(|| match artifact {
        Some(artifact) => Obstacle::passing("Downloading", format!("Fetching {}", artifact.uri)),
        None => Obstacle::passing("Resolving", "Waiting for the store"),
    })
}

fn unscheduled(model: &TrainedModel, standing: &Standing, capacity: u64) -> Option<Obstacle> {
    let Some((booked, _)) = standing.booked() else {
        return Some(Obstacle::passing("Unsized", "Waiting for the store to size the model"));
    };
    let (booked, capacity, placed, replicas) = (human(booked), human(capacity), standing.placed, model.spec.replicas);
    let Some(unplaced) = standing.unplaced else {
        return (placed < replicas).then(|| Obstacle::passing("Placing", "Its shard is being written"));
    };
    let message = match unplaced {
        Unplaced::TooLarge => format!(
            "It needs {booked} and a shard has {capacity} for models; raise the pool's shard.memory or lower contextLength"
        ),
        Unplaced::PoolFull => format!(
            "{placed} of {replicas} copies are placed: no shard has room for {booked} and the pool is at maxShards"
        ),
    };
    Some(Obstacle::lasting(unplaced.reason(), message))
}

fn unserved(model: &TrainedModel, standing: &Standing, gateway_serves: bool) -> Option<Obstacle> {
    let (serving, replicas) = (standing.serving, model.spec.replicas);
    if let Some(taken) = standing.name_taken(model) {
        Some(Obstacle::lasting(NAME_CONFLICT, format!("The older model {} has this name as an alias", taken.keeper)))
    } else if serving < replicas {
        let loading = || Obstacle::passing("Loading", format!("{serving} of {replicas} copies serve"));
        let failed = |message: &String| Obstacle { stalls: serving == 0, ..Obstacle::passing("LoadFailed", message) };
        Some(standing.load_failure.as_ref().map_or_else(loading, failed))
    } else {
        (!gateway_serves && replicas > 0)
            .then(|| Obstacle::passing("GatewayNotReady", "The pool's gateway has no ready pod"))
    }
}

/// Why the booking is what it is, where that is not what the author wrote.
fn booking_note(model: &TrainedModel, standing: &Standing, serving: Serving) -> String {
    let Some((listing, (booked, basis))) = standing.listing.as_ref().zip(standing.booked()) else {
        return String::new();
    };
    let (booked, estimate) = (human(booked), listing.entry.revision.as_ref().map(|it| sizing::estimate(it, serving)));
    match (basis, &model.spec.model.memory, estimate) {
        (Basis::Measured, ..) => format!("{} outgrew its booking and is booked again at {booked}", model.name_any()),
        (Basis::Estimated, Some(declared), Some(estimate)) => format!(
            "The declared {declared} is below the {} that the model provably needs, so the estimate of {booked} is booked",
            human(estimate.floor)
        ),
        (Basis::Estimated, None, Some(estimate)) if estimate.cautious => {
            format!("The architecture is unknown, so the estimate of {booked} is a cautious one")
        }
        _ => String::new(),
    }
}

fn name_conflict(standing: &Standing) -> Option<Condition> {
    let lost = standing
        .conflicts
        .iter()
        .map(|conflict| format!("{} goes to the older model {}", conflict.name, conflict.keeper));
    let message = lost.collect::<Vec<_>>().join("; ");
    (!message.is_empty()).then(|| Condition::new(NAME_CONFLICT, true, "NameTaken", message))
}

/// Whether a condition is worth an Event.
pub fn is_failure(condition: &Condition) -> bool {
    match &*condition.kind {
        STALLED | NAME_CONFLICT => true,
        RECONCILING => {
            !["Resolving", "Downloading", "Unsized", "Placing", "Loading", "GatewayNotReady", "PoolNotFound"]
                .contains(&&*condition.reason)
        }
        _ => false,
    }
}

pub fn rank(old: &[Condition], new: &[Condition]) -> Rank {
    let outcome = |conditions: &[Condition]| {
        let ready =
            condition::find(conditions, READY).filter(|ready| ready.holds()).map(|ready| ready.observed_generation);
        (ready, conditions.iter().filter(|it| is_failure(it)).map(|it| it.reason.clone()).collect::<Vec<_>>())
    };
    match (outcome(old), outcome(new)) {
        ((Some(_), _), (None, _)) => Rank::Outage,
        (old, new) if old != new => Rank::Outcome,
        _ => Rank::Progress,
    }
}
