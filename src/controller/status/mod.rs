//! The last step of a pass. What each status should say is a pure function; `queue` decides when it is written.

mod model;
mod pool;
mod queue;
mod standing;
mod write;

use std::collections::BTreeMap;

pub use queue::Statuses;
use queue::{Rank, Target};
use serde_json::{Value, json};
pub use standing::{Standing, State};

use super::{children::Problem, metrics::Totals, pass::Reconciler};
use crate::{
    api::{
        ModelPool, ModelPoolStatus, ShardSummary, TrainedModel, TrainedModelStatus,
        condition::{self, Condition, READY, SHARDS_READY},
    },
    placement::Policy,
    sizing::Serving,
};

/// What the last pass found of the pool as a whole.
#[derive(Default)]
pub struct Outlook {
    /// `None` while the pool does not exist.
    pool: Option<ModelPoolStatus>,
    /// The pool's status was judged on children that are about to change, and could pass for the end of a rollout.
    is_premature: bool,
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

        let problems: Vec<_> = problems.iter().chain(&self.children.problems).collect();
        let status = pool::status(view, pool, policy, &totals, &self.children.held_back, &problems);
        let held_at =
            |it: &ModelPoolStatus, kind| condition::holds(&it.conditions, kind).then_some(it.observed_generation);
        let stored = |kind| held_at(pool.status.as_ref()?, kind);
        let turns_ready = held_at(&status, SHARDS_READY) > stored(SHARDS_READY);
        let stops_serving = stored(READY) == Some(status.observed_generation) && held_at(&status, READY).is_none();
        let is_premature =
            self.children.is_writing() && !stops_serving && (turns_ready || !self.children.has_tried(pool));
        self.note(Outlook { pool: Some(status), is_premature, shards, gateway_serves, serving: view.serving() });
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
        let current = pool.metadata.generation == Some(status.observed_generation) && !self.outlook.is_premature;
        (current && pool.status.as_ref() != Some(&status)).then_some((pool, status))
    }

    /// The patch, and how pressing it is. It needs no version: each key that it touches has one writer.
    fn shard_patch(&self, index: u32) -> Option<(Value, Rank)> {
        let (shard, summary) = (self.view.shards.get(&index)?.object.as_ref()?, self.outlook.shards.get(&index)?);
        let gone = shard.reports().filter(|(uid, report)| self.view.pod(uid, report).is_none_or(|pod| pod.finished));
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
