//! The loop that measures, plans and carries out steps, and the handle by which the rest of the agent reaches it.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
    time::MissedTickBehavior,
};
use tokio_util::sync::CancellationToken;

use super::{
    host::{self, Host, cgroup, process},
    state::{Failure, Outcome, Stage, State, Step, View},
};
use crate::api::{Id, Revision};

/// How often runners that work or load are measured. One touches memory at a few gigabytes a second at most.
const TICK: Duration = Duration::from_millis(25);
/// Idle runners are measured, and pauses and deadlines looked at, once in this many ticks.
const TICKS_PER_ROUND: u32 = 16;
/// Finding a process means reading all of `/proc`, which is done for a loading runner once in this many ticks.
const TICKS_PER_SEARCH: u32 = 4;

pub struct Shared {
    pub state: Mutex<State>,
    /// Has the driver plan again.
    pub changed: Notify,
    /// How things stood after the last change or plan.
    pub view: watch::Sender<View>,
}

impl Shared {
    pub fn new(state: State) -> Arc<Self> {
        Arc::new(Self { state: Mutex::new(state), changed: Notify::new(), view: watch::Sender::default() })
    }

    /// The view shows the change on return, though the steps that it calls for are yet to be planned.
    pub fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        self.view.send_replace(state.view());
        self.changed.notify_one();
    }
}

pub struct Driver {
    shared: Arc<Shared>,
    host: Arc<Host>,
    /// Each gives a runner's id and an outcome.
    steps: JoinSet<(Id, Outcome)>,
    /// The means to abandon each fetch, by revision.
    fetches: HashMap<Id, CancellationToken>,
}

impl Driver {
    pub fn new(shared: Arc<Shared>, host: Arc<Host>) -> Self {
        Self { shared, host, steps: JoinSet::new(), fetches: HashMap::new() }
    }

    /// Ends only if a step panics.
    pub async fn run(mut self) -> anyhow::Result<()> {
        let mut ticker = tokio::time::interval(TICK);
        ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut ticks = 0u32;
        loop {
            tokio::select! {
                Some(finished) = self.steps.join_next() => {
                    self.finish(finished?);
                    while let Some(finished) = self.steps.try_join_next() {
                        self.finish(finished?);
                    }
                }
                () = self.shared.changed.notified() => {}
                _ = ticker.tick() => {
                    self.sweep();
                    ticks = ticks.wrapping_add(1);
                    let round = ticks.is_multiple_of(TICKS_PER_ROUND);
                    if !self.measure(round, ticks.is_multiple_of(TICKS_PER_SEARCH)) && !round {
                        continue;
                    }
                }
            }
            self.plan();
        }
    }

    fn sweep(&self) {
        for runner in self.shared.state.lock().take_sweeps() {
            let host = self.host.clone();
            tokio::spawn(async move { host.sweep(runner).await });
        }
    }

    /// Says whether what it found calls for steps.
    fn measure(&self, all: bool, search: bool) -> bool {
        let due = self.shared.state.lock().to_measure(all);
        for &(id, known) in &due {
            if let Some(process) = known.or_else(|| search.then(|| self.host.find(id).pop())?) {
                let used = process::used(process);
                self.shared.state.lock().measured(id, process, used, Instant::now());
            }
        }
        if due.is_empty() {
            return false;
        }
        self.measure_container();
        self.shared.state.lock().alarmed()
    }

    fn measure_container(&self) -> Option<cgroup::Memory> {
        let server = self.shared.state.lock().server();
        let memory = server.and_then(cgroup::memory);
        self.shared.state.lock().set_headroom(memory.map(|memory| memory.headroom), Instant::now());
        memory
    }

    pub fn plan(&mut self) {
        let memory = self.measure_container();
        let disk_room = self.host.folder.room();
        let mut state = self.shared.state.lock();
        state.set_disk_room(disk_room);
        let condemned: Vec<_> = state.condemned().collect();
        let steps = state.plan(Instant::now());
        let view = state.view();
        state.wake_requests();
        drop(state);
        for runner in condemned {
            self.host.kill(runner);
        }
        for step in steps {
            self.start(step, memory);
        }
        if *self.shared.view.borrow() != view {
            self.shared.view.send_replace(view);
        }
    }

    fn finish(&mut self, (runner, outcome): (Id, Outcome)) {
        if let Outcome::At(revision, _) | Outcome::Failed(revision, ..) = &outcome {
            self.fetches.remove(revision);
        }
        let process = if let Outcome::Loaded(process) = outcome { process } else { None };
        let mut state = self.shared.state.lock();
        state.finish(runner, outcome, Instant::now());
        if let Some(process) = process {
            state.measured(runner, process, process::used(process), Instant::now());
        }
    }

    fn start(&mut self, step: Step, memory: Option<cgroup::Memory>) {
        let host = self.host.clone();
        match step {
            Step::Fetch(revision) => {
                let abandoned = self.fetches.entry(revision.id).or_default().clone();
                self.spawn(revision.runner, async move {
                    match abandoned.run_until_cancelled(host.fetch(&revision)).await {
                        Some(result) => climbed(&revision, Stage::Fetched, result),
                        None => Outcome::At(revision.id, Stage::Listed),
                    }
                });
            }
            Step::Abandon(revision) => self.fetches.get(&revision).into_iter().for_each(CancellationToken::cancel),
            Step::Install { revision, alone } => self.spawn(revision.runner, async move {
                climbed(&revision, Stage::Installed, host.install(&revision, alone).await)
            }),
            Step::Load { revision, booked, alone } => self.spawn(revision.runner, async move {
                let (crowded, start) = (memory.is_none_or(|memory| memory.untouched < booked), Instant::now());
                match host.load(&revision, alone, crowded).await {
                    Ok(process) => {
                        tracing::info!(revision = %revision.id, runner = %revision.runner, took = ?start.elapsed(), "loaded");
                        Outcome::Loaded(process)
                    }
                    Err(error) => climbed(&revision, Stage::Loaded, Err(error)),
                }
            }),
            Step::Stop { runner, name, force } => self.spawn(runner, async move {
                host.stop(runner, name, force).await;
                tracing::info!(%runner, force, "stopped");
                Outcome::Stopped
            }),
            Step::Park(revision) => {
                // Here and now, while the plan's view of the requests still holds.
                host.folder.park(revision.id);
                self.spawn(revision.runner, async move { Outcome::At(revision.id, Stage::Fetched) });
            }
            Step::Discard { revision, files } => self.spawn(revision.runner, async move {
                host.discard(revision.id, &files).await;
                Outcome::Discarded(revision.id)
            }),
        }
    }

    fn spawn(&mut self, runner: Id, step: impl Future<Output = Outcome> + Send + 'static) {
        self.steps.spawn(async move { (runner, step.await) });
    }
}

fn climbed(revision: &Revision, stage: Stage, result: Result<(), host::Error>) -> Outcome {
    let Err(error) = result else { return Outcome::At(revision.id, stage) };
    let failure = Failure::from(error);
    tracing::warn!(revision = %revision.id, ?stage, error = failure.message, "failed; trying again later");
    Outcome::Failed(revision.id, stage, failure)
}
