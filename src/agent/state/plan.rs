//! The steps that bring disk and Ollama closer to the list and the requests.

use std::{sync::Arc, time::Instant};

use super::{
    Stage, State,
    model::{Model, Phase, Runner, Work},
};
use crate::{
    api::{Blob, Id, Revision},
    sizing::eviction::{self, Resident},
};

/// Every request makes Ollama read every manifest, so idle ones are put away. But one that vanishes in the middle of
/// such a scan fails that request, which then has to be sent again: so under traffic they go this many at a time.
const IDLE_MANIFESTS: usize = 16;

/// Each is answered by one [`super::Outcome`], but for `Abandon`.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Fetch(Arc<Revision>),
    /// Ends a dropped model's fetch.
    Abandon(Id),
    /// `alone` is for a model that may crash Ollama, so that no other gets the blame.
    Install {
        revision: Arc<Revision>,
        alone: bool,
    },
    Load {
        revision: Arc<Revision>,
        booked: u64,
        alone: bool,
    },
    /// `name` is a revision by which Ollama knows the runner. `force` cuts off its requests.
    Stop {
        runner: Id,
        name: Option<Id>,
        force: bool,
    },
    /// Takes the manifest out of Ollama's sight.
    Park(Arc<Revision>),
    /// Removes the manifest, and the files that no other model has.
    Discard {
        revision: Arc<Revision>,
        files: Vec<Blob>,
    },
}

impl State {
    /// Starts every step that can start now.
    pub fn plan(&mut self, now: Instant) -> Vec<Step> {
        let mut steps = Vec::new();
        let draining = self.models().any(|model| !model.listed() && model.tickets > 0);
        self.awaits_requests = draining;
        self.stop_runners(now, &mut steps);
        self.park_manifests(&mut steps);
        if self.ollama.is_some() {
            self.install(now, &mut steps);
            self.load(now, &mut steps);
            self.discard(&mut steps);
        }
        self.fetch(now, &mut steps);
        steps
    }

    fn stop_runners(&mut self, now: Instant, steps: &mut Vec<Step>) {
        for (&id, runner) in self.runners.iter_mut().filter(|(_, it)| matches!(it.phase, Phase::Up | Phase::Dead)) {
            let drained = runner.models.values().all(|model| model.drain_until.is_some_and(|until| until <= now));
            runner.models.values_mut().for_each(|model| model.cut_off |= drained);
            let overdue = runner.outgrown.is_some_and(|outgrown| outgrown.stop_at <= now);
            let force = drained || overdue || self.ollama.is_none();
            let unwanted = runner.outgrown.is_some() || !runner.listed();
            if force || runner.phase == Phase::Dead || (unwanted && !runner.busy()) {
                steps.push(runner.stop(id, force));
            }
            self.awaits_requests |= unwanted;
        }
    }

    /// While Ollama is down all go, since a manifest of a bad file can crash it at every start.
    fn park_manifests(&mut self, steps: &mut Vec<Step>) {
        let idle = |phase, model: &Model| phase == Phase::Down && model.installed() && model.goal() < Stage::Installed;
        let count = |runner: &Runner| runner.models.values().filter(|model| idle(runner.phase, model)).count();
        let due = self.tickets == 0 || self.runners.values().map(count).sum::<usize>() >= IDLE_MANIFESTS;
        for runner in self.runners.values_mut() {
            for model in runner.models.values_mut().filter(|model| model.installed()) {
                // A request that was cut off on its way in would otherwise have Ollama load the model again.
                let ripe = if model.listed() { due } else { model.tickets > 0 };
                if self.ollama.is_none() || (ripe && idle(runner.phase, model)) {
                    (model.stage, model.work) = (Stage::Fetched, Some(Work::Park));
                    steps.push(Step::Park(model.revision.clone()));
                }
            }
        }
    }

    fn install(&mut self, now: Instant, steps: &mut Vec<Step>) {
        for model in self.runners.values_mut().flat_map(|runner| runner.models.values_mut()) {
            if model.climbs_from(Stage::Fetched, now) {
                model.work = Some(Work::Install);
                steps.push(Step::Install { revision: model.revision.clone(), alone: model.suspect() });
            }
        }
    }

    /// One at a time, as Ollama would take them anyway: this way the order is ours, and a crash has one suspect.
    fn load(&mut self, now: Instant, steps: &mut Vec<Step>) {
        let mut victims = Vec::new();
        for (id, revision) in self.wanted(now) {
            let Some(room) = self.room_for(&self.runners[&id]) else { continue };
            match room {
                Room::Free => steps.extend(self.start_load(id, revision, now)),
                Room::After(evictions) => victims = evictions,
            }
            break;
        }
        self.awaits_requests |= !victims.is_empty();
        for (id, runner) in &mut self.runners {
            // Closing a victim to later requests lets even one that is never idle come to an end.
            runner.last_ticket = victims.contains(id).then(|| runner.last_ticket.unwrap_or(self.issued));
            if runner.last_ticket.is_some() && !runner.busy() {
                runner.evictions += 1;
                steps.push(runner.stop(*id, false));
            }
        }
    }

    /// The runners to load, each with a revision to load it by: requests by age, pinned models from the smallest up.
    fn wanted(&self, now: Instant) -> Vec<(Id, Id)> {
        if self.runners.values().any(|runner| runner.phase == Phase::Loading) {
            return Vec::new();
        }
        let down = self.runners.iter().filter(|(_, runner)| runner.phase == Phase::Down && runner.outgrown.is_none());
        let places = down.flat_map(|(&id, runner)| {
            runner.models.values().filter(|model| model.climbs_from(Stage::Installed, now)).map(move |model| {
                let ticket = model.first_in_line();
                let out_of_turn = ticket.is_some() == self.loaded_on_request;
                ((model.trouble.is_some(), out_of_turn, ticket, runner.booked), (id, model.revision.id))
            })
        });
        let mut places: Vec<_> = places.collect();
        places.sort_unstable();
        places.into_iter().map(|(_, wanted)| wanted).collect()
    }

    /// `None` if no eviction would do, so that the runner must not hold up those behind it.
    fn room_for(&self, runner: &Runner) -> Option<Room> {
        let held: u64 = self.runners.values().map(Runner::held).sum();
        // With nothing loaded, waiting would free nothing, and Ollama has nothing to evict.
        let really_lacking = self.headroom.filter(|_| held > 0).map_or(0, |left| runner.booked.saturating_sub(left));
        let lacking = (held + runner.booked).saturating_sub(self.limits.capacity).max(really_lacking);
        if lacking == 0 {
            return Some(Room::Free);
        }
        let coming: u64 = self.runners.values().filter(|other| other.phase == Phase::Stopping).map(Runner::held).sum();
        let evictable = self.runners.iter().filter(|(_, it)| it.phase == Phase::Up && !it.pinned && it.listed());
        let residents =
            evictable.map(|(&key, it)| Resident { key, bytes: it.held(), score: it.score, busy: it.busy() });
        eviction::victims(residents.collect(), lacking.saturating_sub(coming)).map(Room::After)
    }

    fn start_load(&mut self, id: Id, revision: Id, now: Instant) -> Option<Step> {
        let runner = self.runners.get_mut(&id)?;
        let model = runner.models.get(&revision)?;
        (runner.phase, runner.load_began) = (Phase::Loading, Some(now));
        self.loaded_on_request = model.first_in_line().is_some();
        Some(Step::Load { revision: model.revision.clone(), booked: runner.booked, alone: model.suspect() })
    }
}

enum Room {
    Free,
    /// Once these, and those that are stopping, have gone.
    After(Vec<Id>),
}

impl Runner {
    fn stop(&mut self, runner: Id, force: bool) -> Step {
        let name = self.models.values().find(|model| model.installed()).map(|model| model.revision.id);
        self.phase = Phase::Stopping;
        Step::Stop { runner, name, force }
    }
}
