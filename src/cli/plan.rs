//! `plan`: where the controller would put the models.

use serde::Serialize;

use super::{
    Exit,
    output::{self, Output, count},
    subject,
    target::Target,
};
use crate::{
    api::{Quantity, human},
    placement::{self, Load, Policy, lower_bound},
    sizing,
    tune::{Change, Forecast, Profile, Refusal, Start},
};

/// A row of the table names models until it is about this long. `-o json` names them all.
const NAMES_WIDTH: usize = 70;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    subject: subject::Args,
    /// The room for models in one shard [default: what the pool's shard.memory leaves]
    #[arg(long, value_name = "QUANTITY")]
    capacity: Option<Quantity>,
    /// The most models on one shard [default: the pool's shard.maxModels]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_models: Option<u32>,
    /// Exit with 3 if a model is left unplaced
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Plan<'a> {
    capacity: u64,
    lower_bound: usize,
    shards: Vec<Shard<'a>>,
    unplaced: &'a [Refusal],
    #[serde(flatten)]
    what_if: Option<WhatIf>,
}

#[derive(Serialize)]
struct Shard<'a> {
    index: u32,
    booked: u64,
    models: Vec<&'a str>,
}

/// How a live pool would differ.
#[derive(Serialize)]
struct WhatIf {
    before: Totals,
    after: Totals,
    changes: Vec<Change>,
}

#[derive(Serialize)]
struct Totals {
    shards: usize,
    /// Of all shard pods.
    memory: u64,
}

pub async fn run(args: Args, target: &Target) -> anyhow::Result<Exit> {
    let subject = args.subject.read(target, &Profile::default()).await?;
    let own_capacity = sizing::shard_capacity(&subject.spec.shard);
    let capacity = args.capacity.map_or(own_capacity, |room| room.value());
    // A pod grows or shrinks with its room.
    let mut spec = subject.spec.clone();
    spec.shard.memory = Quantity::from_bytes(spec.shard.memory.value() - own_capacity + capacity);
    let mut policy = Policy::of(&subject.spec, capacity);
    policy.max_models = args.max_models.map_or(policy.max_models, u64::from);
    let holdings = subject.holdings();
    let forecast = Forecast::new(&subject.inventory, &policy, holdings.as_deref().map_or(Start::Together, Start::From));

    let shard = |shard| Shard::of(shard, &forecast, &policy);
    let plan = Plan {
        capacity,
        lower_bound: lower_bound(&policy, &forecast.models),
        shards: forecast.shards.iter().map(shard).collect(),
        unplaced: &forecast.unplaced,
        what_if: holdings.map(|before| WhatIf {
            before: Totals { shards: before.len(), memory: subject.present_memory },
            after: Totals { shards: forecast.shards.len(), memory: forecast.memory(&spec) },
            changes: forecast.changes(&before),
        }),
    };
    args.output.print(&plan, for_people)?;
    Ok(Exit::met_if(!args.check || forecast.unplaced.is_empty()))
}

impl<'a> Shard<'a> {
    fn of(shard: &'a placement::Shard, forecast: &'a Forecast, policy: &Policy) -> Self {
        Self {
            index: shard.index,
            booked: Load::of(&shard.replicas).booked(policy),
            models: forecast.names(shard).collect(),
        }
    }

    fn row(&self, capacity: u64) -> [String; 5] {
        let widths = self.models.iter().scan(0, |width, name| {
            *width += name.len() + ", ".len();
            Some(*width)
        });
        let few = 1 + widths.skip(1).take_while(|&width| width <= NAMES_WIDTH).count();
        let full = format!("{}%", self.booked * 100 / capacity.max(1));
        [
            self.index.to_string(),
            human(self.booked).to_string(),
            full,
            self.models.len().to_string(),
            output::first_few(&self.models, few),
        ]
    }
}

fn for_people(plan: &Plan) -> String {
    let mut parts = Vec::new();
    if !plan.shards.is_empty() {
        let rows = plan.shards.iter().map(|shard| shard.row(plan.capacity));
        parts.push(table(["SHARD", "BOOKED", "FULL", "MODELS", "NAMES"], rows));
    }
    if !plan.unplaced.is_empty() {
        parts.push(table(["UNPLACED", "REASON"], plan.unplaced.iter().map(|it| [it.name.clone(), it.reason.clone()])));
    }
    let (shards, room) = (count(plan.shards.len(), "shard"), human(plan.capacity));
    let (bound, unplaced) = (plan.lower_bound, plan.unplaced.len());
    let mut summary = format!("{shards} with {room} for models in each (lower bound: {bound}); {unplaced} unplaced.");
    if let Some(WhatIf { before, after, changes }) = &plan.what_if {
        let shard = |index: Option<u32>| index.map_or("-".into(), |index| index.to_string());
        if !changes.is_empty() {
            let rows = changes.iter().map(|change| [change.model.clone(), shard(change.from), shard(change.to)]);
            parts.push(table(["CHANGED", "FROM", "TO"], rows));
        }
        let moves = count(changes.iter().filter(|change| change.is_move()).count(), "move");
        let (was, will_be) = (human(before.memory), human(after.memory));
        summary =
            format!("{summary}\nShards {} -> {}, memory {was} -> {will_be}, {moves}.", before.shards, after.shards);
    }
    parts.push(summary);
    parts.join("\n")
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    output::table(std::iter::once(header.map(String::from)).chain(rows))
}
