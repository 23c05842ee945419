//! What sharing and OnDemand save and cost, with the whole product on a real kubelet under real memory limits.
//!
//! `cargo bench --bench density -- variants` or `-- on-demand` runs one half.

mod on_demand;
mod pods;
#[expect(dead_code, reason = "the benchmark needs only part of the tests' stage")]
#[path = "../../tests/e2e/site.rs"]
mod site;
mod variants;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lab::gguf::Model;
use modelshard::{
    api::{Blob, Content, MIB, ModelPool, Prompting, Revision, ShardSettings},
    sizing::{self, Serving},
};
use serde_json::{Value, json};
use site::{POOL, Site, scenario};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let asked: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let wanted = |half: &str| asked.is_empty() || asked.iter().any(|argument| argument == half);
    if wanted("variants") {
        scenario(variants::run).await?;
    }
    if wanted("on-demand") {
        scenario(on_demand::run).await?;
    }
    Ok(())
}

/// What is booked for the model with default settings.
fn booking(model: &Model) -> Result<u64> {
    let bytes = model.bytes();
    let size = bytes.len() as u64;
    let shape = sizing::shape(&sizing::gguf::read(&*bytes, size)?, None, None);
    let weights = Blob { digest: String::new(), size };
    let content = Content { weights, projector: None, adapter: None, shape, prompting: Prompting::default() };
    let revision = Revision::new(&content, &serde_json::from_value(json!({"model": {"storageUri": ""}}))?);
    Ok(sizing::estimate(&revision, Serving::default()).total.next_multiple_of(MIB))
}

/// The smallest shard pod, in whole mebibytes, that has this capacity.
fn shard_memory(capacity: u64) -> u64 {
    let settings = ShardSettings::default();
    (capacity + settings.memory.value() - sizing::shard_capacity(&settings)).next_multiple_of(MIB)
}

async fn until_all_ready(site: &Site, models: usize) -> Result<()> {
    let all_ready = async || {
        let status = site.api::<ModelPool>().get(POOL).await?.status.unwrap_or_default();
        ensure!(status.ready_models as usize == models && status.ready_shards == status.shards, "{status:?}");
        Ok(())
    };
    lab::within(Duration::from_mins(5), "all models are ready", all_ready).await
}

/// Times one request for one token.
async fn one_token(http: &reqwest::Client, url: &str, model: &str, options: &Value) -> Result<f64> {
    let mut request = json!({"model": model, "prompt": "a", "stream": false, "options": options});
    request["options"]["num_predict"] = 1.into();
    let start = Instant::now();
    let answer = lab::json_of(http.post(format!("{url}/api/generate")).json(&request)).await?;
    ensure!(answer["done"] == true, "{model} answered {answer}");
    Ok(start.elapsed().as_secs_f64())
}

/// A client that keeps its connections.
fn client() -> Result<reqwest::Client> {
    Ok(modelshard::runtime::local_client()?)
}
