//! Writes the statuses that are due, and takes in the answers.

use std::mem;

use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    model, pool,
    queue::{Target, Written},
};
use crate::{
    api::{
        ModelPool, ModelShard, TrainedModel,
        condition::{self, Condition},
    },
    controller::{
        pass::Reconciler,
        view::{Found, Update},
        writer::Error,
    },
};

impl Reconciler {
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
