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
/// With less than this left, the kernel is about to choose a victim of its own.
const LAST_RESERVE: u64 = 16 * MIB;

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

    /// The runners whose past requests have left enough garbage. They count as swept from now.
    pub fn take_sweeps(&mut self) -> Vec<Process> {
        let due = |runner: &mut Runner| {
            runner.sweep_every.filter(|&every| runner.starts - runner.swept_at >= every)?;
            runner.swept_at = runner.starts;
            runner.process
        };
        self.runners.values_mut().filter_map(due).collect()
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

    /// Takes what Ollama's container has left. If that is next to nothing although each runner is within its booking,
    /// the server has outgrown its own room, and the blame goes to the booking that covers least of its part there.
    pub fn set_headroom(&mut self, headroom: Option<u64>, now: Instant) {
        self.headroom = headroom;
        let relief = self.runners.values().any(|it| it.phase == Phase::Stopping || it.overdrawn());
        if relief || headroom.is_none_or(|left| left >= LAST_RESERVE) {
            return;
        }
        let excess = |runner: &Runner| (runner.used + runner.server_share).saturating_sub(runner.booked);
        let short = self.runners.values_mut().filter(|runner| runner.process.is_some() && excess(runner) > 0);
        if let Some(runner) = short.max_by_key(|runner| excess(runner)) {
            runner.peak = runner.peak.max(runner.used + runner.server_share);
            runner.outgrown = Some(Outgrown { booked: runner.booked, stop_at: now });
        }
    }

    /// Whether some runner is dead or past its booking, so that steps have to be planned at once.
    pub fn alarmed(&self) -> bool {
        self.runners.values().any(|runner| runner.phase == Phase::Dead || runner.overdrawn())
    }

    /// The runners past their booking that must be killed this instant, because the pod is running out.
    pub fn condemned(&self) -> impl Iterator<Item = Id> {
        let used: u64 = self.runners.values().map(|runner| runner.used).sum();
        let left = self.limits.capacity.saturating_sub(used).min(self.headroom.unwrap_or(u64::MAX));
        self.runners.iter().filter(move |(_, runner)| runner.overdrawn() && left < MARGIN).map(|(&id, _)| id)
    }

    /// Ollama's server, as far as a runner tells.
    pub fn server(&self) -> Option<u32> {
        self.runners.values().find_map(|runner| Some(runner.process?.parent))
    }
}

impl Runner {
    fn overdrawn(&self) -> bool {
        self.outgrown.is_some() && self.process.is_some()
    }
}
