//! The map of the shards: a bar for each, and in it a block for each runner.

use std::fmt::{self, Formatter};

use super::{Text, list};
use crate::{
    api::{human, names},
    placement::{Load, Policy},
    tune::{Forecast, runners},
};

/// A narrower block, in percent of its bar, would show only a letter or two of a name.
const NAMED_FROM: f64 = 5.0;

pub fn section(f: &mut Formatter, pool: &str, forecast: &Forecast, policy: &Policy) -> fmt::Result {
    f.write_str(r#"<h2>The shards</h2><p class="legend"><i class="pinned"></i>Pinned"#)?;
    f.write_str(r#"<i class="on-demand"></i>OnDemand"#)?;
    if policy.overcommit > 1.0 {
        write!(f, ", drawn at 1/{} of its size", policy.overcommit)?;
    }
    write!(f, r#"<i></i>free, of {}</p><div class="map">"#, human(policy.capacity))?;
    for shard in &forecast.shards {
        write!(f, "\n<span>{}</span><div>", Text(names::shard(pool, shard.index)))?;
        let mut blocks: Vec<_> = runners(shard).into_iter().map(|it| (Load::of(it.iter().copied()), it)).collect();
        blocks.sort_by_key(|(load, _)| std::cmp::Reverse((load.pinned, load.on_demand)));
        for (load, replicas) in blocks {
            let names: Vec<_> = replicas.iter().map(|replica| &*forecast.models[replica.model].name).collect();
            let (names, size) = (names.join(", "), human(load.resident()));
            let width =
                (load.pinned as f64 + load.on_demand as f64 / policy.overcommit) * 100.0 / shard.capacity as f64;
            let class = if load.pinned > 0 { "pinned" } else { "on-demand" };
            let label = Text(if width >= NAMED_FROM { &names } else { "" });
            write!(f, r#"<i class="{class}" style="width:{width:.2}%" title="{}: {size}">{label}</i>"#, Text(&names))?;
        }
        let models = shard.replicas.len();
        write!(f, "</div><span>{models} model{}</span>", if models == 1 { "" } else { "s" })?;
    }
    f.write_str("</div>")?;
    if !forecast.unplaced.is_empty() {
        f.write_str("<h2>Unplaced</h2>")?;
        list(f, &forecast.unplaced.iter().map(|it| format!("{}: {}", it.name, it.reason)).collect::<Vec<_>>())?;
    }
    Ok(())
}
