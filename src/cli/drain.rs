//! `drain`: move a shard's models elsewhere and remove it.

use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;

use super::{
    Exit, live, output,
    target::{Target, name_of},
    wait::{Step, Wait},
};
use crate::api::{ModelShard, TrainedModel, names};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The shard, such as default-0
    #[arg(value_name = "SHARD", value_parser = name_of::<ModelShard>)]
    name: String,
    /// Stop draining; models that have moved stay where they are
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    wait: Wait,
}

pub async fn run(Args { name, undo, wait }: Args, target: &Target) -> anyhow::Result<Exit> {
    let client = target.connect().await?;
    let shard = live::get::<ModelShard>(&client, &name).await?;
    let uid = shard.uid();
    let held = if undo { Vec::new() } else { held_on(&client, &shard).await? };
    let api = Api::<ModelShard>::default_namespaced(client);
    let patch = json!({"metadata": {"annotations": {names::DRAIN: (!undo).then_some("true")}}});
    api.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await?;
    output::print(format_args!("modelshard/{name} {}", if undo { "takes models again" } else { "is draining" }))?;
    if undo {
        return Ok(Exit::Done);
    }
    wait.until(async || {
        // A new shard may take the number as soon as it is free.
        Ok(match api.get_opt(&name).await?.filter(|shard| shard.uid() == uid) {
            None => Step::Done(format!("modelshard/{name} is drained and removed")),
            Some(shard) if !names::is_set(shard.annotations(), names::DRAIN) => {
                Step::Stuck(format!("the drain of {name} was called off"))
            }
            Some(_) if !held.is_empty() => Step::Stuck(format!(
                "{name} keeps {} until the annotation {} is removed; its other models are moving",
                output::first_few(&held, 5),
                names::DO_NOT_MOVE
            )),
            Some(shard) => {
                let left = shard.status.and_then(|status| status.summary).map_or(0, |summary| summary.models);
                Step::Waiting(format!("{name}: {} left to move", output::count(left as usize, "model")))
            }
        })
    })
    .await
}

/// The shard's models that may not be moved.
async fn held_on(client: &Client, shard: &ModelShard) -> anyhow::Result<Vec<String>> {
    let of_pool = ListParams::default().fields(&names::models_of(&shard.spec.pool));
    let mut models = live::list(Api::<TrainedModel>::default_namespaced(client.clone()), of_pool).await?;
    models.retain(|model| !model.is_movable());
    models.retain(|model| model.status.as_ref().is_some_and(|status| status.shards.contains(&shard.name_any())));
    Ok(models.iter().map(ResourceExt::name_any).collect())
}
