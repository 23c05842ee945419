//! What `bench` measures and `tune` reads. A figure that could not be had is left out.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// By name.
    pub models: BTreeMap<String, Measured>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Measured {
    /// The memory booked for its runner.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub booked_bytes: Option<u64>,
    /// The most memory that its runner has used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_seconds: Option<f64>,
    /// For an embedding model, the time to the whole answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_token_seconds: Option<f64>,
    /// A whole request, with no other running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_seconds: Option<f64>,
    /// Over all requests, by how many were sent at once. For an embedding model, tokens read.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tokens_per_second: BTreeMap<u32, f64>,
    /// How many times longer a request takes while another model on its shard is busy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub neighbour_slowdown: Option<f64>,
    /// What cut the measuring short.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

impl Profile {
    /// Takes in a later run. A measurement that was cut short replaces no whole one.
    pub fn add(&mut self, later: Self) {
        for (name, measured) in later.models {
            if measured.failure.is_none() || self.models.get(&name).is_none_or(|earlier| earlier.failure.is_some()) {
                self.models.insert(name, measured);
            }
        }
    }

    /// Looks up one figure by model. A model that lacks it gets the median of those that have it.
    pub fn figure(&self, of: impl Fn(&Measured) -> Option<f64>) -> impl Fn(&str) -> Option<f64> {
        let typical = median(self.models.values().filter_map(&of).collect());
        move |model| self.models.get(model).and_then(&of).or(typical)
    }
}

impl Measured {
    /// The tokens a second with this many requests at once, over those with one. Where that many were not sent, it
    /// is taken to be no better than with fewer.
    pub fn gain(&self, requests: u32) -> Option<f64> {
        let alone = self.tokens_per_second.get(&1).filter(|&&rate| rate > 0.0 && self.tokens_per_second.len() > 1)?;
        let best = self.tokens_per_second.range(..=requests).map(|(_, rate)| rate / alone).fold(1.0, f64::max);
        Some(best.min(requests.into()))
    }
}

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}
