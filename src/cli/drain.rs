//! `drain`: move a shard's models elsewhere and remove it.

use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{
    Exit, live, output,
    target::Target,
    wait::{Step, Wait},
};
use crate::api::{ModelShard, names};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The shard, such as default-0
    #[arg(value_name = "SHARD")]
    name: String,
    /// Stop draining; models that have moved stay where they are
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    wait: Wait,
}

pub async fn run(Args { name, undo, wait }: Args, target: &Target) -> anyhow::Result<Exit> {
    let client = target.connect().await?;
    let uid = live::get::<ModelShard>(&client, &name).await?.uid();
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
            Some(shard) => {
                let left = shard.status.and_then(|status| status.summary).map_or(0, |summary| summary.models);
                Step::Waiting(format!("{name}: {} left to move", output::count(left as usize, "model")))
            }
        })
    })
    .await
}
