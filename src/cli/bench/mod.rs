//! `bench`: measures a pool's models by asking them, as any client would. It writes nothing to the cluster.

mod forward;
mod inside;
mod measure;
mod probe;

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use clap::value_parser;
use kube::ResourceExt;
use reqwest::Url;

use self::{
    measure::Trial,
    probe::{Error, Probe},
};
use super::{
    Exit, describe, invalid, live,
    manifests::Source,
    output::{self, Output, Progress},
    proxy::Tunnel,
    target::Target,
};
use crate::{
    api::{human, names},
    runtime,
    tune::{Measured, Profile},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The models to measure [default: all, from those that the saved profile lacks]
    #[arg(value_name = "MODEL")]
    models: Vec<String>,
    /// The pool [default: "default"; with --url, none, so that no cluster is needed]
    #[arg(long, value_name = "POOL")]
    pool: Option<String>,
    /// The pool's endpoint [default: a port-forward to its gateway]
    #[arg(long, value_parser = web_address)]
    url: Option<Url>,
    /// The key for a gateway that wants one
    #[arg(long, value_name = "KEY", env = "MODELSHARD_API_KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// How many requests to send at once, in turn
    #[arg(long, value_name = "COUNTS", value_delimiter = ',', default_value = "1,2,4")]
    #[arg(value_parser = value_parser!(u32).range(1..=64))]
    concurrency: Vec<u32>,
    /// The tokens to generate in each request
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u32).range(1..=4096))]
    tokens: u32,
    /// Stop after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = value_parser!(u64).range(1..=86_400))]
    max_seconds: u64,
    /// Stop after this many requests
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = value_parser!(u32).range(1..))]
    max_requests: u32,
    /// The profile to create or add to, for `tune --profile`
    #[arg(long, value_name = "FILE", default_value = "modelshard-profile.json")]
    save: PathBuf,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: Args, target: &Target) -> anyhow::Result<Exit> {
    let folder = args.save.parent().filter(|folder| !folder.as_os_str().is_empty());
    ensure!(folder.is_none_or(Path::is_dir), "the folder for {} does not exist", args.save.display());
    let has_earlier = fs::metadata(&args.save).is_ok_and(|file| file.len() > 0);
    let mut saved = if has_earlier { read_profile(&args.save)? } else { Profile::default() };
    let name = args.pool.as_deref().unwrap_or("default");
    let (client, url, cluster) = match (&args.url, &args.pool) {
        (Some(url), None) => (reqwest::Client::builder().build()?, url.clone(), None),
        (Some(url), Some(_)) => (reqwest::Client::builder().build()?, url.clone(), Some(connect(target, name).await?)),
        (None, _) => {
            let (pool, client) = connect(target, name).await?;
            let url = forward::start(Tunnel::new(client.clone(), name)).await?;
            (runtime::local_client()?, url, Some((pool, client)))
        }
    };
    let probe = Probe {
        client,
        url,
        key: args.api_key.clone(),
        tokens: args.tokens,
        deadline: Instant::now() + Duration::from_secs(args.max_seconds),
        requests_left: args.max_requests.into(),
    };
    let pool = cluster.as_ref().map(|(pool, _)| pool);
    let mut models = choose(&args.models, pool, probe.list("api/tags").await?)?;
    models.sort_by_key(|name| saved.models.get(name).map(|measured| measured.failure.is_none()));
    let (mut profile, complete) =
        measure_all(&Trial { probe: &probe, concurrency: &args.concurrency }, &models, pool).await;

    if let Some((_, client)) = &cluster {
        let pool = live::Pool::read(client, name).await?;
        inside::add_statuses(&pool, &mut profile);
        if let Err(error) = inside::add_metrics(client, &pool, &mut profile).await {
            output::note(format_args!("warning: cannot read the agents' metrics: {}", describe(&error)));
        }
    }
    args.output.print(&profile, |profile| for_people(profile, &args.concurrency, cluster.is_some()))?;
    ensure!(
        profile.models.values().any(|it| it.request_seconds.is_some()),
        "nothing was measured, so no profile was saved"
    );
    saved.add(profile);
    let (path, json) = (args.save.display(), serde_json::to_string_pretty(&saved)?);
    fs::write(&args.save, json + "\n").with_context(|| format!("cannot write {path}"))?;
    output::note(format_args!("Saved {path}; give it to `modelshard tune --profile`."));
    Ok(Exit::met_if(complete))
}

pub fn read_profile(path: &Path) -> anyhow::Result<Profile> {
    let Source { name, text, .. } = &Source::read(path)?;
    serde_json::from_str(text).map_err(|error| invalid(format!("{name} is not a profile that `bench` saved: {error}")))
}

async fn connect(target: &Target, pool: &str) -> anyhow::Result<(live::Pool, kube::Client)> {
    let client = target.connect().await?;
    Ok((live::Pool::read(&client, pool).await?, client))
}

fn web_address(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or("write it like http://localhost:11434")
}

/// The gateway lists aliases too, so the pool's own list is the better one where it is known.
fn choose(asked: &[String], pool: Option<&live::Pool>, served: Vec<String>) -> anyhow::Result<Vec<String>> {
    let known = pool.map_or(served, |pool| pool.models.iter().map(ResourceExt::name_any).collect());
    ensure!(!known.is_empty(), "the pool has no models");
    let asked: Vec<_> = asked.iter().map(|name| names::canonical(name)).collect();
    for name in &asked {
        ensure!(known.contains(name), "the pool has no model named {name:?}");
    }
    Ok(if asked.is_empty() { known } else { asked })
}

/// Also says whether every model was measured to the end.
async fn measure_all(trial: &Trial<'_>, models: &[String], pool: Option<&live::Pool>) -> (Profile, bool) {
    let (progress, mut profile) = (Progress::start(), Profile::default());
    for (done, name) in models.iter().enumerate() {
        progress.set(format_args!("measuring {name} ({} of {})", done + 1, models.len()));
        let measured = profile.models.entry(name.clone()).or_default();
        let neighbour = pool.and_then(|pool| inside::neighbour(pool, name));
        let Err(error) = trial.measure(name, neighbour, measured).await else { continue };
        let is_over = matches!(error, Error::Spent | Error::Late);
        let failure = measured.failure.insert(describe(&error.into()));
        if is_over {
            output::note(format_args!("Stopped after {done} of {} models: {failure}.", models.len()));
            break;
        }
    }
    let complete = profile.models.values().all(|measured| measured.failure.is_none());
    (profile, complete)
}

fn for_people(profile: &Profile, concurrency: &[u32], knows_pool: bool) -> String {
    let row = |(name, it): (&String, &Measured)| {
        let bytes = |bytes: Option<u64>| bytes.map(|bytes| human(bytes).to_string());
        let time = |seconds: Option<f64>| seconds.map(|seconds| format!("{:.0} ms", seconds * 1000.0));
        let mut cells = vec![Some(name.clone()), bytes(it.booked_bytes), bytes(it.peak_bytes)];
        cells.extend([time(it.load_seconds), time(it.first_token_seconds)]);
        cells.extend(
            concurrency.iter().map(|clients| it.tokens_per_second.get(clients).map(|rate| format!("{rate:.1}"))),
        );
        cells.push(it.neighbour_slowdown.map(|factor| format!("{factor:.2}x")));
        cells.into_iter().map(|cell| cell.unwrap_or("-".into())).chain(it.failure.clone()).collect()
    };
    let mut header = Vec::from(["MODEL", "BOOKED", "PEAK", "LOAD", "FIRST TOKEN"].map(String::from));
    header.extend(concurrency.iter().map(|clients| format!("TOKENS/S x{clients}")).chain(["SLOWDOWN".into()]));
    let mut text = output::table(std::iter::once(header).chain(profile.models.iter().map(row)));
    let lacks = |figure: fn(&Measured) -> Option<f64>| {
        profile.models.values().any(|it| it.failure.is_none() && figure(it).is_none())
    };
    if !knows_pool {
        text += "\nMemory, slowdown and the load time of a loaded model need the cluster: add --pool.";
    } else if lacks(|it| it.neighbour_slowdown) {
        text += "\nSlowdown needs two models with one copy each that fit in one pod together, on different runners.";
    }
    text
}
