//! What came of a step, and when to try again.

use std::time::{Duration, Instant};

use super::{
    Process, Stage, State,
    model::{Model, Phase, Runner, Trouble},
};
use crate::api::Id;

/// A failure after this long without one starts its pauses afresh.
const FORGIVEN_AFTER: Duration = Duration::from_mins(2);
/// The pause for a model that took Ollama down twice running, since each attempt interrupts all of its neighbours.
const QUARANTINE: Duration = Duration::from_hours(1);

/// Each attempt to load an OnDemand model may evict others, so once its pauses pass the first, they become the second.
const PERSISTENT: Duration = Duration::from_secs(10);
const RARELY: Duration = Duration::from_mins(10);

#[derive(Debug)]
pub enum Outcome {
    /// A fetch, an install or a park has ended, or a fetch was abandoned, with the model at this stage.
    At(Id, Stage),
    /// The step to this stage failed.
    Failed(Id, Stage, Failure),
    /// The runner is up. Its process is unknown where the pod's containers do not share theirs.
    Loaded(Option<Process>),
    /// The runner's process is gone.
    Stopped,
    Discarded(Id),
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub message: String,
    /// Ollama went down in the middle of the call.
    pub crashed: bool,
}

impl State {
    /// Takes the outcome of a step for one of this runner's models.
    pub fn finish(&mut self, id: Id, outcome: Outcome, now: Instant) {
        let Some(runner) = self.runners.get_mut(&id) else { return };
        match outcome {
            Outcome::At(revision, stage) => runner.end_work(revision, |model| model.stage = stage),
            Outcome::Failed(_, Stage::Loaded, failure) => {
                runner.went_down();
                runner.fail(&failure, now);
            }
            Outcome::Failed(revision, stage, failure) => runner.end_work(revision, |model| {
                // The next attempt starts by looking whether the files are still there.
                model.stage = Stage::Listed;
                model.fail(stage, &failure, now);
            }),
            Outcome::Loaded(process) => {
                (runner.phase, runner.process) = (Phase::Up, process);
                runner.loads += 1;
                runner.load_time += runner.load_began.take().map_or(Duration::ZERO, |began| now - began);
            }
            Outcome::Stopped => runner.went_down(),
            Outcome::Discarded(revision) => {
                runner.end_work(revision, |_| ());
                if runner.models.get(&revision).is_some_and(|model| !model.listed() && model.tickets == 0) {
                    runner.models.remove(&revision);
                    self.runner_of.remove(&revision);
                }
            }
        }
        runner.recover();
        if runner.models.is_empty() && runner.phase == Phase::Down {
            self.runners.remove(&id);
        }
    }
}

impl Runner {
    fn end_work(&mut self, id: Id, change: impl FnOnce(&mut Model)) {
        if let Some(model) = self.models.get_mut(&id) {
            model.work = None;
            change(model);
        }
    }

    fn went_down(&mut self) {
        (self.phase, self.process, self.used, self.last_ticket) = (Phase::Down, None, 0, None);
    }

    /// Marks the models that wanted the runner up. The others have lost nothing.
    pub(super) fn fail(&mut self, failure: &Failure, now: Instant) {
        for model in self.models.values_mut().filter(|model| model.installed() && model.goal() == Stage::Loaded) {
            model.fail(Stage::Loaded, failure, now);
        }
    }

    /// Clears the trouble of each model that has got past it.
    fn recover(&mut self) {
        for model in self.models.values_mut() {
            let reached = if model.installed() && self.phase == Phase::Up { Stage::Loaded } else { model.stage };
            model.trouble.take_if(|trouble| trouble.stage <= reached);
            if model.on_trial && reached == Stage::Loaded {
                (model.on_trial, model.stands_by) = (false, true);
            }
            model.stands_by &= !(model.pinned && reached == Stage::Loaded);
        }
    }
}

impl Model {
    fn fail(&mut self, stage: Stage, failure: &Failure, now: Instant) {
        if self.failed_at.replace(now).is_some_and(|last| now > last + FORGIVEN_AFTER) {
            self.backoff.reset();
        }
        let pause = match self.backoff.next_pause() {
            _ if failure.crashed && self.suspect() => QUARANTINE,
            pause if stage == Stage::Loaded && !self.pinned && pause > PERSISTENT => RARELY,
            pause => pause,
        };
        let suspect = failure.crashed || self.suspect();
        self.trouble = Some(Trouble { stage, message: failure.message.clone(), retry_at: now + pause, suspect });
    }
}
