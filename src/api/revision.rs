//! Revisions: immutable versions of a model, named by their hash.

use std::{borrow::Cow, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256};

use super::{Content, Parameters, Prompting, TrainedModelSpec};

/// The first 96 bits of a SHA-256, in hex.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id([u32; 3]);

impl Id {
    /// Stored objects hold these hashes, so what goes into one cannot change without reloading every model.
    pub fn of(value: &impl Serialize) -> Self {
        let hash = Sha256::digest(serde_json::to_vec(value).expect("plain data serialises"));
        Self::from_bytes(&hash)
    }

    /// Words compare faster than bytes, and the planner sorts by these on every pass.
    fn from_bytes(bytes: &[u8]) -> Self {
        Self(std::array::from_fn(|word| u32::from_be_bytes(bytes.as_chunks().0[word])))
    }

    /// The only name by which Ollama knows a revision.
    pub fn ollama_name(self) -> String {
        format!("modelshard-{self}")
    }

    /// The revision behind one of Ollama's names, if it is ours.
    pub fn from_ollama_name(name: &str) -> Option<Self> {
        name.strip_suffix(":latest").unwrap_or(name).strip_prefix("modelshard-")?.parse().ok()
    }
}

/// Everything that Ollama needs to serve one version of a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    pub id: Id,
    /// Equal for revisions that one runner process can serve together.
    pub runner: Id,
    /// The spec's, capped at what the model was trained for, as Ollama would cap it.
    pub context_length: u32,
    /// The store's answer, unchanged, so that it can be recovered from here.
    pub content: Content,
    /// What the spec lays over the content's prompting.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub overrides: Prompting,
}

impl Revision {
    pub fn new(content: &Content, spec: &TrainedModelSpec) -> Self {
        let context_length = match content.shape.trained_context {
            0 => spec.context_length,
            trained => spec.context_length.min(trained),
        };
        let overrides = Prompting {
            system: spec.system.clone(),
            template: spec.template.clone(),
            parameters: spec.parameters.clone(),
            ..Prompting::default()
        };
        let runner = Id::of(&(&content.weights, &content.projector, &content.adapter, context_length));
        let id = Id::of(&(runner, &content.prompting, &overrides));
        Self { id, runner, context_length, content: content.clone(), overrides }
    }

    /// The source's prompting with the spec's laid over it.
    pub fn prompting(&self) -> Prompting {
        let (base, over) = (self.content.prompting.clone(), self.overrides.clone());
        let (renderer, parser) = if over.template.is_some() { (None, None) } else { (base.renderer, base.parser) };
        Prompting {
            system: over.system.or(base.system),
            template: over.template.or(base.template),
            parameters: [base.parameters, over.parameters].into_iter().flatten().reduce(|base, over| base.with(&over)),
            renderer,
            parser,
        }
    }
}

impl Parameters {
    fn with(&self, overrides: &Self) -> Box<Self> {
        let mut merged = serde_json::json!(self);
        json_patch::merge(&mut merged, &serde_json::json!(overrides));
        serde_json::from_value(merged).expect("both halves are parameters")
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0.map(u32::to_be_bytes).as_flattened()))
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Id {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(|bytes: [u8; 12]| Self::from_bytes(&bytes))
    }
}

impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl JsonSchema for Id {
    fn schema_name() -> Cow<'static, str> {
        "Id".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": "^[0-9a-f]{24}$"})
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn revision(mut spec: Value) -> Revision {
        spec["model"] = json!({"storageUri": "ollama://m"});
        let content = json!({
            "weights": {"digest": "sha256:00", "size": 1},
            "shape": {"trainedContext": 4096},
            "system": "from the source",
            "parameters": {"top_k": 5, "temperature": 1.0},
        });
        Revision::new(&serde_json::from_value(content).unwrap(), &serde_json::from_value(spec).unwrap())
    }

    #[test]
    fn prompting_makes_a_new_revision_on_the_same_runner() {
        let (plain, variant) = (revision(json!({})), revision(json!({"system": "billing"})));
        assert_ne!(plain.id, variant.id);
        assert_eq!(plain.runner, variant.runner);
    }

    #[test]
    fn context_length_needs_another_runner_only_where_it_takes_effect() {
        let runner = |length: u32| revision(json!({"contextLength": length})).runner;
        assert_ne!(runner(2048), runner(4096));
        assert_eq!(runner(4096), runner(8192));
    }

    #[test]
    fn the_spec_overrides_the_source_one_parameter_at_a_time() {
        let prompting = revision(json!({"parameters": {"temperature": 0.0}})).prompting();
        let expected = json!({"system": "from the source", "parameters": {"top_k": 5, "temperature": 0.0}});
        assert_eq!(json!(prompting), expected);
    }

    #[test]
    fn only_our_own_ollama_names_are_recognised() {
        let id = revision(json!({})).id;
        assert_eq!(Id::from_ollama_name(&format!("{}:latest", id.ollama_name())), Some(id));
        assert_eq!(Id::from_ollama_name("modelshard-demo:latest"), None);
    }
}
