//! `undeploy` and `refresh`, and waiting for a model to serve.

use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use serde_json::json;

use super::{
    Exit, invalid, live,
    manifests::Files,
    output,
    target::{Target, name_of},
    wait::{Step, Wait},
};
use crate::api::{
    ModelPool, TrainedModel,
    condition::{self, READY, SCHEDULED, STALLED},
    names,
};

#[derive(Debug, clap::Args)]
pub struct Undeploy {
    /// The models to delete
    #[arg(required_unless_present = "paths", value_name = "MODEL", value_parser = name_of::<TrainedModel>)]
    names: Vec<String>,
    #[command(flatten)]
    files: Files,
    /// Pass over those that do not exist
    #[arg(long)]
    ignore_not_found: bool,
}

#[derive(Debug, clap::Args)]
pub struct Refresh {
    /// The models whose sources may have changed
    #[arg(required = true, value_name = "MODEL", value_parser = name_of::<TrainedModel>)]
    names: Vec<String>,
    #[command(flatten)]
    wait: Wait,
}

pub async fn undeploy(args: Undeploy, target: &Target) -> anyhow::Result<Exit> {
    let filed = if args.files.paths.is_empty() { Vec::new() } else { args.files.read()?.models };
    let (client, mut names) = (target.connect().await?, args.names);
    for model in filed {
        let (name, here) = (model.name_any(), client.default_namespace());
        if let Some(there) = model.namespace().filter(|there| there != here) {
            return Err(invalid(format!("{name} is in the namespace {there}, not {here}; add -n {there}")));
        }
        names.push(name);
    }
    if !args.ignore_not_found {
        require_all(&client, &names).await?;
    }
    for name in &names {
        match Api::<TrainedModel>::default_namespaced(client.clone()).delete(name, &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => {}
            outcome => output::print(outcome.map(|_| format!("trainedmodel/{name} deleted"))?)?,
        }
    }
    Ok(Exit::Done)
}

pub async fn refresh(args: Refresh, target: &Target) -> anyhow::Result<Exit> {
    let client = target.connect().await?;
    require_all(&client, &args.names).await?;
    let api = Api::<TrainedModel>::default_namespaced(client.clone());
    let patch = Patch::Merge(json!({"metadata": {"annotations": {names::REFRESH: jiff::Timestamp::now()}}}));
    for name in &args.names {
        api.patch(name, &PatchParams::default(), &patch).await?;
        output::print(format_args!("trainedmodel/{name} is being read from its source again"))?;
    }
    until_serving(&client, &args.names, args.wait).await
}

/// A mistyped name stops the command before it has changed anything.
async fn require_all(client: &Client, names: &[String]) -> anyhow::Result<()> {
    for name in names {
        live::get::<TrainedModel>(client, name).await?;
    }
    Ok(())
}

pub async fn until_serving(client: &Client, names: &[String], wait: Wait) -> anyhow::Result<Exit> {
    let mut all_serve = true;
    for name in names {
        let look = async || {
            let model = live::get::<TrainedModel>(client, name).await?;
            Ok(step(&model, live::get_opt(client, &model.spec.pool).await?.as_ref()))
        };
        all_serve &= wait.until(look).await? == Exit::Done;
    }
    Ok(Exit::met_if(all_serve))
}

fn step(model: &TrainedModel, pool: Option<&ModelPool>) -> Step {
    let (name, status) = (model.name_any(), model.status.clone().unwrap_or_default());
    let stuck = |reason: &str, message: &str| {
        Step::Stuck(format!("{name}: {reason}: {message} (`modelshard explain {name}` says more)"))
    };
    if let Some(failure) = model.artifact().and_then(|it| it.failure.as_ref()).filter(|failure| failure.permanent) {
        return stuck(&failure.reason, &failure.message);
    }
    let ready = condition::find(&status.conditions, READY);
    let Some(ready) = ready.filter(|_| Some(status.observed_generation) == model.metadata.generation) else {
        return Step::Waiting(format!("{name}: waiting for the controller (`modelshard check` shows whether it runs)"));
    };
    // A refresh leaves the generation as it is, so only the revision tells whether the conditions are about it.
    let current = model.revision().is_some_and(|revision| Some(revision.id) == status.revision);
    let no_room = |reason: &str| condition::find(&status.conditions, SCHEDULED).is_some_and(|it| it.reason == reason);
    if let Some(stalled) = condition::find(&status.conditions, STALLED).filter(|it| current || no_room(&it.reason)) {
        return stuck(&stalled.reason, &stalled.message);
    }
    if model.spec.replicas == 0 && model.content().is_some() {
        return Step::Done(format!("{name} is scaled to zero"));
    }
    if let Some(revision) = status.revision.filter(|_| current && ready.holds()) {
        let (shards, url) = (status.shards.join(", "), status.url.unwrap_or_default());
        return Step::Done(format!("{name} is ready at {url} (revision {revision} on {shards})"));
    }
    let progress = model.artifact().and_then(|it| it.progress.as_ref()).map(|it| format!(" ({it})"));
    let pool_ready = pool.and_then(|pool| condition::find(&pool.status.as_ref()?.conditions, READY));
    let pool_trouble = pool_ready.filter(|ready| !ready.holds()).map(|ready| format!("; the pool: {}", ready.message));
    let doing = if ready.holds() || model.spec.replicas == 0 { "Waiting for the store" } else { &ready.message };
    Step::Waiting(format!("{name}: {doing}{}", progress.or(pool_trouble).unwrap_or_default()))
}
