//! One pass over a pool: observe, plan, apply, report.

use std::{mem, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Context,
    children::{self, Children, Problem},
    events::Events,
    lists,
    shards::{self, Written},
    status::{Outlook, Statuses},
    view::View,
};
use crate::{
    api::{ModelPool, condition::SHARDS_READY},
    placement::{Load, Planner, Policy},
    runtime::retry::Backoff,
    sizing,
};

/// How soon a new pool asks again for its turn to make its children.
const TURN_PAUSE: Duration = Duration::from_millis(250);

pub struct Reconciler {
    pub context: Arc<Context>,
    pub view: View,
    pub statuses: Statuses,
    pub events: Events,
    pub outlook: Outlook,
    planner: Planner,
    pub children: Children,
    epoch: Instant,
    retry: Backoff,
    retry_at: Option<Instant>,
}

impl Reconciler {
    pub fn new(context: Arc<Context>, view: View) -> Self {
        let (statuses, outlook, planner, children) = Default::default();
        let retry = Backoff::new(Duration::from_millis(50), Duration::from_secs(30));
        let events = Events::new(context.clone());
        Self {
            context,
            view,
            statuses,
            events,
            outlook,
            planner,
            children,
            epoch: Instant::now(),
            retry,
            retry_at: None,
        }
    }

    /// Returns when to make the next pass if nothing changes before then.
    pub async fn pass(&mut self) -> Option<Instant> {
        self.view.changes.any = false;
        self.view.changes.children |= self.retry_at.take_if(|at| *at <= Instant::now()).is_some();
        let Some(pool) = self.view.pool.clone() else {
            self.view.shards.retain(|_, shard| shard.object.is_some() || shard.list_version.is_some());
            self.view.roster.touch_all(None);
            self.view.survey();
            self.report_missing_pool();
            return None;
        };
        if let Some(end) = self.view.awaits_restore() {
            return Some(end);
        }
        let policy = Policy::of(&pool.spec, sizing::shard_capacity(&pool.spec.shard));
        self.recover_lost_shards(&pool, &policy);
        self.view.survey();

        let placed = self.view.placed();
        let plan = self.planner.plan(&policy, self.view.roster.models(), placed.clone(), self.epoch.elapsed());

        let differing = shards::differences(&mut self.view, &pool, &placed, &plan);
        let written = shards::write_all(&self.context.writer, &self.view, &pool, differing).await;
        let problems = self.take_in(&pool, written);
        self.view.roster.judge(&plan.unplaced);
        self.view.survey();
        self.weigh_shards(&pool);
        self.children.reconcile(&self.context, &mut self.view, &pool, &policy).await;
        self.report(&pool, &policy, &problems);
        self.events.moves(&pool, &plan);
        self.context.metrics.count_moves(&self.view.key, plan.started.len(), plan.abandoned.len());
        self.plan_retry(&problems);
        let turn_at = (self.view.changes.children && !self.children.is_writing()).then(|| Instant::now() + TURN_PAUSE);
        self.retry_at.into_iter().chain(turn_at).chain(plan.wake_at.map(|at| self.epoch + at)).min()
    }

    fn plan_retry(&mut self, list_problems: &[Problem]) {
        if list_problems.is_empty() && self.children.problems.is_empty() {
            self.retry.reset();
            self.retry_at = None;
        } else if !list_problems.is_empty() || !self.children.is_writing() {
            self.retry_at.get_or_insert_with(|| Instant::now() + self.retry.next_pause());
        }
    }

    fn recover_lost_shards(&mut self, pool: &ModelPool, policy: &Policy) {
        let lost = self.view.shards.iter().filter(|(_, shard)| shard.list.is_none() || shard.spec.is_none());
        for index in lost.map(|(&index, _)| index).collect::<Vec<_>>() {
            let mut shard = self.view.shards.remove(&index).unwrap_or_default();
            shard.list.get_or_insert_with(|| lists::recover(&self.view, index));
            shard.spec.get_or_insert_with(|| children::full_size(pool, policy, index));
            self.view.shards.insert(index, shard);
            self.view.roster.touch_shard(index);
        }
    }

    /// Puts our own writes into the view, and returns what failed.
    fn take_in(&mut self, pool: &ModelPool, written: Vec<(u32, Written)>) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (index, Written { shard, list, removed, failure }) in written {
            let name = self.view.shard_name(index);
            self.view.roster.touch_shard(index);
            if let Some(shard) = shard {
                if !self.view.shards.contains_key(&index) {
                    self.events.normal(pool, "ShardAdded", format!("Added the shard {name}"));
                    self.view.shards.entry(index).or_default().list = Some(Vec::new());
                }
                self.view.put_own_shard(shard);
            }
            if let Some((config_map, list)) = list {
                self.view.put_list(&config_map, Some(list));
            }
            if removed {
                self.events.normal(pool, "ShardRemoved", format!("Removed the empty shard {name}"));
                self.view.forget_shard(index);
            }
            problems.extend(failure.map(|error| Problem::new(SHARDS_READY, &name, error)));
        }
        problems
    }

    fn weigh_shards(&mut self, pool: &ModelPool) {
        for (placed, shard) in self.view.placed().iter().zip(self.view.shards.values_mut()) {
            let load = Load::of(&placed.replicas);
            let awaits_resize = shard.spec.as_ref().is_some_and(|spec| spec.memory != pool.spec.shard.memory);
            self.view.changes.children |= mem::replace(&mut shard.load, load) != load && awaits_resize;
        }
    }
}
