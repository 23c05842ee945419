//! The memory estimate against what real Ollama takes under full-context load.
//!
//! `cargo bench --bench estimate` measures the held-out set. The estimate was fitted on draws of seed 1; any other
//! `--seed` gives a fresh set.

mod draw;
mod real;
#[path = "../../tests/sizing/trial.rs"]
mod trial;

use anyhow::{Result, ensure};
use clap::Parser;
use lab::Scratch;
use modelshard::api::MIB;
use trial::{Outcome, Trial};

#[derive(Parser)]
struct Options {
    /// What the models and settings are drawn with.
    #[arg(long, default_value_t = 2)]
    seed: u64,
    /// How many synthetic models to draw.
    #[arg(long, default_value_t = 24)]
    count: usize,
    /// How many of them to pass over, in order to measure a set in several runs.
    #[arg(long, default_value_t = 0)]
    skip: usize,
    /// How often to fill the context. Many rounds show whether memory keeps growing.
    #[arg(long, default_value_t = 2)]
    rounds: u32,
    /// Leave out the two real models.
    #[arg(long)]
    synthetic_only: bool,
    /// Passed by cargo.
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    let folder = Scratch::new("converted")?;
    let mut trials: Vec<_> = draw::trials(options.seed).take(options.count).skip(options.skip).collect();
    if !options.synthetic_only {
        trials.extend(real::trials(&folder, options.seed).await?);
    }
    println!("| Model | Settings | File | Runner | Server | Estimate | Ratio | Before the burst |");
    println!("|---|---|--:|--:|--:|--:|--:|--:|");
    let mut outcomes = Vec::new();
    for trial in trials {
        let trial = Trial { full_rounds: options.rounds, ..trial };
        let outcome = trial.run().await?;
        println!("{}", row(&trial, &outcome));
        outcomes.push(outcome);
    }
    summarise("With the burst", &outcomes, ratio);
    summarise("Before the burst", &outcomes, ratio_before_burst);
    ensure!(outcomes.iter().all(|outcome| ratio(outcome) >= 1.0), "an estimate was below the peak");
    Ok(())
}

fn ratio(outcome: &Outcome) -> f64 {
    outcome.estimate.total as f64 / outcome.peak() as f64
}

fn ratio_before_burst(outcome: &Outcome) -> f64 {
    outcome.estimate.total as f64 / (outcome.runner_before_burst + outcome.server) as f64
}

fn row(trial: &Trial, outcome: &Outcome) -> String {
    let content = &outcome.revision.content;
    let shape = &content.shape;
    let traits = [
        (shape.experts_used > 0, " experts"),
        (shape.embeds, " embedder"),
        (shape.vision.is_some(), " vision"),
        (content.adapter.is_some(), " adapter"),
        (matches!(trial.weights, trial::Weights::File(_)), " (real)"),
    ];
    let traits: String = traits.into_iter().filter_map(|(has, name)| has.then_some(name)).collect();
    let env: Vec<_> = trial.env.iter().map(|(name, value)| format!(" {}={value}", &name["OLLAMA_".len()..])).collect();
    let sizes = [content.weights.size, outcome.runner, outcome.server, outcome.estimate.total];
    format!(
        "| {} {}{traits} | {} x {}{} | {} | {:.2} | {:.2} |",
        shape.architecture,
        shape.quantization,
        outcome.revision.context_length,
        trial.parallel,
        env.concat(),
        sizes.map(|bytes| (bytes / MIB).to_string()).join(" | "),
        ratio(outcome),
        ratio_before_burst(outcome),
    )
}

fn summarise(load: &str, outcomes: &[Outcome], ratio: fn(&Outcome) -> f64) {
    for band in draw::BANDS {
        let in_band = outcomes.iter().filter(|outcome| band.contains(&(outcome.revision.content.weights.size / MIB)));
        let mut ratios: Vec<_> = in_band.map(ratio).collect();
        ratios.sort_by(f64::total_cmp);
        if let (Some(least), Some(most), count) = (ratios.first(), ratios.last(), ratios.len()) {
            let median = f64::midpoint(ratios[(count - 1) / 2], ratios[count / 2]);
            println!("{load}, {band:?} MiB: {count} pairs, least {least:.2}, median {median:.2}, most {most:.2}");
        }
    }
}
