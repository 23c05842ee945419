//! Judges measurements, so that a runner past its booking is stopped before the kernel picks one of its neighbours.

use std::time::{Duration, Instant};

use super::{
    Failure, State,
    model::{Outgrown, Phase, Runner},
};
use crate::api::{Id, MIB};

/// How long a runner past its booking may finish its requests while the pod has memory to spare. That fails fewer
/// requests, and shows more of its true peak.
const GRACE: Duration = Duration::from_secs(3);
/// About what a runner can touch between two measurements.
const MARGIN: u64 = 64 * MIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    /// The server that started it.
    pub parent: u32,
}

impl State {
    /// The runners to measure: those that may have grown, or else `all`. One that is loading may have no process yet.
    pub fn to_measure(&self, all: bool) -> Vec<(Id, Option<Process>)> {
        let due = |runner: &Runner| match runner.phase {
            Phase::Loading => true,
            Phase::Up => runner.process.is_some() && (all || runner.starts != runner.measured_at),
            Phase::Down | Phase::Dead | Phase::Stopping => false,
        };
        self.runners.iter().filter(|(_, runner)| due(runner)).map(|(&id, runner)| (id, runner.process)).collect()
    }

    /// Takes the bytes that a runner's process uses, or `None` if it or its server is gone.
    pub fn measured(&mut self, id: Id, process: Process, used: Option<u64>, now: Instant) {
        let Some(runner) = self.runners.get_mut(&id) else { return };
        runner.process = used.map(|_| process);
        if runner.running == 0 {
            runner.measured_at = runner.starts;
        }
        if let Some(used) = used {
            (runner.used, runner.peak) = (used, runner.peak.max(used));
            if used > runner.booked {
                runner.outgrown.get_or_insert(Outgrown { booked: runner.booked, stop_at: now + GRACE });
            }
        } else if runner.phase == Phase::Up {
            runner.phase = Phase::Dead;
            runner.fail(&Failure { message: "the model's runner died".into(), crashed: false }, now);
        }
    }

    /// Whether some runner is dead or past its booking, so that steps have to be planned at once.
    pub fn alarmed(&self) -> bool {
        self.runners.values().any(|it| it.phase == Phase::Dead || (it.outgrown.is_some() && it.process.is_some()))
    }

    /// The runners past their booking that must be killed this instant, because the pod is running out.
    pub fn condemned(&self, headroom: Option<u64>) -> impl Iterator<Item = Id> {
        let used: u64 = self.runners.values().map(|runner| runner.used).sum();
        let left = self.limits.capacity.saturating_sub(used).min(headroom.unwrap_or(u64::MAX));
        let guilty = self.runners.iter().filter(|(_, runner)| runner.outgrown.is_some() && runner.process.is_some());
        guilty.filter(move |_| left < MARGIN).map(|(&id, _)| id)
    }

    /// Ollama's server, as far as a runner tells.
    pub fn server(&self) -> Option<u32> {
        self.runners.values().find_map(|runner| Some(runner.process?.parent))
    }
}
