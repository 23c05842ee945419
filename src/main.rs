use std::process::ExitCode;

use clap::Parser;
use modelshard::{agent, controller, gateway, runtime, store};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Packs many small models into a few shared Ollama Deployments and serves them from one endpoint.
#[derive(Parser)]
#[command(version)]
enum Command {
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
    match Command::parse() {
        Command::Controller(args) => runtime::run_role(|shutdown| controller::run(args, shutdown)),
        Command::Store(args) => runtime::run_role(|shutdown| store::run(args, shutdown)),
        Command::Agent(args) => runtime::run_role(|shutdown| agent::run(args, shutdown)),
        Command::Gateway(args) => runtime::run_role(|shutdown| gateway::run(args, shutdown)),
    }
}
