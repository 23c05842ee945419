//! Everything that the store asks of the API server.

use std::{collections::HashSet, time::Duration};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
    runtime::watcher,
};
use serde_json::json;
use tokio::time::timeout;

use super::ledger::{self, Placed, Reading, Update, Write};
use crate::{
    api::{Artifact, Entry, Id, ModelShard, TrainedModel, names, uri},
    runtime::{
        self, PoolArgs,
        retry::Backoff,
        watch::{self, Change},
    },
};

/// The client has no timeout of its own.
const PATIENCE: Duration = Duration::from_secs(30);
/// Each may take a mebibyte.
const CONFIG_MAPS_AT_ONCE: usize = 2;

#[derive(Clone)]
pub struct Cluster {
    client: Client,
    namespace: String,
    pool: String,
}

impl Cluster {
    pub async fn connect(args: &PoolArgs) -> anyhow::Result<Self> {
        let mut config = runtime::api_server::config().await?;
        // The store's proxy variables are for downloads.
        config.proxy_url = None;
        Ok(Self {
            client: runtime::api_server::client(config)?,
            namespace: args.namespace.clone(),
            pool: args.pool.clone(),
        })
    }

    pub fn models(&self) -> impl Stream<Item = Change<TrainedModel>> + use<> {
        let config = watcher::Config::default().fields(&names::models_of(&self.pool));
        watch::follow(Api::namespaced(self.client.clone(), &self.namespace), config)
    }

    /// The model after the write. A failure is logged and takes a pause, so that an outage is not hammered.
    pub async fn write(&self, write: &Write) -> Option<TrainedModel> {
        let error = match timeout(PATIENCE, self.patch(write)).await {
            Ok(Ok(model)) => return Some(model),
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => None,
            Ok(Err(error)) => Some(error.to_string()),
            Err(late) => Some(late.to_string()),
        };
        if let Some(error) = error {
            tracing::warn!(model = &*write.name, error, "cannot write the status; retrying");
        }
        tokio::time::sleep(backoff().nth(write.failures.into()).unwrap_or_default()).await;
        None
    }

    async fn patch(&self, write: &Write) -> kube::Result<TrainedModel> {
        let models: Api<TrainedModel> = Api::namespaced(self.client.clone(), &self.namespace);
        let uri = uri::redacted(&write.request.uri);
        let blank = Artifact { source: write.source, uri, progress: None, failure: None, content: None };
        let artifact = match &*write.update {
            Update::Progress(text) => Artifact { progress: Some(text.clone()), ..blank },
            Update::Failed(failure) => Artifact { failure: Some(failure.clone()), ..blank },
            Update::Resolved(content, _) => Artifact { content: Some(*content.clone()), ..blank },
            // Losses are rare, so the content is read back and not kept in memory for every model.
            Update::Loss(failure) => {
                let model = models.get(&write.name).await?;
                let Some(content) = model.content().filter(|_| model.source() == write.source) else {
                    return Ok(model);
                };
                Artifact { failure: failure.clone(), content: Some(content.clone()), ..blank }
            }
        };
        let patch = serde_json::from_value(json!([
            {"op": "test", "path": "/metadata/uid", "value": write.uid},
            {"op": "add", "path": "/status/artifact", "value": artifact},
        ]));
        let patch = Patch::<()>::Json(patch.map_err(kube::Error::SerdeError)?);
        let params = PatchParams { field_manager: Some("modelshard-store".into()), ..PatchParams::default() };
        models.patch_status(&write.name, &params, &patch).await
    }

    /// Every placed revision, with its content if its key is wanted. Waits out an outage.
    pub async fn placed(&self, wanted: Vec<Id>) -> Reading {
        let (wanted, mut backoff) = (wanted.into_iter().collect(), backoff());
        loop {
            match self.read_shards(&wanted).await {
                Ok(reading) => return reading,
                Err(error) => tracing::warn!("cannot read the shards; retrying: {error:#}"),
            }
            backoff.pause().await;
        }
    }

    async fn read_shards(&self, wanted: &HashSet<Id>) -> anyhow::Result<Reading> {
        let mut lists =
            stream::iter(self.shards().await?).map(|shard| self.entries(shard)).buffered(CONFIG_MAPS_AT_ONCE);
        let mut reading = Reading { placed: Vec::new(), complete: true };
        while let Some(entries) = lists.try_next().await? {
            reading.complete &= entries.is_some();
            reading.placed.extend(entries.into_iter().flatten().filter_map(|entry| {
                let content = entry.revision?.content;
                let is_wanted = wanted.contains(&ledger::key(&entry.model_name, entry.source));
                Some(Placed {
                    name: entry.model_name,
                    source: entry.source,
                    uri: entry.model_spec.storage_uri,
                    digests: content.blobs().map(|blob| blob.digest.clone()).collect(),
                    content: is_wanted.then(|| content.into()),
                })
            }));
        }
        Ok(reading)
    }

    async fn shards(&self) -> anyhow::Result<Vec<String>> {
        let shards: Api<ModelShard> = Api::namespaced(self.client.clone(), &self.namespace);
        let all = timeout(PATIENCE, shards.list_metadata(&ListParams::default())).await??;
        Ok(all
            .iter()
            .map(ResourceExt::name_any)
            .filter(|name| names::shard_index(&self.pool, name).is_some())
            .collect())
    }

    /// `None` if it cannot be known. The Role may not name a new shard's ConfigMap yet.
    async fn entries(&self, shard: String) -> anyhow::Result<Option<Vec<Entry>>> {
        let config_maps: Api<ConfigMap> = Api::namespaced(self.client.clone(), &self.namespace);
        match timeout(PATIENCE, config_maps.get_opt(&names::config_map(&shard))).await? {
            Ok(config_map) => Ok(config_map.map_or(Some(Vec::new()), |config_map| Entry::list_in(&config_map).ok())),
            Err(kube::Error::Api(status)) if status.code == 403 => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

fn backoff() -> Backoff {
    Backoff::new(Duration::from_millis(200), Duration::from_secs(5))
}
