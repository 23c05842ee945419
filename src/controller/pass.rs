//! One pass over a pool: observe, plan, apply, report.

use std::{mem, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use tokio::time::Instant;

use super::{
    Context,
    children::{self, Children, Problem},
    events::Events,
    lists,
    status::{Outlook, Statuses},
    view::{ShardView, View},
    writer::{Error, Writer},
};
use crate::{
    api::{ModelPool, ModelShard, ModelShardSpec, condition::SHARDS_READY},
    placement::{Listing, Load, Plan, Planner, Policy, Shard},
    runtime::retry::Backoff,
    sizing,
};

/// Enough to hide the API server's latency, and too few to crowd out other pools.
pub const CONCURRENT_WRITES: usize = 16;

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
}

/// What was done to one shard's objects, in this order, until something failed.
#[derive(Default)]
struct Written {
    shard: Option<ModelShard>,
    list: Option<(ConfigMap, Vec<Listing>)>,
    removed: bool,
    failure: Option<Error>,
}

impl Reconciler {
    pub fn new(context: Arc<Context>, view: View) -> Self {
        let (statuses, outlook, planner, children) = Default::default();
        let retry = Backoff::new(Duration::from_millis(50), Duration::from_secs(30));
        let events = Events::new(context.clone());
        Self { context, view, statuses, events, outlook, planner, children, epoch: Instant::now(), retry }
    }

    /// Returns when to make the next pass if nothing changes before then.
    pub async fn pass(&mut self) -> Option<Instant> {
        self.view.changes.any = false;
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

        let differing = differences(&mut self.view, &pool, &placed, &plan);
        let written = write_shards(&self.context.writer, &self.view, &pool, differing).await;
        let mut problems = self.take_in(&pool, written);
        self.view.roster.judge(&plan.unplaced);
        self.view.survey();
        self.weigh_shards(&pool);
        problems.extend(self.children.reconcile(&self.context, &mut self.view, &pool, &policy).await);

        let failed = !problems.is_empty();
        self.report(&pool, &policy, &problems);
        self.events.moves(&pool, &plan);
        self.context.metrics.count_moves(&self.view.key, plan.started.len(), plan.abandoned.len());
        if !failed {
            self.retry.reset();
        }
        let retry_at = failed.then(|| Instant::now() + self.retry.next_pause());
        retry_at.into_iter().chain(plan.wake_at.map(|at| self.epoch + at)).min()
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

/// A shard's capacity and list; `None` for one that is to be removed.
type Wanted = Option<(u64, Vec<Listing>)>;

/// The shards that are not as the plan has them.
fn differences(view: &mut View, pool: &ModelPool, placed: &[Shard], plan: &Plan) -> Vec<(u32, Wanted)> {
    let find = |shards: &[Shard], index: u32| shards.binary_search_by_key(&index, |shard| shard.index).ok();
    let unplanned = view.shards.keys().filter(|&&index| find(&plan.shards, index).is_none());
    let mut differing: Vec<_> = unplanned.map(|&index| (index, None)).collect();
    let unchecked = view.roster.take_unchecked_shards();
    for planned in &plan.shards {
        let mut found = view.shards.get_mut(&planned.index);
        let held = found.as_ref().and_then(|shard| shard.list.as_deref()).unwrap_or_default();
        let is_sound = found.as_ref().is_some_and(|shard| shard.list_intact && is_owned(shard, pool));
        let unchanged = find(placed, planned.index).is_some_and(|position| placed[position] == *planned);
        if is_sound && unchanged && !unchecked.contains(&planned.index) {
            continue;
        }
        let list = view.roster.list(planned, held);
        match found.take_if(|shard| is_sound && shard.list.as_ref() == Some(&list)) {
            // The same, but sharing its entries with the roster, as one that was read from the ConfigMap does not.
            Some(shard) => shard.list = Some(list),
            None => differing.push((planned.index, Some((planned.capacity, list)))),
        }
    }
    differing
}

/// Any subset of these writes leaves a state that the next plan can mend.
async fn write_shards(
    writer: &Writer,
    view: &View,
    pool: &ModelPool,
    wanted: Vec<(u32, Wanted)>,
) -> Vec<(u32, Written)> {
    let writes = wanted.into_iter().map(|(index, wanted)| async move {
        let mut written = Written::default();
        written.failure = write_shard(writer, view, pool, index, wanted, &mut written).await.err();
        (index, written)
    });
    stream::iter(writes.collect::<Vec<_>>()).buffer_unordered(CONCURRENT_WRITES).collect().await
}

async fn write_shard(
    writer: &Writer,
    view: &View,
    pool: &ModelPool,
    index: u32,
    wanted: Wanted,
    written: &mut Written,
) -> Result<(), Error> {
    let new = ShardView::default();
    let shard = view.shards.get(&index).unwrap_or(&new);
    let Some((capacity, list)) = wanted else {
        lists::remove(writer, &view.key.namespace, &view.shard_name(index), shard).await?;
        written.removed = true;
        return Ok(());
    };
    let object = if let Some(object) = shard.object.as_ref().filter(|_| is_owned(shard, pool)) {
        object
    } else {
        let memory = shard.spec.as_ref().map_or(&pool.spec.shard.memory, |spec| &spec.memory).clone();
        let spec = ModelShardSpec { pool: pool.name_any(), index, memory, capacity };
        written.shard.insert(lists::write_shard(writer, pool, spec, shard.object.is_some()).await?)
    };
    let config_map = lists::write_list(writer, pool, object, shard.list_version.clone(), &list).await?;
    written.list = Some((config_map, list));
    Ok(())
}

/// Whether the ModelShard exists and belongs to this pool, and not to an earlier one of the same name.
fn is_owned(shard: &ShardView, pool: &ModelPool) -> bool {
    let mut owners = shard.object.iter().flat_map(ResourceExt::owner_references);
    owners.any(|owner| Some(&owner.uid) == pool.metadata.uid.as_ref())
}
