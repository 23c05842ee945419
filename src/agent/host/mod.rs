//! The pod's disk, processes and Ollama: where steps are carried out.

pub mod cgroup;
mod download;
mod draft;
mod folder;
pub mod process;

use std::{
    collections::HashSet,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

pub use download::Store;
pub use folder::Folder;
use serde_json::json;
use tokio::{
    sync::{Mutex, RwLock},
    time::timeout,
};

use super::state::{Failure, Process};
use crate::{
    api::{Blob, Id, MIB, Revision},
    runtime::ollama::{self, Ollama},
};

/// Ollama waits for ever on a runner that dies at its start, and every other load waits behind it.
const CALL_PATIENCE: Duration = Duration::from_mins(1);
/// The slowest disk to wait for, in bytes a second.
const SLOWEST_READ: u64 = 10 * MIB;
/// How long a runner gets to go by Ollama's hand before it is killed.
const STOP_PATIENCE: Duration = Duration::from_secs(2);
/// How long a runner that hangs may hold up the sweeps of the others.
const SWEEP_PATIENCE: Duration = Duration::from_secs(1);
/// Ollama fails a call whose scan of the manifests meets one that is being removed. Twice running is rare already.
const ATTEMPTS: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Download(#[from] download::Error),
    #[error(transparent)]
    Ollama(#[from] ollama::Error),
    #[error("cannot write to the models folder: {0}")]
    Folder(#[from] io::Error),
    #[error("Ollama did not load the model in time")]
    Stalled,
    #[error("the model's runner died as soon as it was loaded")]
    Died,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let crashed = matches!(error, Error::Ollama(ollama::Error::Crashed));
        let message = if crashed { "Ollama crashed while it loaded the model".into() } else { error.to_string() };
        Self { message, crashed }
    }
}

pub struct Host {
    pub folder: Folder,
    pub ollama: Ollama,
    store: Store,
    threads: u32,
    /// Creating or deleting a model removes the small blobs that no manifest names, which another may be about to.
    manifests: Mutex<()>,
    /// Shared by the calls that read a model's files, and held alone for a model that may crash Ollama.
    calls: RwLock<()>,
    /// The files that Ollama has read since the page cache was last emptied of them.
    cached: parking_lot::Mutex<HashSet<Blob>>,
    sees_runners: AtomicBool,
    /// A sweep takes two megabytes of the agent's memory.
    sweeps: Mutex<()>,
}

impl Host {
    pub fn new(folder: Folder, ollama: Ollama, store: Store, threads: u32) -> Arc<Self> {
        let (manifests, calls, cached, sees_runners, sweeps) = Default::default();
        Arc::new(Self { folder, ollama, store, threads, manifests, calls, cached, sees_runners, sweeps })
    }

    pub async fn fetch(&self, revision: &Revision) -> Result<(), Error> {
        for blob in revision.content.blobs() {
            self.store.fetch(blob, &self.folder).await?;
        }
        Ok(())
    }

    pub async fn install(&self, revision: &Revision, alone: bool) -> Result<(), Error> {
        let _manifests = self.manifests.lock().await;
        let files = self.folder.link(revision)?;
        if self.folder.unpark(revision.id) {
            return Ok(());
        }
        let mut settings = json!(revision.prompting());
        settings["parameters"]["num_ctx"] = revision.context_length.into();
        settings["parameters"]["num_thread"] = self.threads.into();
        let name = revision.id.ollama_name();
        let created = self.call(revision, alone, || self.ollama.create(&name, &files, &settings)).await;
        created.inspect_err(|_| self.folder.forget(revision.id))
    }

    /// On cgroup v2 Ollama takes page cache for used memory, and evicts pinned models over it. So when its container
    /// may look `crowded`, the cache is emptied first.
    pub async fn load(&self, revision: &Revision, alone: bool, crowded: bool) -> Result<Option<Process>, Error> {
        if crowded {
            let cached = std::mem::take(&mut *self.cached.lock());
            let files: Vec<_> = cached.iter().map(|blob| self.folder.file(blob)).collect();
            let _ = tokio::task::spawn_blocking(move || files.iter().for_each(|path| folder::uncache(path))).await;
        }
        self.cached.lock().extend(revision.content.blobs().cloned());
        let name = revision.id.ollama_name();
        if let Err(error) = self.call(revision, alone, || self.ollama.load(&name)).await {
            self.stop(revision.runner, None, true).await;
            return Err(error);
        }
        match self.find(revision.runner).pop() {
            Some(process) => Ok(Some(process)),
            None if self.sees_runners.load(Ordering::Relaxed) => Err(Error::Died),
            None => {
                tracing::warn!("no runner process is in sight, so none is measured; keep shareProcessNamespace on");
                Ok(None)
            }
        }
    }

    /// Returns when the runner's memory is free.
    pub async fn stop(&self, runner: Id, name: Option<Id>, force: bool) {
        let processes = self.find(runner);
        let unload = async {
            // Even a dead runner stays on Ollama's books until it is unloaded.
            if let Some(name) = name.map(Id::ollama_name) {
                let _ = despite_scans(|| self.ollama.unload(&name)).await;
            }
            if !force {
                process::exit_of(&processes).await;
            }
        };
        let _ = timeout(STOP_PATIENCE, unload).await;
        if processes.iter().any(|&process| process::exists(process)) {
            self.kill(runner);
            process::exit_of(&processes).await;
        }
    }

    /// Has a runner free the samplers of past requests. If that fails, the next sweep makes up for it.
    pub async fn sweep(&self, runner: Process) {
        let _only_sweep = self.sweeps.lock().await;
        if let Some(port) = process::port(runner) {
            let _ = timeout(SWEEP_PATIENCE, self.ollama.sweep_runner(port)).await;
        }
    }

    pub async fn discard(&self, revision: Id, files: &[Blob]) {
        let _manifests = self.manifests.lock().await;
        // Deleting through Ollama takes the model's small blobs too.
        self.folder.unpark(revision);
        let name = revision.ollama_name();
        let _ = timeout(CALL_PATIENCE, despite_scans(|| self.ollama.delete(&name))).await;
        self.folder.forget(revision);
        self.cached.lock().retain(|blob| !files.contains(blob));
        for blob in files {
            let _ = tokio::fs::remove_file(self.folder.file(blob)).await;
        }
    }

    /// The processes that run this runner's weights from our own folder. There is one, but for orphans.
    pub fn find(&self, runner: Id) -> Vec<Process> {
        let found: Vec<_> = self.runners().filter(|&(id, _)| id == runner).map(|(_, process)| process).collect();
        self.sees_runners.fetch_or(!found.is_empty(), Ordering::Relaxed);
        found
    }

    pub fn runners(&self) -> impl Iterator<Item = (Id, Process)> {
        process::runners(|weights| self.folder.runner_at(weights))
    }

    pub fn kill(&self, runner: Id) {
        self.find(runner).into_iter().for_each(process::kill);
    }

    async fn call<F>(&self, revision: &Revision, alone: bool, call: impl Fn() -> F) -> Result<(), Error>
    where
        F: Future<Output = Result<(), ollama::Error>>,
    {
        let _held = if alone { (Some(self.calls.write().await), None) } else { (None, Some(self.calls.read().await)) };
        let reading = revision.content.blobs().map(|blob| blob.size).sum::<u64>() / SLOWEST_READ;
        let patience = CALL_PATIENCE + Duration::from_secs(reading);
        Ok(timeout(patience, despite_scans(call)).await.map_err(|_| Error::Stalled)??)
    }
}

/// Repeats a call that failed on a manifest's absence: a 404, or the scan's own error.
async fn despite_scans<F>(call: impl Fn() -> F) -> Result<(), ollama::Error>
where
    F: Future<Output = Result<(), ollama::Error>>,
{
    for _ in 1..ATTEMPTS {
        match call().await {
            Err(ollama::Error::Refused { status, message }) if status == 404 || message.contains("/manifests/") => {}
            result => return result,
        }
    }
    call().await
}
