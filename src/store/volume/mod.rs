//! The files on the store's volume.
//!
//! ```text
//! format                  the version of this layout
//! blobs/sha256-HEX        whole files, which get here only by a rename
//! partial/KEY             a download under way, and in KEY.validator the version that it is of
//! notes/KEY               which blob a download or a conversion gave
//! unflushed/sha256-HEX    marks a blob that a loss of power could still damage
//! ```

mod holds;
mod sweep;

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use anyhow::{Context, ensure};
pub use holds::{Hold, Holds};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
pub use sweep::Swept;

use super::Error;
use crate::{
    api::{
        Blob, Id, Prompting,
        digest::{self, file_name},
    },
    sizing::gguf,
};

const FORMAT: &str = "1";
const BLOBS: &str = "blobs";
const PARTIAL: &str = "partial";
const NOTES: &str = "notes";
const UNFLUSHED: &str = "unflushed";
/// Large enough that system calls do not count, small enough for the processor's cache.
pub const CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Volume {
    root: PathBuf,
    pub holds: Holds,
    /// The bytes that may be used, where the file system does not know it.
    limit: u64,
    /// As the last sweep counted them, with what has been written since.
    used: Arc<AtomicU64>,
}

/// Saves doing the same work again, for as long as its blob is kept.
#[derive(Serialize, Deserialize)]
pub struct Note {
    pub blob: Blob,
    /// The ETag or date that the server gave the file.
    pub validator: Option<String>,
    /// What Ollama derived in a conversion.
    pub prompting: Prompting,
}

impl Volume {
    pub fn open(root: &Path, limit: Option<u64>) -> anyhow::Result<Self> {
        let volume =
            Self { root: root.into(), holds: Holds::default(), limit: limit.unwrap_or(u64::MAX), used: Arc::default() };
        let format = fs::read_to_string(root.join("format")).unwrap_or_default();
        ensure!(
            ["", FORMAT].contains(&format.trim()),
            "{} has layout {:.20}, and this store knows only {FORMAT}; run a newer modelshard or use an empty volume",
            root.display(),
            format.trim()
        );
        let prepare = || -> io::Result<()> {
            volume.make_folders()?;
            for digest in volume.digests_in(UNFLUSHED)? {
                volume.verify(&digest)?;
            }
            volume.count().map(drop)
        };
        prepare().with_context(|| format!("cannot use {}", root.display()))?;
        Ok(volume)
    }

    /// Also after someone has emptied the volume under a running store.
    pub fn make_folders(&self) -> io::Result<()> {
        [BLOBS, PARTIAL, NOTES, UNFLUSHED].iter().try_for_each(|folder| fs::create_dir_all(self.root.join(folder)))?;
        let format = self.root.join("format");
        if fs::metadata(&format).is_ok_and(|file| file.len() > 0) { Ok(()) } else { fs::write(format, FORMAT) }
    }

    pub fn blob_path(&self, digest: &str) -> PathBuf {
        self.root.join(BLOBS).join(file_name(digest))
    }

    pub fn partial_path(&self, key: Id) -> PathBuf {
        self.root.join(PARTIAL).join(key.to_string())
    }

    /// The blob, held, if it is here.
    pub fn find(&self, digest: &str) -> Option<(Blob, Hold)> {
        let hold = self.holds.hold(digest);
        Some((Blob { digest: digest.into(), size: fs::metadata(self.blob_path(digest)).ok()?.len() }, hold))
    }

    /// Makes a finished file a blob. Waiting for the disk here would double the time that a large model takes, so the
    /// next sweep does that, and a start before it checks the blob's digest.
    pub fn commit(&self, file: &Path, digest: &str) -> io::Result<Hold> {
        let hold = self.holds.hold(digest);
        if self.blob_path(digest).exists() {
            fs::remove_file(file)?;
        } else {
            File::create(self.root.join(UNFLUSHED).join(file_name(digest)))?;
            fs::rename(file, self.blob_path(digest))?;
        }
        Ok(hold)
    }

    /// Removes the blob if its bytes do not have its digest.
    pub fn verify(&self, digest: &str) -> io::Result<()> {
        let Ok(file) = File::open(self.blob_path(digest)) else { return Ok(()) };
        if !hash(file).is_ok_and(|hash| digest::of(hash) == digest) {
            tracing::warn!(digest, "removing a damaged blob");
            remove(&self.blob_path(digest))?;
        }
        Ok(())
    }

    pub async fn header(&self, blob: &Blob) -> Result<gguf::Header, Error> {
        let (path, size) = (self.blob_path(&blob.digest), blob.size);
        blocking(move || Ok(gguf::read(File::open(path)?, size)?)).await
    }

    /// Refuses early what could only fail later, and would meanwhile fill the volume for everyone.
    pub fn check_room(&self, bytes: u64) -> Result<(), Error> {
        let stats = rustix::fs::statvfs(&self.root).map_err(io::Error::from)?;
        // Some network file systems give no figures.
        let free = if stats.f_blocks == 0 { u64::MAX } else { stats.f_bavail.saturating_mul(stats.f_frsize) };
        let allowed = self.limit.saturating_sub(self.used.load(Relaxed));
        if bytes <= free.min(allowed) { Ok(()) } else { Err(Error::VolumeFull) }
    }

    /// Counts bytes that are written against the limit.
    pub fn charge(&self, bytes: u64) -> Result<(), Error> {
        if self.used.fetch_add(bytes, Relaxed) + bytes <= self.limit { Ok(()) } else { Err(Error::VolumeFull) }
    }

    /// One that was cut short is no JSON, and so no note.
    pub fn note(&self, key: Id) -> Option<Note> {
        read_note(&self.root.join(NOTES).join(key.to_string()))
    }

    pub fn write_note(&self, key: Id, note: &Note) -> io::Result<()> {
        fs::write(self.root.join(NOTES).join(key.to_string()), serde_json::to_vec(note)?)
    }

    fn digests_in(&self, folder: &str) -> io::Result<Vec<String>> {
        let names = names_in(&self.root.join(folder))?;
        Ok(names.iter().map(|name| name.replace('-', ":")).filter(|name| crate::api::uri::is_digest(name)).collect())
    }
}

fn read_note(path: &Path) -> Option<Note> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

pub fn hash(mut file: impl Read) -> io::Result<Sha256> {
    let (mut hash, mut chunk) = (Sha256::new(), vec![0; CHUNK_BYTES]);
    loop {
        match file.read(&mut chunk)? {
            0 => return Ok(hash),
            length => hash.update(&chunk[..length]),
        }
    }
}

pub fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().display().to_string())).collect()
}

/// Removes a file, if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Runs work that reads or writes whole files off the threads that serve.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}
