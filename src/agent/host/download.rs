//! Files from the store: verified, atomic, and in constant memory, page cache included.

use std::{io, sync::Arc, time::Duration};

use http::{StatusCode, header::CACHE_CONTROL};
use sha2::{Digest, Sha256};
use tokio::{
    sync::{Mutex, Semaphore},
    time::{Instant, timeout},
};
use url::Url;

use super::{Folder, draft::Draft, folder::uncache};
use crate::{
    api::{Blob, MIB, digest, wire},
    runtime::{self, retry::Backoff, shared::SharedByKey, token::Token},
};

/// Files from this size up have lanes of their own, so that they hold up no small one.
const LARGE: u64 = 128 * MIB;
/// The downloads at once of each kind. Their unwritten pages must fit in the agent's memory together.
const LANES: usize = 2;
/// A store that sends nothing for this long is taken to be gone.
const SILENCE: Duration = Duration::from_secs(20);
/// About six seconds of asking a store that is starting or says to retry, before the model is reported as failed.
const ATTEMPTS: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot fetch the model's files: the store does not answer")]
    Unreachable,
    #[error("cannot fetch the model's files: the store answers {0}")]
    Refused(StatusCode),
    #[error("the store's copy of {0} does not match its digest")]
    Corrupt(String),
    #[error("cannot write the model's files: {}", .0.kind())]
    Write(#[from] io::Error),
}

pub struct Store {
    url: Url,
    token: Token,
    http: reqwest::Client,
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
    /// A lock for each file that is wanted now, so that it is downloaded once.
    wanted: SharedByKey<Blob, Mutex<()>>,
}

impl Store {
    pub fn new(url: Url, token: Token) -> reqwest::Result<Self> {
        let (small, large) = (Semaphore::new(LANES).into(), Semaphore::new(LANES).into());
        Ok(Self { url, token, http: runtime::local_client()?, small, large, wanted: SharedByKey::default() })
    }

    /// Returns when the file is in the folder. Dropping the call leaves nothing behind.
    pub async fn fetch(&self, blob: &Blob, folder: &Folder) -> Result<(), Error> {
        let lock = self.wanted.get(blob.clone());
        let _only_download = lock.lock().await;
        if folder.has(blob) {
            return Ok(());
        }
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(3));
        let (mut doubted, began) = (false, Instant::now());
        for _ in 1..ATTEMPTS {
            match self.download(blob, folder, doubted).await {
                Err(Error::Refused(StatusCode::SERVICE_UNAVAILABLE)) => backoff.pause().await,
                Err(Error::Unreachable) if began.elapsed() < SILENCE => backoff.pause().await,
                Err(Error::Corrupt(_)) if !doubted => doubted = true,
                result => return result,
            }
        }
        self.download(blob, folder, doubted).await
    }

    /// `doubted` has the store check its own copy first.
    async fn download(&self, blob: &Blob, folder: &Folder, doubted: bool) -> Result<(), Error> {
        let lane = if blob.size < LARGE { &self.small } else { &self.large }.clone().acquire_owned().await;
        let mut url = self.url.clone();
        url.set_path(&format!("{}{}", wire::BLOBS_PATH, blob.digest));
        let mut request = self.http.get(url).header(wire::TOKEN_HEADER, self.token.value());
        if doubted {
            request = request.header(CACHE_CONTROL, "no-cache");
        }
        let mut response = heard(request.send()).await?;
        if response.status() != StatusCode::OK {
            return Err(Error::Refused(response.status()));
        }
        let (mut draft, mut hash, mut size) = (Draft::new(&folder.files(), blob.size)?, Sha256::new(), 0);
        while size <= blob.size
            && let Some(chunk) = heard(response.chunk()).await?
        {
            hash.update(&chunk);
            size += chunk.len() as u64;
            draft.append(&chunk).await?;
        }
        if size != blob.size || blob.digest != digest::of(hash) {
            return Err(Error::Corrupt(blob.digest.clone()));
        }
        let path = folder.file(blob);
        let file = draft.persist(&path).await?;
        // The load need not wait for the last pages to reach the disk, but the lane's next download must.
        tokio::task::spawn_blocking(move || {
            if let Err(error) = file.sync_data() {
                tracing::warn!(%error, "cannot write a model's file out");
            }
            uncache(&path);
            drop(lane);
        });
        Ok(())
    }
}

async fn heard<T>(call: impl Future<Output = reqwest::Result<T>>) -> Result<T, Error> {
    let answer = timeout(SILENCE, call).await.map_err(|_| Error::Unreachable)?;
    answer.inspect_err(|error| tracing::debug!(?error, "download failed")).map_err(|_| Error::Unreachable)
}
