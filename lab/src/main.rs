//! The lab from the command line.

mod demo;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use lab::tools;

#[derive(Parser)]
#[command(about = "Development tooling for modelshard")]
enum Command {
    /// Serve the sample models from a control plane on loopback, until Ctrl-C
    Demo {
        /// The modelshard binary
        modelshard: PathBuf,
        /// Clean up and exit once the models have answered
        #[arg(long)]
        once: bool,
    },
    /// Print the path of a program of the base environment (kubectl, ollama...), installing it if need be
    Program { name: String },
    /// Print the path of a program of a conda-forge package, installing it if need be
    Conda { package: String, program: String },
    /// Print the path of a program of a PyPI package, installing it if need be
    Venv { package: String, program: String },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let path = match Command::parse() {
        Command::Demo { modelshard, once } => return demo::run(&modelshard, once).await,
        Command::Program { name } => tools::program(&name)?,
        Command::Conda { package, program } => tools::conda(&package, &program)?,
        Command::Venv { package, program } => tools::venv(&[&package], &program)?,
    };
    println!("{}", path.display());
    Ok(())
}
