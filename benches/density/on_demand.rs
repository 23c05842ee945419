//! 1,000 OnDemand models with memory for a tenth: a skewed trace against LRU, then cold and warm requests against bare
//! Ollama.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use lab::{Ollama, gguf::Model};
use modelshard::api::{MIB, TrainedModel, human};
use serde_json::json;

use crate::{booking, client, one_token, pods, shard_memory, site::Site, until_all_ready};

const MODELS: usize = 1000;
const RESIDENT: usize = MODELS / 10;
/// The default maxModels.
const PER_SHARD: usize = 100;
const REQUESTS: usize = 5000;
const CLIENTS: usize = 8;
const SKEW: f64 = 1.2;
const COLD_ROUNDS: usize = 21;
const WARM_ROUNDS: usize = 301;

pub async fn run(site: &Site) -> Result<()> {
    // The planner rounds each model's share up, so an exact fit would be one model short.
    let capacity = (PER_SHARD / 10) as u64 * booking(&Model::llama())? + MIB;
    site.apply_pool(json!({"shard": {"memory": shard_memory(capacity), "threads": 1}, "overcommit": 10})).await?;
    let apply = async |seed: usize| {
        let spec = json!({"model": {"storageUri": site.publish(seed as u64)?}, "residency": "OnDemand"});
        site.apply::<TrainedModel>(&name(seed), spec).await
    };
    stream::iter(0..MODELS).map(apply).buffer_unordered(CLIENTS).try_collect::<()>().await?;
    until_all_ready(site, MODELS).await?;
    let shards = site.pods("shard").await?;
    ensure!(shards.len() == MODELS / PER_SHARD, "{} shards", shards.len());

    let mut random = fastrand::Rng::with_seed(1);
    let (sweep, trace) = (shuffled(&mut random), zipf(&mut random));
    let kills = pods::oom_kills()?;
    println!("{MODELS} OnDemand models in {} shards with memory for {RESIDENT}, {CLIENTS} clients", shards.len());
    play(site, &shards, "each once", &sweep).await?;
    let loads = play(site, &shards, "Zipf", &trace).await?;
    let percent = |misses: usize| 100.0 * (1.0 - misses as f64 / REQUESTS as f64);
    let lru = percent(lru_misses(&sweep, &trace));
    println!("  hit rate {:.1}%, against {lru:.1}% for one LRU cache of {RESIDENT}", percent(loads));
    let pool = pods::of_pool(site).await?;
    let (requested, resident) = (human(pods::requested(&pool)?), human(pods::resident(&pool)?));
    println!("  {} OOM kills; the pool requests {requested} and has {resident} resident", pods::oom_kills()? - kills);
    latencies(site, &shards).await
}

fn name(seed: usize) -> String {
    format!("m{seed}")
}

fn shuffled(random: &mut fastrand::Rng) -> Vec<usize> {
    let mut models: Vec<_> = (0..MODELS).collect();
    random.shuffle(&mut models);
    models
}

fn zipf(random: &mut fastrand::Rng) -> Vec<usize> {
    let by_rank = shuffled(random);
    let sums = (1..=MODELS).scan(0.0, |sum, rank| {
        *sum += (rank as f64).powf(-SKEW);
        Some(*sum)
    });
    let sums: Vec<f64> = sums.collect();
    let draws = std::iter::repeat_with(|| random.f64() * sums[MODELS - 1]).take(REQUESTS);
    draws.map(|draw| by_rank[sums.partition_point(|&sum| sum < draw)]).collect()
}

fn lru_misses(warm_up: &[usize], trace: &[usize]) -> usize {
    let mut recent = Vec::new();
    let mut misses = |requests: &[usize]| {
        let missed = |&&model: &&usize| {
            let hit = recent.iter().take(RESIDENT).any(|&other| other == model);
            recent.retain(|&other| other != model);
            recent.insert(0, model);
            !hit
        };
        requests.iter().filter(missed).count()
    };
    misses(warm_up);
    misses(trace)
}

/// Returns the number of loads that the requests caused.
async fn play(site: &Site, shards: &[Pod], what: &str, requests: &[usize]) -> Result<usize> {
    let loads = async || {
        let counts = pods::metric(shards, "modelshard_model_loads_total").await?;
        anyhow::Ok(counts.iter().map(|&(_, loads)| loads as usize).sum::<usize>())
    };
    let (http, url, before, start) = (client()?, site.gateway().await?, loads().await?, Instant::now());
    let ask = async |&model: &usize| one_token(&http, url, &name(model), &json!({})).await.err();
    let errors: Vec<_> = stream::iter(requests).map(ask).buffer_unordered(CLIENTS).collect().await;
    let errors: Vec<_> = errors.into_iter().flatten().collect();
    let (took, loads) = (start.elapsed(), loads().await? - before);
    println!("  {what}: {} requests, {} failed, {loads} loads, {took:.0?}", requests.len(), errors.len());
    errors.iter().take(3).for_each(|error| println!("    {error:#}"));
    Ok(loads)
}

/// Pool and bare Ollama take turns. A cold request to the pool includes an eviction; one to bare Ollama does not.
async fn latencies(site: &Site, shards: &[Pod]) -> Result<()> {
    let models = async |shards: &[Pod], loaded: bool| {
        let states = pods::metric(shards, "modelshard_model_loaded").await?.into_iter();
        anyhow::Ok(states.filter(|&(_, state)| (state > 0.0) == loaded).map(|(name, _)| name).collect::<Vec<_>>())
    };
    let bare = Ollama::start_with(&[("OLLAMA_MAX_LOADED_MODELS", "1000"), ("OLLAMA_KEEP_ALIVE", "-1")]).await?;
    let (http, gateway, bare_url) = (client()?, site.gateway().await?, bare.url());
    let options = json!({"num_ctx": 2048, "num_thread": 1});
    let import = async |model: &str| bare.import(model, &site.folder.join(format!("seed-{}.gguf", &model[1..]))).await;
    let compare = async |what: &str, models: &[String], rounds: usize| {
        let mut times = [Vec::new(), Vec::new()];
        for model in models.iter().cycle().take(rounds) {
            times[0].push(one_token(&http, gateway, model, &json!({})).await?);
            times[1].push(one_token(&http, &bare_url, model, &options).await?);
        }
        let [pool, bare] = times.map(|mut times| *times.select_nth_unstable_by(rounds / 2, f64::total_cmp).1 * 1e3);
        println!("  {what}: median {pool:.2} ms, bare Ollama {bare:.2} ms: {:.2}x (target: 1.25x)", pool / bare);
        anyhow::Ok(())
    };

    for (what, shards) in [("one shard's", &shards[..1]), ("the pool's", shards)] {
        let warm = models(shards, true).await?;
        for model in &warm {
            import(model).await?;
            one_token(&http, &bare_url, model, &options).await?;
        }
        compare(&format!("warm, bare holding {what} {} residents", warm.len()), &warm, WARM_ROUNDS).await?;
    }
    let cold = &models(shards, false).await?[..COLD_ROUNDS];
    for model in cold {
        import(model).await?;
    }
    compare("cold", cold, COLD_ROUNDS).await
}
