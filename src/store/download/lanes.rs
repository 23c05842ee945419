//! Bounds the downloads that run at once, with small files in a lane of their own.

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::api::MIB;

/// Takes seconds even on a slow link.
const LARGEST_SMALL: u64 = 64 * MIB;
/// Small downloads mostly wait for the server. Each takes under 1 MiB of buffers.
const SMALL_AT_ONCE: usize = 16;
/// More would only share the same bandwidth, and all finish later.
const LARGE_AT_ONCE: usize = 4;

pub struct Lanes {
    small: Semaphore,
    large: Semaphore,
}

/// One download's place. It moves over when the file turns out to be large.
pub struct Seat<'a> {
    lanes: &'a Lanes,
    permit: Option<SemaphorePermit<'a>>,
    is_large: bool,
}

impl Lanes {
    pub fn new() -> Self {
        Self { small: Semaphore::new(SMALL_AT_ONCE), large: Semaphore::new(LARGE_AT_ONCE) }
    }

    pub fn seat(&self) -> Seat<'_> {
        Seat { lanes: self, permit: None, is_large: false }
    }
}

impl Seat<'_> {
    /// Whether [`Self::admit`] would have to wait for a large download to end.
    pub fn must_queue(&self, size: u64) -> bool {
        size > LARGEST_SMALL && !self.is_large && self.lanes.large.available_permits() == 0
    }

    pub fn leave_if_small(&mut self) {
        self.permit.take_if(|_| !self.is_large);
    }

    /// Returns when a file of at least this size may flow.
    pub async fn admit(&mut self, size: u64) {
        if size > LARGEST_SMALL && !self.is_large {
            (self.permit, self.is_large) = (None, true);
        }
        if self.permit.is_none() {
            let lane = if self.is_large { &self.lanes.large } else { &self.lanes.small };
            self.permit = lane.acquire().await.ok();
        }
    }
}
