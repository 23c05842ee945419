//! Decides what the store does next. It is told what happened and what time it is, and does no I/O.
//!
//! ```text
//! model ──▶ pinned in a ConfigMap? ──no──▶ job, shared by source ──▶ outbox ──▶ status.artifact
//!                    └──────────────yes──────────────────────────────▲
//! ```

mod jobs;
mod model;
mod pace;
mod pins;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::Arc,
    time::Instant,
};

pub use jobs::Task;
use jobs::{Goal, Jobs};
use kube::ResourceExt;
pub use model::Update;
use model::{Model, Seen};
use pace::{Burst, Priority, Queue};
use pins::Pins;
pub use pins::{Placed, Reading, key};

use super::{
    Error,
    resolve::Request,
    volume::{Hold, Holds},
};
use crate::api::{Content, Id, TrainedModel};

/// Enough to keep etcd busy, and few enough to leave it to others too.
const WRITES_AT_ONCE: usize = 8;
/// Results wait in memory, so no more are made while this many are unwritten.
const LONGEST_BACKLOG: usize = 256;

type Name = Arc<str>;

pub enum Order {
    Attempt(Task),
    Write(Write),
    /// Read the shards' ConfigMaps, keeping the content under these keys.
    Read(Vec<Id>),
}

pub struct Write {
    pub name: Name,
    pub uid: String,
    pub source: Id,
    pub request: Arc<Request>,
    pub update: Arc<Update>,
    /// How many writes for this model have failed in a row.
    pub failures: u8,
}

#[derive(Default)]
pub struct Ledger {
    holds: Holds,
    models: HashMap<Name, Model>,
    jobs: Jobs,
    pins: Pins,
    /// May name models whose outbox is empty by now.
    writes: Queue<Name>,
    writing: usize,
    burst: Burst,
    synced: bool,
    /// False until the first sign that the pool is not in the middle of a restore.
    in_service: bool,
}

impl Ledger {
    pub fn new(holds: Holds) -> Self {
        Self { holds, ..Self::default() }
    }

    pub fn put(&mut self, object: &TrainedModel, now: Instant) {
        let (name, uid) = (object.name_any(), object.uid().unwrap_or_default());
        let seen = Seen::of(object, &self.holds);
        match self.models.get(&*name).filter(|model| model.uid == uid) {
            Some(model) if model.ahead && seen.version < model.seen.version => {}
            Some(_) => self.revise(&name, seen, false, now),
            None => {
                self.remove(&name, now);
                // Until they are resolved, variants of one source each hold room of their own, in shards made for that.
                let is_variant = self.synced && !self.burst.note_creation(seen.source, now);
                // Without declared memory the controller cannot place the model until the store has sized it.
                let can_wait = object.spec.model.memory.is_some() && (!self.synced || self.burst.until(now).is_some());
                let priority = if can_wait && !is_variant { Priority::Patient } else { Priority::Prompt };
                self.in_service |= !seen.blobs.is_empty();
                self.models.insert(name.as_str().into(), Model::new(uid, seen, priority));
                self.assess(&name);
            }
        }
    }

    pub fn remove(&mut self, name: &str, now: Instant) {
        self.leave_job(name);
        if let Some(model) = self.models.remove(name) {
            self.retire(name, &model.seen, now);
        }
    }

    pub fn synced(&mut self) {
        self.synced = true;
        self.pins.review();
    }

    /// Whether every blob in use has a hold.
    pub fn may_collect(&self) -> bool {
        self.pins.complete
    }

    pub fn swept(&mut self, freed: bool) {
        self.pins.review();
        if freed {
            self.jobs.retry_those_short_of_room();
        }
    }

    /// Has these blobs fetched again, if anything is pinned to them.
    pub fn missing(&mut self, blobs: &HashSet<Hold>) {
        let is_hit = |pinned: &[Hold]| pinned.iter().any(|blob| blobs.contains(blob));
        let hit = self.models.iter().filter(|(_, model)| model.job.is_none() && is_hit(model.seen.pinned()));
        for name in hit.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.join_job(&name);
        }
        for goal in self.pins.retired().filter(|goal| is_hit(&goal.refill)) {
            self.jobs.join(refill_id(&goal.request.uri, &goal.refill), goal.clone(), None, Priority::Prompt);
        }
    }

    /// `None` is the success of a refill.
    pub fn attempted(&mut self, job: Id, outcome: Result<Option<Content>, Error>, now: Instant) {
        match outcome {
            Ok(content) => {
                let update =
                    content.map_or(Update::Loss(None), |content| Update::resolved(content, &self.holds)).into();
                for name in self.jobs.finish(job) {
                    self.leave_job(&name);
                    self.send(&name, &update);
                }
            }
            Err(error) => {
                let is_loss = matches!(error, Error::Changed | Error::Lost(_));
                let update =
                    if is_loss { Update::Loss(Some(error.failure())) } else { Update::Failed(error.failure()) };
                let update = update.into();
                for name in self.jobs.fail(job, &error, now) {
                    self.send(&name, &update);
                }
            }
        }
    }

    /// `result` is the object after the write, if that succeeded.
    pub fn written(&mut self, write: &Write, result: Option<&TrainedModel>, now: Instant) {
        self.writing -= 1;
        let Some(model) = self.models.get_mut(&write.name).filter(|model| model.uid == write.uid) else { return };
        model.writing = false;
        model.failed_writes = if result.is_some() { 0 } else { model.failed_writes.saturating_add(1) };
        model.outbox.take_if(|pending| result.is_some() && Arc::ptr_eq(pending, &write.update));
        if model.outbox.is_some() {
            self.writes.push(if result.is_some() { model.priority } else { Priority::Patient }, write.name.clone());
        }
        match result.map(|object| Seen::of(object, &self.holds)) {
            Some(seen) if seen.version > model.seen.version => self.revise(&write.name, seen, true, now),
            _ => self.assess(&write.name),
        }
    }

    pub fn read(&mut self, reading: Reading) {
        let (mut contents, mut retired) = (HashMap::new(), Vec::new());
        for placed in reading.placed {
            let (key, model) = (key(&placed.name, placed.source), self.models.get(&*placed.name));
            let refill: Vec<Hold> = placed.digests.iter().map(|digest| self.holds.hold(digest)).collect();
            contents.extend(placed.content.map(|content| (key, content)));
            if !model.is_some_and(|model| model.seen.source == placed.source && model.seen.pinned() == refill) {
                // An entry has only the URI. The rest is most likely as the model has it now.
                let rest = model.map(|model| Request::clone(&model.seen.request)).unwrap_or_default();
                retired.push((key, Goal { request: Request { uri: placed.uri, ..rest }.into(), refill }));
            }
        }
        for (asked, name) in self.pins.finish_reading(retired, reading.complete) {
            let still_waits = |model: &Model| {
                key(&name, model.seen.source) == asked && model.needs_work() && model.seen.pinned().is_empty()
            };
            if self.models.get(&name).is_some_and(still_waits) {
                self.in_service = true;
                match contents.remove(&asked) {
                    Some(content) => self.send(&name, &Update::resolved(*content, &self.holds).into()),
                    None => self.join_job(&name),
                }
            }
        }
    }

    /// Everything that can be started now.
    pub fn orders(&mut self, now: Instant) -> Vec<Order> {
        if !self.synced {
            return Vec::new();
        }
        self.jobs.queue_due_retries(now);
        for (name, text) in self.jobs.progress(now) {
            self.send(&name, &Update::Progress(text).into());
        }
        let mut orders: Vec<Order> = self.pins.start_reading(now).map(Order::Read).into_iter().collect();
        let calm = self.burst.until(now).is_none();
        for priority in std::iter::once(Priority::Prompt).chain(calm.then_some(Priority::Patient)) {
            orders.extend(std::iter::from_fn(|| self.start_write(priority)).map(Order::Write));
            if self.writes.len(priority) < LONGEST_BACKLOG {
                orders.extend(std::iter::from_fn(|| self.jobs.start(priority, now)).map(Order::Attempt));
            }
        }
        orders
    }

    /// When time alone may bring new orders.
    pub fn next_wake(&self, now: Instant) -> Option<Instant> {
        self.jobs.next_wake(now).into_iter().chain(self.burst.until(now)).min()
    }

    fn revise(&mut self, name: &str, seen: Seen, ahead: bool, now: Instant) {
        let Some(model) = self.models.get_mut(name) else { return };
        let before = mem::replace(&mut model.seen, seen);
        model.ahead = ahead;
        if before.source != model.seen.source {
            model.priority = Priority::Prompt;
        }
        if before.source != model.seen.source || before.pinned() != model.seen.pinned() {
            model.outbox = None;
            self.leave_job(name);
            self.retire(name, &before, now);
        }
        self.assess(name);
    }

    fn assess(&mut self, name: &str) {
        let Some((name, model)) = self.models.get_key_value(name) else { return };
        if model.job.is_some() || !model.needs_work() {
            return;
        }
        let (name, key) = (name.clone(), key(name, model.seen.source));
        if model.seen.pinned().is_empty() && (!self.in_service || self.pins.may_have(key)) {
            self.pins.ask(key, name);
        } else {
            self.join_job(&name);
        }
    }

    fn retire(&mut self, name: &str, seen: &Seen, now: Instant) {
        if !seen.pinned().is_empty() {
            self.pins.retire(key(name, seen.source), seen.goal(), now);
        }
    }

    fn join_job(&mut self, name: &Name) {
        let Some(model) = self.models.get_mut(name) else { return };
        let goal = model.seen.goal();
        let id = if goal.refill.is_empty() { model.seen.source } else { refill_id(&goal.request.uri, &goal.refill) };
        model.job = Some(id);
        self.jobs.join(id, goal, Some(name.clone()), model.priority);
    }

    fn leave_job(&mut self, name: &str) {
        if let Some(job) = self.models.get_mut(name).and_then(|model| model.job.take()) {
            self.jobs.leave(job, name);
        }
    }

    fn send(&mut self, name: &Name, update: &Arc<Update>) {
        let Some(model) = self.models.get_mut(name).filter(|model| !model.says(update)) else { return };
        if model.outbox.replace(update.clone()).is_none() {
            self.writes.push(model.priority, name.clone());
        }
    }

    fn start_write(&mut self, priority: Priority) -> Option<Write> {
        while self.writing < WRITES_AT_ONCE {
            let name = self.writes.pop(priority)?;
            let Some(model) = self.models.get_mut(&name).filter(|model| !model.writing) else { continue };
            let Some(update) = model.outbox.clone() else { continue };
            (model.writing, self.writing) = (true, self.writing + 1);
            let (uid, request) = (model.uid.clone(), model.seen.request.clone());
            return Some(Write {
                name,
                uid,
                source: model.seen.source,
                request,
                update,
                failures: model.failed_writes,
            });
        }
        None
    }
}

fn refill_id(uri: &str, blobs: &[Hold]) -> Id {
    Id::of(&(uri, blobs.iter().map(Hold::name).collect::<Vec<_>>()))
}
