//! URIs and prefixes in the one form in which they are compared.

use percent_encoding::percent_decode_str;
use url::Url;

use super::{Error, OLLAMA_REGISTRY, Uri, is_host, segments};

/// A scheme, then the host, bucket or claim, then the path, all as whole segments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place(Vec<String>);

impl Place {
    fn new(scheme: &str, parts: &[&str]) -> Self {
        Self(std::iter::once(scheme).chain(parts.iter().flat_map(|part| segments(part))).map(Into::into).collect())
    }

    /// The place of a prefix in a pool's sources.
    pub fn of_prefix(prefix: &str) -> Result<Self, Error> {
        let (scheme, rest) = prefix.split_once("://").ok_or(Error::UnknownScheme)?;
        let (first, path) = rest.split_once('/').unwrap_or((rest, ""));
        Ok(match scheme {
            "http" | "https" if !rest.is_empty() => {
                Self::of_url(&Url::parse(prefix).map_err(|_| Error::Malformed("https://HOST/PATH"))?)
            }
            "ollama" if !is_host(first) => Self::new(scheme, &[OLLAMA_REGISTRY, rest]),
            "ollama" | "oci" => Self::new(scheme, &[&first.to_ascii_lowercase(), path]),
            _ => Self::new(scheme, &[rest]),
        })
    }

    /// The path is decoded first, as the server will decode it.
    pub fn of_url(url: &Url) -> Self {
        let host = format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(0));
        Self::new(url.scheme(), &[&host, &percent_decode_str(url.path()).decode_utf8_lossy()])
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.0.starts_with(&self.0) && !other.climbs()
    }

    pub fn scheme(&self) -> &str {
        &self.0[0]
    }

    /// Everything after the scheme.
    pub fn segments(&self) -> &[String] {
        &self.0[1..]
    }

    /// Some servers also take `\` for `/`, and some ignore what follows `;`.
    pub(super) fn climbs(&self) -> bool {
        let mut parts = self.0.iter().flat_map(|segment| segment.split('\\'));
        parts.any(|part| matches!(part.split(';').next(), Some("." | "..")))
    }
}

impl Uri {
    pub fn place(&self) -> Place {
        match self {
            Self::Web(url) => Place::of_url(url),
            Self::Hub(hub) => Place::new("hf", &[&hub.repository, &hub.path]),
            Self::Registry(image) => Place::new(image.scheme, &[&image.host, &image.repository]),
            Self::S3(at) => Place::new("s3", &[&at.root, &at.path]),
            Self::Gcs(at) => Place::new("gs", &[&at.root, &at.path]),
            Self::Claim(at) => Place::new("pvc", &[&at.root, &at.path]),
        }
    }
}
