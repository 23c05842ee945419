//! `ollama://` and `oci://`: a manifest in a registry that speaks the OCI distribution protocol.

use std::{collections::HashMap, sync::Arc};

use http::{HeaderMap, HeaderValue, header::ACCEPT};
use sha2::{Digest, Sha256};
use url::Url;

use super::{Files, Grant, Identity, Located, Remote, Wish};
use crate::{
    api::uri::{self, DOCKER_HUB, Place, RegistryUri},
    store::{
        Error,
        manifest::{Descriptor, Manifest, Setting},
        web::{self, Class, Site, answer, auth::Auth},
    },
};

const MANIFEST_TYPES: &str = "application/vnd.docker.distribution.manifest.v2+json, \
    application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json";

/// The small files that say how an Ollama model is prompted.
pub type Settings = Vec<(Setting, Remote)>;

pub struct Repository<'a> {
    uri: &'a RegistryUri,
    site: Arc<Site>,
    url: Url,
}

impl<'a> Repository<'a> {
    pub fn new(grant: &Grant, uri: &'a RegistryUri) -> Result<Self, Error> {
        let host = if uri.host == DOCKER_HUB { "registry-1.docker.io" } else { &uri.host };
        let mut endpoint = grant.endpoint_or(&format!("https://{host}"))?;
        // As for Docker, a registry on loopback speaks plain HTTP unless it is said to have a certificate.
        let has_tls_settings = grant.endpoint.is_some() || grant.secret.get(&["ca.crt"]).is_some();
        if !has_tls_settings && Class::of_url(&endpoint) == Class::Loopback {
            endpoint = grant.endpoint_or(&format!("http://{host}"))?;
        }
        let secret = &grant.secret;
        let login =
            secret.docker_login(endpoint.authority())?.or(secret.docker_login(host)?).or(secret.authorization()?);
        // A token needs no challenge; a password goes only where the registry asks for it.
        let token = login.clone().filter(|login| login.as_bytes().starts_with(b"Bearer "));
        let site = grant.site(Place::of_url(&endpoint), Auth::Registry { login, granted: token.into() });
        Ok(Self { uri, site, url: web::join(&endpoint, ["v2"].into_iter().chain(uri.repository.split('/'))) })
    }

    pub async fn locate(&self, wish: Wish<'_>) -> Result<Located, Error> {
        let mut manifest = self.manifest(&self.uri.reference).await?;
        // A model is the same on every platform.
        if let Some(first) = manifest.manifests.first() {
            manifest = self.manifest(&first.blob.digest).await?;
        }
        let remote = |layer: &Descriptor| Remote { size: Some(layer.blob.size), ..self.blob(&layer.blob.digest) };
        if let Some(weights) = manifest.weights() {
            return Ok(Located {
                weights: Files::Gguf(remote(weights)),
                projector: manifest.projector().map(remote),
                adapter: manifest.adapter().map(remote),
                settings: manifest.settings().map(|(setting, layer)| (setting, remote(layer))).collect(),
            });
        }
        let named = |layer: &Descriptor| Some(Remote { name: file_name(&layer.annotations)?.into(), ..remote(layer) });
        let files: Vec<Remote> = manifest.layers.iter().filter_map(named).collect();
        let label = format!("{}://{}/{}", self.uri.scheme, self.uri.host, self.uri.repository);
        let has_gguf = files.iter().any(|file| crate::api::uri::is_gguf(&file.name));
        Located::among(&label, files, wish).map_err(|error| match error {
            Error::Ambiguous(_) => {
                Error::Ambiguous(format!("{label} holds several GGUF files; push each under a tag of its own"))
            }
            Error::NotAModel(_) if has_gguf => error,
            _ => Error::NotAModel(format!(
                "{label} is no Ollama model, nor an artifact with one GGUF file or a safetensors folder as plain \
                layers; push one with ollama push, or with oras push and the files' names"
            )),
        })
    }

    pub fn blob(&self, digest: &str) -> Remote {
        Remote {
            identity: Identity::Digest(digest.into()),
            ..Remote::at(self.site.clone(), self.route("blobs", digest))
        }
    }

    async fn manifest(&self, reference: &str) -> Result<Manifest, Error> {
        let url = self.route("manifests", reference);
        let accept = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(MANIFEST_TYPES))]);
        let body = answer::document(&url, self.site.get(&url, accept).await?).await?;
        if uri::is_digest(reference) && reference != crate::api::digest::of(Sha256::new_with_prefix(&body)) {
            return Err(Error::DigestMismatch(uri::redacted(url.as_str())));
        }
        Manifest::parse(&body).ok_or_else(|| answer::unexpected(&url, "a manifest with SHA-256 digests"))
    }

    /// Registries route on the colon of a digest as it is, not encoded.
    fn route(&self, kind: &str, reference: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/{kind}/{reference}", self.url.path()));
        url
    }
}

/// The annotations of ORAS and of the CNCF's ModelPack.
fn file_name(annotations: &HashMap<String, String>) -> Option<&str> {
    let keys = ["org.opencontainers.image.title", "org.cncf.model.filepath"];
    keys.iter().find_map(|key| annotations.get(*key)).map(String::as_str)
}
