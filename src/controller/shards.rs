//! Brings the shards' objects to what a plan says.

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;

use super::{
    lists,
    view::{ShardView, View},
    writer::{CONCURRENT_WRITES, Error, Writer},
};
use crate::{
    api::{ModelPool, ModelShard, ModelShardSpec},
    placement::{Listing, Plan, Shard},
};

/// What was done to one shard's objects, in this order, until something failed.
#[derive(Default)]
pub struct Written {
    pub shard: Option<ModelShard>,
    pub list: Option<(ConfigMap, Vec<Listing>)>,
    pub removed: bool,
    pub failure: Option<Error>,
}

/// A shard's capacity and list; `None` for one that is to be removed.
type Wanted = Option<(u64, Vec<Listing>)>;

/// The shards that are not as the plan has them.
pub fn differences(view: &mut View, pool: &ModelPool, placed: &[Shard], plan: &Plan) -> Vec<(u32, Wanted)> {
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
pub async fn write_all(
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
