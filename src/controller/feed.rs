//! Watches everything that pools are made of, and hands each change to its pool's worker.

use std::{collections::HashMap, fmt::Debug, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::ConfigMap};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
    runtime::watcher,
};
use serde::de::DeserializeOwned;
use tokio::{
    sync::{Notify, mpsc, watch},
    task::JoinSet,
};

use super::{
    Context,
    children::ChildKind,
    pods::PodState,
    view::{Found, Kind, Update},
    worker,
};
use crate::{
    api::{ModelPool, ModelShard, TrainedModel, names},
    runtime::watch::{Change, Key, follow},
};

/// How often to look for the Gateway API while a pool asks for it and it is not installed.
const DISCOVERY_PERIOD: Duration = Duration::from_secs(30);

/// One kind's changes, each object with the name of its pool.
type Changes = BoxStream<'static, (Kind, Change<(Key, String, Found)>)>;

/// Runs until it is dropped, and its workers with it.
pub async fn run(client: Client, namespaces: &[String], context: Arc<Context>) {
    let scopes: Vec<_> =
        if namespaces.is_empty() { vec![None] } else { namespaces.iter().cloned().map(Some).collect() };
    let scopes: Vec<_> = scopes.into_iter().map(|namespace| Scope { client: client.clone(), namespace }).collect();
    let required: Vec<_> = scopes.iter().flat_map(Scope::required).collect();
    let route_wanted = Arc::new(Notify::new());
    let optional = scopes.iter().map(|scope| scope.http_routes(route_wanted.clone()));

    let mut unsynced: std::collections::HashSet<_> = (0..required.len()).collect();
    let numbered = required.into_iter().chain(optional).enumerate();
    let mut changes = stream::select_all(numbered.map(|(number, changes)| changes.map(move |change| (number, change))));
    let (synced, _) = watch::channel(false);
    let mut router = Router { context, synced, pools: HashMap::new(), homes: HashMap::new(), workers: JoinSet::new() };
    loop {
        tokio::select! {
            Some((number, (kind, change))) = changes.next() => match change {
                Change::Put((key, pool, found)) => {
                    if matches!(&found, Found::Pool(pool) if pool.spec.gateway.http_route.is_some()) {
                        route_wanted.notify_waiters();
                    }
                    router.put(kind, key, pool, found);
                }
                Change::Gone(key) => router.remove(kind, key),
                Change::Synced if unsynced.remove(&number) && unsynced.is_empty() => {
                    tracing::info!("every watch has synced");
                    router.synced.send_replace(true);
                }
                Change::Synced => {}
            },
            // A pool without a worker would be neglected in silence; a restart puts that right.
            Some(Err(failure)) = router.workers.join_next() => std::panic::resume_unwind(failure.into_panic()),
        }
    }
}

struct Router {
    context: Arc<Context>,
    synced: watch::Sender<bool>,
    /// Each pool's worker, and how many objects it has. A worker ends when it has none.
    pools: HashMap<Key, (mpsc::UnboundedSender<Update>, usize)>,
    /// The pool that each object was last seen in.
    homes: HashMap<(Kind, Key), String>,
    workers: JoinSet<()>,
}

impl Router {
    fn put(&mut self, kind: Kind, key: Key, pool: String, found: Found) {
        let object = (kind, key);
        if self.homes.get(&object).is_some_and(|home| *home != pool) {
            self.remove(kind, object.1.clone());
        }
        let pool = Key { namespace: object.1.namespace.clone(), name: pool };
        let (updates, objects) = self.pools.entry(pool.clone()).or_insert_with(|| {
            let (updates, inbox) = mpsc::unbounded_channel();
            self.workers.spawn(worker::run(self.context.clone(), pool.clone(), inbox, self.synced.subscribe()));
            (updates, 0)
        });
        *objects += usize::from(self.homes.insert(object, pool.name).is_none());
        _ = updates.send(Update::Put(found));
    }

    fn remove(&mut self, kind: Kind, key: Key) {
        let Some(((_, Key { namespace, name }), pool)) = self.homes.remove_entry(&(kind, key)) else { return };
        let pool = Key { namespace, name: pool };
        let Some((updates, objects)) = self.pools.get_mut(&pool) else { return };
        _ = updates.send(Update::Gone(kind, name));
        *objects -= 1;
        if *objects == 0 {
            self.pools.remove(&pool);
        }
    }
}

/// One namespace, or all.
#[derive(Clone)]
struct Scope {
    client: Client,
    namespace: Option<String>,
}

impl Scope {
    fn required(&self) -> Vec<Changes> {
        let all = watcher::Config::default;
        let mut watches = vec![
            self.watch::<ModelPool>(Kind::Pool, all(), ResourceExt::name_any, Found::Pool),
            self.watch::<TrainedModel>(Kind::Model, all(), |model| model.spec.pool.clone(), Found::Model),
            self.watch::<ModelShard>(Kind::Shard, ours(), pool_label, Found::Shard),
            self.watch::<ConfigMap>(Kind::List, ours(), pool_label, Found::List),
            self.watch::<PodState>(Kind::Pod, ours(), pool_label, Found::Pod),
        ];
        watches.extend(ChildKind::BUILT_IN.map(|kind| self.children(kind)));
        watches
    }

    fn children(&self, kind: ChildKind) -> Changes {
        let resource = kind.resource();
        let api = match &self.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        };
        sorted::<DynamicObject>(Kind::Child(kind), api, ours(), pool_label, move |child| Found::Child(kind, child))
    }

    fn watch<K>(
        &self,
        kind: Kind,
        config: watcher::Config,
        pool: fn(&K) -> String,
        wrap: fn(Box<K>) -> Found,
    ) -> Changes
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Watchable,
    {
        let api = match &self.namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        };
        sorted(kind, api, config, pool, wrap)
    }

    /// Starts once the Gateway API is installed, which is looked into again only after a pool has asked for it.
    fn http_routes(&self, wanted: Arc<Notify>) -> Changes {
        let scope = self.clone();
        let when_installed = async move {
            let ApiResource { api_version, .. } = ChildKind::HttpRoute.resource();
            let mut asked = Some(wanted.notified());
            while scope.client.list_api_group_resources(&api_version).await.is_err() {
                match asked.take() {
                    Some(asked) => asked.await,
                    None => tokio::time::sleep(DISCOVERY_PERIOD).await,
                }
            }
            scope.children(ChildKind::HttpRoute)
        };
        stream::once(when_installed).flatten().boxed()
    }
}

trait Watchable: Resource + Clone + Debug + DeserializeOwned + Send + 'static {}
impl<K: Resource + Clone + Debug + DeserializeOwned + Send + 'static> Watchable for K {}

fn sorted<K: Watchable>(
    kind: Kind,
    api: Api<kube::core::DeserializeGuard<K>>,
    config: watcher::Config,
    pool: fn(&K) -> String,
    wrap: impl Fn(Box<K>) -> Found + Send + 'static,
) -> Changes {
    let sort = move |change| match change {
        Change::Put(object) => Change::Put((Key::of(&object), pool(&object), wrap(Box::new(object)))),
        Change::Gone(key) => Change::Gone(key),
        Change::Synced => Change::Synced,
    };
    follow(api, config).map(move |change| (kind, sort(change))).boxed()
}

fn ours() -> watcher::Config {
    watcher::Config::default().labels(&format!(
        "{},{} in (shard, store, gateway)",
        names::POOL_LABEL,
        names::COMPONENT_LABEL
    ))
}

fn pool_label<K: Resource>(child: &K) -> String {
    child.labels().get(names::POOL_LABEL).cloned().unwrap_or_default()
}
