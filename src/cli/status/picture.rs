//! The status, for people.

use super::{Placed, Pool, Shard, Status, Unready};
use crate::{
    api::{Leaving, Residency, human},
    cli::output::{count, indented, printable, table},
};

const BAR_CELLS: u64 = 30;

/// The marks for used, booked but unused, and free memory.
type Marks = [&'static str; 3];

pub(super) fn draw(status: &Status, brief: bool, fancy: bool) -> String {
    let marks = if fancy { ["█", "▒", "·"] } else { ["#", "=", "."] };
    let mut blocks: Vec<_> = status.pools.iter().flat_map(|it| pool(it, brief, marks)).collect();
    if !status.without_pool.is_empty() {
        let name = |model: &Unready| format!("{}/{}", model.namespace, model.name);
        blocks.push(format!("Models whose pool does not exist:\n{}", unready(&status.without_pool, name)));
    }
    if status.pools.iter().any(|pool| !pool.shards.is_empty()) {
        blocks.push(format!("{} used   {} booked   {} free\n", marks[0], marks[1], marks[2]));
    }
    blocks.join("\n")
}

fn pool(pool: &Pool, brief: bool, marks: Marks) -> Vec<String> {
    let state = if pool.ready { "ready".into() } else { format!("not ready: {}", printable(&pool.message)) };
    let (models, shards) = (count(pool.models, "model"), count(pool.shards.len(), "shard"));
    let endpoint = if pool.url.is_empty() { String::new() } else { format!(" at {}", pool.url) };
    let Pool { namespace, name, ready_models, .. } = pool;
    let mut blocks =
        vec![format!("Pool {namespace}/{name} is {state}\n{ready_models} of {models} ready on {shards}{endpoint}\n")];
    let bars = table(pool.shards.iter().map(|it| shard(it, marks)));
    if brief {
        blocks.push(bars);
    } else {
        blocks.extend(bars.lines().zip(&pool.shards).map(|(bar, shard)| {
            let header = ["MODEL", "BOOKED", "PEAK", "STATE"].map(String::from);
            let rows = (!shard.models.is_empty()).then_some(header).into_iter().chain(shard.models.iter().map(placed));
            format!("{bar}\n{}", indented(&table(rows)))
        }));
    }
    if !pool.unready.is_empty() {
        let heading = "Not ready (`modelshard explain MODEL` says what would fix it):";
        blocks.push(format!("{heading}\n{}", unready(&pool.unready, |model| model.name.clone())));
    }
    blocks
}

fn shard(shard: &Shard, marks: Marks) -> [String; 5] {
    [
        shard.name.clone(),
        bar(shard.used, shard.booked, shard.capacity, marks),
        format!("{} used, {} booked of {}", human(shard.used), human(shard.booked), human(shard.capacity)),
        count(shard.models.len(), "model"),
        format!("{} pods ready{}", shard.ready_pods, if shard.draining { ", draining" } else { "" }),
    ]
}

fn placed(model: &Placed) -> [String; 4] {
    let state = model.state.map_or_else(|| "Starting".into(), |state| format!("{state:?}"));
    let residency = if model.residency == Residency::OnDemand { ", on demand" } else { "" };
    let leaving = match model.leaving {
        None => "",
        Some(Leaving::Moved) => ", moving away",
        Some(Leaving::Replaced) => ", being replaced",
    };
    let peak = if model.peak == 0 { "-".into() } else { human(model.peak).to_string() };
    [model.name.clone(), human(model.booked).to_string(), peak, format!("{state}{residency}{leaving}")]
}

fn unready(models: &[Unready], name: impl Fn(&Unready) -> String) -> String {
    indented(&table(models.iter().map(|model| [name(model), model.reason.clone(), model.message.clone()])))
}

fn bar(used: u64, booked: u64, capacity: u64, marks: Marks) -> String {
    let cells = |bytes: u64| bytes.saturating_mul(BAR_CELLS).div_ceil(capacity.max(1)).min(BAR_CELLS);
    let (used, taken) = (cells(used), cells(used.max(booked)));
    let runs = marks.iter().zip([used, taken - used, BAR_CELLS - taken]);
    format!("[{}]", runs.map(|(mark, cells)| mark.repeat(cells as usize)).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bar_keeps_its_width_and_shows_the_least_use() {
        let plain = |used, booked, capacity| bar(used, booked, capacity, ["#", "=", "."]);
        assert_eq!(plain(100, 200, 300), "[##########==========..........]");
        assert_eq!(plain(1, 0, 3000), "[#.............................]");
        assert_eq!(plain(900, 100, 300), "[##############################]");
        assert_eq!(plain(0, 0, 0), "[..............................]");
    }
}
