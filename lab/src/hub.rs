//! Two small real models, downloaded from Hugging Face once and laid out as a mirror of it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::process::run;
use crate::tools;

/// A chat model, 257 MiB of safetensors.
pub const CHAT: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
/// An embedding model, 87 MiB of safetensors.
pub const EMBEDDING: &str = "sentence-transformers/all-MiniLM-L6-v2";

/// A folder that, behind a [`crate::FileServer`], is an `HF_ENDPOINT` for [`CHAT`] and [`EMBEDDING`]. For `main` and
/// for its commit it has `/api/models/<repo>/revision/<rev>`, `/api/models/<repo>/tree/<rev>` and
/// `/<repo>/resolve/<rev>/<file>`. Blocks while it downloads.
pub fn mirror() -> Result<PathBuf> {
    tools::installed("hub", |root| [CHAT, EMBEDDING].into_iter().try_for_each(|repo| copy_repo(root, repo)))
}

/// The folder with the files of [`CHAT`] or [`EMBEDDING`].
pub fn files(repo: &str) -> Result<PathBuf> {
    Ok(mirror()?.join(repo).join("resolve/main"))
}

fn copy_repo(root: &Path, repo: &str) -> Result<()> {
    let [revision, tree, resolve] =
        [format!("api/models/{repo}/revision"), format!("api/models/{repo}/tree"), format!("{repo}/resolve")];
    let listing = |folder: &str, query: &str| -> Result<Value> {
        Ok(serde_json::from_slice(&fs::read(download(root, &format!("{folder}/main"), query)?)?)?)
    };
    let info = listing(&revision, "?blobs=true")?;
    let commit = info["sha"].as_str().context("the repository names no commit")?;
    let entries = listing(&tree, "?recursive=true")?;
    for path in entries.as_array().into_iter().flatten().filter_map(|entry| entry["path"].as_str()) {
        if is_needed(Path::new(path)) {
            download(root, &format!("{resolve}/main/{path}"), "")?;
        }
    }
    [revision, tree, resolve].iter().try_for_each(|folder| Ok(symlink("main", root.join(folder).join(commit))?))
}

/// The repositories also hold the same weights in several other formats.
fn is_needed(path: &Path) -> bool {
    path.extension().is_some_and(|extension| ["json", "txt", "safetensors"].iter().any(|kind| extension == *kind))
}

fn download(root: &Path, path: &str, query: &str) -> Result<PathBuf> {
    let endpoint = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let file = root.join(path);
    let mut curl = Command::new(tools::debian("curl", "curl")?);
    curl.args(["--silent", "--show-error", "--fail", "--location", "--retry", "3", "--create-dirs", "--output"]);
    run(curl.arg(&file).arg(format!("{endpoint}/{path}{query}"))).with_context(|| format!("cannot download {path}"))?;
    Ok(file)
}
