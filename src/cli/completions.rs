//! Completion: a script for `modelshard`, and the answers that kubectl asks of a plugin.

use std::time::Duration;

use clap::{Arg, Command, CommandFactory, FromArgMatches};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Resource, api::ListParams};

use super::{Cli, Exit, output, target::Target};
use crate::api::{ModelPool, ModelShard, TrainedModel};

/// The shell is frozen meanwhile.
const PATIENCE: Duration = Duration::from_secs(3);
/// The last line of an answer tells the shell what to do when nothing matches.
const OFFER_FILES: &str = ":0";
const OFFER_NOTHING: &str = ":4";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The shell to write the script for
    shell: clap_complete::Shell,
}

#[derive(Debug, clap::Args)]
pub struct Words {
    /// What has been typed; the last word is the one to complete
    words: Vec<String>,
}

pub fn script(args: &Args) -> anyhow::Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "modelshard", &mut script);
    output::print(String::from_utf8(script)?)?;
    Ok(Exit::Done)
}

pub async fn answer(Words { mut words }: Words) -> anyhow::Result<Exit> {
    let partial = words.pop().unwrap_or_default();
    let mut root = Cli::command().ignore_errors(true).no_binary_name(true);
    root.build();
    let typed = root.clone().try_get_matches_from(&words).ok();
    let command = typed.as_ref().and_then(|typed| root.find_subcommand(typed.subcommand_name()?)).unwrap_or(&root);
    let target = typed.and_then(|typed| Target::from_arg_matches(&typed).ok()).unwrap_or_default();

    let flag = words.last().and_then(|word| flag_that_takes_a_value(command, word));
    let argument = flag.or(command.get_positionals().next());
    let value_name = argument.and_then(|it| it.get_value_names()?.first()).map_or("", |name| name.as_str());
    let mut candidates: Vec<String> = if flag.is_none() && partial.starts_with('-') {
        command.get_arguments().filter_map(Arg::get_long).map(|long| format!("--{long}")).collect()
    } else if let Some(argument) = argument {
        let live = tokio::time::timeout(PATIENCE, live_names(&target, value_name)).await.ok().flatten();
        live.unwrap_or_else(|| argument.get_possible_values().iter().map(|it| it.get_name().into()).collect())
    } else {
        command.get_subcommands().filter(|it| !it.is_hide_set()).map(|it| it.get_name().into()).collect()
    };
    candidates.retain(|candidate| candidate.starts_with(&partial));
    candidates.push(if ["FILE", "PATH"].contains(&value_name) { OFFER_FILES } else { OFFER_NOTHING }.into());
    output::print(candidates.join("\n"))?;
    Ok(Exit::Done)
}

fn flag_that_takes_a_value<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    let spellings = |it: &Arg| [it.get_long().map(|it| format!("--{it}")), it.get_short().map(|it| format!("-{it}"))];
    command.get_arguments().find(|it| it.get_action().takes_values() && spellings(it).contains(&Some(word.into())))
}

/// What exists of the kind that an argument's placeholder names.
async fn live_names(target: &Target, value_name: &str) -> Option<Vec<String>> {
    async fn names<K: Resource + Clone + std::fmt::Debug + serde::de::DeserializeOwned>(
        api: Api<K>,
    ) -> Option<Vec<String>> {
        Some(
            api.list_metadata(&ListParams::default().match_any())
                .await
                .ok()?
                .iter()
                .map(|it| it.metadata.name.clone().unwrap_or_default())
                .collect(),
        )
    }
    let client = async || target.connect().await.ok();
    match value_name {
        "MODEL" => names::<TrainedModel>(Api::default_namespaced(client().await?)).await,
        "POOL" => names::<ModelPool>(Api::default_namespaced(client().await?)).await,
        "SHARD" => names::<ModelShard>(Api::default_namespaced(client().await?)).await,
        "NAMESPACE" => names::<Namespace>(Api::all(client().await?)).await,
        _ => None,
    }
}
