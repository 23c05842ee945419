//! The gateway against nginx and LiteLLM, in front of a backend with fixed answers. The proxies get one core, and the
//! load and the backend share another. Name parts to run only those: `rate`, `litellm`, `latency`, `memory`, `scale`.

mod backend;
mod contenders;
mod load;
#[expect(dead_code, clippy::unwrap_used, reason = "this is the tests' pool, of which the benchmark needs a part")]
#[path = "../../tests/gateway/pool.rs"]
mod pool;

use std::net::SocketAddr;

use anyhow::Result;
use contenders::Proxy;
use load::Load;
use pool::Pool;
use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    thread::{CpuSet, sched_setaffinity},
};

const PROXY_CORE: usize = 0;
const LOAD_CORE: usize = 1;
const FEW: usize = 10;
const MANY: usize = 10_000;
const STREAMS: usize = 1000;
/// Contenders take turns, so that a slow spell of the machine falls on both.
const ROUNDS: usize = 5;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let parts: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let wanted = |part: &str| parts.is_empty() || parts.iter().any(|named| named == part);
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

    // The API server starts first, and so keeps both cores.
    let pool = Pool::new().await;
    let mut cores = CpuSet::new();
    cores.set(LOAD_CORE);
    sched_setaffinity(None, &cores)?;
    let backend = backend::start()?;
    contenders::fill(&pool, FEW, backend).await;
    let (gateway, nginx) = (contenders::gateway(&pool).await?, contenders::nginx(&pool, backend).await?);
    let small = Load::new(&pool.scratch, 1 << 10, false)?;

    if wanted("memory") {
        for (name, proxy) in [("gateway", &gateway), ("nginx", &nginx)] {
            let resident = load::memory_with_streams(proxy, STREAMS).await?;
            println!("{STREAMS} open streams, no chunk held back: {name} {resident:.1} MiB");
        }
    }
    if wanted("latency") {
        latency(&small, backend, &nginx).await?;
    }
    if wanted("rate") {
        let litellm = if wanted("litellm") { Some(contenders::litellm(&pool, backend, FEW).await?) } else { None };
        let large = Load { connections: 8, ..Load::new(&pool.scratch, 1 << 20, false)? };
        let streams = Load::new(&pool.scratch, 1 << 10, true)?;
        for (name, load) in [("1 KB", &small), ("1 MB", &large), ("streams", &streams)] {
            rate(name, load, &gateway, &nginx, litellm.as_ref()).await?;
        }
    }
    if wanted("scale") {
        scale(&small, backend, &gateway).await?;
    }
    Ok(())
}

async fn rate(name: &str, load: &Load, gateway: &Proxy, nginx: &Proxy, litellm: Option<&Proxy>) -> Result<()> {
    let [ours, theirs] = in_turns([(load, gateway), (load, nginx)]).await?;
    println!("{name}, requests per CPU-second: gateway {ours:.0}, nginx {theirs:.0} ({:.2}x)", ours / theirs);
    if let Some(litellm) = litellm {
        // Few connections and a long run, so that little of its work is for requests that the end cuts off.
        let theirs = Load { seconds: 6, connections: 4, ..load.clone() }.per_cpu_second(litellm).await?;
        println!("  LiteLLM {theirs:.1} ({:.0}x), in {:.0} MiB", ours / theirs, load::resident_mebibytes(litellm)?);
    }
    Ok(())
}

async fn latency(small: &Load, backend: SocketAddr, nginx: &Proxy) -> Result<()> {
    let (pool, load) = (Pool::new().await, Load { connections: 1, models: 1, ..small.clone() });
    let _agent = contenders::agent(&pool, backend).await?;
    let gateway = contenders::gateway(&pool).await?;
    let direct = load.run(backend).await?;
    println!("1 KB, one connection, direct: p50 {:.0} µs, p99 {:.0} µs", direct.p50, direct.p99);
    for (name, proxy) in [("gateway and agent", &gateway), ("nginx", nginx)] {
        let through = load.run(proxy.address).await?;
        println!("  added by {name}: p50 {:.0} µs, p99 {:.0} µs", through.p50 - direct.p50, through.p99 - direct.p99);
    }
    Ok(())
}

async fn scale(small: &Load, backend: SocketAddr, few: &Proxy) -> Result<()> {
    let pool = Pool::new().await;
    contenders::fill(&pool, MANY, backend).await;
    let many = contenders::gateway(&pool).await?;
    let resident = load::memory_with_streams(&many, STREAMS).await?;
    let [few, many] = in_turns([(small, few), (&Load { models: MANY, ..small.clone() }, &many)]).await?;
    println!("1 KB, requests per CPU-second: {FEW} models {few:.0}, {MANY} models {many:.0} ({:.2}x)", many / few);
    println!("  {MANY} models and {STREAMS} open streams: {resident:.1} MiB");
    Ok(())
}

/// The median requests per CPU-second of each.
async fn in_turns(contenders: [(&Load, &Proxy); 2]) -> Result<[f64; 2]> {
    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for ((load, proxy), rates) in contenders.iter().zip(&mut rates) {
            rates.push(load.per_cpu_second(proxy).await?);
        }
    }
    Ok(rates.map(|mut rates| {
        rates.sort_by(f64::total_cmp);
        rates[ROUNDS / 2]
    }))
}
