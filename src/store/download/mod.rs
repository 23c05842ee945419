//! Brings each file onto the volume once, however many models want it.

mod body;
mod lanes;
mod partial;

use std::{pin::pin, sync::atomic::Ordering::Relaxed, time::Duration};

use body::Body;
use futures::TryStreamExt;
use lanes::{Lanes, Seat};
use partial::Partial;
use prometheus_client::metrics::counter::Counter;
use tokio::time::timeout;

use super::{
    Error,
    source::{Identity, Origin, Remote},
    trail::{Trail, Transfer},
    volume::{Hold, Note, Volume},
};
use crate::{
    api::{Blob, Id, Prompting},
    runtime::shared::SharedByKey,
    sizing::gguf,
};

/// Keeps a server that cuts every answer short from being asked in a tight loop.
const RESUME_PAUSE: Duration = Duration::from_millis(100);

/// A server that takes longer to answer may be dead, and must not keep other downloads from their seats.
const SLOW_ANSWER: Duration = Duration::from_secs(2);

pub struct Downloads {
    volume: Volume,
    transfers: SharedByKey<Id, Transfer>,
    lanes: Lanes,
    downloaded_bytes: Counter,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Expect {
    /// Anything else is refused at its first bytes.
    Gguf,
    Anything,
}

impl Downloads {
    pub fn new(volume: Volume, downloaded_bytes: Counter) -> Self {
        Self { volume, transfers: SharedByKey::default(), lanes: Lanes::new(), downloaded_bytes }
    }

    /// The file's blob, which `trail` then holds. A new value of `refresh` takes no server's word that a file is
    /// unchanged.
    pub async fn get(
        &self,
        file: &Remote,
        expect: Expect,
        refresh: Option<&str>,
        trail: &Trail,
    ) -> Result<Blob, Error> {
        let key = match &file.identity {
            Identity::Digest(digest) => Id::of(digest),
            Identity::Version(version) => *version,
            Identity::Address(address) => Id::of(&(address, refresh)),
        };
        let transfer = self.transfers.get(key);
        trail.follow(transfer.clone());
        let _turn = transfer.turn.lock().await;
        let (blob, hold) = if let Some(known) = self.known(file, key).await? {
            known
        } else {
            trail.keep(self.volume.holds.hold(&key.to_string()));
            self.download(file, key, expect, &transfer).await?
        };
        trail.keep(hold);
        Ok(blob)
    }

    async fn known(&self, file: &Remote, key: Id) -> Result<Option<(Blob, Hold)>, Error> {
        if let Identity::Digest(digest) = &file.identity {
            return Ok(self.volume.find(digest));
        }
        let Some(note) = self.volume.note(key) else { return Ok(None) };
        let in_use = self.volume.holds.is_held(&note.blob.digest);
        let Some(found) = self.volume.find(&note.blob.digest) else { return Ok(None) };
        let current = match (&file.identity, &file.origin, &note.validator) {
            (Identity::Address(_), Origin::Web(site, url), Some(validator)) => {
                body::is_unchanged(site, url, validator, note.blob.size).await?
            }
            // With no way to ask, a URL means the same bytes for as long as a model uses them.
            (Identity::Address(_), ..) => in_use,
            _ => true,
        };
        Ok(current.then_some(found))
    }

    async fn download(
        &self,
        file: &Remote,
        key: Id,
        expect: Expect,
        transfer: &Transfer,
    ) -> Result<(Blob, Hold), Error> {
        self.volume.make_folders()?;
        let mut partial = Partial::resume(self.volume.partial_path(key)).await?;
        let mut download = Download { file, expect, transfer, seat: self.lanes.seat(), downloads: self };
        let hold = match download.finish(&mut partial).await {
            Ok(hold) => hold,
            // What has arrived is good, and the next attempt resumes it.
            Err(error @ Error::Unavailable { .. }) => return Err(error),
            Err(error) => return Err(partial.discard().map_or_else(Error::from, |()| error)),
        };
        let note = Note { blob: partial.blob(), validator: partial.validator, prompting: Prompting::default() };
        let worth_noting = match file.identity {
            Identity::Digest(_) => false,
            // Else a broken file that is then mended would never be looked at again.
            Identity::Address(_) if note.validator.is_none() => self.volume.header(&note.blob).await.is_ok(),
            _ => true,
        };
        if worth_noting {
            self.volume.write_note(key, &note)?;
        }
        Ok((note.blob, hold))
    }
}

struct Download<'a> {
    file: &'a Remote,
    expect: Expect,
    transfer: &'a Transfer,
    seat: Seat<'a>,
    downloads: &'a Downloads,
}

impl Download<'_> {
    async fn finish(&mut self, partial: &mut Partial) -> Result<Hold, Error> {
        let mut furthest = partial.length;
        while let Err(error) = self.receive(partial).await {
            let was_cut = matches!(error, Error::Unavailable { retry_after: None, .. }) && partial.length > furthest;
            if !was_cut {
                return Err(error);
            }
            furthest = partial.length;
            tokio::time::sleep(RESUME_PAUSE).await;
        }
        let has_digest = !matches!(&self.file.identity, Identity::Digest(digest) if *digest != partial.blob().digest);
        if !has_digest || self.file.size.is_some_and(|size| size != partial.length) {
            return Err(Error::DigestMismatch(self.file.label()));
        }
        Ok(partial.commit(&self.downloads.volume).await?)
    }

    /// Appends one answer's worth.
    async fn receive(&mut self, partial: &mut Partial) -> Result<(), Error> {
        let mut body = self.open(partial).await?;
        if body.start == 0 {
            partial.restart(body.validator.take())?;
        }
        while let Some(chunk) = body.chunks.try_next().await? {
            let is_gguf = || chunk.iter().zip(b"GGUF").all(|(sent, magic)| sent == magic);
            if partial.length == 0 && self.expect == Expect::Gguf && !is_gguf() {
                return Err(gguf::Error::NotGguf.into());
            }
            self.downloads.volume.charge(chunk.len() as u64)?;
            partial.append(&chunk).await?;
            if self.file.size.is_some_and(|size| partial.length > size) {
                return Err(Error::DigestMismatch(self.file.label()));
            }
            self.downloads.downloaded_bytes.inc_by(chunk.len() as u64);
            self.transfer.done.store(partial.length, Relaxed);
            self.seat.admit(partial.length).await;
        }
        if body.total.is_some_and(|total| partial.length < total) {
            return Err(Error::unavailable(format!("{} ended before its stated length", self.file.label())));
        }
        Ok(())
    }

    /// Opens the rest of the file, once it has room on the volume and a seat.
    async fn open(&mut self, partial: &Partial) -> Result<Body, Error> {
        // Bytes of an unknown version can be continued only if the end result can be checked.
        let resumable = partial.validator.is_some() || !matches!(self.file.identity, Identity::Address(_));
        let offset = if resumable { partial.length } else { 0 };
        let validator = partial.validator.as_deref().filter(|_| !matches!(self.file.identity, Identity::Digest(_)));
        let mut size = self.file.size;
        loop {
            self.make_way(size.unwrap_or(0), partial).await?;
            let mut opening = pin!(Body::open(&self.file.origin, offset, validator));
            let body = if let Ok(body) = timeout(SLOW_ANSWER, &mut opening).await {
                body?
            } else {
                self.seat.leave_if_small();
                opening.await?
            };
            size = size.or(body.total);
            // A connection would not survive a long wait, so it is opened again afterwards.
            if !self.seat.must_queue(size.unwrap_or(0)) {
                self.make_way(size.unwrap_or(0), partial).await?;
                return Ok(body);
            }
        }
    }

    async fn make_way(&mut self, size: u64, partial: &Partial) -> Result<(), Error> {
        self.transfer.total.store(size, Relaxed);
        self.transfer.done.store(partial.length, Relaxed);
        self.seat.admit(size).await;
        self.downloads.volume.check_room(size.saturating_sub(partial.length))
    }
}
