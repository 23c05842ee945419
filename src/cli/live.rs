//! Pools as they run, read from the API server in one sweep.

use std::{collections::BTreeMap, fmt::Debug};

use anyhow::{Context, anyhow};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::ConfigMap};
use kube::{Api, Client, Resource, ResourceExt, api::ListParams};
use serde::de::DeserializeOwned;

use super::{output, target::Scope};
use crate::{
    api::{Entry, ModelPool, ModelShard, TrainedModel, names},
    placement::{Health, Holding, Listing, Load, Policy, Replica},
    sizing,
};

/// Few round trips, yet no answer so large that it strains the API server.
const PAGE: u32 = 2000;

#[expect(clippy::struct_field_names, reason = "it is the ModelPool")]
pub struct Pool {
    pub pool: ModelPool,
    /// By name.
    pub models: Vec<TrainedModel>,
    /// By index.
    pub shards: Vec<Shard>,
}

pub struct Shard {
    pub shard: ModelShard,
    /// The entries of its ConfigMap.
    pub list: Vec<Listing>,
}

/// The pools in a scope, by namespace and name, and the models whose pool does not exist.
pub struct Survey {
    pub pools: Vec<Pool>,
    pub strays: Vec<TrainedModel>,
}

impl Pool {
    /// The pool of this name in the client's namespace.
    pub async fn read(client: &Client, name: &str) -> anyhow::Result<Self> {
        let found = Survey::read(client, Scope::default(), Some(name)).await?.pools.pop();
        found.ok_or_else(|| not_found::<ModelPool>(client, name))
    }

    pub fn policy(&self) -> Policy {
        Policy::of(&self.pool.spec, sizing::shard_capacity(&self.pool.spec.shard))
    }
}

impl Shard {
    pub fn load(&self) -> Load {
        self.load_with(None)
    }

    /// What its list would take with one more model.
    pub fn load_with(&self, more: Option<&Listing>) -> Load {
        let models = self.list.chunk_by(|a, b| a.entry.model_name == b.entry.model_name);
        let replicas = models.chain(more.map(std::slice::from_ref)).enumerate().flat_map(|(model, copies)| {
            copies.iter().map(move |it| Replica { model, booking: it.booking, leaving: None, health: Health::Serving })
        });
        Load::of(&replicas.collect::<Vec<_>>())
    }

    pub fn holding(&self) -> Holding<'_> {
        Holding {
            index: self.shard.spec.index,
            capacity: self.shard.spec.capacity,
            draining: names::is_set(self.shard.annotations(), names::DRAIN),
            list: &self.list,
            reports: self.shard.reports().map(|(_, report)| report).collect(),
        }
    }
}

impl Survey {
    /// Every pool, or with `only` those of one name.
    pub async fn read(client: &Client, scope: Scope, only: Option<&str>) -> anyhow::Result<Self> {
        let fields = |selector: Option<String>| ListParams { field_selector: selector, ..ListParams::default() };
        let children = ListParams::default().labels(&only.map_or(names::POOL_LABEL.into(), names::children_of));
        let (pools, mut models, mut shards, config_maps) = tokio::try_join!(
            list::<ModelPool>(scope.api(client), fields(only.map(|name| format!("metadata.name={name}")))),
            // From the API server's cache, which is a moment behind at most and spares it decoding every model.
            list::<TrainedModel>(scope.api(client), fields(only.map(names::models_of)).match_any()),
            list::<ModelShard>(scope.api(client), children.clone()),
            list::<ConfigMap>(scope.api(client), children),
        )?;
        models.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        shards.sort_by_key(|shard| shard.spec.index);

        let empty = |pool| Pool { pool, models: Vec::new(), shards: Vec::new() };
        let mut pools: BTreeMap<_, _> =
            pools.into_iter().map(|it| ((it.namespace(), it.name_any()), empty(it))).collect();
        let config_maps: BTreeMap<_, _> = config_maps.iter().map(|it| ((it.namespace(), it.name_any()), it)).collect();
        let mut strays = Vec::new();
        for model in models {
            let pool = pools.get_mut(&(model.namespace(), model.spec.pool.clone()));
            pool.map_or(&mut strays, |pool| &mut pool.models).push(model);
        }
        for shard in shards {
            let Some(pool) = pools.get_mut(&(shard.namespace(), shard.spec.pool.clone())) else { continue };
            let config_map = config_maps.get(&(shard.namespace(), names::config_map(&shard.name_any())));
            pool.shards.push(Shard { list: config_map.map(|it| listings(it)).unwrap_or_default(), shard });
        }
        Ok(Self { pools: pools.into_values().collect(), strays })
    }
}

fn listings(config_map: &ConfigMap) -> Vec<Listing> {
    let warn = |error: &_| output::note(format_args!("warning: {}: {error}", config_map.name_any()));
    Entry::list_in(config_map).inspect_err(warn).unwrap_or_default().into_iter().map(Listing::new).collect()
}

/// The object of this name in the client's namespace.
pub async fn get<K>(client: &Client, name: &str) -> anyhow::Result<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
{
    get_opt(client, name).await?.ok_or_else(|| not_found::<K>(client, name))
}

pub async fn get_opt<K>(client: &Client, name: &str) -> anyhow::Result<Option<K>>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned,
{
    // Asked for in a list, a missing object is told from a missing CRD, and the name cannot change the path.
    let named = ListParams::default().fields(&format!("metadata.name={name}"));
    Ok(list(Api::default_namespaced(client.clone()), named).await?.pop())
}

/// Every match, a page at a time.
pub async fn list<K>(api: Api<K>, params: ListParams) -> anyhow::Result<Vec<K>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    // The cache has no pages.
    let limit = params.resource_version.is_none().then_some(PAGE);
    let (mut params, mut items) = (ListParams { limit, ..params }, Vec::new());
    loop {
        let page = match api.list(&params).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => return Err(not_installed()),
            page => page.with_context(|| format!("cannot list {}", K::plural(&())))?,
        };
        items.extend(page.items);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(items);
        }
    }
}

fn not_installed() -> anyhow::Error {
    anyhow!("modelshard is not installed in this cluster; run `modelshard install --image REF`")
}

pub fn not_found<K: Resource<DynamicType = ()>>(client: &Client, name: &str) -> anyhow::Error {
    let (kind, namespace) = (K::kind(&()), client.default_namespace());
    anyhow!("there is no {kind} named {name:?} in the namespace {namespace}; `modelshard status -A` shows what exists")
}
