//! `--gguf`: sizes models from local copies of their files, as the store would from the originals.

use std::{
    collections::HashMap,
    fs::File,
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, ensure};

use crate::{
    api::{Blob, Content, Id, Prompting, TrainedModel},
    sizing::{self, gguf},
    tune,
};

/// A file that stands for one URI, or a folder that stands for a prefix.
#[derive(Clone, Debug)]
pub struct Mirror {
    uri: String,
    path: PathBuf,
}

impl FromStr for Mirror {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (uri, path) = text.rsplit_once('=').context("write it like s3://models/=./models")?;
        ensure!(Path::new(path).exists(), "there is no file or folder {path}");
        Ok(Self { uri: uri.into(), path: path.into() })
    }
}

impl Mirror {
    fn file_for(&self, uri: &str) -> Option<PathBuf> {
        let rest = uri.strip_prefix(&self.uri)?.split('?').next()?.trim_start_matches('/');
        Some(if rest.is_empty() { self.path.clone() } else { self.path.join(rest) }).filter(|path| path.is_file())
    }
}

pub fn size(models: &mut [TrainedModel], mirrors: &[Mirror]) -> anyhow::Result<()> {
    let find = |uri: &str| mirrors.iter().find_map(|mirror| mirror.file_for(uri));
    let mut contents = HashMap::new();
    for model in models {
        let Some(weights) = find(&model.spec.model.storage_uri).filter(|_| model.content().is_none()) else { continue };
        let adapter = model.spec.adapter.as_deref().map(find);
        if adapter == Some(None) {
            continue;
        }
        let files = (weights, adapter.flatten());
        if !contents.contains_key(&files) {
            contents.insert(files.clone(), content(&files.0, files.1.as_deref())?);
        }
        tune::resolve(model, contents[&files].clone());
    }
    Ok(())
}

fn content(weights: &Path, adapter: Option<&Path>) -> anyhow::Result<Content> {
    let (weights, header) = read(weights, gguf::Kind::Model)?;
    let (adapter, adapter_header) = adapter.map(|path| read(path, gguf::Kind::Adapter)).transpose()?.unzip();
    let shape = sizing::shape(&header, None, adapter_header.as_ref());
    Ok(Content { weights, projector: None, adapter, shape, prompting: Prompting::default() })
}

fn read(path: &Path, kind: gguf::Kind) -> anyhow::Result<(Blob, gguf::Header)> {
    let read = || {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        let header = gguf::read(file, size)?;
        ensure!(header.kind() == kind, "it is a GGUF file of the kind {:?}, not {kind:?}", header.kind());
        // The path tells files apart well enough, and spares reading gigabytes.
        let digest = format!("sha256:{:0>64}", Id::of(&path.canonicalize()?.to_string_lossy()));
        Ok((Blob { digest, size }, header))
    };
    read().with_context(|| path.display().to_string())
}
