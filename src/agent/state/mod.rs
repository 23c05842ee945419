//! Everything that the agent knows and decides, with no I/O and no clock.
//!
//! A [`Runner`] is one process and one booking. Each of its [`Model`]s is one revision, which climbs
//!
//! ```text
//! Listed ──Fetch──▶ Fetched ──Install──▶ Installed ──Load──▶ Loaded
//!                 (on disk)    (Ollama has its manifest)  (its runner is up)
//! ```
//!
//! as far as its residency or a request calls for. `plan` and `disk` say which steps to take, `outcome` takes in what
//! came of them, `requests` lets requests in, `guard` judges measurements, and `view` says how things stand.

mod disk;
mod guard;
mod model;
mod outcome;
mod plan;
mod requests;
#[cfg(test)]
mod tests;
mod view;

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

pub use guard::Process;
pub use model::Stage;
use model::{Model, Phase, Runner};
pub use outcome::{Failure, Outcome};
pub use plan::Step;
pub use requests::{Need, Refusal, Ticket};
pub use view::{Figures, View};

use crate::{
    api::{Entry, Id, Leaving, Residency},
    sizing::{Serving, eviction::Demand},
};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The bytes that the bookings of running runners may total.
    pub capacity: u64,
    /// The bytes of model files above which those that nothing needs are removed.
    pub disk: u64,
    pub parallel: u32,
    /// How long a dropped model may take to finish its requests.
    pub drain: Duration,
}

#[expect(clippy::struct_excessive_bools, reason = "they are independent of each other")]
pub struct State {
    limits: Limits,
    runners: BTreeMap<Id, Runner>,
    /// Each revision's runner.
    runner_of: HashMap<Id, Id>,
    /// Ollama's version, while it answers.
    ollama: Option<String>,
    /// Whether it ever has. Until then, models are on their way rather than failed.
    ollama_seen: bool,
    /// The pod is about to exit, and takes no more requests.
    closed: bool,
    /// What Ollama's container has left, if that is known.
    headroom: Option<u64>,
    /// By how much the files may grow before the node is short of disk, if that is known.
    disk_room: Option<i64>,
    demand: Demand,
    /// The number of the latest ticket.
    issued: u64,
    /// The tickets that are out.
    tickets: usize,
    /// What the running requests have taken of the pod's spare request memory.
    spare_taken: u64,
    /// Whether the last load was for a request. Those take turns with pinned loads, so that neither kind starves.
    loaded_on_request: bool,
    /// Some step waits for requests to end.
    awaits_requests: bool,
}

impl State {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            runners: BTreeMap::new(),
            runner_of: HashMap::new(),
            ollama: None,
            ollama_seen: false,
            closed: false,
            headroom: None,
            disk_room: None,
            demand: Demand::default(),
            issued: 0,
            tickets: 0,
            spare_taken: 0,
            loaded_on_request: false,
            awaits_requests: false,
        }
    }

    /// Takes the shard's list. Models that it no longer has are refused from now on, and go when they have drained.
    pub fn set_list(&mut self, entries: &[Entry], now: Instant) {
        for model in self.runners.values_mut().flat_map(|runner| runner.models.values_mut()) {
            (model.names, model.pinned, model.booked, model.on_trial) = (Vec::new(), false, 0, false);
        }
        let replaced = entries.iter().filter(|entry| entry.leaving == Some(Leaving::Replaced));
        let replaced: Vec<_> = replaced.map(|entry| &entry.model_name).collect();
        // The rest of the pool's settings change little of what the agent works out, and nothing of a booking.
        let serving = Serving { parallel: self.limits.parallel, ..Serving::default() };
        for entry in entries {
            let Some(revision) = &entry.revision else { continue };
            self.runner_of.insert(revision.id, revision.runner);
            let runner = self.runners.entry(revision.runner);
            let runner = runner.or_insert_with(|| Runner::new(revision, serving));
            let model = runner.models.entry(revision.id).or_insert_with(|| Model::new(revision.clone()));
            model.names.push(entry.model_name.clone());
            model.pinned |= entry.residency == Residency::Pinned;
            model.booked = model.booked.max(entry.booked());
            let replaces = entry.leaving.is_none() && replaced.contains(&&entry.model_name);
            model.on_trial |= replaces && !model.pinned && !model.stands_by;
        }
        for runner in self.runners.values_mut() {
            runner.relist(now + self.limits.drain);
        }
    }

    /// Takes Ollama's version, or `None` when it has stopped answering.
    pub fn set_ollama(&mut self, version: Option<String>) {
        self.ollama_seen |= version.is_some();
        self.ollama = version;
    }

    /// Takes over a model as the agent before this one left it.
    pub fn adopt(&mut self, revision: Id, stage: Stage, process: Option<Process>) {
        let Some(runner) = self.runner_of.get(&revision).and_then(|id| self.runners.get_mut(id)) else { return };
        runner.models.entry(revision).and_modify(|model| model.stage = stage);
        if process.is_some() && stage == Stage::Installed {
            (runner.phase, runner.process) = (Phase::Up, process);
        }
    }

    pub fn close(&mut self) {
        self.closed = true;
    }

    fn models(&self) -> impl Iterator<Item = &Model> {
        self.runners.values().flat_map(|runner| runner.models.values())
    }
}
