//! The work on sources. Models with the same source share one job, which is retried until it succeeds or loses them.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Name,
    pace::{Priority, Queue},
};
use crate::{
    api::Id,
    runtime::retry::Backoff,
    store::{Error, resolve::Request, trail::Trail, volume::Hold},
};

/// Enough to hide the round trips to a source.
const QUICK_AT_ONCE: usize = 16;
/// An attempt that lasts longer is waiting for a download or a dead host. It makes way, and shows its progress.
const QUICK: Duration = Duration::from_secs(2);
/// Each takes some tens of kilobytes, and perhaps a socket.
const MOST_AT_ONCE: usize = 256;
const PROGRESS_EVERY: Duration = Duration::from_secs(5);
/// Each model that shows a download costs a write each time, so of many on one source only these do.
const SHOWN_TO: usize = 16;
/// How often running attempts are looked at.
const TICK: Duration = Duration::from_millis(250);
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// With jitter, a source that is mended is noticed within 30 s.
const YOUNG_RETRY: Duration = Duration::from_secs(20);
/// A failure that has lasted is retried after a thirtieth of its age, up to this.
const OLD_RETRY: Duration = Duration::from_mins(5);

#[derive(Clone, Debug)]
pub struct Goal {
    pub request: Arc<Request>,
    /// The pinned blobs to bring back. Empty to resolve the source afresh.
    pub refill: Vec<Hold>,
}

/// An attempt for the driver to run.
pub struct Task {
    pub job: Id,
    pub goal: Goal,
    pub trail: Arc<Trail>,
    pub cancelled: CancellationToken,
}

struct Job {
    goal: Goal,
    members: HashSet<Name>,
    failing: Option<Failing>,
}

struct Failing {
    since: Instant,
    backoff: Backoff,
    error: Error,
    /// Absent while the retry is queued or running.
    retry_at: Option<Instant>,
    /// Set if a download has failed at its end. Showing each retry's progress would rewrite the status for ever.
    quiet: bool,
    /// What the last attempt got, so that the next need not fetch it again.
    kept: Vec<Hold>,
}

struct Run {
    since: Instant,
    trail: Arc<Trail>,
    shown: Option<(Instant, String)>,
    _cancel: DropGuard,
}

#[derive(Default)]
pub struct Jobs {
    all: HashMap<Id, Job>,
    /// May name jobs that have since started or gone.
    queue: Queue<Id>,
    running: HashMap<Id, Run>,
    retries: BTreeSet<(Instant, Id)>,
}

impl Jobs {
    /// A job with no member runs once.
    pub fn join(&mut self, id: Id, goal: Goal, member: Option<Name>, priority: Priority) {
        let job = self.all.entry(id).or_insert_with(|| Job { goal, members: HashSet::new(), failing: None });
        let is_new = member.is_some_and(|member| job.members.insert(member));
        // A new model need not sit out the backoff of others, unless the server asked for it.
        let hurries = |failing: &Failing| is_new && failing.error.retry_after().is_none();
        if job.failing.as_ref().is_none_or(hurries) {
            self.enqueue(id, priority);
        }
    }

    /// The last member to leave cancels the job.
    pub fn leave(&mut self, id: Id, member: &str) {
        if self.all.get_mut(&id).is_some_and(|job| job.members.remove(member) && job.members.is_empty()) {
            self.finish(id);
        }
    }

    pub fn start(&mut self, priority: Priority, now: Instant) -> Option<Task> {
        let quick = self.running.values().filter(|run| now < run.since + QUICK).count();
        if quick >= QUICK_AT_ONCE || self.running.len() >= MOST_AT_ONCE {
            return None;
        }
        loop {
            let id = self.queue.pop(priority)?;
            let Some(job) = self.all.get_mut(&id).filter(|_| !self.running.contains_key(&id)) else { continue };
            match &mut job.failing {
                Some(failing) if failing.retry_at.is_some() => continue,
                Some(failing) => failing.kept.clear(),
                None => {}
            }
            let (trail, cancelled) = (Arc::<Trail>::default(), CancellationToken::new());
            let run = Run { since: now, trail: trail.clone(), shown: None, _cancel: cancelled.clone().drop_guard() };
            self.running.insert(id, run);
            return Some(Task { job: id, goal: job.goal.clone(), trail, cancelled });
        }
    }

    /// Ends the job, and returns its members.
    pub fn finish(&mut self, id: Id) -> HashSet<Name> {
        self.running.remove(&id);
        self.unschedule(id);
        self.all.remove(&id).map(|job| job.members).unwrap_or_default()
    }

    /// Schedules the retry, and returns the job's members.
    pub fn fail(&mut self, id: Id, error: &Error, now: Instant) -> Vec<Name> {
        let (Some(run), Some(job)) = (self.running.remove(&id), self.all.get_mut(&id)) else { return Vec::new() };
        let before = job.failing.take();
        if before.as_ref().is_none_or(|before| before.error.reason() != error.reason()) {
            let uri = crate::api::uri::redacted(&job.goal.request.uri);
            tracing::warn!(uri, reason = error.reason(), "{error}");
        }
        let quiet = run.shown.is_some() || before.as_ref().is_some_and(|before| before.quiet);
        let quiet = quiet && error.failure().permanent;
        let (since, mut backoff) =
            before.map_or_else(|| (now, Backoff::new(FIRST_RETRY, YOUNG_RETRY)), |old| (old.since, old.backoff));
        let pause = backoff.next_pause().max(((now - since) / 30).min(OLD_RETRY));
        let retry_at = now + pause.max(error.retry_after().unwrap_or_default());
        // On a full volume, half of one model must not keep out the whole of another.
        let kept = if *error.cause() == Error::VolumeFull { Vec::new() } else { run.trail.holds() };
        job.failing = Some(Failing { since, backoff, error: error.clone(), retry_at: Some(retry_at), quiet, kept });
        self.retries.insert((retry_at, id));
        job.members.iter().cloned().collect()
    }

    pub fn queue_due_retries(&mut self, now: Instant) {
        while let Some(&(_, id)) = self.retries.first().filter(|(due, _)| *due <= now) {
            if self.all.get(&id).is_some_and(|job| job.members.is_empty()) {
                self.finish(id);
            } else {
                self.enqueue(id, Priority::Patient);
            }
        }
    }

    pub fn retry_those_short_of_room(&mut self) {
        let is_short = |job: &Job| job.failing.as_ref().is_some_and(|job| *job.error.cause() == Error::VolumeFull);
        let short: Vec<Id> = self.all.iter().filter(|(_, job)| is_short(job)).map(|(id, _)| *id).collect();
        for id in short {
            self.enqueue(id, Priority::Patient);
        }
    }

    /// The news of each slow download that is due for some, for a few of its members.
    pub fn progress(&mut self, now: Instant) -> Vec<(Name, String)> {
        let mut news = Vec::new();
        for (id, run) in &mut self.running {
            let due = run.shown.as_ref().map_or(run.since + QUICK, |(when, _)| *when + PROGRESS_EVERY);
            let Some(job) = self.all.get(id).filter(|job| due <= now && job.goal.refill.is_empty()) else { continue };
            let quiet = job.failing.as_ref().is_some_and(|failing| failing.quiet);
            if quiet || run.shown.is_none() && run.trail.is_converting() {
                continue;
            }
            let Some(text) = run.trail.progress() else { continue };
            if run.shown.replace((now, text.clone())).is_none_or(|(_, before)| before != text) {
                news.extend(job.members.iter().take(SHOWN_TO).map(|name| (name.clone(), text.clone())));
            }
        }
        news
    }

    pub fn next_wake(&self, now: Instant) -> Option<Instant> {
        let tick = (!self.running.is_empty()).then_some(now + TICK);
        self.retries.first().map(|(due, _)| *due).into_iter().chain(tick).min()
    }

    fn enqueue(&mut self, id: Id, priority: Priority) {
        self.unschedule(id);
        if !self.running.contains_key(&id) {
            self.queue.push(priority, id);
        }
    }

    fn unschedule(&mut self, id: Id) {
        if let Some(due) = self.all.get_mut(&id).and_then(|job| job.failing.as_mut()?.retry_at.take()) {
            self.retries.remove(&(due, id));
        }
    }
}
