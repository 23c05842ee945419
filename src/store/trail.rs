//! What one attempt at a source has touched so far.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;

use super::volume::Hold;
use crate::api::human;

#[derive(Default)]
pub struct Trail {
    transfers: Mutex<Vec<Arc<Transfer>>>,
    holds: Mutex<Vec<Hold>>,
    converting: AtomicBool,
}

/// The download of one file, shared by all attempts that want it.
#[derive(Default)]
pub struct Transfer {
    /// Whoever has it downloads. The others then find the blob.
    pub turn: tokio::sync::Mutex<()>,
    pub done: AtomicU64,
    /// Zero while unknown.
    pub total: AtomicU64,
}

impl Trail {
    pub fn keep(&self, hold: Hold) {
        self.holds.lock().push(hold);
    }

    pub fn holds(&self) -> Vec<Hold> {
        self.holds.lock().clone()
    }

    pub fn follow(&self, transfer: Arc<Transfer>) {
        self.transfers.lock().push(transfer);
    }

    pub fn start_converting(&self) {
        self.converting.store(true, Relaxed);
    }

    pub fn is_converting(&self) -> bool {
        self.converting.load(Relaxed)
    }

    /// The text for `kubectl get tm`, once there is something to say.
    pub fn progress(&self) -> Option<String> {
        let transfers = self.transfers.lock();
        let done: u64 = transfers.iter().map(|transfer| transfer.done.load(Relaxed)).sum();
        let total = transfers.iter().map(|transfer| transfer.total.load(Relaxed)).fold(0, u64::saturating_add);
        match total {
            _ if self.is_converting() => Some("converting".into()),
            0 if done == 0 => None,
            _ if done > total => Some(human(done).to_string()),
            _ => Some(format!("{}% of {}", done * 100 / total, human(total))),
        }
    }
}
