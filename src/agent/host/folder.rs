//! The models folder, which the agent shares with Ollama.
//!
//! ```text
//! modelshard/files/sha256-…    each file from the store, once
//! modelshard/parked/<name>/    manifests out of Ollama's sight
//! modelshard/models.json       the last good list
//! blobs/sha256-…               Ollama's: templates and the like, and our links into files/
//! manifests/…/<name>/latest    Ollama's
//! ```
//!
//! Ollama keys a runner by the path of its weights, and checks no digest on the way. So the weights are linked under a
//! made-up digest that holds the runner's id, and runners on one file that differ in context or adapter coexist.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use crate::{
    api::{Blob, Entry, Id, Revision, digest},
    runtime::ollama::{Create, MANIFESTS},
};

/// What makes a runner's id as long as a digest.
const PADDING: &str = "0000000000000000000000000000000000000000";
/// By default the kubelet evicts when under a tenth of its disk is free, or 15% of one that holds images too.
const SPARE_PART: u64 = 6;
const BLOBS: &str = "blobs";
const FILES: &str = "modelshard/files";
const PARKED: &str = "modelshard/parked";
const LIST: &str = "modelshard/models.json";

#[derive(Clone)]
pub struct Folder(PathBuf);

#[derive(Deserialize)]
struct Manifest {
    config: Layer,
    layers: Vec<Layer>,
}

#[derive(Deserialize)]
struct Layer {
    digest: String,
}

impl Folder {
    pub fn open(root: &Path) -> io::Result<Self> {
        [BLOBS, FILES, PARKED].iter().try_for_each(|folder| fs::create_dir_all(root.join(folder)))?;
        Ok(Self(root.to_owned()))
    }

    pub fn files(&self) -> PathBuf {
        self.0.join(FILES)
    }

    pub fn file(&self, blob: &Blob) -> PathBuf {
        self.files().join(digest::file_name(&blob.digest))
    }

    /// The bytes by which the files may grow, or have to shrink, for the kubelet to evict no pod over the node's disk.
    pub fn room(&self) -> Option<i64> {
        let disk = rustix::fs::statvfs(&self.0).ok().filter(|disk| disk.f_blocks > 0)?;
        Some((disk.f_bavail as i64 - (disk.f_blocks / SPARE_PART) as i64) * disk.f_frsize as i64)
    }

    pub fn has(&self, blob: &Blob) -> bool {
        fs::metadata(self.file(blob)).is_ok_and(|file| file.len() == blob.size)
    }

    /// Puts the revision's files where Ollama looks for them, and says what to create it from.
    pub fn link(&self, revision: &Revision) -> io::Result<Create> {
        let link = |name: &str, blob: &Blob, digest: &str| {
            let target = Path::new("..").join(FILES).join(digest::file_name(&blob.digest));
            match std::os::unix::fs::symlink(target, self.blob(digest)) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
                _ => Ok((format!("{name}.gguf"), digest.to_owned())),
            }
        };
        let content = &revision.content;
        let weights = link("weights", &content.weights, &format!("sha256:{}{PADDING}", revision.runner))?;
        let projector = content.projector.as_ref().map(|blob| link("projector", blob, &blob.digest)).transpose()?;
        let adapter = content.adapter.as_ref().map(|blob| link("adapter", blob, &blob.digest)).transpose()?;
        let files = [weights].into_iter().chain(projector).collect();
        Ok(Create { files, adapters: adapter.map(|adapter| [adapter].into()), ..Create::default() })
    }

    /// The runner whose weights are at `path`, if that is one of our links.
    pub fn runner_at(&self, path: &Path) -> Option<Id> {
        let name = path.strip_prefix(self.0.join(BLOBS)).ok()?.to_str()?;
        name.strip_prefix("sha256-")?.strip_suffix(PADDING)?.parse().ok()
    }

    /// Keeps the manifest, because creating it again would take Ollama up to half as long as a load.
    pub fn park(&self, revision: Id) {
        if fs::rename(self.manifest(MANIFESTS, revision), self.manifest(PARKED, revision)).is_err() {
            self.forget(revision);
        }
    }

    /// Brings back a parked manifest, and says whether Ollama now has the model, whole.
    pub fn unpark(&self, revision: Id) -> bool {
        let _ = fs::create_dir_all(self.0.join(MANIFESTS));
        let _ = fs::rename(self.manifest(PARKED, revision), self.manifest(MANIFESTS, revision));
        self.installed(revision)
    }

    /// Ollama removes the blobs that no manifest in its sight names, so one that was parked may have lost some.
    pub fn installed(&self, revision: Id) -> bool {
        self.blobs_of(revision).is_some_and(|blobs| blobs.iter().all(|blob| blob.exists()))
    }

    /// The runner that a manifest in Ollama's sight is for.
    pub fn runner_of(&self, revision: Id) -> Option<Id> {
        self.blobs_of(revision)?.iter().find_map(|blob| self.runner_at(blob))
    }

    /// Removes the manifest, wherever it is.
    pub fn forget(&self, revision: Id) {
        for place in [MANIFESTS, PARKED] {
            let _ = fs::remove_dir_all(self.manifest(place, revision));
        }
    }

    /// The revisions that have a manifest, parked or not. Other names are not ours.
    pub fn revisions(&self) -> Vec<Id> {
        let names = [MANIFESTS, PARKED].into_iter().flat_map(|place| children(&self.0.join(place)));
        names.filter_map(|path| Id::from_ollama_name(path.file_name()?.to_str()?)).collect()
    }

    /// Removes every other file, whole or partial.
    pub fn keep_only<'a>(&self, blobs: impl Iterator<Item = &'a Blob>) {
        let kept: std::collections::HashSet<_> = blobs.map(|blob| self.file(blob)).collect();
        for path in children(&self.files()).filter(|path| !kept.contains(path)) {
            let _ = fs::remove_file(path);
        }
    }

    pub fn save_list(&self, entries: &[Entry]) -> io::Result<()> {
        let draft = self.0.join(LIST).with_extension("draft");
        fs::write(&draft, serde_json::to_vec(entries)?)?;
        fs::rename(draft, self.0.join(LIST))
    }

    pub fn saved_list(&self) -> Option<Vec<Entry>> {
        serde_json::from_slice(&fs::read(self.0.join(LIST)).ok()?).ok()
    }

    fn blobs_of(&self, revision: Id) -> Option<Vec<PathBuf>> {
        let text = fs::read(self.manifest(MANIFESTS, revision).join("latest")).ok()?;
        let Manifest { config, layers } = serde_json::from_slice(&text).ok()?;
        Some(layers.iter().chain([&config]).map(|layer| self.blob(&layer.digest)).collect())
    }

    fn manifest(&self, place: &str, revision: Id) -> PathBuf {
        self.0.join(place).join(revision.ollama_name())
    }

    fn blob(&self, digest: &str) -> PathBuf {
        self.0.join(BLOBS).join(digest::file_name(digest))
    }
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Drops a file's clean pages from the page cache, and starts writing out its dirty ones.
pub fn uncache(path: &Path) {
    #[cfg(target_os = "linux")]
    if let Ok(file) = fs::File::open(path) {
        let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
    }
}
