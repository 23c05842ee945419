//! Keeps the pod's key in the ModelShard's status true, in few writes.

use std::{collections::HashMap, time::Duration};

use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};

use super::{handover::Shard, state::View};
use crate::{
    api::{CopyReport, CopyState, MIB, ModelShard, Report},
    runtime::retry::Backoff,
};

/// The pause after a write while more loads are coming. Ollama takes 0.3 s for each, so one write carries five.
const LOADING_PAUSE: Duration = Duration::from_millis(1500);
/// The pause after a write for each change that it carried: a lone one delays nothing, and a stream of them gathers.
const PAUSE_PER_CHANGE: Duration = Duration::from_millis(150);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How long news that changes no route may wait.
const LAZY: Duration = Duration::from_secs(10);
/// Memory figures are news when they move by an eighth, and by this much.
const WOBBLE: u64 = 8 * MIB;
/// The client has no timeout of its own.
const WRITE_PATIENCE: Duration = Duration::from_secs(5);

/// How far the pod is on its way out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Life {
    #[default]
    Running,
    Terminating,
    Withdrawn,
}

pub struct Reporter {
    pub shards: Api<ModelShard>,
    pub shard: String,
    pub pod_uid: String,
    /// The fields that never change.
    pub blank: Report,
}

/// How one report differs from the one before.
#[derive(Debug, Default, PartialEq)]
struct News {
    /// The pod's own fields.
    pod: bool,
    /// The copies that came, went, failed or recovered.
    changes: u32,
    /// One of them no longer serves.
    loss: bool,
    /// Something that changes no route: a copy was loaded or evicted, or memory figures moved.
    detail: bool,
}

impl Reporter {
    /// Returns when it has written that the pod has withdrawn.
    pub async fn run(
        &self,
        mut view: watch::Receiver<View>,
        mut life: watch::Receiver<Life>,
        mut shard: watch::Receiver<Shard>,
    ) {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(3));
        // What the API server has, if that is known, and the version of the ModelShard that it made.
        let mut written: Option<(Report, u64)> = None;
        let (mut written_at, mut carried, mut detail_since) = (Instant::now(), 0, None);
        loop {
            let (now, stage) = (Instant::now(), *life.borrow_and_update());
            let (report, loading) = self.compose(&view.borrow_and_update(), stage);
            let vanished = |version| shard.borrow().lacks(&self.pod_uid, version);
            let news = match &written {
                Some((old, version)) if !vanished(*version) => News::between(old, &report),
                Some(_) => News { changes: 1, loss: true, ..News::default() },
                None => News { pod: true, ..News::default() },
            };
            detail_since = news.detail.then(|| detail_since.unwrap_or(now));
            let due = news.pause(carried, loading).map(|pause| written_at + pause);
            let due = due.or(detail_since.map(|since| since + LAZY));
            if due.is_some_and(|due| due <= now) {
                written = self.write(&report).await.map(|version| (report, version));
                (written_at, carried, detail_since) = (Instant::now(), news.changes.max(1), None);
                if written.is_some() { backoff.reset() } else { backoff.pause().await }
            } else if due.is_none() && stage == Life::Withdrawn {
                return;
            } else {
                tokio::select! {
                    Ok(()) = view.changed() => {}
                    Ok(()) = life.changed() => {}
                    Ok(()) = shard.changed() => {}
                    () = sleep_until(due.unwrap_or(now)), if due.is_some() => {}
                }
            }
        }
    }

    fn compose(&self, view: &View, life: Life) -> (Report, bool) {
        let mut report = Report { terminating: life != Life::Running, ..self.blank.clone() };
        if life != Life::Withdrawn {
            report.ollama_version = view.ollama.clone().unwrap_or_default();
            (report.used, report.models) = (view.used, view.copies.clone());
        }
        (report, view.loading)
    }

    async fn write(&self, report: &Report) -> Option<u64> {
        let (patch, params) =
            (Patch::Merge(json!({"status": {"pods": {&self.pod_uid: report}}})), PatchParams::default());
        let written = async {
            anyhow::Ok(timeout(WRITE_PATIENCE, self.shards.patch_status(&self.shard, &params, &patch)).await??)
        };
        let shard = written.await.inspect_err(|error| tracing::warn!(%error, "cannot report; retrying")).ok()?;
        Some(crate::runtime::watch::version(&shard))
    }
}

impl News {
    fn between(old: &Report, new: &Report) -> Self {
        let moved = |old: u64, new: u64| old.abs_diff(new) > WOBBLE.max(old / 8) || (old == 0) != (new == 0);
        let mut before: HashMap<_, _> = old.models.iter().map(|copy| ((&copy.name, copy.revision), copy)).collect();
        let mut news = Self {
            pod: (old.terminating, &old.ollama_version) != (new.terminating, &new.ollama_version),
            detail: moved(old.used, new.used),
            ..Self::default()
        };
        let route = |copy: &CopyReport| (!copy.state.serves()).then_some(copy.state);
        for copy in &new.models {
            match before.remove(&(&copy.name, copy.revision)) {
                Some(was) if route(was) == route(copy) && (copy.state != CopyState::Outgrown || was == copy) => {
                    news.detail |=
                        (was.state, &was.message) != (copy.state, &copy.message) || moved(was.peak, copy.peak);
                }
                was => {
                    news.changes += 1;
                    news.loss |= was.is_some_and(|was| was.state.serves());
                }
            }
        }
        news.changes += before.len() as u32;
        news
    }

    /// How long after the last write, which `carried` so many changes, this is due. `None` if it changes no route.
    fn pause(&self, carried: u32, loading: bool) -> Option<Duration> {
        match self {
            Self { pod: true, .. } => Some(Duration::ZERO),
            Self { changes: 0, .. } => None,
            Self { loss: false, .. } if loading => Some(LOADING_PAUSE),
            _ => Some(LONGEST_PAUSE.min(PAUSE_PER_CHANGE * carried)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Id;

    fn report(state: CopyState, peak: u64) -> Report {
        let copy = CopyReport { name: "m".into(), revision: Id::of(&1), state, peak, message: String::new() };
        Report { models: vec![copy], ..Report::default() }
    }

    #[test]
    fn a_wobble_is_no_news_and_growth_or_an_eviction_can_wait() {
        let loaded = report(CopyState::Loaded, 100 * MIB);
        assert_eq!(News::between(&loaded, &report(CopyState::Loaded, 110 * MIB)), News::default());
        for later in [report(CopyState::Loaded, 150 * MIB), report(CopyState::Standby, 100 * MIB)] {
            assert_eq!(News::between(&loaded, &later), News { detail: true, ..News::default() });
        }
    }

    #[test]
    fn a_gain_waits_for_the_loads_behind_it_and_a_loss_does_not() {
        let loaded = report(CopyState::Loaded, 0);
        let gain = News::between(&Report::default(), &loaded);
        assert_eq!((gain.pause(1, true), gain.pause(1, false)), (Some(LOADING_PAUSE), Some(PAUSE_PER_CHANGE)));
        assert_eq!(News::between(&loaded, &report(CopyState::Failed, 0)).pause(1, true), Some(PAUSE_PER_CHANGE));
    }
}
