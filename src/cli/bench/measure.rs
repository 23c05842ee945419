//! The requests that one model is measured with.

use std::{cell::Cell, time::Instant};

use futures::future::try_join_all;

use super::probe::{Error, Model, Probe, Sample};
use crate::tune::{Measured, median};

/// How many requests each client sends. The median of three shrugs off one hiccup.
const ROUNDS: usize = 3;

pub struct Trial<'a> {
    pub probe: &'a Probe,
    pub concurrency: &'a [u32],
}

impl Trial<'_> {
    /// Fills in one figure after another, so that a failure keeps those before it.
    pub async fn measure(&self, name: &str, neighbour: Option<&str>, into: &mut Measured) -> Result<(), Error> {
        let was_loaded = self.probe.list("api/ps").await?.iter().any(|loaded| loaded == name);
        let model = self.probe.model(name).await?;
        let first = self.probe.ask(&model).await?;
        let alone = self.in_turn(&model).await?;
        into.first_token_seconds = median_of(&alone, |sample| sample.first_token.as_secs_f64());
        into.request_seconds = median_of(&alone, |sample| sample.whole.as_secs_f64());
        let loading = into.first_token_seconds.map(|warm| (first.first_token.as_secs_f64() - warm).max(0.0));
        into.load_seconds = loading.filter(|_| !was_loaded);

        for &clients in self.concurrency {
            // Each client's connection is opened before the clock starts.
            try_join_all((0..clients).map(|_| self.probe.model(name))).await?;
            let start = Instant::now();
            let samples = try_join_all((0..clients).map(|_| self.in_turn(&model))).await?;
            let tokens: u64 = samples.iter().flatten().map(|sample| sample.tokens).sum();
            into.tokens_per_second.insert(clients, tokens as f64 / start.elapsed().as_secs_f64());
        }
        if let Some(neighbour) = neighbour {
            let crowded = self.beside(&model, &self.probe.model(neighbour).await?).await?;
            // By the token, since a model may end its answers early.
            let pace = |samples| median_of(samples, |sample| sample.whole.as_secs_f64() / sample.tokens.max(1) as f64);
            into.neighbour_slowdown = pace(&crowded).zip(pace(&alone)).map(|(crowded, alone)| crowded / alone);
        }
        Ok(())
    }

    async fn in_turn(&self, model: &Model) -> Result<Vec<Sample>, Error> {
        let mut samples = Vec::new();
        for _ in 0..ROUNDS {
            samples.push(self.probe.ask(model).await?);
        }
        Ok(samples)
    }

    /// The neighbour's last request is let finish, so that it does not slow what is measured next.
    async fn beside(&self, model: &Model, neighbour: &Model) -> Result<Vec<Sample>, Error> {
        self.probe.ask(neighbour).await?;
        let measuring = Cell::new(true);
        let keep_busy = async {
            while measuring.get() {
                self.probe.ask(neighbour).await?;
            }
            Ok(())
        };
        let measure = async { self.in_turn(model).await.inspect(|_| measuring.set(false)) };
        Ok(tokio::try_join!(keep_busy, measure)?.1)
    }
}

fn median_of(samples: &[Sample], figure: fn(&Sample) -> f64) -> Option<f64> {
    median(samples.iter().map(figure).collect())
}
