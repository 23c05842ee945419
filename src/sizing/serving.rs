//! The pool's settings that change what a model needs, read as Ollama reads them.

use serde::Serialize;

use crate::api::{Id, ModelPoolSpec, names::VERSION};

const FLASH_ATTENTION: &str = "OLLAMA_FLASH_ATTENTION";
const NEW_ENGINE: &str = "OLLAMA_NEW_ENGINE";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Serving {
    pub parallel: u32,
    /// `OLLAMA_FLASH_ATTENTION`. Unset, Ollama decides by the model's family.
    pub flash_attention: Option<bool>,
    /// `OLLAMA_KV_CACHE_TYPE`, which takes effect only with flash attention.
    pub kv_cache: KvCache,
    /// `OLLAMA_NEW_ENGINE`.
    pub new_engine: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum KvCache {
    #[default]
    F16,
    Q8,
    Q4,
}

impl Serving {
    pub fn of(pool: &ModelPoolSpec) -> Self {
        // Of two variables with one name, Kubernetes sets the last.
        let find = |name: &str| pool.ollama.env.iter().rfind(|variable| variable.name == name);
        let text = |name| {
            let value = find(name)?.value.as_deref()?.trim().trim_matches(['"', '\'']);
            (!value.is_empty()).then_some(value)
        };
        // Whatever is not one of Go's spellings of false counts as true.
        let switch = |name| text(name).map(|value| !["0", "f", "F", "false", "False", "FALSE"].contains(&value));
        // A value from a Secret or a ConfigMap cannot be seen from here, so it counts as the costlier choice.
        let hidden = |name| find(name).is_some_and(|variable| variable.value_from.is_some());
        Self {
            parallel: pool.ollama.parallel,
            flash_attention: if hidden(FLASH_ATTENTION) { Some(false) } else { switch(FLASH_ATTENTION) },
            kv_cache: match text("OLLAMA_KV_CACHE_TYPE").map(str::to_lowercase).as_deref() {
                Some("q8_0") => KvCache::Q8,
                Some("q4_0") => KvCache::Q4,
                _ => KvCache::F16,
            },
            new_engine: hidden(NEW_ENGINE) || switch(NEW_ENGINE) == Some(true),
        }
    }

    /// Equal for the pods in which a model needs the same memory.
    pub fn fingerprint(self) -> Id {
        Id::of(&(VERSION, self))
    }
}

impl Default for Serving {
    fn default() -> Self {
        Self::of(&ModelPoolSpec::default())
    }
}

impl KvCache {
    /// The bytes that hold 32 values.
    pub(super) fn block_bytes(self) -> u64 {
        match self {
            Self::F16 => 64,
            Self::Q8 => 34,
            Self::Q4 => 18,
        }
    }
}
