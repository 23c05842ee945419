//! Which shards take the pool's present settings now, and which wait their turn.

use std::collections::BTreeSet;

use kube::ResourceExt;
use serde_json::Value;

use super::{Child, ChildKey, ChildKind, live::template_checksum, shard};
use crate::{
    api::{ModelPool, ModelShardSpec},
    controller::view::View,
    placement::Policy,
};

/// Each rolling shard runs a pod too many. A tenth of them may, or this many.
const LEAST_AT_ONCE: usize = 2;

/// A Deployment's progress.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rollout {
    pub wanted: u64,
    pub available: u64,
    /// Pods of an earlier template are still there, or nobody has looked yet.
    pub rolling: bool,
}

impl Rollout {
    pub fn of(deployment: &Value) -> Self {
        let count = |field: &str| deployment["status"][field].as_u64().unwrap_or(0);
        let unobserved = Some(count("observedGeneration")) < deployment["metadata"]["generation"].as_u64();
        Self {
            wanted: deployment["spec"]["replicas"].as_u64().unwrap_or(1),
            available: count("availableReplicas"),
            rolling: count("replicas") > count("updatedReplicas") || (unobserved && count("replicas") > 0),
        }
    }

    pub fn is_complete(self) -> bool {
        !self.rolling && self.available >= self.wanted
    }
}

#[derive(Default)]
pub struct Turn {
    pub children: Vec<Child>,
    /// Shards that take the pool's size now.
    pub resized: Vec<ModelShardSpec>,
    pub held_back: BTreeSet<u32>,
    /// Their objects, which stay as they are.
    pub untouched: Vec<ChildKey>,
}

pub fn full_size(pool: &ModelPool, policy: &Policy, index: u32) -> ModelShardSpec {
    ModelShardSpec { pool: pool.name_any(), index, memory: pool.spec.shard.memory.clone(), capacity: policy.capacity }
}

pub fn plan(view: &View, pool: &ModelPool, policy: &Policy, image: &str) -> Turn {
    let deployment = |index: u32| view.child(ChildKind::Deployment, &view.shard_name(index));
    let rolling = view.shards.keys().filter_map(|&index| deployment(index)).filter(|live| live.rollout.rolling);
    let mut turns = (view.shards.len() / 10).max(LEAST_AT_ONCE).saturating_sub(rolling.count());
    let mut turn = Turn::default();
    for (&index, shard) in &view.shards {
        let keys = [ChildKind::Deployment, ChildKind::DisruptionBudget].map(|kind| (kind, view.shard_name(index)));
        let Some(object) = &shard.object else {
            turn.untouched.extend(keys);
            continue;
        };
        let fits = shard.load.resident() <= policy.capacity;
        let size = if fits { full_size(pool, policy, index) } else { object.spec.clone() };
        let children = shard::children(pool, object, &size, image);
        // A shard that is rolling already, or serves nothing, has nothing to lose; a fix must reach it at once.
        let would_start_rolling = deployment(index).is_some_and(|live| {
            let Rollout { rolling, available, .. } = live.rollout;
            live.template_checksum != template_checksum(&children[0].object) && !rolling && available > 0
        });
        if would_start_rolling && turns == 0 {
            turn.held_back.insert(index);
            turn.untouched.extend(keys);
            continue;
        }
        turns -= usize::from(would_start_rolling);
        turn.children.extend(children);
        turn.resized.extend(Some(size).filter(|size| *size != object.spec));
    }
    turn
}
