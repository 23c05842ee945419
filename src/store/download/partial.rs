//! A file that is being downloaded, hashed as it grows.

use std::{
    fs,
    io::{self, Read},
    path::PathBuf,
};

use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;

use crate::{
    api::{Blob, digest},
    store::{
        Error,
        volume::{self, Hold, Volume, blocking},
    },
};

pub struct Partial {
    path: PathBuf,
    /// Absent until there is something to write.
    file: Option<tokio::fs::File>,
    hash: Sha256,
    pub length: u64,
    /// The version of the source's file that these bytes are of.
    pub validator: Option<String>,
}

impl Partial {
    /// Takes up what an earlier attempt, or an earlier process, left at `path`.
    pub async fn resume(path: PathBuf) -> Result<Self, Error> {
        let mut partial = Self { path, file: None, hash: Sha256::new(), length: 0, validator: None };
        let Ok(file) = fs::File::options().read(true).write(true).open(&partial.path) else { return Ok(partial) };
        blocking(move || {
            // The last write of a cancelled attempt may still land. It has the bytes that belong there.
            partial.length = file.metadata()?.len();
            partial.hash = volume::hash((&file).take(partial.length))?;
            partial.validator = fs::read_to_string(partial.validator_path()).ok();
            partial.file = Some(file.into());
            Ok(partial)
        })
        .await
    }

    pub fn restart(&mut self, validator: Option<String>) -> io::Result<()> {
        self.discard()?;
        if let Some(validator) = &validator {
            fs::write(self.validator_path(), validator)?;
        }
        self.file = Some(fs::File::create_new(&self.path)?.into());
        self.validator = validator;
        Ok(())
    }

    /// The write goes on in the background while the next chunk is read and hashed.
    pub async fn append(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.file.as_mut().ok_or(io::ErrorKind::NotFound)?.write_all(chunk).await?;
        self.hash.update(chunk);
        self.length += chunk.len() as u64;
        Ok(())
    }

    /// What has been written so far.
    pub fn blob(&self) -> Blob {
        Blob { digest: digest::of(self.hash.clone()), size: self.length }
    }

    pub async fn commit(&mut self, volume: &Volume) -> io::Result<Hold> {
        self.file.take().ok_or(io::ErrorKind::NotFound)?.flush().await?;
        let hold = volume.commit(&self.path, &self.blob().digest)?;
        volume::remove(&self.validator_path())?;
        Ok(hold)
    }

    pub fn discard(&mut self) -> io::Result<()> {
        (self.file, self.hash, self.length, self.validator) = (None, Sha256::new(), 0, None);
        volume::remove(&self.path)?;
        volume::remove(&self.validator_path())
    }

    fn validator_path(&self) -> PathBuf {
        self.path.with_extension("validator")
    }
}
