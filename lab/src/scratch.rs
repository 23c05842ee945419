//! Temporary folders that vanish even when their owner is killed.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::process::Cleanup;

/// Processes that die along with us may write for a moment longer.
const REMOVE: &str = r#"for _ in 1 2 3 4 5; do rm -rf "$1" && break; sleep 1; done"#;

/// A private temporary folder, removed on drop and when this process ends. `LAB_KEEP=1` keeps it, for its logs.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    _cleanup: Option<Cleanup>,
}

impl Scratch {
    /// `purpose` goes into the folder's name.
    pub fn new(purpose: &str) -> Result<Self> {
        use std::os::unix::fs::PermissionsExt;
        let private = std::fs::Permissions::from_mode(0o700);
        let path = tempfile::Builder::new().prefix(&format!("lab-{purpose}-")).permissions(private).tempdir()?.keep();
        let keep = std::env::var_os("LAB_KEEP").is_some();
        let cleanup = if keep { None } else { Some(Cleanup::new(REMOVE, &[path.as_os_str()])?) };
        Ok(Self { path, _cleanup: cleanup })
    }
}

impl Deref for Scratch {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

impl AsRef<Path> for Scratch {
    fn as_ref(&self) -> &Path {
        self
    }
}
