//! `hf://`: a repository of Hugging Face, or of a mirror with its API.

use http::{HeaderMap, header::LINK};
use serde::Deserialize;
use url::Url;

use super::{Grant, Identity, Located, MOST_LISTED, Origin, Remote, Wish, too_many_files};
use crate::{
    api::{
        Id,
        uri::{self, HubUri, Place},
    },
    store::{
        Error,
        web::{self, Site, answer},
    },
};

#[derive(Deserialize)]
struct TreeEntry {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    size: Option<u64>,
    /// Git's hash of the file.
    oid: Option<String>,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    /// The SHA-256, which a gated repository hides behind asterisks.
    oid: String,
}

pub async fn locate(grant: &Grant, uri: &HubUri, wish: Wish<'_>) -> Result<Located, Error> {
    #[derive(Deserialize)]
    struct Revision {
        sha: String,
    }
    let endpoint = grant.endpoint_or("https://huggingface.co")?;
    let site = grant.plain_site(Place::of_url(&endpoint))?;
    let api = web::join(&endpoint, ["api", "models"].into_iter().chain(uri.repository.split('/')));

    // Everything is read at one commit, so that a push in between cannot mix two versions.
    let url = web::join(&api, ["revision", &uri.revision]);
    let body = answer::document(&url, site.get(&url, HeaderMap::new()).await?).await?;
    let commit = answer::json::<Revision>(&url, &body, "a Hugging Face repository")?.sha;
    let files = web::join(&endpoint, uri.repository.split('/').chain(["resolve", &commit]));
    let remote = |entry: &TreeEntry, name: &str| {
        let url = web::join(&files, entry.path.split('/'));
        let digest = entry.lfs.as_ref().map(|large| format!("sha256:{}", large.oid));
        let version = || Identity::Version(Id::of(&(api.as_str(), entry.oid.as_deref().unwrap_or(url.as_str()))));
        let identity = digest.filter(|digest| uri::is_digest(digest)).map_or_else(version, Identity::Digest);
        Remote { name: name.into(), origin: Origin::Web(site.clone(), url), identity, size: entry.size }
    };

    let revision =
        if uri.revision == "main" { String::new() } else { format!("@{}", uri.revision.replace('/', "%2F")) };
    let folder = format!("hf://{}{revision}/{}", uri.repository, uri.path);
    let entries = tree(&site, web::join(&api, ["tree", &commit]), &folder).await?;
    if let Some(entry) = entries.iter().find(|entry| entry.path == uri.path) {
        return Ok(Located::file(remote(entry, "")));
    }
    let prefix = if uri.path.is_empty() { String::new() } else { format!("{}/", uri.path) };
    let inside = entries.iter().filter_map(|entry| Some(remote(entry, entry.path.strip_prefix(&prefix)?)));
    Located::among(&folder, inside.collect(), Wish { tag: uri.tag.as_deref(), ..wish })
}

async fn tree(site: &Site, mut url: Url, folder: &str) -> Result<Vec<TreeEntry>, Error> {
    url.set_query(Some("recursive=true"));
    let (mut entries, mut listed) = (Vec::new(), 0);
    while listed <= MOST_LISTED {
        let response = site.get(&url, HeaderMap::new()).await?;
        let next = answer::header(&response, LINK).and_then(|links| next_page(&url, links));
        let page: Vec<TreeEntry> = answer::json(&url, &answer::document(&url, response).await?, "a list of files")?;
        listed += page.len();
        let more = next.filter(|_| !page.is_empty());
        entries.extend(page.into_iter().filter(|entry| entry.kind == "file"));
        let Some(next) = more else { return Ok(entries) };
        // A mirror passes on the Hub's own link, so only its cursor is of use.
        url.set_query(next.query());
    }
    Err(too_many_files(folder))
}

fn next_page(url: &Url, links: &str) -> Option<Url> {
    let link = links.split(',').find(|link| link.contains("rel=\"next\""))?;
    url.join(link.split_once('<')?.1.split_once('>')?.0).ok()
}
