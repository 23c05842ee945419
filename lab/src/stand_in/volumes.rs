//! Volumes, as folders.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Container, KeyToPath, Volume};
use kube::runtime::reflector::ObjectRef;

use super::Node;
use super::translate::Mounts;

/// One pod's volumes.
pub(super) struct Volumes<'a> {
    pub node: &'a Node,
    pub namespace: &'a str,
    pub specs: &'a [Volume],
    /// The pod's own folder.
    pub folder: &'a Path,
}

impl Volumes<'_> {
    /// Makes each volume's folder and brings Secrets' files up to date. Fails while something required is missing.
    pub(super) fn refresh(&self) -> Result<()> {
        for volume in self.specs {
            if let Some(claim) = &volume.persistent_volume_claim {
                let found = self.node.claims.get(&ObjectRef::new(&claim.claim_name).within(self.namespace));
                ensure!(found.is_some(), "there is no claim {}", claim.claim_name);
            }
            let folder = self.folder_of(volume);
            fs::create_dir_all(&folder)?;
            if let Some(secret) = &volume.secret {
                let name = secret.secret_name.as_deref().unwrap_or_default();
                mirror(&folder, &self.files_of(name, secret.items.as_deref(), secret.optional)?)?;
            }
        }
        Ok(())
    }

    /// Also links each volume into the container's own folder, for a variable that names the parent of several.
    pub(super) fn mount(&self, container: &Container) -> Result<Mounts> {
        let mut volumes = Vec::new();
        for mount in container.volume_mounts.iter().flatten() {
            let mut folder = self.folder_of(self.named(&mount.name)?);
            folder.extend(&mount.sub_path);
            volumes.push((PathBuf::from(&mount.mount_path), folder));
        }
        volumes.sort();
        let mut mounts = Mounts { root: self.folder.join("containers").join(&container.name), volumes: Vec::new() };
        fs::create_dir_all(&mounts.root)?;
        for (at, folder) in volumes {
            let link = mounts.local(&at);
            fs::create_dir_all(link.parent().context("a volume is mounted at /")?)?;
            if !folder.exists() {
                fs::create_dir_all(&folder)?;
            }
            if !link.exists() {
                symlink(&folder, link)?;
            }
            mounts.volumes.push((at, folder));
        }
        Ok(mounts)
    }

    pub(super) fn give_token_to(&self, container: &Container) -> bool {
        let mounted = container.volume_mounts.iter().flatten().filter_map(|mount| self.named(&mount.name).ok());
        let mut sources = mounted.filter_map(|volume| volume.projected.as_ref()?.sources.as_ref()).flatten();
        sources.any(|source| source.service_account_token.is_some())
    }

    fn named(&self, name: &str) -> Result<&Volume> {
        self.specs.iter().find(|volume| volume.name == name).with_context(|| format!("there is no volume {name}"))
    }

    fn folder_of(&self, volume: &Volume) -> PathBuf {
        match &volume.persistent_volume_claim {
            Some(claim) => self.node.claim_dir(self.namespace, &claim.claim_name),
            None => self.folder.join("volumes").join(&volume.name),
        }
    }

    fn files_of(&self, secret: &str, items: Option<&[KeyToPath]>, optional: Option<bool>) -> Result<Files> {
        let found = self.node.secrets.get(&ObjectRef::new(secret).within(self.namespace));
        ensure!(found.is_some() || optional == Some(true), "there is no Secret {secret}");
        let data = found.and_then(|secret| secret.data.clone()).unwrap_or_default();
        let file_for = |key: String| match items {
            Some(items) => items.iter().find(|item| item.key == key).map(|item| item.path.clone()),
            None => Some(key),
        };
        Ok(data.into_iter().filter_map(|(key, content)| Some((file_for(key)?, content.0))).collect())
    }
}

type Files = BTreeMap<String, Vec<u8>>;

/// Makes `folder` hold exactly `files`. A reader never sees half a file.
fn mirror(folder: &Path, files: &Files) -> Result<()> {
    for (name, content) in files {
        if fs::read(folder.join(name)).ok().as_ref() != Some(content) {
            let partial = folder.with_added_extension("partial");
            fs::write(&partial, content)?;
            fs::rename(partial, folder.join(name))?;
        }
    }
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !files.contains_key(&*entry.file_name().to_string_lossy()) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
