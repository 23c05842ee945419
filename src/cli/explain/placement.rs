//! Why a model is where it is, or nowhere. No history is kept, so each reason is a fact about the pool as it is now.

use kube::ResourceExt;

use super::Case;
use crate::{
    api::{Leaving, Strategy, human},
    cli::{
        live::Shard,
        output::{count, first_few},
    },
    placement::{Listing, Policy},
};

/// Of a long list of names, this many make the point.
const EXAMPLES: usize = 5;

pub(super) fn reasons(case: &Case) -> Vec<String> {
    let (name, policy) = (case.model.name_any(), case.pool.policy());
    let (homes, others): (Vec<_>, Vec<_>) =
        case.pool.shards.iter().partition(|shard| shard.list.iter().any(|held| held.entry.model_name == name));
    let mut reasons = Vec::new();
    for shard in &homes {
        let copies = shard.list.iter().filter(|held| held.entry.model_name == name);
        reasons.extend(copies.flat_map(|held| about_copy(held, shard, &policy)));
    }
    let replicas = case.model.spec.replicas as usize;
    let Some(wanted) = &case.wanted else {
        reasons.push("It books no room until the store has read its file and worked out its size.".into());
        return reasons;
    };
    if homes.len() >= replicas {
        reasons.extend((replicas > 0).then(|| why_it_stays(case, &policy)).into_iter().flatten());
    } else if wanted.booking.bytes > policy.capacity {
        let (needed, capacity) = (human(wanted.booking.bytes), human(policy.capacity));
        reasons.push(format!("It needs {needed}, and even an empty shard has only {capacity} for models."));
    } else {
        reasons.push(format!("{} of {replicas} copies are placed, and each needs a shard of its own.", homes.len()));
        reasons.extend(others.iter().take(EXAMPLES).map(|shard| why_not_on(shard, wanted, &policy)));
        reasons
            .extend((others.len() > EXAMPLES).then(|| format!("There are {} more shards.", others.len() - EXAMPLES)));
        if case.pool.shards.len() >= policy.max_shards {
            reasons.push(format!("The pool may have no more than {}.", count(policy.max_shards, "shard")));
        }
    }
    reasons
}

fn about_copy(held: &Listing, shard: &Shard, policy: &Policy) -> Vec<String> {
    let (name, load) = (shard.shard.name_any(), shard.load());
    let (booked, capacity) = (human(load.booked(policy)), human(shard.shard.spec.capacity));
    let models = count(load.models as usize, "model");
    let mut facts = vec![format!("A copy is on {name}, which has {models} and {booked} of {capacity} booked.")];
    let same_runner =
        |it: &&Listing| it.booking.runner == held.booking.runner && it.entry.model_name != held.entry.model_name;
    let sharers: Vec<_> = shard.list.iter().filter(same_runner).map(|it| it.entry.model_name.as_str()).collect();
    if !sharers.is_empty() {
        let some = first_few(&sharers, EXAMPLES);
        facts.push(format!("It shares a runner there with {some}, so their memory is booked once."));
    }
    facts.extend(match held.entry.leaving {
        Some(Leaving::Replaced) => Some("That copy is of an earlier spec, and serves until the new one does.".into()),
        Some(Leaving::Moved) => Some("That copy is moving, and serves until the new one does.".into()),
        None => shard.holding().draining.then(|| {
            format!(
                "{name} is draining, so the copy will move when there is room, unless do-not-move holds its runner."
            )
        }),
    });
    for (_, pod) in shard.shard.reports() {
        let report =
            pod.models.iter().find(|it| it.name == held.entry.model_name && it.revision == held.booking.revision);
        let trouble = report.filter(|report| !report.state.serves());
        facts.extend(trouble.map(|it| format!("The pod {} reports {:?}: {}", pod.name, it.state, it.message)));
    }
    facts
}

fn why_it_stays(case: &Case, policy: &Policy) -> [String; 2] {
    let strategy = match policy.strategy {
        Strategy::Pack => {
            "The pool's strategy is Pack: a new model fills a shard that has room before another is started."
        }
        Strategy::Spread => "The pool's strategy is Spread: a new model goes to the emptiest shard.",
    };
    let moves = if !case.model.is_movable() {
        "It is marked do-not-move, so it stays even through a drain or a resize."
    } else if policy.consolidate_after.is_some() {
        "It stays until its shard is drained, made smaller, or emptied to save a shard."
    } else {
        "Consolidation is off, so it stays until its shard is drained or made smaller."
    };
    [strategy.into(), moves.into()]
}

fn why_not_on(shard: &Shard, wanted: &Listing, policy: &Policy) -> String {
    let (name, capacity) = (shard.shard.name_any(), shard.shard.spec.capacity);
    let (now, then) = (shard.load(), shard.load_with(Some(wanted)));
    if shard.holding().draining {
        format!("{name} is draining.")
    } else if then.booked(policy) > capacity {
        let (free, short) = (capacity.saturating_sub(now.booked(policy)), then.booked(policy) - capacity);
        format!("{name} has {} free, which is {} too little.", human(free), human(short))
    } else if then.models > policy.max_models {
        format!("{name} has the {} that shard.maxModels allows.", count(policy.max_models as usize, "model"))
    } else if then.fits(capacity, policy) {
        format!("{name} has room for it.")
    } else {
        format!("{name} has a list of models as long as a ConfigMap can hold.")
    }
}
