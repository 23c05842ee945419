//! The watches of everything that pools are made of.

use std::{fmt::Debug, sync::Arc, time::Duration};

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
use tokio::sync::Notify;

use super::{
    children::ChildKind,
    pods::PodState,
    view::{Found, Kind},
};
use crate::{
    api::{ModelPool, ModelShard, TrainedModel, names},
    runtime::watch::{Change, Key, follow},
};

/// How often to look for the Gateway API while a pool asks for it and it is not installed.
const DISCOVERY_PERIOD: Duration = Duration::from_secs(30);

/// One kind's changes, each object with the name of its pool.
type Changes = BoxStream<'static, (Kind, Change<(Key, String, Found)>)>;

/// One namespace, or all.
#[derive(Clone)]
pub struct Scope {
    pub client: Client,
    pub namespace: Option<String>,
}

impl Scope {
    pub fn required(&self) -> Vec<Changes> {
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
    pub fn http_routes(&self, wanted: Arc<Notify>) -> Changes {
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
