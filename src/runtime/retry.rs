//! Growing pauses between attempts. The only user of the `backoff` crate.

use std::time::{Duration, Instant};

use backoff::{ExponentialBackoff, ExponentialBackoffBuilder, backoff::Backoff as _};

/// Pauses that double, with jitter, up to a limit, and never give up.
#[derive(Debug)]
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self(
            ExponentialBackoffBuilder::new()
                .with_initial_interval(first)
                .with_max_interval(longest)
                .with_multiplier(2.0)
                .with_randomization_factor(0.2)
                .with_max_elapsed_time(None)
                .build(),
        )
    }

    pub fn next_pause(&mut self) -> Duration {
        self.0.next_backoff().unwrap_or(self.0.max_interval)
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }

    pub fn reset(&mut self) {
        self.0.reset();
    }
}

impl Iterator for Backoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(self.next_pause())
    }
}

/// The pauses of a watch. Each attempt starts with an event that passes for a success, so only time resets them.
pub struct WatchBackoff {
    pauses: Backoff,
    last_failure: Instant,
}

/// The library's own default waits up to 30 s, which would leave routes stale that long after the API server restarts.
impl Default for WatchBackoff {
    fn default() -> Self {
        Self { pauses: Backoff::new(Duration::from_millis(200), Duration::from_secs(3)), last_failure: Instant::now() }
    }
}

impl Iterator for WatchBackoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        if std::mem::replace(&mut self.last_failure, Instant::now()).elapsed() > Duration::from_secs(30) {
            self.pauses.reset();
        }
        self.pauses.next()
    }
}

impl kube::runtime::utils::Backoff for WatchBackoff {
    fn reset(&mut self) {}
}
