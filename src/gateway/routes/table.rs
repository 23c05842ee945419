//! The index from names to models and from models to copies. A change costs as much as the object that changed.

use std::{
    collections::{HashMap, HashSet},
    net::SocketAddr,
    sync::{Arc, Weak},
};

use super::{Facts, Model, model::Replica};
use crate::{
    api::{CopyState, Report},
    gateway::upstream::Pod,
};

#[derive(Default)]
pub struct Table {
    models: HashMap<String, Arc<Model>>,
    /// By canonical name: the models that claim it, its keeper first.
    claimants: HashMap<String, Vec<Arc<Model>>>,
    /// By model name. A report may come before its model does.
    replicas: HashMap<String, Vec<Replica>>,
    shards: HashMap<String, Shard>,
    pods: HashMap<SocketAddr, Weak<Pod>>,
}

#[derive(Default)]
struct Shard {
    models: HashSet<String>,
    ollama_versions: Vec<String>,
}

/// A name that clients can use.
pub struct Listing {
    pub name: String,
    pub facts: Arc<Facts>,
    pub loaded: bool,
}

impl Listing {
    pub fn is_alias(&self) -> bool {
        self.name != self.facts.claim.model
    }
}

impl Table {
    pub fn keeper(&self, canonical: &str) -> Option<&Arc<Model>> {
        self.claimants.get(canonical)?.first()
    }

    pub fn models(&self) -> impl Iterator<Item = &Arc<Model>> {
        self.models.values()
    }

    /// The models that serve, and those that are resolved and about to.
    pub fn listings(&self) -> impl Iterator<Item = Listing> {
        self.claimants.iter().filter_map(|(name, claimants)| {
            let keeper = claimants.first()?;
            let (facts, (copies, loaded)) = (keeper.facts(), keeper.serving());
            let usable = copies > 0 || (facts.revision.is_some() && facts.hopeless.is_none());
            usable.then(|| Listing { name: name.clone(), facts, loaded })
        })
    }

    pub fn ollama_versions(&self) -> impl Iterator<Item = &str> {
        self.shards.values().flat_map(|shard| &shard.ollama_versions).map(String::as_str).filter(|v| !v.is_empty())
    }

    pub fn set_model(&mut self, name: &str, facts: Option<Facts>) {
        let before = self.models.remove(name);
        if let Some(model) = &before {
            self.withdraw_claims(model);
        }
        let Some(facts) = facts.map(Arc::new) else {
            return before.iter().for_each(|model| model.delete());
        };
        let model = before.unwrap_or_else(|| Arc::new(Model::new(facts.clone())));
        model.update(facts.clone(), self.replicas.get(name).map_or(&[], Vec::as_slice));
        for claimed in &facts.names {
            let claimants = self.claimants.entry(claimed.clone()).or_default();
            claimants.insert(claimants.partition_point(|rival| rival.facts().claim < facts.claim), model.clone());
        }
        self.models.insert(name.into(), model);
    }

    fn withdraw_claims(&mut self, model: &Arc<Model>) {
        for name in &model.facts().names {
            if let Some(claimants) = self.claimants.get_mut(name) {
                claimants.retain(|claimant| !Arc::ptr_eq(claimant, model));
                if claimants.is_empty() {
                    self.claimants.remove(name);
                }
            }
        }
    }

    /// A shard that has gone has no reports.
    pub fn set_shard<'a>(&mut self, name: &str, reports: impl Iterator<Item = &'a Report>) {
        let (shard, mut now) = (Arc::<str>::from(name), Shard::default());
        let mut reported = HashMap::<&str, Vec<Replica>>::new();
        for report in reports {
            let Ok(address) = report.address.parse() else { continue };
            let (pod, terminating) = (self.pod(address), report.terminating);
            now.ollama_versions.push(report.ollama_version.clone());
            for copy in report.models.iter().filter(|copy| copy.state.serves()) {
                let (revision, loaded) = (copy.revision, copy.state == CopyState::Loaded);
                let (shard, pod, in_flight) = (shard.clone(), pod.clone(), Arc::default());
                let replica = Replica { shard, pod, revision, loaded, terminating, in_flight };
                reported.entry(&copy.name).or_default().push(replica);
                now.models.insert(copy.name.clone());
            }
        }
        let before = self.shards.remove(name).unwrap_or_default();
        for model in now.models.union(&before.models) {
            self.set_replicas(model, name, reported.remove(model.as_str()).unwrap_or_default());
        }
        if !now.ollama_versions.is_empty() {
            self.shards.insert(name.into(), now);
        }
    }

    /// Replaces the copies that one shard has of one model.
    fn set_replicas(&mut self, name: &str, shard: &str, mut replicas: Vec<Replica>) {
        for old in self.replicas.remove(name).unwrap_or_default() {
            if *old.shard != *shard {
                replicas.push(old);
            } else if let Some(same) = replicas.iter_mut().find(|new| new.is(&old)) {
                same.in_flight = old.in_flight;
            }
        }
        // A steady order keeps the rotation fair while reports come in.
        replicas.sort_by_key(|replica| replica.pod.address);
        replicas.shrink_to_fit();
        if let Some(model) = self.models.get(name) {
            model.update(model.facts(), &replicas);
        }
        if !replicas.is_empty() {
            self.replicas.insert(name.into(), replicas);
        }
    }

    /// One for each address, so that its connections and its count outlast a report.
    fn pod(&mut self, address: SocketAddr) -> Arc<Pod> {
        self.pods.get(&address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let pod = Arc::new(Pod::new(address));
            self.pods.retain(|_, pod| pod.strong_count() > 0);
            self.pods.insert(address, Arc::downgrade(&pod));
            pod
        })
    }
}
