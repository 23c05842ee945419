//! Which pods serve which name, kept current from the API server. While that is away, the last routes stand.

mod facts;
mod model;
mod table;

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use kube::{Api, Client, ResourceExt, runtime::watcher::Config};
use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use tokio::{
    sync::{Notify, oneshot},
    time::timeout,
};

use self::table::Table;
pub use self::{
    facts::Facts,
    model::{Lease, Model},
    table::Listing,
};
use super::{error::Error, keys::Grant};
use crate::{
    api::{ModelShard, TrainedModel, names},
    runtime::{
        allowance::Allowance,
        watch::{self, Change},
    },
};

/// Clients that ask for unknown names cost the API server at most 20 reads a second, after a burst of as many.
const LOOKUP_INTERVAL: Duration = Duration::from_millis(50);
const LOOKUP_BURST: u32 = 20;
/// An API server that is away must not hold up a 404 for long.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);
/// An alias cannot be looked up, so the watch gets this long to bring one that was applied an instant ago.
const WATCH_LAG: Duration = Duration::from_millis(250);
/// A watch is renewed this often. A load balancer that has lost its API server still answers keep-alive probes.
const WATCH_SECONDS: u32 = 30;

pub struct Routes {
    client: Client,
    namespace: String,
    pool: String,
    table: RwLock<Table>,
    /// Signals that some name may have come to be.
    named: Notify,
    lookups: Mutex<Allowance>,
}

impl Routes {
    pub fn new(client: Client, namespace: &str, pool: &str) -> Self {
        Self {
            client,
            namespace: namespace.into(),
            pool: pool.into(),
            table: RwLock::default(),
            named: Notify::new(),
            lookups: Mutex::new(Allowance::new(LOOKUP_BURST, LOOKUP_INTERVAL)),
        }
    }

    /// Returns once the models and the shards have been listed, and goes on following them.
    pub async fn follow(self: &Arc<Self>) {
        let models = Config::default().fields(&names::models_of(&self.pool));
        let models = self.watch(models, |routes, name, model: Option<TrainedModel>| {
            let facts = model.as_ref().map(Facts::of);
            routes.table.write().set_model(name, facts);
            routes.named.notify_waiters();
        });
        let shards = Config::default().labels(&names::children_of(&self.pool));
        let shards = self.watch(shards, |routes, name, shard: Option<ModelShard>| {
            routes.table.write().set_shard(name, shard.iter().flat_map(ModelShard::reports).map(|(_, report)| report));
        });
        let _ = tokio::join!(models, shards);
    }

    /// Calls `set` with each object's new state, or with none when it has gone. The receiver tells of the first sync.
    fn watch<K>(self: &Arc<Self>, config: Config, set: fn(&Self, &str, Option<K>)) -> oneshot::Receiver<()>
    where
        K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
        K: Clone + DeserializeOwned + std::fmt::Debug + Send + 'static,
    {
        let (routes, (synced, receiver)) = (self.clone(), oneshot::channel());
        let changes =
            watch::follow::<K>(Api::namespaced(self.client.clone(), &self.namespace), config.timeout(WATCH_SECONDS));
        tokio::spawn(async move {
            let (mut changes, mut synced) = (pin!(changes), Some(synced));
            while let Some(change) = changes.next().await {
                match change {
                    Change::Put(object) => set(&routes, &object.name_any(), Some(object)),
                    Change::Gone(key) => set(&routes, &key.name, None),
                    Change::Synced => drop(synced.take().map(|synced| synced.send(()))),
                }
            }
        });
        receiver
    }

    /// The model that answers to `name`. One that the caller may not use is as good as absent.
    pub async fn find(&self, name: &str, grant: &Grant, patience: Duration) -> Result<Arc<Model>, Error> {
        let canonical = names::canonical(name);
        match self.known(&canonical, grant) {
            Some(model) => Ok(model),
            // Boxed, as its state would otherwise be part of every request's.
            None => Box::pin(self.find_new(name, &canonical, grant, patience)).await,
        }
    }

    fn known(&self, canonical: &str, grant: &Grant) -> Option<Arc<Model>> {
        let model = self.table.read().keeper(canonical)?.clone();
        (!grant.is_limited() || grant.covers(&model.facts().labels)).then_some(model)
    }

    /// The API server says only whether to wait: the watch alone writes the table, so no two views can cross.
    async fn find_new(&self, name: &str, canonical: &str, grant: &Grant, wait: Duration) -> Result<Arc<Model>, Error> {
        let appears = async {
            loop {
                let named = self.named.notified();
                match self.known(canonical, grant) {
                    Some(model) => break model,
                    None => named.await,
                }
            }
        };
        let gives_up = async {
            if self.exists(canonical, grant).await && self.table.read().keeper(canonical).is_none() {
                tokio::time::sleep(wait).await;
                Error::NotReady
            } else {
                tokio::time::sleep(WATCH_LAG).await;
                Error::UnknownModel(name.into())
            }
        };
        tokio::select! {
            model = appears => Ok(model),
            error = gives_up => Err(error),
        }
    }

    async fn exists(&self, name: &str, grant: &Grant) -> bool {
        // The name becomes part of a URL.
        let is_object_name = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'));
        if !is_object_name || !self.lookups.lock().take(Instant::now()) {
            return false;
        }
        let models = Api::<TrainedModel>::namespaced(self.client.clone(), &self.namespace);
        let found = timeout(LOOKUP_TIMEOUT, models.get_opt(name)).await;
        matches!(found, Ok(Ok(Some(model))) if model.spec.pool == self.pool && grant.covers(model.labels()))
    }

    /// The names that the caller can use, sorted.
    pub fn list(&self, grant: &Grant) -> Vec<Listing> {
        let mut listings: Vec<_> = self.table.read().listings().filter(|l| grant.covers(&l.facts.labels)).collect();
        listings.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        listings
    }

    pub fn models(&self) -> Vec<Arc<Model>> {
        self.table.read().models().cloned().collect()
    }

    /// The oldest that runs in the pool, since clients choose features by it.
    pub fn ollama_version(&self) -> Option<String> {
        let numbers = |version: &&str| version.split(['.', '-']).map_while(|n| n.parse().ok()).collect::<Vec<u32>>();
        self.table.read().ollama_versions().min_by_key(numbers).map(str::to_owned)
    }
}
