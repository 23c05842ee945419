//! When statuses are written: bad news at once, progress only if it lasts, and all but the bad news after placement.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::Duration,
};

use tokio::{task::JoinSet, time::Instant};

use crate::{
    api::condition::Condition,
    controller::{view::Found, writer::Error},
    runtime::retry::Backoff,
};

const CONCURRENT: usize = 8;
/// Most progress is over within this time, and then its write is saved.
const PROGRESS_DELAY: Duration = Duration::from_secs(1);
/// Progress and totals are written to one object this often at most.
const PROGRESS_PERIOD: Duration = Duration::from_secs(4);
/// The time between writes while a burst is being placed.
const TRICKLE: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    Pool,
    Shard(u32),
    Model(String),
}

/// What a write would tell, most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// A model that was ready is not.
    Outage,
    /// A pool's conditions, or a shard's pods.
    Pool,
    /// Counts of a pool or a shard.
    Totals,
    /// A model is ready, or has failed.
    Outcome,
    Progress,
}

const RANKS: [Rank; 5] = [Rank::Outage, Rank::Pool, Rank::Totals, Rank::Outcome, Rank::Progress];

pub struct Written {
    pub target: Target,
    pub result: Result<Found, Error>,
    /// The failures that the write is the first to tell of. By its end the watch may have brought them already.
    pub failures: Vec<Condition>,
}

pub struct Statuses {
    /// By rank, then by when each is due.
    queues: [BTreeSet<(Instant, Target)>; RANKS.len()],
    queued: HashMap<Target, (Rank, Instant)>,
    writing: HashSet<Target>,
    writes: JoinSet<Written>,
    /// When each object was last written, for as long as that matters.
    recent: HashMap<Target, Instant>,
    /// The objects whose last write failed, and when to try again.
    failing: HashMap<Target, (Backoff, Instant)>,
    yielding_until: Instant,
    last_started: Instant,
}

impl Default for Statuses {
    fn default() -> Self {
        let (queues, queued, writing, writes, recent, failing) = Default::default();
        Self {
            queues,
            queued,
            writing,
            writes,
            recent,
            failing,
            yielding_until: Instant::now(),
            last_started: Instant::now(),
        }
    }
}

impl Statuses {
    /// Says how pressing the target's status is now; `None` if it needs no write.
    pub fn set(&mut self, target: Target, rank: Option<Rank>) {
        let was = self.queued.get(&target).copied();
        if self.writing.contains(&target) || (rank.is_some() && was.map(|(rank, _)| rank) == rank) {
            return;
        }
        if let Some((rank, due)) = was {
            self.queued.remove(&target);
            self.queues[rank as usize].remove(&(due, target.clone()));
        }
        let Some(rank) = rank else {
            self.failing.remove(&target);
            return;
        };
        let mut due = Instant::now();
        if matches!(rank, Rank::Totals | Rank::Progress) {
            due = self.recent.get(&target).map_or(due, |last| *last + PROGRESS_PERIOD).max(due + PROGRESS_DELAY);
        }
        due = self.failing.get(&target).map_or(due, |(_, retry_at)| due.max(*retry_at));
        self.queues[rank as usize].insert((due, target.clone()));
        self.queued.insert(target, (rank, due));
    }

    pub fn yield_until(&mut self, end: Instant) {
        self.yielding_until = end;
    }

    /// The head of each queue, and when it may start.
    fn heads(&self) -> impl Iterator<Item = (Rank, Instant)> {
        let turn = self.yielding_until.min(self.last_started + TRICKLE);
        let ranks = RANKS.into_iter().filter(|_| self.writing.len() < CONCURRENT);
        ranks.filter_map(move |rank| {
            let &(due, _) = self.queues[rank as usize].first()?;
            Some((rank, if rank == Rank::Outage { due } else { due.max(turn) }))
        })
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.heads().map(|(_, start)| start).min()
    }

    pub fn pop_due(&mut self) -> Option<Target> {
        let (rank, _) = self.heads().find(|&(_, start)| start <= Instant::now())?;
        let (_, target) = self.queues[rank as usize].pop_first()?;
        self.queued.remove(&target);
        Some(target)
    }

    pub fn start(
        &mut self,
        target: Target,
        failures: Vec<Condition>,
        write: impl Future<Output = Result<Found, Error>> + Send + 'static,
    ) {
        self.last_started = Instant::now();
        self.writing.insert(target.clone());
        self.writes.spawn(async move { Written { target, result: write.await, failures } });
    }

    /// `None` at once if nothing is being written.
    pub async fn next_written(&mut self) -> Option<Written> {
        let written = self.writes.join_next().await?.expect("a status write does not panic");
        let (target, now) = (written.target.clone(), Instant::now());
        self.writing.remove(&target);
        if written.result.is_ok() {
            self.failing.remove(&target);
            if self.recent.len() == self.recent.capacity() {
                self.recent.retain(|_, last| now < *last + PROGRESS_PERIOD);
            }
            self.recent.insert(target, now);
        } else {
            let first = || (Backoff::new(Duration::from_millis(20), Duration::from_secs(4)), now);
            let (backoff, retry_at) = self.failing.entry(target).or_insert_with(first);
            *retry_at = now + backoff.next_pause();
        }
        Some(written)
    }
}
