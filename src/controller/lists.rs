//! A shard's own objects: its ModelShard, and the ConfigMap that holds its list.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::Preconditions};

use super::{
    ownership::{CHECKSUM, Component, is_ours, metadata},
    roster::Roster,
    view::{ShardView, View},
    writer::{Error, Writer},
};
use crate::{
    api::{Entry, Id, ModelPool, ModelShard, ModelShardSpec, names},
    placement::Listing,
};

/// The list in a ConfigMap if it can be read, and whether it is as a controller wrote it.
pub fn read(config_map: &ConfigMap, roster: &Roster) -> (Option<Vec<Listing>>, bool) {
    let listing = |entry| roster.shared(Listing::new(entry));
    let list: Option<Vec<_>> = Entry::list_in(config_map).ok().map(|list| list.into_iter().map(listing).collect());
    let checksum = config_map.data.as_ref().map(|data| Id::of(data).to_string());
    let intact = list.is_some() && config_map.annotations().get(CHECKSUM) == checksum.as_ref();
    (list, intact)
}

/// Pieces together the list of a shard whose ConfigMap was lost while no controller ran, from the models' statuses.
pub fn recover(view: &View, index: u32) -> Vec<Listing> {
    let name = view.shard_name(index);
    let demands = view.roster.demands();
    let placed =
        demands.filter(|demand| demand.model.status.as_ref().is_some_and(|status| status.shards.contains(&name)));
    placed.filter_map(|demand| demand.listing().cloned()).collect()
}

/// Makes the ModelShard have `spec` and belong to this pool.
pub async fn write_shard(
    writer: &Writer,
    pool: &ModelPool,
    spec: ModelShardSpec,
    known: bool,
) -> Result<ModelShard, Error> {
    let name = names::shard(&spec.pool, spec.index);
    let shards = writer.typed::<ModelShard>(&pool.namespace().unwrap_or_default());
    if !known {
        shards.get_own(&name, |shard| is_ours(shard, pool)).await?;
    }
    let metadata = metadata(pool, &name, Component::Shard(&name), Some(pool));
    shards.apply(&name, &ModelShard { metadata, spec, status: None }).await
}

/// Replaces the version of the list that we last saw, and no other.
pub async fn write_list(
    writer: &Writer,
    pool: &ModelPool,
    shard: &ModelShard,
    version: Option<String>,
    list: &[Listing],
) -> Result<ConfigMap, Error> {
    let name = names::config_map(&shard.name_any());
    let config_maps = writer.typed::<ConfigMap>(&pool.namespace().unwrap_or_default());
    // An entry a line, for people who read it with kubectl.
    let lines: Vec<_> = list.iter().filter_map(|listing| serde_json::to_string(&listing.entry).ok()).collect();
    let data = BTreeMap::from([(names::MODELS_KEY.to_owned(), format!("[{}]", lines.join(",\n")))]);
    let mut metadata = metadata(pool, &name, Component::Shard(&shard.name_any()), Some(shard));
    metadata.annotations = Some([(CHECKSUM.into(), Id::of(&data).to_string())].into());
    metadata.resource_version = match version {
        Some(version) => Some(version),
        None => {
            config_maps.get_own(&name, |found| is_ours(found, pool)).await?.and_then(|found| found.resource_version())
        }
    };
    config_maps.put(&ConfigMap { metadata, data: Some(data), ..ConfigMap::default() }).await
}

/// The list goes first: were it left behind, it would bring the shard back.
pub async fn remove(writer: &Writer, namespace: &str, name: &str, shard: &ShardView) -> Result<(), Error> {
    if shard.list_version.is_some() {
        let unchanged = Preconditions { resource_version: shard.list_version.clone(), uid: None };
        writer.typed::<ConfigMap>(namespace).delete(&names::config_map(name), unchanged).await?;
    }
    if let Some(object) = &shard.object {
        let same = Preconditions { uid: object.uid(), resource_version: None };
        writer.typed::<ModelShard>(namespace).delete(name, same).await?;
    }
    Ok(())
}
