//! A file on its way to the disk. Cached pages would count against the agent's memory limit, so all but its last few
//! megabytes bypass the page cache.

use std::{fs::File, io, mem, os::unix::fs::FileExt, path::Path, sync::Arc};

use tempfile::{NamedTempFile, TempPath};
use tokio::task::JoinHandle;

use crate::api::MIB;

/// One is filled while another is written.
const BLOCK: usize = MIB as usize;
/// What a direct write needs of its address, on any disk.
const ALIGNMENT: usize = 4096;
/// This much goes through the cache, so that a small model is loaded without a wait for the disk.
const CACHED_TAIL: u64 = 8 * MIB;

/// Dropping it leaves nothing behind.
pub struct Draft {
    path: TempPath,
    cached: Arc<File>,
    direct: Arc<File>,
    /// Some file systems refuse, and then each block is flushed.
    bypasses: bool,
    /// Where the cached tail starts.
    tail: u64,
    /// Where `filling` goes.
    offset: u64,
    filling: Block,
    writing: Option<JoinHandle<io::Result<Block>>>,
}

/// Its content starts at an aligned address.
struct Block {
    bytes: Vec<u8>,
    start: usize,
}

impl Draft {
    pub fn new(folder: &Path, size: u64) -> io::Result<Self> {
        let (cached, path) = NamedTempFile::new_in(folder)?.into_parts();
        let direct = File::options().write(true).open(&path)?;
        let bypasses = bypass_cache(&direct);
        let (cached, direct, tail) = (cached.into(), direct.into(), size.saturating_sub(CACHED_TAIL));
        Ok(Self { path, cached, direct, bypasses, tail, offset: 0, filling: Block::new(), writing: None })
    }

    pub async fn append(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let (now, later) = bytes.split_at(bytes.len().min(BLOCK - self.filling.content().len()));
            self.filling.bytes.extend_from_slice(now);
            if self.filling.content().len() == BLOCK {
                self.write_block().await?;
            }
            bytes = later;
        }
        Ok(())
    }

    /// Gives the file its name. Its tail may not be on the disk yet.
    pub async fn persist(mut self, path: &Path) -> io::Result<Arc<File>> {
        self.write_block().await?;
        self.written().await?;
        self.path.persist(path)?;
        Ok(self.cached)
    }

    async fn write_block(&mut self) -> io::Result<()> {
        let emptied = self.written().await?.unwrap_or_else(Block::new);
        let (mut block, offset) = (mem::replace(&mut self.filling, emptied), self.offset);
        let file = if offset < self.tail { &self.direct } else { &self.cached }.clone();
        let flush = offset < self.tail && !self.bypasses;
        self.offset += block.content().len() as u64;
        self.writing = Some(tokio::task::spawn_blocking(move || {
            file.write_all_at(block.content(), offset)?;
            if flush {
                file.sync_data()?;
            }
            block.bytes.truncate(block.start);
            Ok(block)
        }));
        Ok(())
    }

    async fn written(&mut self) -> io::Result<Option<Block>> {
        let Some(writing) = self.writing.take() else { return Ok(None) };
        writing.await?.map(Some)
    }
}

fn bypass_cache(file: &File) -> bool {
    cfg_select! {
        target_os = "linux" => rustix::fs::fcntl_setfl(file, rustix::fs::OFlags::DIRECT).is_ok(),
        _ => false,
    }
}

impl Block {
    fn new() -> Self {
        let mut bytes = Vec::<u8>::with_capacity(ALIGNMENT + BLOCK);
        let start = bytes.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        bytes.resize(start, 0);
        Self { bytes, start }
    }

    fn content(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_file_of_any_length_arrives_whole_and_a_dropped_one_leaves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        for length in [0, 5, BLOCK, CACHED_TAIL as usize + 1, 11 * BLOCK + 77] {
            let mut bytes = vec![0; length];
            fastrand::fill(&mut bytes);
            let mut draft = Draft::new(folder.path(), length as u64).unwrap();
            for chunk in bytes.chunks(300_001) {
                draft.append(chunk).await.unwrap();
            }
            draft.persist(&folder.path().join("file")).await.unwrap();
            assert!(std::fs::read(folder.path().join("file")).unwrap() == bytes, "{length}");
        }
        Draft::new(folder.path(), 9).unwrap().append(b"half").await.unwrap();
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
