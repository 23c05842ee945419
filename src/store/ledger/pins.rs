//! The pins that only the shards' ConfigMaps may still have: of old revisions, and of models with an empty status.
//!
//! The store may get ConfigMaps but not watch them, so it reads them only when the answer matters. Until a reading
//! says otherwise, content that has left a status is taken to be placed.

use std::{collections::HashMap, mem, time::Instant};

use super::{Name, jobs::Goal};
use crate::api::{Content, Id};

/// Stands for one model's name and one source.
pub fn key(name: &str, source: Id) -> Id {
    Id::of(&(name, source))
}

/// One placed revision.
pub struct Placed {
    pub name: String,
    pub source: Id,
    pub uri: String,
    pub digests: Vec<String>,
    /// Kept only if the reading was asked for it.
    pub content: Option<Box<Content>>,
}

#[derive(Default)]
pub struct Reading {
    pub placed: Vec<Placed>,
    /// False if a ConfigMap was forbidden or garbled.
    pub complete: bool,
}

#[derive(Default)]
pub struct Pins {
    retired: HashMap<Id, (Instant, Goal)>,
    /// The models that wait for the next reading.
    asking: HashMap<Id, Name>,
    due: bool,
    /// When the reading under way began, and who waits for it.
    reading: Option<(Instant, HashMap<Id, Name>)>,
    read_once: bool,
    /// Whether everything that is placed has a hold.
    pub complete: bool,
}

impl Pins {
    pub fn retire(&mut self, key: Id, goal: Goal, now: Instant) {
        let (since, known) = self.retired.entry(key).or_insert_with(|| (now, goal.clone()));
        *since = now;
        let more: Vec<_> = goal.refill.into_iter().filter(|blob| !known.refill.contains(blob)).collect();
        known.refill.extend(more);
    }

    pub fn retired(&self) -> impl Iterator<Item = &Goal> {
        self.retired.values().map(|(_, goal)| goal)
    }

    pub fn may_have(&self, key: Id) -> bool {
        !self.read_once || self.retired.contains_key(&key)
    }

    pub fn ask(&mut self, key: Id, name: Name) {
        if !self.reading.as_ref().is_some_and(|(_, waiting)| waiting.contains_key(&key)) {
            self.asking.insert(key, name);
        }
    }

    /// Has the ConfigMaps read if that could release a blob.
    pub fn review(&mut self) {
        self.due |= !self.complete || !self.retired.is_empty();
    }

    /// The keys whose content the reading should bring.
    pub fn start_reading(&mut self, now: Instant) -> Option<Vec<Id>> {
        if self.reading.is_some() || !self.due && self.asking.is_empty() {
            return None;
        }
        self.due = false;
        Some(self.reading.insert((now, mem::take(&mut self.asking))).1.keys().copied().collect())
    }

    /// Takes the placed revisions that are in no status. Returns the models that waited.
    pub fn finish_reading(&mut self, found: Vec<(Id, Goal)>, complete: bool) -> HashMap<Id, Name> {
        let Some((began, waiting)) = self.reading.take() else { return HashMap::new() };
        let is_found: std::collections::HashSet<Id> = found.iter().map(|(key, _)| *key).collect();
        self.retired.retain(|key, (since, _)| !complete || *since > began || is_found.contains(key));
        for (key, goal) in found {
            let since = self.retired.get(&key).map_or(began, |(since, _)| *since);
            self.retire(key, goal, since);
        }
        (self.read_once, self.complete) = (true, self.complete || complete);
        waiting
    }
}
