//! One pool's loop: take in what changed, make a pass, write statuses in between.

use std::{mem, sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};

use super::{
    Context,
    pass::Reconciler,
    view::{Update, View},
};
use crate::runtime::watch::Key;

/// A lone change is acted on at once. Each further one that a pass finds waiting adds this to the pause after it, so
/// that a burst is gathered into ever fewer writes.
const PAUSE_PER_CHANGE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);
/// A pass that finds this many changes is in a burst, to which statuses yield.
const BURST: usize = 4;

pub async fn run(
    context: Arc<Context>,
    pool: Key,
    mut inbox: mpsc::UnboundedReceiver<Update>,
    mut synced: watch::Receiver<bool>,
) {
    if synced.wait_for(|synced| *synced).await.is_err() {
        return;
    }
    let mut reconciler = Reconciler::new(context.clone(), View::new(pool.clone()));
    let (mut not_before, mut again_at) = (Instant::now(), None);
    loop {
        while let Ok(update) = inbox.try_recv() {
            reconciler.view.apply(update);
        }
        let mut next_pass = if reconciler.view.changes.any { Some(not_before) } else { again_at };
        if next_pass.is_some_and(|at| at <= Instant::now()) {
            let (started, changed) = (Instant::now(), mem::take(&mut reconciler.view.changes.models));
            again_at = reconciler.pass().await;
            context.metrics.pass_seconds.observe(started.elapsed().as_secs_f64());
            not_before = Instant::now() + (PAUSE_PER_CHANGE * changed.saturating_sub(1) as u32).min(LONGEST_PAUSE);
            if changed >= BURST {
                reconciler.statuses.yield_until(not_before + LONGEST_PAUSE / 2);
            }
            next_pass = if reconciler.view.changes.any { Some(not_before) } else { again_at };
        }
        let wake_at = next_pass.into_iter().chain(reconciler.write_statuses()).min();
        tokio::select! {
            update = inbox.recv() => match update {
                Some(update) => reconciler.view.apply(update),
                None => break,
            },
            Some(written) = reconciler.statuses.next_written() => reconciler.status_written(written),
            () = sleep_until(wake_at.unwrap_or(not_before)), if wake_at.is_some() => {}
        }
    }
    context.metrics.forget(&pool);
}
