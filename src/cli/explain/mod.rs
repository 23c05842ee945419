//! `explain`: why a model is where it is or waits, how its memory adds up, and what would fix it.

mod fixes;
mod memory;
mod placement;

use kube::ResourceExt;
use serde::Serialize;

use self::memory::Memory;
use super::{
    Exit,
    live::{self, Survey},
    output::{Output, indented, printable},
    status::readiness,
    target::{Scope, Target, name_of},
};
use crate::{
    api::{TrainedModel, uri},
    placement::{Demand, Listing},
    sizing::Serving,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The model
    #[arg(value_name = "MODEL", value_parser = name_of::<TrainedModel>)]
    name: String,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Explanation {
    name: String,
    pool: String,
    source: String,
    ready: bool,
    reason: String,
    message: String,
    shards: Vec<String>,
    placement: Vec<String>,
    /// `None` while nothing says how large the model is.
    memory: Option<Memory>,
    fixes: Vec<String>,
}

/// What there is to reason from.
struct Case<'a> {
    model: &'a TrainedModel,
    pool: &'a live::Pool,
    serving: Serving,
    /// What the model asks of a shard, once that is known.
    wanted: Option<Listing>,
}

pub async fn run(args: Args, target: &Target) -> anyhow::Result<Exit> {
    let client = target.connect().await?;
    let model = live::get::<TrainedModel>(&client, &args.name).await?;
    let pool = Survey::read(&client, Scope::default(), Some(&model.spec.pool)).await?.pools.pop();
    args.output.print(&Explanation::of(&model, pool.as_ref()), Explanation::text)?;
    Ok(Exit::Done)
}

impl Explanation {
    fn of(model: &TrainedModel, pool: Option<&live::Pool>) -> Self {
        let ready = readiness(model.conditions(), model.metadata.generation);
        let case = pool.map(|pool| {
            let serving = Serving::of(&pool.pool.spec);
            Case { model, pool, serving, wanted: Demand::new(model.clone(), serving).listing().cloned() }
        });
        let no_pool =
            || vec![format!("Create the ModelPool {}, or set spec.pool to one that exists.", model.spec.pool)];
        Self {
            name: model.name_any(),
            pool: model.spec.pool.clone(),
            source: uri::redacted(&model.spec.model.storage_uri),
            ready: ready.holds(),
            shards: model.status.as_ref().map(|status| status.shards.clone()).unwrap_or_default(),
            placement: case.as_ref().map(placement::reasons).unwrap_or_default(),
            memory: case.as_ref().and_then(Memory::of),
            fixes: case.as_ref().map_or_else(no_pool, |case| fixes::of(case, &ready)),
            reason: ready.reason,
            message: ready.message,
        }
    }

    fn text(&self) -> String {
        let Self { name, pool, source, reason, message, .. } = self;
        let state = if self.ready { "ready" } else { "not ready" };
        let detail = if message.is_empty() { String::new() } else { format!(": {}", printable(message)) };
        let head = format!("{name} is {state} ({reason}){detail}\nSource {}, pool {pool}\n", printable(source));
        let lines = |lines: &[String]| lines.iter().map(|line| printable(line) + "\n").collect::<String>();
        let sections = [
            ("Placement", lines(&self.placement)),
            ("Memory", self.memory.as_ref().map(Memory::text).unwrap_or_default()),
            (if self.ready { "What could be better" } else { "What would fix it" }, lines(&self.fixes)),
        ];
        let sections = sections.iter().filter(|(_, body)| !body.is_empty());
        sections.fold(head, |text, (title, body)| format!("{text}\n{title}\n{}", indented(body)))
    }
}
