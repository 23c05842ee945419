//! How a model's memory adds up.

use serde::Serialize;

use super::Case;
use crate::{
    api::{Basis, human},
    cli::output::table,
    sizing::{self, Estimate, Parts},
};

/// In bytes, for one copy.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Memory {
    booked: u64,
    basis: Basis,
    declared: Option<u64>,
    /// The highest use seen; 0 if it has not run.
    peak: u64,
    /// `None` until the store has read the file.
    estimate: Option<Sum>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Sum {
    weights: u64,
    kv_cache: u64,
    compute: u64,
    runner: u64,
    server: u64,
    margin: u64,
    total: u64,
    floor: u64,
    cautious: bool,
    context_length: u32,
    parallel: u32,
}

impl Memory {
    pub(super) fn of(case: &Case) -> Option<Self> {
        let entry = &case.wanted.as_ref()?.entry;
        let estimate = entry.revision.as_ref().map(|revision| {
            let Estimate { floor, total, cautious, parts } = sizing::estimate(revision, case.serving);
            let Parts { weights, kv_cache, compute, runner, server, margin } = parts;
            let parallel = sizing::Admission::of(&revision.content.shape, case.serving).booked;
            let context_length = revision.context_length;
            Sum { weights, kv_cache, compute, runner, server, margin, total, floor, cautious, context_length, parallel }
        });
        Some(Self {
            booked: entry.booked(),
            basis: entry.basis,
            declared: case.model.spec.model.memory.as_ref().map(crate::api::Quantity::value),
            peak: case.model.status.as_ref().and_then(|it| it.memory.as_ref()).map_or(0, |memory| memory.measured),
            estimate,
        })
    }

    pub(super) fn text(&self) -> String {
        let row = |name: &str, bytes: u64, note: &str| {
            [name.into(), format!("{:>10}", human(bytes).to_string()), note.into()]
        };
        let mut rows: Vec<[String; 3]> = Vec::new();
        if let Some(sum) = &self.estimate {
            let caution = if sum.cautious { "cautious, since the architecture is unknown" } else { "" };
            rows.extend([
                row("  weights", sum.weights, ""),
                row("+ KV cache", sum.kv_cache, &format!("{} tokens x {} at once", sum.context_length, sum.parallel)),
                row("+ compute", sum.compute, "the intermediate results of a batch"),
                row("+ runner", sum.runner, "the process and its tokenizer"),
                row("+ server", sum.server, "what Ollama's server takes for it"),
                row("+ margin", sum.margin, caution),
                row("= estimate", sum.total, &format!("under full load; it provably needs {}", human(sum.floor))),
            ]);
        }
        let why = match (self.basis, self.declared) {
            (Basis::Declared, _) if self.estimate.is_none() => "as declared; the store has not sized it yet".into(),
            (Basis::Declared, _) => "as declared".into(),
            (Basis::Estimated, None) => "the estimate".into(),
            (Basis::Estimated, Some(declared)) => {
                format!("the estimate, since the declared {} is too little", human(declared))
            }
            (Basis::Measured, _) => "measured, after it outgrew its booking".into(),
        };
        rows.push(row("  booked", self.booked, &why));
        rows.extend((self.peak > 0).then(|| row("  peak", self.peak, "the highest use seen")));
        table(rows)
    }
}
