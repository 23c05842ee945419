//! Has the pod's own Ollama turn safetensors into GGUF, and quantise.

use std::{
    collections::{BTreeMap, HashMap},
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::Mutex;

use super::{
    Error,
    manifest::Manifest,
    volume::{self, Hold, Note, Volume, blocking},
};
use crate::{
    api::{Id, Prompting},
    runtime::ollama::{self, Create, Ollama},
};

/// The name that the result has in Ollama until it is taken.
const MODEL: &str = "modelshard-conversion";
/// The same files would fail in the same way, at the cost of minutes of work, unless Ollama has changed.
const REMEMBER_REFUSALS: Duration = Duration::from_mins(30);

const MORE_MEMORY: &str = "if it ran out of memory, raise its limit in spec.store.podTemplate";

#[derive(Clone)]
pub struct Converter {
    ollama: Ollama,
    models: PathBuf,
    volume: Volume,
    /// Ollama's recent refusals. Whoever has the lock converts: two at once could exceed Ollama's memory.
    turn: Arc<Mutex<HashMap<Id, (Instant, Error)>>>,
}

impl Converter {
    pub fn new(ollama: Ollama, models: PathBuf, volume: Volume) -> Self {
        Self { ollama, models, volume, turn: Arc::default() }
    }

    /// The result of an earlier conversion.
    pub fn known(&self, key: Id) -> Option<(Note, Hold)> {
        let note = self.volume.note(key)?;
        let (_, hold) = self.volume.find(&note.blob.digest)?;
        Some((note, hold))
    }

    /// The result is the adapter if `create` has one, and else the weights. `key` stands for the input.
    pub async fn convert(&self, key: Id, create: Create) -> Result<(Note, Hold), Error> {
        let mut refusals = self.turn.clone().lock_owned().await;
        refusals.retain(|_, (when, _)| when.elapsed() < REMEMBER_REFUSALS);
        if let Some(earlier) = self.known(key).map(Ok).or_else(|| Some(Err(refusals.get(&key)?.1.clone()))) {
            return earlier;
        }
        // Ollama works on when its caller leaves, so the turn must outlast a cancelled attempt.
        let this = self.clone();
        let conversion = tokio::spawn(async move {
            let result = this.run(key, &create).await;
            if let Err(refusal @ Error::Conversion(_)) = &result {
                refusals.insert(key, (Instant::now(), refusal.clone()));
            }
            if let Err(error) = this.tidy().await {
                tracing::warn!(%error, "cannot clear Ollama's folder");
            }
            result
        });
        conversion.await.map_err(io::Error::other)?
    }

    async fn run(&self, key: Id, create: &Create) -> Result<(Note, Hold), Error> {
        self.tidy().await?;
        let inputs = [Some(&create.files), create.adapters.as_ref()].into_iter().flatten().flat_map(BTreeMap::values);
        let links: Vec<_> = inputs.map(|digest| (self.volume.blob_path(digest), self.blob_path(digest))).collect();
        // Ollama writes its result twice, and it is about as large as the input.
        let size: u64 = links.iter().filter_map(|(ours, _)| Some(fs::metadata(ours).ok()?.len())).sum();
        self.volume.check_room(2 * size)?;
        blocking(move || Ok(links.iter().try_for_each(|(ours, theirs)| link(ours, theirs))?)).await?;
        self.ollama.create(MODEL, create, &serde_json::json!({})).await.map_err(|error| match error {
            // These files are the likely cause, and would bring it down again.
            ollama::Error::Crashed => Error::Conversion(format!("it stopped during the work; {MORE_MEMORY}")),
            other => other.into(),
        })?;
        let (this, is_adapter) = (self.clone(), create.adapters.is_some());
        blocking(move || this.take_result(key, is_adapter)).await
    }

    fn take_result(&self, key: Id, is_adapter: bool) -> Result<(Note, Hold), Error> {
        let path = self.models.join(ollama::MANIFESTS).join(MODEL).join("latest");
        let nothing = || Error::Conversion("it made no model of these files".into());
        let manifest = Manifest::parse(&fs::read(path)?).ok_or_else(nothing)?;
        let blob = if is_adapter { manifest.adapter() } else { manifest.weights() }.ok_or_else(nothing)?.blob.clone();
        let mut prompting = Prompting::default();
        for (setting, layer) in manifest.settings() {
            setting.apply(&fs::read(self.blob_path(&layer.blob.digest))?, &mut prompting)?;
        }
        self.volume.charge(blob.size)?;
        let _partial = self.volume.holds.hold(&key.to_string());
        link(&self.blob_path(&blob.digest), &self.volume.partial_path(key))?;
        let hold = self.volume.commit(&self.volume.partial_path(key), &blob.digest)?;
        let note = Note { blob, validator: None, prompting };
        self.volume.write_note(key, &note)?;
        Ok((note, hold))
    }

    /// Removes what this or an interrupted conversion left, unless the folder has models that are not ours.
    async fn tidy(&self) -> Result<(), Error> {
        self.ollama.delete(MODEL).await?;
        if self.ollama.has_models().await? {
            return Ok(());
        }
        let models = self.models.clone();
        blocking(move || {
            let blobs = models.join("blobs");
            fs::create_dir_all(&blobs)?;
            volume::names_in(&blobs)?.iter().try_for_each(|name| volume::remove(&blobs.join(name)))?;
            let names = volume::names_in(&models)?;
            let mut workshops = names.iter().filter(|name| name.starts_with("ollama-safetensors"));
            Ok(workshops.try_for_each(|name| fs::remove_dir_all(models.join(name)))?)
        })
        .await
    }

    fn blob_path(&self, digest: &str) -> PathBuf {
        self.models.join("blobs").join(crate::api::digest::file_name(digest))
    }
}

/// Copies where there are no hard links, as between two mounts.
fn link(from: &Path, to: &Path) -> io::Result<()> {
    volume::remove(to)?;
    fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop))
}

impl From<ollama::Error> for Error {
    fn from(error: ollama::Error) -> Self {
        match error {
            ollama::Error::Unreachable(_) | ollama::Error::Crashed => {
                Self::unavailable(format!("the store's Ollama does not answer; {MORE_MEMORY}"))
            }
            ollama::Error::Refused { message, .. } if message.contains("no space left") => Self::VolumeFull,
            ollama::Error::Refused { message, .. } => Self::Conversion(format!("{message:.200}")),
        }
    }
}
