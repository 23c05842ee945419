//! `pvc://`: a file or folder in a claim that the pool lists.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use rustix::fs::OFlags;

use super::{Grant, Identity, Located, MOST_LISTED, Origin, Remote, Wish, too_many_files};
use crate::{
    api::{Id, uri::Location},
    store::{Error, volume::blocking},
};

/// A path that may be followed through links only as far as the listed prefix reaches.
#[derive(Clone)]
pub struct ClaimFile {
    pub uri: String,
    path: PathBuf,
    fence: PathBuf,
}

pub async fn locate(claims: &Path, grant: &Grant, at: &Location, wish: Wish<'_>) -> Result<Located, Error> {
    let uri = format!("pvc://{}/{}", at.root, at.path).trim_end_matches('/').to_owned();
    let Some(prefix) = &grant.prefix else {
        return Err(Error::NotAllowed(format!(
            "the pool does not list {uri}; add {{prefix: \"pvc://{}/\"}} to its spec.sources",
            at.root
        )));
    };
    let claim = claims.join(&at.root).canonicalize();
    let claim = claim.map_err(|_| Error::unavailable(format!("the claim {} is not mounted yet", at.root)))?;
    let fence = prefix.segments().iter().skip(1).fold(claim.clone(), |path, segment| path.join(segment));
    let top = ClaimFile { uri: uri.clone(), path: claim.join(&at.path), fence };
    let mut files = blocking(move || top.files()).await?;
    match files.pop_if(|file| file.name.is_empty()) {
        Some(file) => Ok(Located::file(file)),
        None => Located::among(&uri, files, wish),
    }
}

impl ClaimFile {
    pub fn open(&self) -> Result<File, Error> {
        // Opening a pipe would wait for a writer.
        let file = File::options().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(self.real(&self.path)?);
        let file = file.map_err(|error| self.unreadable(&error))?;
        // A link may have been swapped since the check, so what was really opened is checked too.
        self.real(Path::new(&format!("/proc/self/fd/{}", file.as_raw_fd())))?;
        Ok(file)
    }

    /// This file, with no name, or every file in this folder.
    fn files(&self) -> Result<Vec<Remote>, Error> {
        let top = fs::metadata(self.real(&self.path)?).map_err(|error| self.unreadable(&error))?;
        if top.is_file() {
            return Ok(vec![self.remote(String::new(), &top)]);
        }
        let (mut files, mut folders, mut seen) = (Vec::new(), vec![PathBuf::new()], 0);
        while let Some(folder) = folders.pop() {
            let entries = match fs::read_dir(self.path.join(&folder)) {
                Ok(entries) => entries,
                Err(error) if folder.as_os_str().is_empty() => return Err(self.unreadable(&error)),
                // Such as lost+found.
                Err(_) => continue,
            };
            for entry in entries.flatten().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
                seen += 1;
                if seen > MOST_LISTED {
                    return Err(too_many_files(&self.uri));
                }
                let name = folder.join(entry.file_name());
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    folders.push(name);
                } else if let Some(metadata) = fs::metadata(entry.path()).ok().filter(fs::Metadata::is_file) {
                    let name = name.display().to_string();
                    let file =
                        Self { uri: format!("{}/{name}", self.uri), path: entry.path(), fence: self.fence.clone() };
                    files.push(file.remote(name, &metadata));
                }
            }
        }
        Ok(files)
    }

    fn remote(&self, name: String, metadata: &fs::Metadata) -> Remote {
        // Unlike the time of modification, the time of change cannot be set back by a copy.
        let version = Id::of(&(&self.uri, metadata.len(), metadata.ctime(), metadata.ctime_nsec()));
        Remote {
            name,
            origin: Origin::Claim(self.clone()),
            identity: Identity::Version(version),
            size: Some(metadata.len()),
        }
    }

    fn real(&self, path: &Path) -> Result<PathBuf, Error> {
        let real = path.canonicalize().map_err(|error| self.unreadable(&error))?;
        let outside = || Error::NotAllowed(format!("{} is a link out of the prefix that the pool lists", self.uri));
        if real.starts_with(&self.fence) { Ok(real) } else { Err(outside()) }
    }

    pub fn unreadable(&self, error: &io::Error) -> Error {
        let uri = &self.uri;
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
                Error::NotFound(format!("{uri} is no file or folder; check the URI"))
            }
            io::ErrorKind::PermissionDenied => Error::Denied(format!("the store may not read {uri}; make it readable")),
            _ => Error::unavailable(format!("cannot read {uri}: {error}")),
        }
    }
}
