//! Every write but the Lease's goes through here, where it is counted and, once the term is over, refused.

use std::{fmt::Debug, time::Duration};

use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::timeout;

use super::{leader::Term, metrics::Metrics};

const FIELD_MANAGER: &str = "modelshard";
/// The client has no read timeout of its own, and a request that hangs would hold up its pool.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// For one pool: enough to hide the API server's latency.
pub const CONCURRENT_WRITES: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", match .0 { kube::Error::Api(status) => status.message.clone(), other => other.to_string() })]
    Api(#[from] kube::Error),
    #[error("the API server did not answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
    #[error("this controller is no longer the leader")]
    Deposed,
    #[error("{0} exists and is not this pool's; remove or rename it")]
    NameConflict(String),
}

impl Error {
    fn code(&self) -> Option<u16> {
        if let Self::Api(kube::Error::Api(status)) = self { Some(status.code) } else { None }
    }

    /// The object is not as we last saw it. The watch will bring the news, so there is nothing to report.
    pub fn is_stale_view(&self) -> bool {
        matches!(self.code(), Some(404 | 409))
    }
}

pub trait Object: Resource + Clone + Debug + Serialize + DeserializeOwned {}
impl<K: Resource + Clone + Debug + Serialize + DeserializeOwned> Object for K {}

pub struct Writer {
    client: Client,
    term: Term,
    metrics: Metrics,
}

/// The objects of one kind in one namespace.
pub struct Collection<'a, K> {
    writer: &'a Writer,
    api: Api<K>,
    plural: String,
}

impl Writer {
    pub fn new(client: Client, term: Term, metrics: Metrics) -> Self {
        Self { client, term, metrics }
    }

    pub fn typed<K>(&self, namespace: &str) -> Collection<'_, K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        Collection { writer: self, api: Api::namespaced(self.client.clone(), namespace), plural: K::plural(&()).into() }
    }

    pub fn dynamic(&self, namespace: &str, resource: &ApiResource) -> Collection<'_, DynamicObject> {
        let api = Api::namespaced_with(self.client.clone(), namespace, resource);
        Collection { writer: self, api, plural: resource.plural.clone() }
    }
}

impl<K: Object> Collection<'_, K> {
    async fn write<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
        let counted = async {
            self.writer.metrics.count_write(&self.plural);
            timeout(REQUEST_TIMEOUT, request).await
        };
        Ok(self.writer.term.permit(counted).await.ok_or(Error::Deposed)???)
    }

    /// The object of this name, if there is one. Fails if it is someone else's.
    pub async fn get_own(&self, name: &str, is_ours: impl Fn(&K) -> bool) -> Result<Option<K>, Error> {
        match timeout(REQUEST_TIMEOUT, self.api.get_opt(name)).await?? {
            Some(object) if !is_ours(&object) => Err(Error::NameConflict(format!("{}/{name}", self.plural))),
            found => Ok(found),
        }
    }

    /// Creates the object or, if it carries a resource version, replaces that version.
    pub async fn put(&self, object: &K) -> Result<K, Error> {
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
        match object.resource_version() {
            Some(_) => self.write(self.api.replace(&object.name_any(), &params, object)).await,
            None => self.write(self.api.create(&params, object)).await,
        }
    }

    pub async fn apply(&self, name: &str, object: &impl Serialize) -> Result<K, Error> {
        let object = serde_json::json!(object);
        self.write(self.api.patch(name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(object))).await
    }

    pub async fn merge_status(&self, name: &str, patch: &Value) -> Result<K, Error> {
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
        self.write(self.api.patch_status(name, &params, &Patch::Merge(patch))).await
    }

    /// Succeeds if the object is gone already.
    pub async fn delete(&self, name: &str, preconditions: Preconditions) -> Result<(), Error> {
        match self.write(self.api.delete(name, &DeleteParams::background().preconditions(preconditions))).await {
            Err(error) if error.code() != Some(404) => Err(error),
            _ => Ok(()),
        }
    }
}
