//! Finds out which files a URI stands for. Nothing here fetches them.

mod bucket;
mod choose;
mod claim;
mod cloud;
mod grant;
mod hub;
mod registry;
mod secret;

use std::{path::PathBuf, sync::Arc};

use choose::Choice;
pub use choose::Wish;
pub use claim::ClaimFile;
use grant::{Grant, Grants};
pub use registry::Settings;
use url::Url;

use super::{
    Error,
    web::{self, Site},
};
use crate::api::{
    Id, Source,
    uri::{Place, Uri},
};

/// Bounds the memory that the listing of a folder takes.
const MOST_LISTED: usize = 10_000;

/// One file at its source.
#[derive(Clone)]
pub struct Remote {
    /// Its path inside the folder that the URI names.
    pub name: String,
    pub origin: Origin,
    pub identity: Identity,
    pub size: Option<u64>,
}

#[derive(Clone)]
pub enum Origin {
    Web(Arc<Site>, Url),
    Claim(ClaimFile),
}

/// What is known about a file's bytes before they are fetched.
#[derive(Clone, serde::Serialize)]
pub enum Identity {
    Digest(String),
    /// Changes when the bytes do.
    Version(Id),
    /// Only the server can tell whether the bytes at this URL have changed.
    Address(Id),
}

pub enum Files {
    Gguf(Remote),
    Safetensors(Vec<Remote>),
}

/// What a URI stands for.
pub struct Located {
    pub weights: Files,
    pub projector: Option<Remote>,
    pub adapter: Option<Remote>,
    pub settings: Settings,
}

pub struct Sources {
    grants: Grants,
    identities: cloud::Identities,
    claims: PathBuf,
}

impl Sources {
    pub fn new(sources: &[Source], secrets: PathBuf, claims: PathBuf) -> Self {
        Self { grants: Grants::new(sources, secrets), identities: cloud::Identities::default(), claims }
    }

    pub async fn locate(&self, uri: &Uri, wish: Wish<'_>) -> Result<Located, Error> {
        let grant = self.grants.for_place(&uri.place())?;
        match uri {
            Uri::Web(url) => single_file(&grant, url),
            Uri::Hub(uri) => hub::locate(&grant, uri, wish).await,
            Uri::Registry(uri) => registry::Repository::new(&grant, uri)?.locate(wish).await,
            Uri::S3(at) => self.identities.s3(&grant, &at.root).await?.locate(at, wish).await,
            Uri::Gcs(at) => self.identities.gcs(&grant, &at.root)?.locate(at, wish).await,
            Uri::Claim(at) => claim::locate(&self.claims, &grant, at, wish).await,
        }
    }

    /// A registry keeps a blob under its digest after the tag has moved on.
    pub fn by_digest(&self, uri: &Uri, digest: &str) -> Option<Remote> {
        let Uri::Registry(image) = uri else { return None };
        let grant = self.grants.for_place(&uri.place()).ok()?;
        Some(registry::Repository::new(&grant, image).ok()?.blob(digest))
    }
}

fn single_file(grant: &Grant, url: &Url) -> Result<Located, Error> {
    let (mut url, mut scope) = (url.clone(), grant.prefix.clone().unwrap_or_else(|| Place::of_url(url)));
    if let Some(endpoint) = &grant.endpoint {
        scope = Place::of_url(&web::join(endpoint, scope.segments().iter().skip(1).map(String::as_str)));
        let mut mirrored = endpoint.clone();
        mirrored.set_path(&format!("{}{}", endpoint.path().trim_end_matches('/'), url.path()));
        mirrored.set_query(url.query());
        url = mirrored;
    }
    Ok(Located::file(Remote::at(grant.plain_site(scope)?, url)))
}

impl Remote {
    /// A file of which nothing is known but its address.
    fn at(site: Arc<Site>, url: Url) -> Self {
        let identity = Identity::Address(Id::of(&url.as_str()));
        Self { name: String::new(), origin: Origin::Web(site, url), identity, size: None }
    }

    /// How messages name the file.
    pub fn label(&self) -> String {
        match &self.origin {
            Origin::Web(_, url) => crate::api::uri::redacted(url.as_str()),
            Origin::Claim(file) => file.uri.clone(),
        }
    }
}

impl Located {
    /// An Ollama model that has an adapter stands for that adapter.
    pub fn into_adapter(self) -> Files {
        self.adapter.map_or(self.weights, Files::Gguf)
    }

    fn file(weights: Remote) -> Self {
        Self { weights: Files::Gguf(weights), projector: None, adapter: None, settings: Settings::default() }
    }

    /// The model among a folder's files.
    fn among(folder: &str, mut files: Vec<Remote>, wish: Wish) -> Result<Self, Error> {
        // Names reach Ollama as paths, and URLs as segments.
        files.retain(|file| file.name.split('/').all(|part| !part.is_empty() && !part.starts_with('.')));
        files.sort_by(|a, b| a.name.cmp(&b.name));
        let names: Vec<&str> = files.iter().map(|file| file.name.as_str()).collect();
        let file = |index: usize| files[index].clone();
        let (weights, projector) = match choose::choose(folder.trim_end_matches('/'), &names, wish)? {
            Choice::Gguf { weights, projector } => (Files::Gguf(file(weights)), projector.map(file)),
            Choice::Safetensors(inputs) => (Files::Safetensors(inputs.into_iter().map(file).collect()), None),
        };
        Ok(Self { weights, projector, adapter: None, settings: Settings::default() })
    }
}

fn too_many_files(folder: &str) -> Error {
    Error::Ambiguous(format!("{folder} holds more than {MOST_LISTED} files; name the model's own file or folder"))
}
