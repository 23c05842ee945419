//! The lab from the command line.

use anyhow::Result;
use clap::Parser;
use lab::tools;

#[derive(Parser)]
#[command(about = "Development tooling for modelshard")]
enum Command {
    /// Print the path of a program of the base environment (kubectl, ollama...), installing it if need be
    Program { name: String },
    /// Print the path of a program of a conda-forge package, installing it if need be
    Conda { package: String, program: String },
    /// Print the path of a program of a PyPI package, installing it if need be
    Venv { package: String, program: String },
}

fn main() -> Result<()> {
    let path = match Command::parse() {
        Command::Program { name } => tools::program(&name)?,
        Command::Conda { package, program } => tools::conda(&package, &program)?,
        Command::Venv { package, program } => tools::venv(&[&package], &program)?,
    };
    println!("{}", path.display());
    Ok(())
}
