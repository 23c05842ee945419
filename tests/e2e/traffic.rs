//! Steady requests in the background of a scenario.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use lab::gguf;
use serde_json::{Value, json};

/// Far longer than any answer here takes, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(90);
/// So that no loop outlives a scenario that hangs.
const MOST_REQUESTS: usize = 100_000;
const STREAM_TOKENS: usize = 3000;

pub enum Call {
    /// A short request, whose answer must be one of these signatures.
    Ask(String, Vec<String>),
    /// One long stream after another, so that a change always meets one.
    Stream(String),
}

#[derive(Debug)]
pub struct Failure {
    pub was_stream: bool,
    pub sent: Instant,
    pub ended: Instant,
    pub error: anyhow::Error,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub answered: usize,
    pub failures: Vec<Failure>,
}

/// Runs `play` while each call is made over and over. A wrong answer panics.
pub async fn under(gateway: &str, calls: &[Call], play: impl AsyncFnOnce() -> Result<()>) -> Result<Tally> {
    let (tally, over) = (RefCell::new(Tally::default()), RefCell::new(false));
    let repeat = async |call: &Call| {
        let was_stream = matches!(call, Call::Stream(_));
        for _ in (0..MOST_REQUESTS).take_while(|_| !*over.borrow()) {
            let sent = Instant::now();
            match tokio::time::timeout(PATIENCE, make(gateway, call)).await.context("no answer").flatten() {
                Ok(()) => tally.borrow_mut().answered += 1,
                Err(error) => {
                    tally.borrow_mut().failures.push(Failure { was_stream, sent, ended: Instant::now(), error });
                }
            }
            tokio::time::sleep(Duration::from_millis(if was_stream { 0 } else { 150 })).await;
        }
    };
    let played = async {
        let outcome = play().await;
        over.replace(true);
        outcome
    };
    tokio::join!(Box::pin(played), join_all(calls.iter().map(repeat))).0?;
    Ok(tally.take())
}

async fn make(gateway: &str, call: &Call) -> Result<()> {
    match call {
        Call::Ask(model, right) => {
            let answer = gguf::signature(gateway, model).await?;
            assert!(right.contains(&answer), "{model} gave another model's answer: {answer}");
        }
        Call::Stream(model) => {
            // Hot enough never to repeat itself, at which Ollama would stop.
            let options = json!({"num_predict": STREAM_TOKENS, "temperature": 100, "top_k": 10, "seed": 1});
            let request = json!({"model": model, "prompt": "a", "options": options});
            let text = lab::http().post(format!("{gateway}/api/generate")).json(&request).send().await?.text().await?;
            let last: Value = serde_json::from_str(text.lines().last().context("an empty answer")?)?;
            ensure!(last["done_reason"] == "length", "the stream ended with {last}");
        }
    }
    Ok(())
}
