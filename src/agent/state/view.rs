//! How things stand, for the report, the probes and the metrics.

use std::{collections::HashSet, time::Duration};

use super::{
    State,
    model::{Model, Phase, Runner},
    requests::OLLAMA_DOWN,
};
use crate::api::{CopyReport, CopyState, Id};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    /// Ollama's version, while it answers.
    pub ollama: Option<String>,
    pub used: u64,
    pub copies: Vec<CopyReport>,
    /// The revisions that the list pins.
    pub pinned: HashSet<Id>,
    /// Some model has yet to be loaded for the first time, or to fail.
    pub loading: bool,
    /// Some model that stands by has yet to be fetched for the first time, or to fail.
    pub fetching: bool,
    pub requests: usize,
}

/// One name's metrics. Models that share a runner all show that runner's memory, loads and evictions.
pub struct Figures {
    pub name: String,
    pub revision: Id,
    pub loaded: bool,
    pub booked: u64,
    pub used: u64,
    pub peak: u64,
    pub loads: u64,
    pub load_time: Duration,
    pub evictions: u64,
    pub running: usize,
    pub waiting: usize,
    pub waited: Duration,
    pub refused: u64,
}

impl State {
    pub fn view(&self) -> View {
        let pinned: u64 = self.runners.values().filter(|runner| runner.pinned).map(Runner::held).sum();
        let room = self.limits.capacity.saturating_sub(pinned);
        let mut view = View {
            ollama: self.ollama.clone(),
            used: self.runners.values().map(|runner| runner.used).sum(),
            pinned: self.models().filter(|model| model.pinned).map(|model| model.revision.id).collect(),
            fetching: self.worth_fetching().next().is_some(),
            requests: self.tickets,
            ..View::default()
        };
        for (runner, model) in self.listed() {
            let Some((state, message)) = self.standing(runner, model, room) else {
                view.loading = true;
                continue;
            };
            view.copies.extend(model.names.iter().map(|name| CopyReport {
                name: name.clone(),
                revision: model.revision.id,
                state,
                peak: runner.peak,
                message: message.clone(),
            }));
        }
        view.copies.sort_unstable_by(|a, b| (&a.name, a.revision).cmp(&(&b.name, b.revision)));
        view
    }

    /// `None` while the model is on its way. `room` is what the pinned runners leave.
    fn standing(&self, runner: &Runner, model: &Model, room: u64) -> Option<(CopyState, String)> {
        let up = runner.phase == Phase::Up;
        // An outgrown runner is named only once it has stopped, with the whole of its peak.
        if let Some(message) = runner.outgrown_message().filter(|_| !up && runner.phase != Phase::Loading) {
            Some((CopyState::Outgrown, message))
        } else if let Some(trouble) = &model.trouble {
            Some((CopyState::Failed, trouble.message.clone()))
        } else if self.ollama.is_none() {
            self.ollama_seen.then(|| (CopyState::Failed, OLLAMA_DOWN.to_owned()))
        } else if up && (model.installed() || model.stands_by) {
            Some((CopyState::Loaded, String::new()))
        } else {
            // During a resize, the list may hold a model that only the pod's successor has room for.
            let fits = runner.booked <= room || runner.phase != Phase::Down;
            (model.stands_by && fits).then(|| (CopyState::Standby, String::new()))
        }
    }

    pub fn figures(&self) -> Vec<Figures> {
        let figures = self.listed().flat_map(|(runner, model)| {
            model.names.iter().map(|name| Figures {
                name: name.clone(),
                revision: model.revision.id,
                loaded: runner.phase == Phase::Up,
                booked: runner.booked,
                used: runner.used,
                peak: runner.peak,
                loads: runner.loads,
                load_time: runner.load_time,
                evictions: runner.evictions,
                running: model.tickets as usize - model.waiting.len(),
                waiting: model.waiting.len(),
                waited: model.waited,
                refused: model.refused,
            })
        });
        figures.collect()
    }

    fn listed(&self) -> impl Iterator<Item = (&Runner, &Model)> {
        let models = self.runners.values().flat_map(|runner| runner.models.values().map(move |model| (runner, model)));
        models.filter(|(_, model)| model.listed())
    }
}
