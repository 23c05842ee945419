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

use std::collections::{BTreeSet, HashMap};

use futures::{StreamExt, future, stream};
pub use gateway::service_url;
use k8s_openapi::api::core::v1::Secret;
pub use kinds::*;
use kube::{
    ResourceExt,
    api::{DynamicObject, Preconditions},
};
pub use live::{Live, items};
pub use rollout::{Rollout, full_size};

use super::{
    Context, lists,
    ownership::{CHECKSUM, Component, is_ours, metadata},
    view::View,
    writer::{CONCURRENT_WRITES, Error, Writer},
};
use crate::{
    api::{
        Id, ModelPool,
        condition::{SHARDS_READY, STORE_READY},
    },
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

#[derive(Default)]
pub struct Children {
    /// What we last applied to each child, and the version that came of it. A webhook may change what we apply, and
    /// that is no reason to apply it again.
    applied: HashMap<(ChildKind, String), (Id, Option<String>)>,
    /// The pool and the pods for which the token's Secret is known to have existed.
    token_checked: BTreeSet<String>,
    /// The shards whose Deployment waits for its turn to roll.
    pub held_back: BTreeSet<u32>,
    /// What the last attempt could not write. It stands until something changes or the pool's retry is due.
    pub problems: Vec<Problem>,
}

impl Children {
    /// Leaves the children marked as changed if the pool is new and has to wait its turn.
    pub async fn reconcile(&mut self, context: &Context, view: &mut View, pool: &ModelPool, policy: &Policy) {
        let is_new = !view.children.keys().any(|(kind, _)| *kind == ChildKind::Deployment);
        // One whose writes fail, perhaps slowly, must not keep the turns from the others.
        let turn = (is_new && self.problems.is_empty()).then(|| context.new_pool_turns.try_acquire()).transpose();
        if view.changes.children && turn.is_ok() {
            self.problems = self.attempt(context, view, pool, policy).await;
            view.changes.children = false;
        }
    }

    async fn attempt(&mut self, context: &Context, view: &mut View, pool: &ModelPool, policy: &Policy) -> Vec<Problem> {
        let writer = &context.writer;
        let rollout = rollout::plan(view, pool, policy, &context.image);
        self.held_back = rollout.held_back;
        let mut problems = Vec::from_iter(self.create_token(writer, view, pool).await.err());
        for spec in rollout.resized {
            let name = view.shard_name(spec.index);
            match lists::write_shard(writer, pool, spec, true).await {
                Ok(shard) => view.put_shard(shard),
                // Its pods must not shrink while it still records the larger capacity.
                Err(error) => return vec![Problem::new(SHARDS_READY, &name, error)],
            }
        }

        // Pods come second, so that they find their rights and their claim in place.
        let mut first = access::children(view, pool);
        first.extend(
            store::children(view, pool, &context.image).into_iter().chain(gateway::children(pool, &context.image)),
        );
        first.extend(rollout.children);
        let wanted: BTreeSet<_> = first.iter().map(Child::key).chain(rollout.untouched).collect();
        let second: Vec<_> = first.extract_if(.., |child| child.kind == ChildKind::Deployment).collect();
        for wave in [first, second] {
            problems.extend(self.apply(writer, view, pool, wave).await);
        }
        problems.extend(delete_unwanted(writer, view, &wanted).await);
        self.applied.retain(|key, _| wanted.contains(key));
        problems
    }

    async fn apply(
        &mut self,
        writer: &Writer,
        view: &mut View,
        pool: &ModelPool,
        children: Vec<Child>,
    ) -> Vec<Problem> {
        let differing = children.into_iter().filter_map(|child| {
            let Some(live) = view.children.get(&child.key()) else { return Some((child, false)) };
            let state = (child.checksum, live.version.clone());
            if self.applied.get(&child.key()) == Some(&state) {
                return None;
            }
            let Some(difference) = compare::difference(&child.object, &live.object()) else {
                self.applied.insert(child.key(), state);
                return None;
            };
            tracing::info!(pool = pool.name_any(), kind = ?child.kind, name = child.name, difference, "applying");
            Some((child, true))
        });
        let writes = differing.map(|(child, known)| async move { (apply(writer, pool, &child, known).await, child) });
        let results: Vec<_> =
            stream::iter(writes.collect::<Vec<_>>()).buffer_unordered(CONCURRENT_WRITES).collect().await;
        let mut problems = Vec::new();
        for (result, child) in results {
            match result {
                Ok(object) => {
                    self.applied.insert(child.key(), (child.checksum, object.resource_version()));
                    view.put_child(child.kind, object);
                }
                Err(error) => problems.push(child.problem(error)),
            }
        }
        problems
    }

    /// The controller may not read Secrets, so it offers one whenever a new pod may need it; the first is kept.
    async fn create_token(&mut self, writer: &Writer, view: &View, pool: &ModelPool) -> Result<(), Problem> {
        let starting = view.pods.values().filter(|pod| !pod.ready).map(|pod| pod.uid.clone());
        let in_need: BTreeSet<_> = starting.chain(pool.uid()).collect();
        if !in_need.is_subset(&self.token_checked) {
            let secret = access::token(pool);
            match writer.typed::<Secret>(&view.key.namespace).put(&secret).await {
                Err(error) if !error.is_stale_view() => {
                    return Err(Problem::new(STORE_READY, &secret.name_any(), error));
                }
                _ => self.token_checked = in_need,
            }
        }
        Ok(())
    }
}

async fn apply(writer: &Writer, pool: &ModelPool, child: &Child, known: bool) -> Result<DynamicObject, Error> {
    let objects = writer.dynamic(&pool.namespace().unwrap_or_default(), &child.kind.resource());
    if !known {
        objects.get_own(&child.name, |found| is_ours(found, pool)).await?;
    }
    objects.apply(&child.name, &child.object).await
}

async fn delete_unwanted(writer: &Writer, view: &mut View, wanted: &BTreeSet<(ChildKind, String)>) -> Vec<Problem> {
    let unwanted: Vec<_> = view.children.extract_if(.., |key, live| live.is_owned && !wanted.contains(key)).collect();
    let namespace = &view.key.namespace;
    let deletions = unwanted.iter().map(|((kind, name), live)| async move {
        tracing::info!(namespace, ?kind, name, "deleting");
        let same = Preconditions { uid: live.uid.clone(), resource_version: None };
        writer.dynamic(namespace, &kind.resource()).delete(name, same).await
    });
    let results = future::join_all(deletions).await;
    let mut problems = Vec::new();
    for ((key, live), result) in unwanted.into_iter().zip(results) {
        if let Err(error) = result {
            problems.push(Problem::new(SHARDS_READY, &key.1, error));
            view.children.insert(key, live);
        }
    }
    problems
}
