//! One model's figures, and the meter by which a request adds to them.

use std::{sync::Arc, time::Instant};

use http::StatusCode;

use crate::gateway::{error::Error, limits, routes::Model};

/// In seconds, from a warm small model to a cold large one. Few, as each is a series for every model in use.
pub const FIRST_TOKEN_BOUNDS: [f64; 10] = [0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, f64::INFINITY];
/// nginx's code for a client that left before its answer was complete.
const CLIENT_LEFT: u16 = 499;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tokens {
    pub input: u32,
    pub output: u32,
}

#[derive(Clone, Default)]
pub struct Usage {
    /// Requests that have not ended, those that wait among them.
    pub open: usize,
    pub waiting: usize,
    body_bytes: usize,
    pub succeeded: u64,
    /// Requests that ended with any other status than 200.
    pub others: Vec<(StatusCode, u64)>,
    pub misses: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub first_token_seconds: f64,
    pub first_token_counts: [u64; FIRST_TOKEN_BOUNDS.len()],
}

impl Usage {
    pub fn is_unused(&self) -> bool {
        self.open == 0 && self.succeeded == 0 && self.others.is_empty()
    }
}

/// A request to a model. It is counted when this is dropped, so that one that is cancelled counts too.
pub struct Meter {
    model: Arc<Model>,
    arrived: Instant,
    infers: bool,
    waiting: bool,
    body_bytes: usize,
    pub status: StatusCode,
    pub tokens: Tokens,
}

impl Meter {
    /// Only a request that `infers` has a first token.
    pub fn start(model: Arc<Model>, arrived: Instant, infers: bool) -> Self {
        model.usage.lock().open += 1;
        let status = StatusCode::from_u16(CLIENT_LEFT).expect("it has three digits");
        Self { model, arrived, infers, waiting: false, body_bytes: 0, status, tokens: Tokens::default() }
    }

    /// Counts the request's body, if the model's share has room for the request.
    pub fn admit(&mut self, body_bytes: usize) -> Result<(), Error> {
        let mut usage = self.model.usage.lock();
        limits::check_share(usage.open, usage.body_bytes + body_bytes)?;
        usage.body_bytes += body_bytes;
        self.body_bytes = body_bytes;
        Ok(())
    }

    pub fn set_waiting(&mut self, waiting: bool) {
        let mut usage = self.model.usage.lock();
        usage.waiting = usage.waiting + usize::from(waiting) - usize::from(self.waiting);
        self.waiting = waiting;
    }

    pub fn missed(&self) {
        self.model.usage.lock().misses += 1;
    }

    /// The answer starts, and the request's body is let go.
    pub fn first_byte(&mut self, status: StatusCode) {
        let seconds = self.arrived.elapsed().as_secs_f64();
        let mut usage = self.model.usage.lock();
        usage.body_bytes -= std::mem::take(&mut self.body_bytes);
        if self.infers && status.is_success() {
            usage.first_token_seconds += seconds;
            usage.first_token_counts[FIRST_TOKEN_BOUNDS.partition_point(|&bound| bound < seconds)] += 1;
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        let mut usage = self.model.usage.lock();
        usage.open -= 1;
        usage.waiting -= usize::from(self.waiting);
        usage.body_bytes -= self.body_bytes;
        usage.input_tokens += u64::from(self.tokens.input);
        usage.output_tokens += u64::from(self.tokens.output);
        if self.status == StatusCode::OK {
            usage.succeeded += 1;
        } else if let Some((_, count)) = usage.others.iter_mut().find(|(status, _)| *status == self.status) {
            *count += 1;
        } else {
            usage.others.push((self.status, 1));
        }
    }
}
