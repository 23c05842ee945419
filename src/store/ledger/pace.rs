//! Leaves the API server to the controller while models are created in bulk.

use std::{
    collections::{HashSet, VecDeque},
    time::{Duration, Instant},
};

use crate::api::Id;

/// A client that creates one model after another leaves a few milliseconds between them.
const PAUSE: Duration = Duration::from_millis(300);
/// Fewer models than this cost the API server too little to matter.
pub const BURST: usize = 64;
/// A stream of creations that never pauses must not starve its models.
const LONGEST: Duration = Duration::from_mins(2);

#[derive(Default)]
pub struct Burst {
    /// When the first and the last of `count` models arrived.
    span: Option<(Instant, Instant)>,
    count: usize,
    sources: HashSet<Id>,
}

impl Burst {
    /// Says whether the model is the burst's first of its source.
    pub fn note_creation(&mut self, source: Id, now: Instant) -> bool {
        let ongoing = self.span.filter(|(_, last)| now < *last + PAUSE);
        if ongoing.is_none() {
            *self = Self::default();
        }
        self.count += 1;
        self.span = Some((ongoing.map_or(now, |(first, _)| first), now));
        self.sources.insert(source)
    }

    /// While there is a burst, when it will be over unless more models come.
    pub fn until(&self, now: Instant) -> Option<Instant> {
        let (first, last) = self.span.filter(|_| self.count > BURST)?;
        Some((last + PAUSE).min(first + LONGEST)).filter(|end| now < *end)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priority {
    Prompt,
    /// Waits for everything prompt, and for a burst to end.
    Patient,
}

pub struct Queue<T>([VecDeque<T>; 2]);

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self([VecDeque::new(), VecDeque::new()])
    }
}

impl<T> Queue<T> {
    pub fn push(&mut self, priority: Priority, item: T) {
        self.0[priority as usize].push_back(item);
    }

    pub fn pop(&mut self, priority: Priority) -> Option<T> {
        self.0[priority as usize].pop_front()
    }

    pub fn len(&self, priority: Priority) -> usize {
        self.0[priority as usize].len()
    }
}
