//! The last step of a pass. What each status should say is a pure function; `queue` decides when it is written.

mod model;
mod pool;
mod queue;
mod standing;

use std::{collections::BTreeMap, mem};

use kube::{Resource, ResourceExt};
pub use queue::Statuses;
use queue::{Rank, Target, Written};
use serde::Serialize;
use serde_json::{Value, json};
pub use standing::{Standing, State};
use tokio::time::Instant;

use super::{
    children::Problem,
    metrics::Totals,
    pass::Reconciler,
    view::{Found, Update},
    writer::Error,
};
use crate::{
    api::{
        ModelPool, ModelPoolStatus, ModelShard, ShardSummary, TrainedModel, TrainedModelStatus,
        condition::{self, Condition},
    },
    placement::Policy,
    sizing::Serving,
};

/// What the last pass found of the pool as a whole.
#[derive(Default)]
pub struct Outlook {
    /// `None` while the pool does not exist.
    pool: Option<ModelPoolStatus>,
    shards: BTreeMap<u32, ShardSummary>,
    gateway_serves: bool,
    serving: Serving,
}

impl Reconciler {
    pub fn report(&mut self, pool: &ModelPool, policy: &Policy, problems: &[Problem]) {
        let view = &self.view;
        let gateway_serves = pool::gateway_serves(view);
        let mut totals = Totals { shards: view.shards.len(), ..Totals::default() };
        for state in view.roster.states() {
            totals.models[if state == State::Ready && !gateway_serves { State::Starting } else { state } as usize] += 1;
        }
        let shards: BTreeMap<_, _> =
            view.shards.keys().map(|&index| (index, pool::summary(view, policy, index))).collect();
        totals.booked_bytes = shards.values().map(|summary| summary.booked_bytes).sum();
        totals.capacity = view.shards.values().filter_map(|shard| Some(shard.spec.as_ref()?.capacity)).sum();
        self.context.metrics.set(&view.key, &totals);

        let status = pool::status(view, pool, policy, &totals, &self.children.held_back, problems);
        self.note(Outlook { pool: Some(status), shards, gateway_serves, serving: view.serving() });
    }

    pub fn report_missing_pool(&mut self) {
        self.context.metrics.forget(&self.view.key);
        self.note(Outlook::default());
    }

    /// Queues every status that the pass has outdated.
    fn note(&mut self, outlook: Outlook) {
        let for_all = |outlook: &Outlook| (outlook.gateway_serves, outlook.pool.as_ref().map(|pool| pool.url.clone()));
        if for_all(&outlook) != for_all(&self.outlook) {
            self.view.changes.statuses.extend(self.view.roster.models().iter().map(|model| model.name.to_string()));
        }
        self.outlook = outlook;
        for target in
            self.view.shards.keys().map(|&index| Target::Shard(index)).chain([Target::Pool]).collect::<Vec<_>>()
        {
            self.consider(target);
        }
    }

    fn consider(&mut self, target: Target) {
        let rank = match &target {
            Target::Pool => self.pool_status().map(|(pool, new)| {
                let old = pool.status.as_ref().map(|old| &old.conditions);
                if old == Some(&new.conditions) { Rank::Totals } else { Rank::Pool }
            }),
            Target::Shard(index) => self.shard_patch(*index).map(|(_, rank)| rank),
            Target::Model(name) => {
                self.model_status(name).map(|(model, new)| model::rank(model.conditions(), &new.conditions))
            }
        };
        self.statuses.set(target, rank);
    }

    /// Starts the writes that are due, and returns when the next will be.
    pub fn write_statuses(&mut self) -> Option<Instant> {
        for name in mem::take(&mut self.view.changes.statuses) {
            self.consider(Target::Model(name));
        }
        while let Some(target) = self.statuses.pop_due() {
            let write = match &target {
                Target::Pool => self.pool_status().map(|(pool, new)| {
                    let old = pool.status.as_ref();
                    let failures =
                        new_failures(old.map_or(&[], |old| &old.conditions), &new.conditions, pool::is_failure);
                    (patch(pool, old, &new), failures)
                }),
                Target::Shard(index) => self.shard_patch(*index).map(|(patch, _)| (patch, Vec::new())),
                Target::Model(name) => self.model_status(name).map(|(model, new)| {
                    let failures = new_failures(model.conditions(), &new.conditions, model::is_failure);
                    (patch(model, model.status.as_ref(), &new), failures)
                }),
            };
            let Some((patch, failures)) = write else { continue };
            let (context, key) = (self.context.clone(), self.view.key.clone());
            let shard = if let Target::Shard(index) = target { self.view.shard_name(index) } else { String::new() };
            self.statuses.start(target.clone(), failures, async move {
                let (writer, namespace) = (&context.writer, &key.namespace);
                Ok::<_, Error>(match &target {
                    Target::Pool => {
                        Found::Pool(writer.typed::<ModelPool>(namespace).merge_status(&key.name, &patch).await?.into())
                    }
                    Target::Shard(_) => {
                        Found::Shard(writer.typed::<ModelShard>(namespace).merge_status(&shard, &patch).await?.into())
                    }
                    Target::Model(name) => {
                        Found::Model(writer.typed::<TrainedModel>(namespace).merge_status(name, &patch).await?.into())
                    }
                })
            });
        }
        self.statuses.next_due()
    }

    pub fn status_written(&mut self, Written { target, result, failures }: Written) {
        // The answer is dropped if the object has left the view meanwhile, or it would come back to life.
        let view = &self.view;
        match (result, &target) {
            (Ok(Found::Model(new)), Target::Model(name))
                if view.roster.get(name).is_some_and(|old| old.uid() == new.uid()) =>
            {
                for failure in failures {
                    self.events.warning(&*new, &failure.reason, failure.message);
                }
                self.view.put_model(*new);
            }
            (Ok(Found::Pool(new)), _) if view.pool.as_ref().is_some_and(|old| old.uid() == new.uid()) => {
                for failure in failures {
                    self.events.warning(&*new, &failure.reason, failure.message);
                }
                self.view.apply(Update::Put(Found::Pool(new)));
            }
            (Ok(Found::Shard(new)), Target::Shard(index))
                if view.shards.get(index).is_some_and(|old| old.object.is_some()) =>
            {
                self.view.put_shard(*new);
            }
            (Err(error), _) if !error.is_stale_view() => {
                tracing::warn!(pool = view.key.name, ?target, %error, "cannot write a status");
            }
            _ => {}
        }
        self.consider(target);
    }

    /// The model and the status that it should have, if that is known and is not the one that it has.
    fn model_status(&self, name: &str) -> Option<(&TrainedModel, TrainedModelStatus)> {
        let model = self.view.roster.get(name)?;
        let mut status = model::status(model, self.view.roster.standing(name)?, &self.outlook);
        stamp(&mut status.conditions, model.conditions(), status.observed_generation);
        (model.status.as_ref() != Some(&status)).then_some((model, status))
    }

    fn pool_status(&self) -> Option<(&ModelPool, ModelPoolStatus)> {
        let (pool, mut status) = (self.view.pool.as_ref()?, self.outlook.pool.clone()?);
        stamp(
            &mut status.conditions,
            pool.status.as_ref().map_or(&[], |old| &old.conditions),
            status.observed_generation,
        );
        let current = pool.metadata.generation == Some(status.observed_generation);
        (current && pool.status.as_ref() != Some(&status)).then_some((pool, status))
    }

    /// The patch, and how pressing it is. It needs no version: each key that it touches has one writer.
    fn shard_patch(&self, index: u32) -> Option<(Value, Rank)> {
        let (shard, summary) = (self.view.shards.get(&index)?.object.as_ref()?, self.outlook.shards.get(&index)?);
        let gone = shard.reports().filter(|(uid, report)| self.view.pod(uid, report).is_none());
        let gone: BTreeMap<_, _> = gone.map(|(uid, _)| (uid, Value::Null)).collect();
        let stored = shard.status.as_ref().and_then(|status| status.summary.as_ref());
        let pods_changed = !gone.is_empty() || stored.is_some_and(|stored| stored.ready_pods != summary.ready_pods);
        let rank = if pods_changed { Rank::Pool } else { Rank::Totals };
        (pods_changed || stored != Some(summary)).then(|| (json!({"status": {"summary": summary, "pods": gone}}), rank))
    }
}

/// Dates the conditions: one keeps its time for as long as it keeps its truth.
fn stamp(new: &mut [Condition], old: &[Condition], generation: i64) {
    for condition in new {
        let unchanged = condition::find(old, &condition.kind).filter(|old| old.status == condition.status);
        let now = || jiff::Timestamp::from_second(jiff::Timestamp::now().as_second()).ok();
        condition.last_transition_time = unchanged.and_then(|old| old.last_transition_time).or_else(now);
        condition.observed_generation = generation;
    }
}

/// A merge patch of the fields that differ, for this version of the object only.
fn patch<S: Serialize>(object: &impl Resource, old: Option<&S>, new: &S) -> Value {
    let fields = |status| if let Value::Object(fields) = status { fields } else { serde_json::Map::new() };
    let (mut old, mut changed) = (fields(json!(old)), fields(json!(new)));
    // A number is always sent: one that is absent reads as zero here, but not to kubectl.
    changed.retain(|key, value| old.remove(key).as_ref() != Some(value) || value.is_number());
    changed.extend(old.into_iter().map(|(key, _)| (key, Value::Null)));
    json!({"metadata": {"resourceVersion": object.resource_version()}, "status": changed})
}

fn new_failures(old: &[Condition], new: &[Condition], is_failure: fn(&Condition) -> bool) -> Vec<Condition> {
    let is_old = |new: &Condition| condition::find(old, &new.kind).is_some_and(|old| old.reason == new.reason);
    new.iter().filter(|condition| is_failure(condition) && !is_old(condition)).cloned().collect()
}
