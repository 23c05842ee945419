//! The objects that run a pool. Building them is pure; only those that differ from the cluster's are applied.

mod access;
mod compare;
mod gateway;
mod kinds;
mod live;
mod merge;
mod pod;
mod rollout;
mod shard;
mod store;
mod write;

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::Arc,
};

pub use gateway::service_url;
use k8s_openapi::api::core::v1::Secret;
pub use kinds::*;
use kube::ResourceExt;
pub use live::{Live, items};
pub use rollout::{Rollout, full_size};
use tokio::task::JoinSet;

use self::write::{Batch, Written};
use super::{
    Context, lists,
    ownership::{CHECKSUM, Component, metadata},
    view::View,
    writer::{Error, Writer},
};
use crate::{
    api::{Id, ModelPool, ModelShardSpec, condition::SHARDS_READY},
    placement::Policy,
};

/// An object that could not be written.
pub struct Problem {
    /// The pool's condition that it turns false.
    pub condition: &'static str,
    pub object: String,
    pub error: Error,
}

impl Problem {
    pub fn new(condition: &'static str, object: &str, error: Error) -> Self {
        if !error.is_stale_view() {
            tracing::warn!(object, %error, "cannot write");
        }
        Self { condition, object: object.into(), error }
    }
}

/// A pool's UID and generation.
type Edition = (Option<String>, Option<i64>);

fn edition(pool: &ModelPool) -> Edition {
    (pool.uid(), pool.metadata.generation)
}

#[derive(Default)]
pub struct Children {
    /// What we last applied to each child, and the version that came of it. A webhook may change what we apply, and
    /// that is no reason to apply it again.
    applied: HashMap<ChildKey, (Id, Option<String>)>,
    /// The pool and the starts of pods for which the token's Secret is known to have existed.
    token_checked: BTreeSet<String>,
    /// At most one batch. It runs beside the passes, so that a slow admission webhook holds up no list and no status.
    writing: JoinSet<(Edition, Written)>,
    /// What the last attempt that has ended was for.
    tried: Edition,
    /// The shards whose Deployment waits for its turn to roll.
    pub held_back: BTreeSet<u32>,
    /// What the last attempt could not write. It stands until something changes or the pool's retry is due.
    pub problems: Vec<Problem>,
}

impl Children {
    pub fn is_writing(&self) -> bool {
        !self.writing.is_empty()
    }

    pub fn has_tried(&self, pool: &ModelPool) -> bool {
        self.tried == edition(pool)
    }

    /// Starts writing what differs. The children stay marked as changed while an earlier batch is being written, or the
    /// pool is new and has to wait its turn.
    pub async fn reconcile(&mut self, context: &Arc<Context>, view: &mut View, pool: &ModelPool, policy: &Policy) {
        if !view.changes.children || self.is_writing() {
            return;
        }
        // One whose writes fail, perhaps slowly, must not keep the turns from the others.
        let is_new = self.problems.is_empty() && view.is_new();
        let Ok(turn) = is_new.then(|| context.new_pool_turns.clone().try_acquire_owned()).transpose() else { return };

        let mut rollout = rollout::plan(view, pool, policy, &context.image);
        self.held_back = mem::take(&mut rollout.held_back);
        let failure = record_sizes(&context.writer, view, pool, mem::take(&mut rollout.resized)).await.err();
        view.changes.children = false;
        view.changes.gone_children.clear();
        // A shard's pods must not shrink while it still records the larger capacity.
        let batch =
            if failure.is_none() { self.differences(view, pool, &context.image, rollout) } else { Batch::default() };
        if batch.is_empty() {
            (self.tried, self.problems) = (edition(pool), Vec::from_iter(failure));
            return;
        }
        let (context, pool) = (context.clone(), pool.clone());
        self.writing.spawn(async move {
            let _turn = turn;
            (edition(&pool), batch.write(&context.writer, &pool).await)
        });
    }

    /// Waits for the batch that is being written, if there is one, and puts its results into the view.
    pub async fn finish(&mut self, view: &mut View) -> Option<()> {
        let (edition, written) = self.writing.join_next().await?.expect("writing children does not panic");
        let changed_meanwhile = view.changes.children;
        for (child, object) in written.applied {
            self.applied.insert(child.key(), (child.checksum, object.resource_version()));
            // The watch may have overtaken the answer, and what it saw deleted must not come back to life.
            if !view.changes.gone_children.contains(&child.key()) {
                view.put_child(child.kind, object);
            }
        }
        for key in written.deleted {
            view.children.remove(&key);
        }
        if written.lacks_token {
            self.token_checked.clear();
        }
        (view.changes.any, view.changes.children) = (true, changed_meanwhile);
        (self.tried, self.problems) = (edition, written.problems);
        Some(())
    }

    fn differences(&mut self, view: &View, pool: &ModelPool, image: &str, shards: rollout::Turn) -> Batch {
        let mut children = access::children(view, pool);
        children.extend(store::children(view, pool, image).into_iter().chain(gateway::children(pool, image)));
        children.extend(shards.children);
        let wanted: BTreeSet<_> = children.iter().map(Child::key).chain(shards.untouched).collect();
        self.applied.retain(|key, _| wanted.contains(key));
        let unwanted = view.children.iter().filter(|(key, live)| live.is_owned && !wanted.contains(key));
        Batch {
            token: self.token(view, pool),
            differing: children.into_iter().filter_map(|child| self.if_differing(view, child)).collect(),
            unwanted: unwanted.map(|(key, live)| (key.clone(), live.uid.clone())).collect(),
        }
    }

    /// With whether it is known to exist.
    fn if_differing(&mut self, view: &View, child: Child) -> Option<(Child, bool)> {
        let Some(live) = view.children.get(&child.key()) else { return Some((child, false)) };
        let state = (child.checksum, live.version.clone());
        if self.applied.get(&child.key()) == Some(&state) {
            return None;
        }
        let Some(difference) = compare::difference(&child.object, &live.object()) else {
            self.applied.insert(child.key(), state);
            return None;
        };
        tracing::info!(pool = view.key.name, kind = ?child.kind, name = child.name, difference, "applying");
        Some((child, true))
    }

    /// The controller may not read Secrets, so it offers one whenever a pod starts or restarts; the first is kept.
    fn token(&mut self, view: &View, pool: &ModelPool) -> Option<Secret> {
        let starting = view.pods.values().filter(|pod| !pod.ready).map(|pod| format!("{}/{}", pod.uid, pod.restarts));
        let in_need: BTreeSet<_> = starting.chain(pool.uid()).collect();
        (!in_need.is_subset(&self.token_checked)).then(|| {
            self.token_checked = in_need;
            access::token(pool)
        })
    }
}

async fn record_sizes(
    writer: &Writer,
    view: &mut View,
    pool: &ModelPool,
    sizes: Vec<ModelShardSpec>,
) -> Result<(), Problem> {
    for spec in sizes {
        let name = view.shard_name(spec.index);
        let written = lists::write_shard(writer, pool, spec, true).await;
        view.put_shard(written.map_err(|error| Problem::new(SHARDS_READY, &name, error))?);
    }
    Ok(())
}
