//! Manifests, as registries serve them and as Ollama writes them after a conversion.

use std::collections::HashMap;

use serde::Deserialize;

use super::Error;
use crate::api::{Blob, Parameters, Prompting, human, uri};

/// As for `spec.system`. Settings go into a status and a ConfigMap.
const LARGEST_SETTING: u64 = 128 << 10;

/// A manifest, or an index of them.
#[derive(Deserialize)]
pub struct Manifest {
    config: Option<Descriptor>,
    #[serde(default, deserialize_with = "or_empty")]
    pub layers: Vec<Descriptor>,
    #[serde(default)]
    pub manifests: Vec<Descriptor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    media_type: String,
    #[serde(flatten)]
    pub blob: Blob,
    #[serde(default)]
    pub annotations: HashMap<String, String>,
}

/// A part of an Ollama model that says how it is prompted.
#[derive(Clone, Copy, Debug)]
pub enum Setting {
    Template,
    System,
    Parameters,
    Config,
}

impl Manifest {
    /// Digests become file names and URLs, so a manifest with any other kind is none.
    pub fn parse(json: &[u8]) -> Option<Self> {
        let manifest: Self = serde_json::from_slice(json).ok()?;
        let mut all = manifest.config.iter().chain(&manifest.layers).chain(&manifest.manifests);
        all.all(|part| uri::is_digest(&part.blob.digest)).then_some(manifest)
    }

    pub fn weights(&self) -> Option<&Descriptor> {
        self.ollama_layer("model").or(self.layer("application/vnd.docker.ai.gguf.v3"))
    }

    pub fn projector(&self) -> Option<&Descriptor> {
        self.ollama_layer("projector").or(self.layer("application/vnd.docker.ai.mmproj"))
    }

    pub fn adapter(&self) -> Option<&Descriptor> {
        self.ollama_layer("adapter")
    }

    pub fn settings(&self) -> impl Iterator<Item = (Setting, &Descriptor)> {
        let settings = [
            (Setting::Template, self.ollama_layer("template").or(self.ollama_layer("prompt"))),
            (Setting::System, self.ollama_layer("system")),
            (Setting::Parameters, self.ollama_layer("params")),
            (Setting::Config, self.config.as_ref().filter(|_| self.ollama_layer("model").is_some())),
        ];
        settings.into_iter().filter_map(|(setting, layer)| Some((setting, layer?)))
    }

    fn ollama_layer(&self, kind: &str) -> Option<&Descriptor> {
        self.layer(&format!("application/vnd.ollama.image.{kind}"))
    }

    fn layer(&self, media_type: &str) -> Option<&Descriptor> {
        self.layers.iter().find(|layer| layer.media_type == media_type)
    }
}

impl Setting {
    pub fn apply(self, bytes: &[u8], prompting: &mut Prompting) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Config {
            renderer: Option<String>,
            parser: Option<String>,
        }
        let text = || Some(String::from_utf8_lossy(bytes).into_owned());
        match self {
            Self::Template => prompting.template = text(),
            Self::System => prompting.system = text(),
            Self::Parameters => {
                let parameters: Parameters = serde_json::from_slice(bytes).map_err(|_| self.invalid())?;
                // The limits of the status's schema.
                if parameters.stop.as_ref().is_some_and(|stop| stop.len() > 32 || stop.iter().any(|s| s.len() > 256)) {
                    return Err(self.invalid());
                }
                prompting.parameters = (parameters != Parameters::default()).then(|| parameters.into());
            }
            Self::Config => {
                let config: Config = serde_json::from_slice(bytes).map_err(|_| self.invalid())?;
                (prompting.renderer, prompting.parser) = (config.renderer, config.parser);
            }
        }
        Ok(())
    }

    fn invalid(self) -> Error {
        Error::NotAModel(format!("the manifest's {self:?} layer is malformed; create the model again"))
    }

    pub fn check_size(self, bytes: u64) -> Result<(), Error> {
        let too_long = || format!("the manifest's {self:?} layer is over {}; shorten it", human(LARGEST_SETTING));
        if bytes <= LARGEST_SETTING { Ok(()) } else { Err(Error::NotAModel(too_long())) }
    }
}

/// Go writes an empty list as `null`.
fn or_empty<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Descriptor>, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
