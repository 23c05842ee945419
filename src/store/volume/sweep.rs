//! The volume's upkeep: flushes new blobs, collects garbage and finds what is missing.

use std::{
    collections::HashSet,
    fs::{self, File},
    io,
    sync::atomic::Ordering::Relaxed,
};

use super::{BLOBS, Hold, NOTES, PARTIAL, UNFLUSHED, Volume, names_in, read_note, remove};
use crate::api::{digest::file_name, uri};

#[derive(Debug, Default)]
pub struct Swept {
    /// Whether anything was removed.
    pub freed: bool,
    /// The blobs that are held but not here.
    pub missing: HashSet<Hold>,
    pub blobs: usize,
    pub bytes: u64,
}

impl Volume {
    /// `collect` is false while it is not known what is in use.
    pub fn sweep(&self, collect: bool) -> io::Result<Swept> {
        self.make_folders()?;
        self.flush()?;
        let freed = collect && self.collect()?;
        let present: HashSet<String> = self.digests_in(BLOBS)?.into_iter().collect();
        let is_missing = |hold: &Hold| uri::is_digest(hold.name()) && !present.contains(hold.name());
        Ok(Swept {
            freed,
            missing: self.holds.held().into_iter().filter(is_missing).collect(),
            blobs: present.len(),
            bytes: self.count()?,
        })
    }

    /// Measures the bytes in use anew.
    pub(super) fn count(&self) -> io::Result<u64> {
        let files = fs::read_dir(self.root.join(BLOBS))?.chain(fs::read_dir(self.root.join(PARTIAL))?);
        let bytes = files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum();
        self.used.store(bytes, Relaxed);
        Ok(bytes)
    }

    fn flush(&self) -> io::Result<()> {
        for digest in self.digests_in(UNFLUSHED)? {
            match File::open(self.blob_path(&digest)).map(|blob| blob.sync_all()) {
                // The disk did not take it, so it is fetched again.
                Ok(Err(_)) => remove(&self.blob_path(&digest))?,
                // Its rename may be a moment away.
                Err(_) if self.holds.is_held(&digest) => continue,
                _ => {}
            }
            remove(&self.root.join(UNFLUSHED).join(file_name(&digest)))?;
        }
        Ok(())
    }

    fn collect(&self) -> io::Result<bool> {
        let mut freed = false;
        for digest in self.digests_in(BLOBS)? {
            if self.holds.collect(&digest, || remove(&self.blob_path(&digest))).transpose()?.is_some() {
                tracing::info!(digest, "collected a blob that nothing uses");
                freed = true;
            }
        }
        let partial = self.root.join(PARTIAL);
        let names = names_in(&partial)?;
        for key in names.iter().filter_map(|name| name.split('.').next()).collect::<HashSet<_>>() {
            let both = || remove(&partial.join(key)).and(remove(&partial.join(key).with_extension("validator")));
            freed |= self.holds.collect(key, both).transpose()?.is_some();
        }
        if freed {
            for path in names_in(&self.root.join(NOTES))?.iter().map(|name| self.root.join(NOTES).join(name)) {
                if !read_note(&path).is_some_and(|note| self.blob_path(&note.blob.digest).exists()) {
                    remove(&path)?;
                }
            }
        }
        Ok(freed)
    }
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;
    use crate::api::{Id, digest};

    fn add(volume: &Volume, bytes: &str) -> Hold {
        let partial = volume.partial_path(Id::of(&bytes));
        fs::write(&partial, bytes).unwrap();
        volume.commit(&partial, &digest::of(Sha256::new_with_prefix(bytes))).unwrap()
    }

    #[test]
    fn a_start_removes_a_blob_that_was_damaged_before_it_was_flushed() {
        let root = tempfile::tempdir().unwrap();
        let volume = Volume::open(root.path(), None).unwrap();
        let [whole, torn] = ["whole", "torn"].map(|bytes| add(&volume, bytes));
        fs::write(volume.blob_path(torn.name()), "\0\0\0\0").unwrap();
        let volume = Volume::open(root.path(), None).unwrap();
        assert!(volume.find(whole.name()).is_some() && volume.find(torn.name()).is_none());
    }

    #[test]
    fn sweeps_remove_what_is_not_held_and_name_what_is_held_but_gone() {
        let root = tempfile::tempdir().unwrap();
        let volume = Volume::open(root.path(), None).unwrap();
        let [_kept, lost] = ["kept", "lost"].map(|bytes| add(&volume, bytes));
        drop(add(&volume, "garbage"));
        fs::write(volume.partial_path(Id::of(&1)), "abandoned").unwrap();
        fs::remove_file(volume.blob_path(lost.name())).unwrap();
        assert!(!volume.sweep(false).unwrap().freed && !volume.sweep(true).unwrap().freed);
        let swept = volume.sweep(true).unwrap();
        assert_eq!((swept.freed, swept.blobs, swept.bytes, swept.missing), (true, 1, 4, [lost].into()));
        assert!(names_in(&root.path().join(PARTIAL)).unwrap().is_empty());
    }

    #[test]
    fn a_layout_from_the_future_is_left_alone() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("format"), "2\n").unwrap();
        assert!(Volume::open(root.path(), None).err().unwrap().to_string().contains("has layout 2"));
    }
}
