//! The records that the state keeps, and what follows from one of them alone.

use std::{
    collections::BTreeMap,
    sync::Arc,
    task::Waker,
    time::{Duration, Instant},
};

use super::{Need, Process};
use crate::{
    api::{Id, Revision},
    runtime::retry::Backoff,
    sizing::{Admission, Serving, estimate, eviction::Score, sweep_interval},
};

/// A runner that was killed is back within a second, and a store that was away is noticed within half a minute.
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Listed,
    Fetched,
    Installed,
    Loaded,
}

/// One revision, under all the names that the list has for it.
#[expect(clippy::struct_excessive_bools, reason = "they are independent of each other")]
pub struct Model {
    pub revision: Arc<Revision>,
    /// Empty once the model is dropped.
    pub names: Vec<String>,
    pub pinned: bool,
    pub booked: u64,
    /// It has been OnDemand, so it takes requests even while it loads.
    pub stands_by: bool,
    /// It is OnDemand and replaces another revision, which goes when this one serves: so it has to load once first.
    pub on_trial: bool,
    /// When a dropped model's requests stop counting.
    pub drain_until: Option<Instant>,
    /// That time has run out, and its runner was stopped for it.
    pub cut_off: bool,
    /// At most `Installed`: the last stage is its runner's.
    pub stage: Stage,
    /// The step that is under way for it, loads apart.
    pub work: Option<Work>,
    pub trouble: Option<Trouble>,
    pub backoff: Backoff,
    pub failed_at: Option<Instant>,
    /// By ticket number, which is the order of arrival.
    pub waiting: BTreeMap<u64, Waiter>,
    /// Its requests, waiting or running.
    pub tickets: u32,
    /// When one of them last started, in its runner's count of starts.
    pub last_start: u64,
    pub waited: Duration,
    pub refused: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Fetch,
    Install,
    Park,
    Discard,
}

pub struct Waiter {
    pub need: Need,
    pub waker: Waker,
}

/// Stands until the model reaches the stage that it failed at.
pub struct Trouble {
    pub stage: Stage,
    pub message: String,
    pub retry_at: Instant,
    /// Ollama went down during the attempt.
    pub suspect: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Down,
    Loading,
    Up,
    /// Its process or its server is gone, and what is left has to be cleared away.
    Dead,
    Stopping,
}

pub struct Runner {
    pub models: BTreeMap<Id, Model>,
    pub admission: Admission,
    /// What Ollama's server is estimated to take for it, which cannot be measured apart.
    pub server_share: u64,
    /// The largest of its models' bookings.
    pub booked: u64,
    pub pinned: bool,
    pub phase: Phase,
    pub process: Option<Process>,
    pub used: u64,
    pub peak: u64,
    pub outgrown: Option<Outgrown>,
    /// Set while it is to be evicted: later tickets wait for its next load.
    pub last_ticket: Option<u64>,
    /// The requests that are inside Ollama.
    pub running: u32,
    pub starts: u64,
    /// Its count of starts when it was last measured at rest.
    pub measured_at: u64,
    /// The starts between two sweeps, if it needs them, and its count at the last.
    pub sweep_every: Option<u64>,
    pub swept_at: u64,
    pub score: Score,
    pub loads: u64,
    /// When its latest load began, and what the loads that succeeded took in all.
    pub load_began: Option<Instant>,
    pub load_time: Duration,
    pub evictions: u64,
}

#[derive(Clone, Copy)]
pub struct Outgrown {
    pub booked: u64,
    pub stop_at: Instant,
}

impl Model {
    pub fn new(revision: Revision) -> Self {
        Self {
            revision: Arc::new(revision),
            names: Vec::new(),
            pinned: false,
            booked: 0,
            stands_by: false,
            on_trial: false,
            drain_until: None,
            cut_off: false,
            stage: Stage::Listed,
            work: None,
            trouble: None,
            backoff: Backoff::new(FIRST_RETRY, LONGEST_RETRY),
            failed_at: None,
            waiting: BTreeMap::new(),
            tickets: 0,
            last_start: 0,
            waited: Duration::ZERO,
            refused: 0,
        }
    }

    pub fn listed(&self) -> bool {
        !self.names.is_empty()
    }

    pub fn installed(&self) -> bool {
        self.stage == Stage::Installed && self.work.is_none()
    }

    pub fn suspect(&self) -> bool {
        self.trouble.as_ref().is_some_and(|trouble| trouble.suspect)
    }

    /// How far it should climb. A failed model gets no requests, so it has to prove itself unasked.
    pub fn goal(&self) -> Stage {
        if self.cut_off {
            return Stage::Listed;
        }
        if self.pinned || self.on_trial || self.first_in_line().is_some() {
            return Stage::Loaded;
        }
        let asked = if self.tickets > 0 { Stage::Installed } else { Stage::Listed };
        self.trouble.as_ref().filter(|_| self.listed()).map_or(asked, |trouble| trouble.stage.max(asked))
    }

    /// Whether the step after `stage` is due.
    pub fn climbs_from(&self, stage: Stage, now: Instant) -> bool {
        let backs_off = self.trouble.as_ref().is_some_and(|trouble| now < trouble.retry_at);
        self.stage == stage && self.work.is_none() && self.goal() > stage && !backs_off
    }

    /// The oldest ticket that waits for the runner.
    pub fn first_in_line(&self) -> Option<u64> {
        self.waiting.iter().find(|(_, waiter)| waiter.need == Need::Runner).map(|(&number, _)| number)
    }
}

impl Runner {
    pub fn new(revision: &Revision, serving: Serving) -> Self {
        Self {
            models: BTreeMap::new(),
            admission: Admission::of(&revision.content.shape, serving),
            server_share: estimate(revision, serving).parts.server,
            booked: 0,
            pinned: false,
            phase: Phase::Down,
            process: None,
            used: 0,
            peak: 0,
            outgrown: None,
            last_ticket: None,
            running: 0,
            starts: 0,
            measured_at: 0,
            sweep_every: sweep_interval(revision, serving),
            swept_at: 0,
            score: Score::default(),
            loads: 0,
            load_began: None,
            load_time: Duration::ZERO,
            evictions: 0,
        }
    }

    /// Follows its models after the list has changed. With none left, it keeps its booking until it has stopped.
    pub fn relist(&mut self, drain_until: Instant) {
        for model in self.models.values_mut() {
            model.drain_until = (!model.listed()).then(|| model.drain_until.unwrap_or(drain_until));
            model.cut_off &= !model.listed();
            model.stands_by |= model.listed() && !model.pinned && !model.on_trial;
        }
        let listed = || self.models.values().filter(|model| model.listed());
        self.pinned = listed().any(|model| model.pinned);
        self.booked = listed().map(|model| model.booked).max().unwrap_or(self.booked);
        self.outgrown = self.outgrown.filter(|outgrown| outgrown.booked == self.booked);
    }

    pub fn listed(&self) -> bool {
        self.models.values().any(Model::listed)
    }

    /// The memory that no other runner can have.
    pub fn held(&self) -> u64 {
        if self.phase == Phase::Down { 0 } else { self.booked.max(self.used) }
    }

    /// Whether a request runs, or waits and will run before the runner may go.
    pub fn busy(&self) -> bool {
        self.running > 0 || self.models.values().filter_map(Model::first_in_line).any(|number| self.takes(number))
    }

    pub fn takes(&self, ticket: u64) -> bool {
        self.last_ticket.is_none_or(|last| ticket <= last)
    }
}
