//! One pool's loop: take in what changed, make a pass, write statuses in between.

use std::{mem, sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};

use super::{
    Context,
    pass::Reconciler,
    view::{Found, Kind, Update, View},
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
    synced: watch::Receiver<bool>,
) {
    let Some(view) = first_view(&pool, &mut inbox, synced).await else { return };
    let mut reconciler = Reconciler::new(context.clone(), view);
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
            Some(()) = reconciler.children.finish(&mut reconciler.view) => {}
            () = sleep_until(wake_at.unwrap_or(not_before)), if wake_at.is_some() => {}
        }
    }
    context.metrics.forget(&pool);
}

/// The pool as the first lists have it. Its ConfigMaps are read last, so that their entries are shared with the models
/// at once and never all held twice.
async fn first_view(
    pool: &Key,
    inbox: &mut mpsc::UnboundedReceiver<Update>,
    mut synced: watch::Receiver<bool>,
) -> Option<View> {
    let (mut view, mut lists) = (View::new(pool.clone()), Vec::new());
    loop {
        tokio::select! {
            biased;
            update = inbox.recv() => match update? {
                list @ (Update::Put(Found::List(_)) | Update::Gone(Kind::List, _)) => lists.push(list),
                update => view.apply(update),
            },
            synced = synced.wait_for(|synced| *synced) => break synced.ok().map(drop)?,
        }
    }
    for list in lists {
        view.apply(list);
    }
    Some(view)
}
