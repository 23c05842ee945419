//! How changes enter the view, and what each of them outdates.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Resource, ResourceExt, api::DynamicObject};
use tokio::time::Instant;

use super::{ShardView, View};
use crate::{
    api::{ModelPool, ModelShard, TrainedModel, names},
    controller::{
        children::{ChildKind, Live},
        lists,
        pods::{PodHealth, PodState},
    },
    placement::{Demand, Listing},
    runtime::watch::{slim, version},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Pool,
    Model,
    Shard,
    List,
    Pod,
    Child(ChildKind),
}

pub enum Found {
    Pool(Box<ModelPool>),
    Model(Box<TrainedModel>),
    Shard(Box<ModelShard>),
    List(Box<ConfigMap>),
    Pod(Box<PodState>),
    Child(ChildKind, Box<DynamicObject>),
}

pub enum Update {
    Put(Found),
    Gone(Kind, String),
}

impl View {
    pub fn apply(&mut self, update: Update) {
        match update {
            Update::Put(Found::Pool(pool)) => self.put_pool(Some(*pool)),
            Update::Put(Found::Model(model)) => self.put_model(*model),
            Update::Put(Found::Shard(shard)) => self.put_shard(*shard),
            Update::Put(Found::List(config_map)) => self.put_list(&config_map, None),
            Update::Put(Found::Pod(pod)) => {
                let health = PodHealth::of(&pod, &self.key.name);
                if self.pods.insert(pod.name_any(), health.clone()).as_ref() != Some(&health) {
                    self.touch_shard(&health.workload);
                    self.touch_children();
                }
            }
            Update::Put(Found::Child(kind, child)) => self.put_child(kind, *child),
            Update::Gone(kind, name) => self.remove(kind, name),
        }
    }

    pub fn touch_children(&mut self) {
        (self.changes.any, self.changes.children) = (true, true);
    }

    fn put_pool(&mut self, pool: Option<ModelPool>) {
        let pool = pool.filter(|pool| pool.meta().deletion_timestamp.is_none());
        let identity = |pool: &Option<ModelPool>| pool.as_ref().map(|pool| (pool.uid(), pool.meta().generation));
        let same_object = |new: &ModelPool| self.pool.as_ref().is_some_and(|old| version(old) > version(new));
        if pool.as_ref().is_some_and(same_object) {
            return;
        }
        let (edited, serving) = (identity(&pool) != identity(&self.pool), self.serving());
        self.pool = pool;
        self.changes.any = true;
        if edited {
            self.touch_children();
            self.shards.keys().for_each(|&index| self.roster.touch_shard(index));
            self.roster.touch_all(Some(self.serving()).filter(|now| *now != serving));
        }
    }

    pub fn put_model(&mut self, mut model: TrainedModel) {
        slim(&mut model);
        let name = model.name_any();
        let known = self.roster.get(&name);
        if known.is_some_and(|known| version(known) >= version(&model)) {
            return;
        }
        if known.is_some_and(|known| inputs(known) == inputs(&model)) {
            self.roster.restate(&name, model);
            self.changes.statuses.push(name);
            return;
        }
        self.roster.put(Demand::new(model, self.serving()));
        self.changes.any = true;
        self.changes.models += 1;
    }

    pub fn put_shard(&mut self, mut shard: ModelShard) {
        let index = shard.spec.index;
        if shard.name_any() != self.shard_name(index) || !self.is_news(Kind::Shard, &shard) {
            return;
        }
        slim(&mut shard);
        self.roster.touch_shard(index);
        let view = self.shards.entry(index).or_default();
        let identity = |shard: &ModelShard| (shard.uid(), shard.meta().generation, shard.owner_references().to_vec());
        self.changes.children |= view.object.as_ref().map(identity) != Some(identity(&shard));
        self.changes.any = true;
        view.spec = Some(shard.spec.clone());
        view.object = Some(shard);
    }

    /// `written` is the list in it, if we have just put it there.
    pub fn put_list(&mut self, config_map: &ConfigMap, written: Option<Vec<Listing>>) {
        let name = config_map.name_any();
        let Some(index) = names::shard_of_config_map(&name).and_then(|shard| names::shard_index(&self.key.name, shard))
        else {
            return;
        };
        if !self.is_news(Kind::List, config_map) {
            return;
        }
        self.roster.touch_shard(index);
        let shard = self.shards.entry(index).or_default();
        shard.list_version = config_map.resource_version();
        shard.restored_at = config_map.owner_references().is_empty().then(Instant::now);
        self.changes.any |= written.is_none();
        let (list, intact) = written.map_or_else(|| lists::read(config_map, &self.roster), |list| (Some(list), true));
        shard.list_intact = intact;
        // What someone edited by hand is better than nothing, but not better than what we know we wrote.
        if intact || shard.list.is_none() {
            shard.list = list;
        }
    }

    pub fn put_child(&mut self, kind: ChildKind, mut child: DynamicObject) {
        if self.is_news(Kind::Child(kind), &child) {
            slim(&mut child);
            self.children.insert((kind, child.name_any()), Live::new(kind, child));
            self.touch_children();
        }
    }

    fn remove(&mut self, kind: Kind, name: String) {
        self.changes.any = true;
        self.changes.children |= kind != Kind::Model;
        // No older version follows a deletion, and a newer one that we wrote ourselves must count as news again.
        self.versions.remove(&(kind, name.clone()));
        match kind {
            Kind::Pool => self.put_pool(None),
            Kind::Model => {
                self.roster.remove(&name);
                self.changes.models += 1;
            }
            Kind::Pod => {
                if let Some(pod) = self.pods.remove(&name) {
                    self.touch_shard(&pod.workload);
                }
            }
            Kind::Child(kind) => {
                self.children.remove(&(kind, name.clone()));
                self.changes.gone_children.insert((kind, name));
            }
            Kind::Shard => {
                if let Some(shard) = self.touch_shard(&name) {
                    shard.object = None;
                }
            }
            Kind::List => {
                if let Some(shard) = names::shard_of_config_map(&name).and_then(|shard| self.touch_shard(shard)) {
                    (shard.list_version, shard.list_intact) = (None, false);
                }
            }
        }
    }

    pub fn forget_shard(&mut self, index: u32) {
        if self.shards.remove(&index).is_some_and(|shard| shard.object.is_some()) {
            self.versions.insert((Kind::Shard, self.shard_name(index)), u64::MAX);
        }
        self.touch_children();
    }

    /// Takes a ModelShard that we have just written.
    pub fn put_own_shard(&mut self, shard: ModelShard) {
        self.versions.remove(&(Kind::Shard, shard.name_any()));
        self.put_shard(shard);
    }

    /// The shard of this name, if there is one, marked for the next survey.
    fn touch_shard(&mut self, name: &str) -> Option<&mut ShardView> {
        let index = names::shard_index(&self.key.name, name)?;
        self.roster.touch_shard(index);
        self.shards.get_mut(&index)
    }

    fn is_news(&mut self, kind: Kind, object: &impl Resource) -> bool {
        let latest = self.versions.entry((kind, object.name_any())).or_default();
        let before = std::mem::replace(latest, version(object).max(*latest));
        *latest > before
    }
}

/// All that a model's placement depends on. Neither download progress nor the controller's own status is part of it.
fn inputs(model: &TrainedModel) -> impl PartialEq {
    let artifact = model.status.as_ref().and_then(|status| status.artifact.as_ref());
    let answer = artifact.map(|artifact| (artifact.source, &artifact.content, &artifact.failure));
    let annotation = |key| model.annotations().get(key);
    (&model.metadata.uid, model.metadata.generation, annotation(names::REFRESH), annotation(names::DO_NOT_MOVE), answer)
}
