//! The commands that people type, as `modelshard` or as `kubectl modelshard`.
//!
//! Each command is a module with its `Args` and a `run`. They share `target` (which cluster and namespace),
//! `manifests` (`-f`), `live` (a pool as it runs), `wait` and `output`.

mod bench;
mod completions;
mod deploy;
mod drain;
mod explain;
mod import;
mod install;
mod live;
pub mod manifests;
mod models;
mod output;
mod plan;
mod proxy;
mod status;
mod subject;
mod target;
mod tune;
mod wait;

use std::process::ExitCode;

use clap::{FromArgMatches, Parser, Subcommand};

use self::target::Target;
use crate::runtime;

/// Packs many small models into a few shared Ollama Deployments and serves them from one endpoint.
#[derive(Parser)]
#[command(name = "modelshard", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Command {
    /// Install or upgrade the CRDs and the controller
    Install(install::Args),
    /// Show what is installed, and what is missing or not ready
    Check(install::check::Args),
    /// Remove what install made
    Uninstall(install::uninstall::Args),
    /// Create or change a model, and wait until it serves
    Deploy(Box<deploy::Args>),
    /// Delete models
    Undeploy(models::Undeploy),
    /// Read models' sources again, and wait until what they hold now serves
    Refresh(models::Refresh),
    /// Show each shard's memory and models
    Status(status::Args),
    /// Say why a model is where it is or waits, how its memory adds up, and what would fix it
    Explain(explain::Args),
    /// Move a shard's models elsewhere and remove it
    Drain(drain::Args),
    /// Put a pool on localhost, for the ollama CLI or any other client
    Proxy(proxy::Args),
    /// Make manifests from those of KServe, ollama-operator or KubeAI, a Modelfile or a running Ollama
    Import(import::Args),
    /// Check manifests as the API server would, without a cluster
    Validate(manifests::Files),
    /// Show how models would be packed into shards, from files alone or as a change to a live pool
    Plan(plan::Args),
    /// Measure a live pool's models, and save a profile for tune
    Bench(bench::Args),
    /// Try settings of a pool against its models and traffic, and recommend one
    Tune(Box<tune::Args>),
    /// Print a shell's completion script
    Completions(completions::Args),
    /// Answer kubectl's request to complete a word
    #[command(hide = true)]
    Complete(completions::Words),
}

/// How a command ended that did not fail. A failure exits with 1, and bad arguments or manifests with 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    /// The command did its work and the answer is no: something is missing, not ready, unplaced or left out.
    Unmet = 3,
}

impl Exit {
    pub fn met_if(met: bool) -> Self {
        if met { Self::Done } else { Self::Unmet }
    }
}

/// Runs the command that the arguments name. `definition` is that of [`Cli`], with whatever more the help should list.
pub fn main(definition: clap::Command) -> ExitCode {
    let cli = Cli::from_arg_matches(&definition.get_matches()).unwrap_or_else(|error| error.exit());
    match runtime::block_on(Box::pin(run(cli.command, &cli.target))) {
        Ok(exit) => ExitCode::from(exit as u8),
        Err(error) => {
            output::note(format_args!("error: {}", describe(&error)));
            ExitCode::from(if error.is::<manifests::Error>() { 2 } else { 1 })
        }
    }
}

async fn run(command: Command, target: &Target) -> anyhow::Result<Exit> {
    match command {
        Command::Install(args) => install::run(args, target).await,
        Command::Check(args) => install::check::run(args, target).await,
        Command::Uninstall(args) => install::uninstall::run(args, target).await,
        Command::Deploy(args) => deploy::run(*args, target).await,
        Command::Undeploy(args) => models::undeploy(args, target).await,
        Command::Refresh(args) => models::refresh(args, target).await,
        Command::Status(args) => status::run(args, target).await,
        Command::Explain(args) => explain::run(args, target).await,
        Command::Drain(args) => drain::run(args, target).await,
        Command::Proxy(args) => proxy::run(args, target).await,
        Command::Import(args) => import::run(args, target).await,
        Command::Validate(files) => validate(&files),
        Command::Plan(args) => plan::run(args, target).await,
        Command::Bench(args) => bench::run(args, target).await,
        Command::Tune(args) => tune::run(*args, target).await,
        Command::Completions(args) => completions::script(&args),
        Command::Complete(words) => completions::answer(words).await,
    }
}

fn validate(files: &manifests::Files) -> anyhow::Result<Exit> {
    let found = files.read()?;
    if found.pools.is_empty() && found.models.is_empty() {
        output::note("error: found no ModelPool and no TrainedModel");
        return Ok(Exit::Unmet);
    }
    let (pools, models) = (output::count(found.pools.len(), "pool"), output::count(found.models.len(), "model"));
    output::print(format_args!("{pools} and {models} are valid"))?;
    Ok(Exit::Done)
}

/// A fault in the arguments that only shows once they are used.
fn invalid(problem: impl std::fmt::Display) -> anyhow::Error {
    manifests::Error::Invalid(vec![problem.to_string()]).into()
}

/// An error with each of its causes once. Of a refusal by the API server, only its own message.
fn describe(error: &anyhow::Error) -> String {
    let mut parts: Vec<String> = Vec::new();
    for cause in error.chain() {
        if let Some(kube::Error::Api(status)) = cause.downcast_ref() {
            parts.push(status.message.clone());
            break;
        }
        let text = cause.to_string();
        if !parts.last().is_some_and(|last| last.contains(&text)) {
            parts.push(text);
        }
    }
    parts.join(": ")
}
