//! `s3://` and `gs://`. Cloud Storage's XML API lists and serves objects as S3 does.

use std::sync::Arc;

use http::{HeaderMap, Method};
use serde::Deserialize;
use url::Url;

use super::{Identity, Located, MOST_LISTED, Origin, Remote, Wish, too_many_files};
use crate::{
    api::{
        Id,
        uri::{self, Location},
    },
    store::{
        Error,
        web::{self, Site, answer},
    },
};

pub struct Bucket {
    pub scheme: &'static str,
    pub site: Arc<Site>,
    /// Path style, which every S3 server takes.
    pub url: Url,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    /// Tells a listing from any other XML.
    #[serde(rename = "Name")]
    _bucket: String,
    #[serde(default)]
    contents: Vec<Object>,
    next_continuation_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Object {
    key: String,
    size: u64,
    e_tag: Option<String>,
    last_modified: Option<String>,
}

impl Bucket {
    pub async fn locate(&self, at: &Location, wish: Wish<'_>) -> Result<Located, Error> {
        // Reading one object takes no right to list.
        let url = self.object(&at.path);
        if uri::is_gguf(&at.path) || !at.path.is_empty() && self.is_file(&url).await? {
            return Ok(Located::file(Remote::at(self.site.clone(), url)));
        }
        let folder = format!("{}://{}/{}", self.scheme, at.root, at.path);
        let prefix = if at.path.is_empty() { String::new() } else { format!("{}/", at.path) };
        let remote = |object: Object| {
            let url = self.object(&object.key);
            let version = Id::of(&(url.as_str(), object.size, &object.e_tag, &object.last_modified));
            Some(Remote {
                name: object.key.strip_prefix(&prefix)?.into(),
                origin: Origin::Web(self.site.clone(), url),
                identity: Identity::Version(version),
                size: Some(object.size),
            })
        };
        Located::among(&folder, self.list(&prefix, &folder).await?.into_iter().filter_map(remote).collect(), wish)
    }

    /// Some servers show a folder as an empty object.
    async fn is_file(&self, url: &Url) -> Result<bool, Error> {
        match answer::success(url, self.site.send(Method::HEAD, url, HeaderMap::new()).await?) {
            Err(error @ Error::Unavailable { .. }) => Err(error),
            head => Ok(head.is_ok_and(|head| answer::extent(&head).1 > Some(0))),
        }
    }

    async fn list(&self, prefix: &str, folder: &str) -> Result<Vec<Object>, Error> {
        let (mut objects, mut token) = (Vec::new(), None);
        while objects.len() <= MOST_LISTED {
            let mut url = self.url.clone();
            let pairs = [("list-type", "2"), ("prefix", prefix)];
            url.query_pairs_mut().extend_pairs(pairs).extend_pairs(token.map(|token| ("continuation-token", token)));
            // Not every server reads a plus as a space.
            url.set_query(url.query().map(|query| query.replace('+', "%20")).as_deref());
            let body = answer::document(&url, self.site.get(&url, HeaderMap::new()).await?).await?;
            let page: Page =
                quick_xml::de::from_reader(&*body).map_err(|_| answer::unexpected(&url, "a list of objects"))?;
            token = page.next_continuation_token.filter(|token| !token.is_empty() && !page.contents.is_empty());
            objects.extend(page.contents);
            if token.is_none() {
                return Ok(objects);
            }
        }
        Err(too_many_files(folder))
    }

    fn object(&self, key: &str) -> Url {
        web::join(&self.url, key.split('/'))
    }
}
