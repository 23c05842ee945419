//! A file's SHA-256, as manifests and Ollama's folders write it.

use sha2::{Digest, Sha256};

pub fn of(hash: Sha256) -> String {
    format!("sha256:{}", hex::encode(hash.finalize()))
}

/// `sha256-…`, and whatever else a list may hold for a digest stays one name inside a folder.
pub fn file_name(digest: &str) -> String {
    digest.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-")
}
