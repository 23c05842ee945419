//! What `plan` and `tune` work on: one pool's settings and models, from files, from the cluster, or from both.

mod local;

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, bail, ensure};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    describe, invalid, live,
    manifests::{Files, Manifests, Schemas},
    target::Target,
};
use crate::{
    api::{ModelPool, ModelPoolSpec, Quantity, TrainedModel},
    placement::Holding,
    sizing::Serving,
    tune::{Inventory, Profile, Setting, files_of},
};

const DEFAULT_POOL: &str = "default";

#[derive(Clone, Debug, clap::Args)]
#[group(id = "subject")]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// Start from the pool as it runs, and take the files as changes to it [default without -f]
    #[arg(long)]
    live: bool,
    /// The pool [default: the one that the files are about, or "default"]
    #[arg(long, value_name = "POOL")]
    pool: Option<String>,
    /// Change the pool by a JSON merge patch, such as '{"spec":{"shard":{"memory":"4Gi"}}}'
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Value>(text))]
    pub patch: Option<Value>,
    /// Leave this model out; may be repeated
    #[arg(long, value_name = "MODEL")]
    remove: Vec<String>,
    /// Size the models at this URI from a local GGUF file, or those under this prefix from a folder; may be repeated
    #[arg(long, value_name = "URI=PATH")]
    gguf: Vec<local::Mirror>,
}

pub struct Subject {
    pub name: String,
    pub namespace: Option<String>,
    pub spec: ModelPoolSpec,
    /// No ModelPool was found, so that `spec` has the defaults.
    pub is_assumed: bool,
    /// Files were laid over a live pool.
    pub needs_files: bool,
    /// What the pool has before any change that is only supposed.
    pub present: Setting,
    pub inventory: Inventory,
    /// That of the shard pods that run now.
    pub present_memory: u64,
    /// The shards that run now, unless only files were read.
    shards: Option<Vec<live::Shard>>,
}

impl Subject {
    pub fn holdings(&self) -> Option<Vec<Holding<'_>>> {
        Some(self.shards.as_ref()?.iter().map(live::Shard::holding).collect())
    }
}

impl Args {
    /// A model that nothing else sizes is booked as `profile` found it.
    pub async fn read(&self, target: &Target, profile: &Profile) -> anyhow::Result<Subject> {
        let offline = !self.live && !self.files.paths.is_empty();
        let mut given = if self.files.paths.is_empty() { Manifests::default() } else { self.files.read()? };
        let mut namespace = keep_one_namespace(&mut given, target)?;
        let named = given.models.iter().map(|model| model.spec.pool.as_str());
        let named = named.chain(given.pools.iter().filter_map(|pool| pool.metadata.name.as_deref()));
        let name = choose(self.pool.as_deref(), named, "pool")?.unwrap_or(DEFAULT_POOL.into());
        let mut spec = given.pools.into_iter().rfind(|pool| pool.name_any() == name).map(|pool| pool.spec);
        let (mut models, mut shards, mut present_memory, mut running_spec) = (given.models, None, 0, None);
        if offline {
            let mentioned = spec.is_some() || models.iter().any(|model| model.spec.pool == name);
            if !mentioned {
                return Err(invalid(format!(
                    "nothing in the files is about the pool {name:?}; `modelshard import` converts other tools' manifests"
                )));
            }
        } else {
            let client = Target { namespace, ..target.clone() }.connect().await?;
            let running = live::Pool::read(&client, &name).await?;
            let pod_of_each: u64 = running.shards.iter().map(|it| it.shard.spec.memory.value()).sum();
            present_memory = pod_of_each * u64::from(running.pool.spec.shard.replicas);
            (namespace, shards) = (running.pool.namespace(), Some(running.shards));
            spec.get_or_insert(running_spec.insert(running.pool.spec).clone());
            models = apply(running.models, models);
        }
        models.retain(|model| model.spec.pool == name);
        for name in &self.remove {
            let position = models.iter().position(|model| model.metadata.name.as_ref() == Some(name));
            models.remove(position.with_context(|| format!("--remove: the pool has no model named {name:?}"))?);
        }
        local::size(&mut models, &self.gguf).map_err(|error| invalid(describe(&error)))?;
        size_from_profile(&mut models, profile);
        let is_assumed = spec.is_none();
        let present = Setting::of(running_spec.as_ref().unwrap_or(spec.get_or_insert_default()));
        let needs_files = !offline && !self.files.paths.is_empty();
        let spec = self.patched(&name, spec.unwrap_or_default())?;
        Ok(Subject {
            inventory: Inventory::new(models, Serving::of(&spec)),
            name,
            namespace,
            spec,
            is_assumed,
            needs_files,
            present,
            present_memory,
            shards,
        })
    }

    fn patched(&self, name: &str, spec: ModelPoolSpec) -> anyhow::Result<ModelPoolSpec> {
        let Some(patch) = &self.patch else { return Ok(spec) };
        let mut pool = json!(ModelPool::new(name, spec));
        json_patch::merge(&mut pool, patch);
        let pool = Schemas::new().admit(pool).map_err(|faults| {
            invalid(format!("--patch: {}", faults.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")))
        })?;
        Ok(serde_json::from_value::<ModelPool>(pool)?.spec)
    }
}

fn size_from_profile(models: &mut [TrainedModel], profile: &Profile) {
    let resolved: BTreeSet<_> = models.iter().filter(|model| model.content().is_some()).map(files_of).collect();
    for model in models.iter_mut().filter(|model| model.spec.model.memory.is_none()) {
        let measured = profile.models.get(&model.name_any()).filter(|_| !resolved.contains(&files_of(model)));
        model.spec.model.memory = measured.and_then(|it| it.booked_bytes.max(it.peak_bytes)).map(Quantity::from_bytes);
    }
}

/// An object that names no namespace is in whichever is chosen.
fn keep_one_namespace(given: &mut Manifests, target: &Target) -> anyhow::Result<Option<String>> {
    let named = given.pools.iter().map(|pool| &pool.metadata).chain(given.models.iter().map(|model| &model.metadata));
    let chosen = choose(target.namespace.as_deref(), named.filter_map(|it| it.namespace.as_deref()), "namespace")?;
    let had_models = !given.models.is_empty();
    given.pools.retain(|pool| pool.metadata.namespace.is_none() || pool.metadata.namespace == chosen);
    given.models.retain(|model| model.metadata.namespace.is_none() || model.metadata.namespace == chosen);
    ensure!(!had_models || !given.models.is_empty(), "the files' models are not in the namespace that -n names");
    Ok(chosen)
}

/// The value of the flag `--<what>`, or else the only one that the files name.
fn choose<'a>(flag: Option<&str>, named: impl Iterator<Item = &'a str>, what: &str) -> anyhow::Result<Option<String>> {
    let named = Vec::from_iter(named.collect::<BTreeSet<_>>());
    if flag.is_none() && named.len() > 1 {
        bail!("the files are about more than one {what} ({}); choose one with --{what}", named.join(", "));
    }
    Ok(flag.or(named.first().copied()).map(str::to_owned))
}

/// As `kubectl apply` would: a model that exists keeps its identity and status.
fn apply(mut models: Vec<TrainedModel>, changes: Vec<TrainedModel>) -> Vec<TrainedModel> {
    let positions: HashMap<_, _> = models.iter().map(ResourceExt::name_any).zip(0..).collect();
    for change in changes {
        match positions.get(&change.name_any()).map(|&at: &usize| &mut models[at]) {
            Some(model) => {
                model.annotations_mut().extend(change.metadata.annotations.unwrap_or_default());
                model.spec = change.spec;
            }
            None => models.push(change),
        }
    }
    models
}
