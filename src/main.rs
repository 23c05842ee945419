use std::{env, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use modelshard::{agent, cli, controller, gateway, runtime, store};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

// What runs in pods. These take none of kubectl's flags, so they have a parser of their own.
#[derive(Parser)]
enum Role {
    /// Place models and run their pools
    Controller(controller::Args),
    /// Fetch, validate and hold a pool's model files (started by the controller)
    Store(store::Args),
    /// Keep one Ollama in step with its shard's model list (started by the controller)
    Agent(agent::Args),
    /// Serve a pool's models from one endpoint (started by the controller)
    Gateway(gateway::Args),
}

fn main() -> ExitCode {
    if !env::args_os().nth(1).is_some_and(|word| word.to_str().is_some_and(Role::has_subcommand)) {
        return cli::main(Role::augment_subcommands(cli::Cli::command()));
    }
    match Role::parse() {
        Role::Controller(args) => runtime::run_role(|shutdown| controller::run(args, shutdown)),
        Role::Store(args) => runtime::run_role(|shutdown| store::run(args, shutdown)),
        Role::Agent(args) => runtime::run_role(|shutdown| agent::run(args, shutdown)),
        Role::Gateway(args) => runtime::run_role(|shutdown| gateway::run(args, shutdown)),
    }
}
