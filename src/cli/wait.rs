//! Waiting for the cluster, with progress.

use std::time::Duration;

use jiff::SignedDuration;
use tokio::time::timeout;

use super::{
    Exit, describe,
    output::{self, Progress},
};
use crate::runtime::retry::Backoff;

/// Much is over at once. Each look costs the API server a few reads of single objects.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Wait {
    /// Return as soon as the change is made
    #[arg(long)]
    no_wait: bool,
    /// How long to wait, such as 90s or 1h
    #[arg(long, default_value = "15m", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
}

/// How things stand, in words.
#[derive(Debug, PartialEq)]
pub enum Step {
    Done(String),
    Waiting(String),
    /// Waiting will not help.
    Stuck(String),
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse::<SignedDuration>().ok().and_then(|it| it.try_into().ok());
    parsed.ok_or("write it with a unit, such as 90s, 5m or 1h")
}

impl Wait {
    /// For a command that cannot do without waiting.
    pub fn of(timeout: &str) -> Result<Self, &'static str> {
        Ok(Self { no_wait: false, timeout: duration(timeout)? })
    }

    /// Looks until the work is done or stuck, or the time is up, and says which.
    pub async fn until(self, mut look: impl AsyncFnMut() -> anyhow::Result<Step>) -> anyhow::Result<Exit> {
        if self.no_wait {
            return Ok(Exit::Done);
        }
        let (progress, mut last) = (Progress::start(), String::from("the API server has not answered"));
        let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
        let outcome = timeout(self.timeout, async {
            loop {
                last = match look().await {
                    Ok(Step::Waiting(what)) => what,
                    // An API server that restarts is no reason to give up on a download.
                    Err(error) if passes(&error) => describe(&error),
                    end => return end,
                };
                progress.set(&last);
                backoff.pause().await;
            }
        })
        .await;
        drop(progress);
        let time_is_up = format!("gave up waiting after {:#}; {last}", SignedDuration::try_from(self.timeout)?);
        match outcome.unwrap_or(Ok(Step::Stuck(time_is_up)))? {
            Step::Done(what) => Ok(output::print(what).map(|()| Exit::Done)?),
            Step::Stuck(why) | Step::Waiting(why) => {
                output::note(format_args!("error: {}", output::printable(&why)));
                Ok(Exit::Unmet)
            }
        }
    }
}

/// Whether trying again may help.
fn passes(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => status.code == 429 || status.code >= 500,
        other => other.is_some(),
    }
}
