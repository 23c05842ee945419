//! An outcome's figures as text, alike in the terminal and in the report.

use super::Outcome;
use crate::api::human;

/// A heading, and the cell of an outcome that has this figure.
type Column = (&'static str, fn(&Outcome) -> Option<String>);

const COLUMNS: [Column; 15] = [
    ("Shard", |it| Some(it.setting.shard_memory.to_string())),
    ("Parallel", |it| Some(it.setting.parallel.to_string())),
    ("Strategy", |it| Some(format!("{:?}", it.setting.strategy))),
    ("Overcommit", |it| Some(it.setting.overcommit.to_string())),
    ("Shards", |it| Some(it.shards.to_string())),
    ("Memory", |it| Some(human(it.memory_bytes).to_string())),
    ("Nodes", |it| it.nodes.as_ref().map(|nodes| format!("{} x {}", nodes.count, nodes.name))),
    ("Cost", |it| it.nodes.as_ref()?.cost.map(price)),
    ("Booked", |it| Some(format!("{:.0}%", it.utilisation * 100.0))),
    ("Cold", |it| Some(percent(it.cold_starts))),
    ("Queued", |it| it.queued.map(percent)),
    ("Lost", |it| Some(it.lost_with_one_pod.to_string())),
    ("Recovery", |it| Some(seconds(it.recovery_seconds))),
    ("Moves", |it| (it.moves > 0).then(|| it.moves.to_string())),
    ("Unplaced", |it| (it.unplaced > 0).then(|| it.unplaced.to_string())),
];

/// The headings and rows of a table, without the columns that would be empty.
pub fn table(outcomes: &[&Outcome]) -> (Vec<&'static str>, Vec<Vec<String>>) {
    let columns: Vec<_> = COLUMNS.iter().filter(|(_, cell)| outcomes.iter().any(|it| cell(it).is_some())).collect();
    let row = |outcome: &&Outcome| columns.iter().map(|(_, cell)| cell(outcome).unwrap_or("-".into())).collect();
    (columns.iter().map(|&&(heading, _)| heading).collect(), outcomes.iter().map(row).collect())
}

pub fn percent(part: f64) -> String {
    format!("{:.1}%", part * 100.0)
}

pub fn seconds(seconds: f64) -> String {
    format!("{seconds:.0} s")
}

pub fn price(price: f64) -> String {
    format!("{price:.*}", if price < 0.1 { 4 } else { 2 })
}

/// What [`Outcome::expense`] stands for.
pub fn expense(outcome: &Outcome) -> String {
    let Some(nodes) = &outcome.nodes else { return format!("{} of memory", human(outcome.memory_bytes)) };
    let total =
        nodes.cost.map_or_else(|| human(nodes.memory_bytes).to_string(), |cost| format!("cost {}", price(cost)));
    format!("{} x {} ({total})", nodes.count, nodes.name)
}
