//! Which model answers to which name.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;

use super::{TrainedModel, names};

/// A model's standing when others want one of its names. The least claim keeps the name: the oldest, then by name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim {
    pub created: jiff::Timestamp,
    pub model: String,
}

/// A name that a model asks for and does not get.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    /// In canonical form.
    pub name: String,
    /// The model that answers to it.
    pub keeper: String,
}

impl Claim {
    pub fn of(model: &TrainedModel) -> Self {
        Self {
            created: model.creation_timestamp().map_or(jiff::Timestamp::MAX, |time| time.0),
            model: model.name_any(),
        }
    }
}

/// The model's own name and its aliases, in canonical form.
pub fn claimed(model: &TrainedModel) -> BTreeSet<String> {
    model.metadata.name.iter().chain(&model.spec.aliases).map(|name| names::canonical(name)).collect()
}

/// The names that each of one pool's models loses. A model that loses none is left out.
pub fn conflicts<'a>(models: impl IntoIterator<Item = &'a TrainedModel>) -> BTreeMap<String, Vec<Conflict>> {
    let mut claims: Vec<_> =
        models.into_iter().flat_map(|m| claimed(m).into_iter().map(|n| (n, Claim::of(m)))).collect();
    claims.sort_unstable();
    let mut lost = BTreeMap::<_, Vec<_>>::new();
    for rivals in claims.chunk_by(|a, b| a.0 == b.0) {
        for (name, loser) in &rivals[1..] {
            let conflict = Conflict { name: name.clone(), keeper: rivals[0].1.model.clone() };
            lost.entry(loser.model.clone()).or_default().push(conflict);
        }
    }
    lost
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn model(name: &str, year: u32, aliases: &[&str]) -> TrainedModel {
        let metadata = json!({"name": name, "creationTimestamp": format!("{year}-01-01T00:00:00Z")});
        let spec = json!({"model": {"storageUri": "ollama://m"}, "aliases": aliases});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    fn lost(model: &str, name: &str, keeper: &str) -> BTreeMap<String, Vec<Conflict>> {
        [(model.into(), vec![Conflict { name: name.into(), keeper: keeper.into() }])].into()
    }

    #[test]
    fn the_older_model_keeps_a_name_however_it_is_spelled() {
        assert_eq!(conflicts(&[model("a", 2021, &[]), model("b", 2020, &["A:Latest"])]), lost("a", "a", "b"));
    }

    #[test]
    fn models_of_one_age_are_ranked_by_name() {
        assert_eq!(conflicts(&[model("b", 2020, &["x"]), model("a", 2020, &["x"])]), lost("b", "x", "a"));
    }

    #[test]
    fn a_model_is_no_rival_to_itself() {
        assert!(conflicts(&[model("a", 2020, &["a:latest", "A"])]).is_empty());
    }
}
