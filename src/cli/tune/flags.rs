//! The flags of `tune`, and what is tried where they say nothing.

use std::path::PathBuf;

use anyhow::{bail, ensure};

use crate::{
    api::{Quantity, Residency, Strategy},
    cli::{invalid, output::Output, subject},
    tune::{Goals, Grid, LEAST_SHARD_MEMORY, Node, Study},
};

/// A minute or two for a large pool, and more than a chart can show.
const MOST_SETTINGS: usize = 2000;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub subject: subject::Args,
    /// A kind of node, with what shards may take of it: NAME,memory=30Gi[,cpu=8][,price=0.38]; may be repeated
    #[arg(long, value_name = "SHAPE")]
    node: Vec<Node>,
    /// Requests to replay: CSV with the column model, and optionally time
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// In place of a trace: CSV with the columns model and rate, in requests a second
    #[arg(long, value_name = "FILE", conflicts_with = "trace")]
    pub rates: Option<PathBuf>,
    /// What `bench` saved
    #[arg(long, value_name = "FILE")]
    pub profile: Option<PathBuf>,
    /// How long a typical request runs [default: as in the profile]
    #[arg(long, value_name = "SECONDS", value_parser = between(0.0, 86_400.0))]
    pub request_seconds: Option<f64>,
    /// Also write an HTML page with the trade-off chart and a map of the shards
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    #[command(flatten)]
    pub output: Output,

    /// [default: 1/8 to all of each node, or 1Gi to 32Gi]
    #[arg(long, value_name = "SIZES", value_delimiter = ',', value_parser = shard_memory, help_heading = "Values to try")]
    shard_memory: Vec<Quantity>,
    /// [default: 1,2,4 if both its gain and its memory can be predicted, else the pool's]
    #[arg(long, value_name = "COUNTS", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..=64))]
    #[arg(help_heading = "Values to try")]
    parallel: Vec<u32>,
    /// [default: Pack,Spread]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = strategy, help_heading = "Values to try")]
    strategy: Vec<Strategy>,
    /// [default: 1,1.5,2,4,8 if a model is OnDemand, else the pool's]
    #[arg(long, value_name = "FACTORS", value_delimiter = ',', value_parser = between(1.0, 1000.0))]
    #[arg(help_heading = "Values to try")]
    overcommit: Vec<f64>,

    /// The most requests that may wait for a load
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = percent, help_heading = "Goals")]
    max_cold: f64,
    /// The most requests that may wait for their turn
    #[arg(long, value_name = "PERCENT", default_value = "10", value_parser = percent, help_heading = "Goals")]
    max_queued: f64,
    /// The most models that may stop answering when one pod is lost
    #[arg(long, value_name = "N", help_heading = "Goals")]
    max_lost: Option<usize>,
    /// The longest that replacing a pod may take
    #[arg(long, value_name = "SECONDS", value_parser = between(0.0, 86_400.0), help_heading = "Goals")]
    max_recovery: Option<f64>,
}

impl Args {
    pub fn nodes(&self) -> anyhow::Result<&[Node]> {
        let priced = self.node.iter().filter(|node| node.price.is_some()).count();
        if priced != 0 && priced != self.node.len() {
            return Err(invalid("give a price for every --node, or for none"));
        }
        Ok(&self.node)
    }

    pub fn goals(&self) -> Goals {
        let (cold_starts, queued) = (self.max_cold, self.max_queued);
        Goals { cold_starts, queued, lost_with_one_pod: self.max_lost, recovery_seconds: self.max_recovery }
    }

    pub fn grid(&self, Study { inventory, pool, traffic, timing, nodes, .. }: &Study) -> anyhow::Result<Grid> {
        fn or<T: Clone>(given: &[T], usual: &[T]) -> Vec<T> {
            if given.is_empty() { usual } else { given }.to_vec()
        }
        // With declared memory, more slots would seem to come free.
        let parallel_tells = traffic.rate.is_some() && timing.knows_requests() && inventory.declared() == 0;
        let on_demand = inventory.models().any(|model| model.spec.residency == Residency::OnDemand);
        let (parallel, overcommit) = ([pool.ollama.parallel], [pool.overcommit]);
        let grid = Grid {
            shard_memory: or(&self.shard_memory, &Grid::usual_sizes(nodes)),
            parallel: or(&self.parallel, if parallel_tells { &[1, 2, 4] } else { &parallel }),
            strategy: or(&self.strategy, &[Strategy::Pack, Strategy::Spread]),
            overcommit: or(&self.overcommit, if on_demand { &[1.0, 1.5, 2.0, 4.0, 8.0] } else { &overcommit }),
        };
        ensure!(grid.size() <= MOST_SETTINGS, "that makes {} settings, and {MOST_SETTINGS} is the most", grid.size());
        Ok(grid)
    }
}

fn between(least: f64, most: f64) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.parse().ok().filter(|number| (least..=most).contains(number));
        number.ok_or_else(|| format!("must be a number from {least} to {most}"))
    }
}

fn percent(text: &str) -> Result<f64, String> {
    Ok(between(0.0, 100.0)(text.trim_end_matches('%'))? / 100.0)
}

fn shard_memory(text: &str) -> anyhow::Result<Quantity> {
    let memory: Quantity = text.parse()?;
    ensure!(memory.value() >= LEAST_SHARD_MEMORY, "must be at least {}", Quantity::from_bytes(LEAST_SHARD_MEMORY));
    Ok(memory)
}

fn strategy(text: &str) -> anyhow::Result<Strategy> {
    match &*text.to_ascii_lowercase() {
        "pack" => Ok(Strategy::Pack),
        "spread" => Ok(Strategy::Spread),
        _ => bail!("must be Pack or Spread"),
    }
}
