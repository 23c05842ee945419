//! What the pool's `spec.sources` grants to one URI.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, ensure};
use bytes::Bytes;
use url::Url;

use super::secret::Secret;
use crate::{
    api::{Source, uri::Place},
    store::{
        Error,
        web::{Site, Web, auth::Auth},
    },
};

pub struct Grants {
    /// Longest prefix first.
    listings: Vec<Listing>,
    secrets: PathBuf,
    web: Arc<Web>,
}

struct Listing {
    prefix: Place,
    secret: Option<String>,
    endpoint: Option<Url>,
}

pub struct Grant {
    /// The prefix that covers the URI, if the pool lists one.
    pub prefix: Option<Place>,
    pub endpoint: Option<Url>,
    pub secret: Secret,
    web: Arc<Web>,
}

impl Grants {
    /// A source that makes no sense is logged and left out, so that the others work.
    pub fn new(sources: &[Source], secrets: PathBuf) -> Self {
        let usable = |source: &Source| {
            let prefix = crate::api::uri::redacted(&source.prefix);
            Listing::new(source).inspect_err(|error| tracing::warn!(prefix, "ignoring a source: {error:#}")).ok()
        };
        let mut listings: Vec<Listing> = sources.iter().filter_map(usable).collect();
        listings.sort_by_key(|listing| std::cmp::Reverse(listing.prefix.segments().len()));
        let direct = listings.iter().filter(|listing| listing.endpoint.is_none());
        let web = Arc::new(Web::new(direct.map(|listing| listing.prefix.clone()).collect()));
        Self { listings, secrets, web }
    }

    pub fn for_place(&self, place: &Place) -> Result<Grant, Error> {
        let listing = self.listings.iter().find(|listing| listing.prefix.covers(place));
        let secret = listing.and_then(|listing| listing.secret.as_ref()).map(|name| Secret::read(&self.secrets, name));
        Ok(Grant {
            prefix: listing.map(|listing| listing.prefix.clone()),
            endpoint: listing.and_then(|listing| listing.endpoint.clone()),
            secret: secret.transpose()?.unwrap_or_default(),
            web: self.web.clone(),
        })
    }
}

impl Listing {
    fn new(source: &Source) -> anyhow::Result<Self> {
        let prefix = Place::of_prefix(&source.prefix)?;
        let endpoint = source.endpoint.as_deref().map(Url::parse).transpose().context("its endpoint is no URL")?;
        let any_host = prefix.segments().is_empty() && matches!(prefix.scheme(), "http" | "https" | "oci");
        ensure!(!any_host || endpoint.is_some(), "it would trust any host; name one in its prefix or endpoint");
        Ok(Self { prefix, secret: source.secret_ref.as_ref().map(|secret| secret.name.clone()), endpoint })
    }
}

impl Grant {
    /// The pool's endpoint, or else the usual one.
    pub fn endpoint_or(&self, usual: &str) -> Result<Url, Error> {
        let usual = || Url::parse(usual).map_err(|_| crate::api::uri::Error::Malformed("SCHEME://HOST/PATH").into());
        self.endpoint.clone().map_or_else(usual, Ok)
    }

    pub fn site(&self, scope: Place, auth: Auth) -> Arc<Site> {
        let private_ca = self.secret.get(&["ca.crt"]).map(|pem| Bytes::copy_from_slice(pem.as_bytes()));
        Arc::new(Site { web: self.web.clone(), scope, listed: self.prefix.is_some(), auth, private_ca })
    }

    /// A site that takes the Secret's token or password with every request.
    pub fn plain_site(&self, scope: Place) -> Result<Arc<Site>, Error> {
        Ok(self.site(scope, self.secret.authorization()?.map_or(Auth::Anonymous, Auth::Header)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_longest_prefix_wins_and_one_for_any_host_counts_for_nothing() {
        let sources = json!([
            {"prefix": "hf://", "endpoint": "http://all.example"},
            {"prefix": "hf://org/", "endpoint": "http://org.example"},
            {"prefix": "https://", "secretRef": {"name": "everyone"}},
        ]);
        let grants = Grants::new(&serde_json::from_value::<Vec<_>>(sources).unwrap(), PathBuf::new());
        let grant = |text: &str| grants.for_place(&Place::of_prefix(text).unwrap()).unwrap();
        assert_eq!(grant("hf://org/repo").endpoint.unwrap().host_str(), Some("org.example"));
        assert_eq!(grant("hf://other/repo").endpoint.unwrap().host_str(), Some("all.example"));
        assert_eq!(grant("https://host/m.gguf").prefix, None);
    }
}
