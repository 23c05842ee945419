//! Waiting on conditions.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep, timeout_at};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Two minutes, or `LAB_PATIENCE` of them: enough for a heavily loaded machine. Only a failing test waits it out.
pub fn patience() -> Duration {
    Duration::from_mins(std::env::var("LAB_PATIENCE").ok().and_then(|minutes| minutes.parse().ok()).unwrap_or(2))
}

/// What a check may return: `Ok`, `Some` and `true` end the wait.
pub trait Outcome {
    type Value;

    /// The value, or why there is none yet.
    fn settled(self) -> Result<Self::Value, String>;
}

impl<T, E: Into<anyhow::Error>> Outcome for Result<T, E> {
    type Value = T;

    fn settled(self) -> Result<T, String> {
        self.map_err(|error| format!("{:#}", error.into()))
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;

    fn settled(self) -> Result<T, String> {
        self.ok_or_else(|| "None".into())
    }
}

impl Outcome for bool {
    type Value = ();

    fn settled(self) -> Result<(), String> {
        self.then_some(()).ok_or_else(|| "false".into())
    }
}

/// Polls `check` until it gives `Ok`, `Some` or `true`, and returns the value. Panics with the last error after
/// [`patience`]. In a check that uses `?`, end with `anyhow::Ok(value)`.
pub async fn eventually<O: Outcome>(what: &str, check: impl AsyncFnMut() -> O) -> O::Value {
    within(patience(), what, check).await.unwrap_or_else(|error| panic!("{error}"))
}

/// [`eventually`] with a deadline of your own, and an error in place of the panic.
pub async fn within<O: Outcome>(limit: Duration, what: &str, mut check: impl AsyncFnMut() -> O) -> Result<O::Value> {
    let deadline = Instant::now() + limit;
    let mut pause = FIRST_PAUSE;
    let mut last = String::from("the check never returned");
    while let Ok(outcome) = timeout_at(deadline, check()).await {
        match outcome.settled() {
            Ok(value) => return Ok(value),
            Err(why) => last = why,
        }
        if Instant::now() >= deadline {
            break;
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
    bail!("gave up after {limit:?} waiting until {what}; last seen: {last}")
}
