//! One model's copies, and the choice among them.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Facts;
use crate::{
    api::Id,
    gateway::{error::Error, metrics::Usage, upstream::Pod},
};

/// A load takes time and evicts other models, so it is worth it only once the loaded copies each have this many.
const BUSY: usize = 3;

/// A revision that one pod serves.
#[derive(Clone)]
pub struct Replica {
    pub shard: Arc<str>,
    pub pod: Arc<Pod>,
    pub revision: Id,
    pub loaded: bool,
    pub terminating: bool,
    pub in_flight: Arc<AtomicUsize>,
}

impl Replica {
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.pod, &other.pod) && self.revision == other.revision
    }

    /// The least is the best to send a request to.
    fn rank(&self) -> impl Ord {
        let queue = self.in_flight.load(Relaxed) + if self.loaded { 0 } else { BUSY };
        (self.pod.is_shunned(), self.terminating, queue, self.loaded, self.pod.in_flight.load(Relaxed))
    }
}

/// Counts a request as in flight on a copy until it is dropped.
pub struct Lease {
    pub pod: Arc<Pod>,
    pub revision: Id,
    in_flight: Arc<AtomicUsize>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.in_flight.fetch_sub(1, Relaxed);
        self.pod.in_flight.fetch_sub(1, Relaxed);
    }
}

pub struct Model {
    route: Mutex<Route>,
    /// Signals that [`Self::lease`] or [`Self::hope`] may now say something else.
    pub changed: Notify,
    pub usage: Mutex<Usage>,
}

struct Route {
    facts: Arc<Facts>,
    /// Those of the current revision or, if there are none, all.
    replicas: Vec<Replica>,
    /// Where the search starts, so that ties rotate.
    turn: usize,
    deleted: bool,
}

impl Model {
    pub fn new(facts: Arc<Facts>) -> Self {
        let route = Route { facts, replicas: Vec::new(), turn: 0, deleted: false };
        Self { route: Mutex::new(route), changed: Notify::new(), usage: Mutex::default() }
    }

    pub fn facts(&self) -> Arc<Facts> {
        self.route.lock().facts.clone()
    }

    pub fn update(&self, facts: Arc<Facts>, replicas: &[Replica]) {
        let current = |replica: &Replica| Some(replica.revision) == facts.revision;
        let any_current = replicas.iter().any(current);
        let replicas = replicas.iter().filter(|replica| !any_current || current(replica)).cloned().collect();
        let mut route = self.route.lock();
        (route.facts, route.replicas) = (facts, replicas);
        drop(route);
        self.changed.notify_waiters();
    }

    pub fn delete(&self) {
        self.route.lock().deleted = true;
        self.update(self.facts(), &[]);
    }

    /// The best copy on a pod that has not been tried.
    pub fn lease(&self, tried: &[Arc<Pod>]) -> Option<Lease> {
        let mut route = self.route.lock();
        let count = route.replicas.len();
        let untried = (0..count)
            .map(|step| (route.turn + step) % count)
            .filter(|&index| !tried.iter().any(|pod| Arc::ptr_eq(pod, &route.replicas[index].pod)));
        let best = untried.min_by_key(|&index| route.replicas[index].rank())?;
        route.turn = best + 1;
        let Replica { pod, revision, in_flight, .. } = &route.replicas[best];
        in_flight.fetch_add(1, Relaxed);
        pod.in_flight.fetch_add(1, Relaxed);
        Some(Lease { pod: pod.clone(), revision: *revision, in_flight: in_flight.clone() })
    }

    /// Fails if waiting for a copy would be in vain. `name` is the client's for the model.
    pub fn hope(&self, name: &str) -> Result<(), Error> {
        let route = self.route.lock();
        match &route.facts.hopeless {
            _ if route.deleted => Err(Error::UnknownModel(name.into())),
            // A model whose update has stalled still has its old copies, and they may only be moving.
            Some(reason) if route.replicas.is_empty() => Err(Error::Unavailable(reason.clone())),
            _ => Ok(()),
        }
    }

    /// How many copies take requests, and whether any of them is in memory.
    pub fn serving(&self) -> (usize, bool) {
        let route = self.route.lock();
        (route.replicas.len(), route.replicas.iter().any(|replica| replica.loaded))
    }
}
