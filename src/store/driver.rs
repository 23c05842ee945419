//! Carries out the ledger's orders, and tells it what happens.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, future::OptionFuture};
use tokio::{sync::mpsc, task::JoinSet};

use super::{
    Error,
    cluster::Cluster,
    ledger::{Ledger, Order, Reading, Task, Write},
    metrics::Metrics,
    resolve::{Attempt, Resolver},
    trail::Trail,
    volume::{Hold, Swept, blocking},
};
use crate::{
    api::{Content, Id, TrainedModel},
    runtime::{admin::Readiness, watch::Change},
};

pub struct Driver {
    pub cluster: Cluster,
    pub resolver: Arc<Resolver>,
    pub metrics: Metrics,
    pub readiness: Readiness,
    pub sweep_every: Duration,
}

enum Done {
    /// The trail holds the blobs until the ledger does.
    Attempted(Id, Result<Option<Box<Content>>, Error>, Arc<Trail>),
    Cancelled,
    Written(Write, Option<Box<TrainedModel>>),
    Read(Reading),
    Swept(Swept),
}

impl Driver {
    /// Never returns, but for a task's panic. `asked_for` brings the blobs that agents found missing.
    pub async fn run(&self, mut asked_for: mpsc::Receiver<Hold>) -> anyhow::Result<()> {
        let mut ledger = Ledger::new(self.resolver.volume.holds.clone());
        let (mut models, mut tasks, mut sweeping) = (pin!(self.cluster.models()), JoinSet::new(), false);
        loop {
            let now = Instant::now();
            for order in ledger.orders(now) {
                self.start(order, &mut tasks);
            }
            let wake = OptionFuture::from(ledger.next_wake(now).map(|at| tokio::time::sleep_until(at.into())));
            tokio::select! {
                Some(change) = models.next() => match change {
                    Change::Put(model) => ledger.put(&model, Instant::now()),
                    Change::Gone(key) => ledger.remove(&key.name, Instant::now()),
                    Change::Synced => ledger.synced(),
                },
                Some(done) = tasks.join_next() => match done? {
                    Done::Attempted(job, outcome, _trail) => {
                        self.metrics.count_attempt(outcome.as_ref().err());
                        ledger.attempted(job, outcome.map(|content| content.map(|boxed| *boxed)), Instant::now());
                    }
                    Done::Cancelled => {}
                    Done::Written(write, model) => ledger.written(&write, model.as_deref(), Instant::now()),
                    Done::Read(reading) => {
                        ledger.read(reading);
                        if !std::mem::replace(&mut sweeping, true) {
                            self.readiness.set(true);
                            tasks.spawn(self.sweep(Duration::ZERO, false));
                        }
                    }
                    Done::Swept(swept) => {
                        ledger.swept(swept.freed);
                        ledger.missing(&swept.missing);
                        tasks.spawn(self.sweep(self.sweep_every, ledger.may_collect()));
                    }
                },
                Some(blob) = asked_for.recv() => ledger.missing(&[blob].into()),
                Some(()) = wake => {}
            }
        }
    }

    fn start(&self, order: Order, tasks: &mut JoinSet<Done>) {
        let cluster = self.cluster.clone();
        match order {
            Order::Attempt(task) => tasks.spawn(attempt(self.resolver.clone(), task)),
            Order::Read(wanted) => tasks.spawn(async move { Done::Read(cluster.placed(wanted).await) }),
            Order::Write(write) => tasks.spawn(async move {
                let model = cluster.write(&write).await;
                Done::Written(write, model.map(Box::new))
            }),
        };
    }

    fn sweep(&self, after: Duration, collect: bool) -> impl Future<Output = Done> + use<> {
        let (volume, metrics) = (self.resolver.volume.clone(), self.metrics.clone());
        async move {
            tokio::time::sleep(after).await;
            let swept = blocking(move || Ok(volume.sweep(collect)?)).await.inspect(|swept| metrics.note_sweep(swept));
            Done::Swept(
                swept.inspect_err(|error| tracing::warn!(%error, "cannot sweep the volume")).unwrap_or_default(),
            )
        }
    }
}

async fn attempt(resolver: Arc<Resolver>, task: Task) -> Done {
    let attempt = Attempt { resolver: &resolver, request: &task.goal.request, trail: &task.trail };
    let work = Box::pin(async {
        match &task.goal.refill[..] {
            [] => attempt.resolve().await.map(|content| Some(content.into())),
            pinned => attempt.refill(pinned).await.map(|()| None),
        }
    });
    let outcome = task.cancelled.run_until_cancelled(work).await;
    outcome.map_or(Done::Cancelled, |outcome| Done::Attempted(task.job, outcome, task.trail))
}
