//! What is known of one pool. The watches fill it and the controller's own writes enter it at once, ahead of them.

mod update;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use kube::ResourceExt;
use serde_json::Value;
use tokio::time::Instant;
pub use update::{Found, Kind, Update};

use super::{
    children::{ChildKey, ChildKind, Live},
    pods::PodHealth,
    roster::Roster,
};
use crate::{
    api::{ModelPool, ModelShard, ModelShardSpec, Report, names},
    placement::{Holding, Listing, Load, Shard},
    runtime::watch::Key,
    sizing::Serving,
};

/// Backup tools restore ConfigMaps first and models last.
const RESTORE_PATIENCE: Duration = Duration::from_mins(2);

pub struct View {
    pub key: Key,
    /// `None` while it does not exist, or is being deleted.
    pub pool: Option<ModelPool>,
    pub roster: Roster,
    pub shards: BTreeMap<u32, ShardView>,
    /// By name.
    pub pods: BTreeMap<String, PodHealth>,
    pub children: BTreeMap<ChildKey, Live>,
    pub changes: Changes,
    /// The latest version of each shard, list and child. For a shard that we have removed it is the highest there is,
    /// until the watch says that it is gone, so that a report on its way cannot bring it back.
    versions: HashMap<(Kind, String), u64>,
}

/// A shard outlives its objects: only the planner removes one, and whatever else deletes them is undone.
#[derive(Default)]
pub struct ShardView {
    pub object: Option<ModelShard>,
    pub spec: Option<ModelShardSpec>,
    /// The last good list.
    pub list: Option<Vec<Listing>>,
    /// The ConfigMap's resource version, if it exists, and whether it holds that list.
    pub list_version: Option<String>,
    pub list_intact: bool,
    pub load: Load,
    /// When the ConfigMap was seen to have no owner, as one from a backup has none.
    restored_at: Option<Instant>,
}

impl ShardView {
    pub fn is_draining(&self) -> bool {
        self.object.as_ref().is_some_and(|object| names::is_set(object.annotations(), names::DRAIN))
    }

    fn empty(&self, index: u32) -> Shard {
        let capacity = self.spec.as_ref().map_or(0, |spec| spec.capacity);
        Shard { index, capacity, draining: self.is_draining(), replicas: Vec::new() }
    }
}

/// What has changed since the last pass.
#[derive(Default)]
pub struct Changes {
    /// Anything that a pass would act on.
    pub any: bool,
    /// Anything that the child objects depend on.
    pub children: bool,
    /// The children that were deleted since the last batch of writes to them began.
    pub gone_children: BTreeSet<ChildKey>,
    /// How many models were added, removed, edited or resolved.
    pub models: usize,
    /// The models whose stored status may no longer be the right one.
    pub statuses: Vec<String>,
}

impl View {
    pub fn new(key: Key) -> Self {
        let (roster, shards, pods, children, changes, versions) = Default::default();
        Self { key, pool: None, roster, shards, pods, children, changes, versions }
    }

    pub fn serving(&self) -> Serving {
        self.pool.as_ref().map(|pool| Serving::of(&pool.spec)).unwrap_or_default()
    }

    pub fn shard_name(&self, index: u32) -> String {
        names::shard(&self.key.name, index)
    }

    /// Whether the pool has no Deployment yet.
    pub fn is_new(&self) -> bool {
        !self.children.keys().any(|(kind, _)| *kind == ChildKind::Deployment)
    }

    pub fn child(&self, kind: ChildKind, name: &str) -> Option<&Live> {
        self.children.get(&(kind, name.into()))
    }

    /// Null if there is none.
    pub fn child_object(&self, kind: ChildKind, name: &str) -> Value {
        self.child(kind, name).map(Live::object).unwrap_or_default()
    }

    pub fn pod(&self, uid: &str, report: &Report) -> Option<&PodHealth> {
        self.pods.get(&report.name).filter(|pod| pod.uid == uid)
    }

    /// The reports of a shard's pods that run.
    pub fn reports<'a>(&'a self, shard: &'a ShardView) -> impl Iterator<Item = &'a Report> {
        let reports = shard.object.iter().flat_map(ModelShard::reports);
        reports.filter(|(uid, report)| self.pod(uid, report).is_some_and(|pod| !pod.down)).map(|(_, report)| report)
    }

    /// Until when to wait for the models that a list from a backup names. Planning without them would empty it.
    pub fn awaits_restore(&self) -> Option<Instant> {
        let lacks = |listing: &Listing| self.roster.get(&listing.entry.model_name).is_none();
        let waits = |shard: &ShardView| {
            let end = shard.restored_at? + RESTORE_PATIENCE;
            (Instant::now() < end && shard.list.iter().flatten().any(lacks)).then_some(end)
        };
        self.shards.values().filter_map(waits).max()
    }

    /// Brings the roster up to date with all that has changed.
    pub fn survey(&mut self) {
        let mut roster = std::mem::take(&mut self.roster);
        let changed = roster.survey(|index| self.holding(index), self.serving());
        self.roster = roster;
        self.changes.statuses.extend(changed);
    }

    fn holding(&self, index: u32) -> Option<Holding<'_>> {
        let shard = self.shards.get(&index)?;
        let Shard { capacity, draining, .. } = shard.empty(index);
        let list = shard.list.as_deref().unwrap_or_default();
        Some(Holding { index, capacity, draining, list, reports: self.reports(shard).collect() })
    }

    /// The shards as the planner takes them, as of the last survey.
    pub fn placed(&self) -> Vec<Shard> {
        let mut shards: Vec<_> = self.shards.iter().map(|(&index, shard)| shard.empty(index)).collect();
        self.roster.fill(&mut shards);
        shards
    }
}
