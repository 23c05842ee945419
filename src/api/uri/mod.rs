//! The URIs of `storageUri` and `adapter`, and the prefixes of a pool's `sources`.

mod place;
#[cfg(test)]
mod tests;

use percent_encoding::percent_decode_str;
pub use place::Place;
use url::Url;

pub const OLLAMA_REGISTRY: &str = "registry.ollama.ai";
pub const DOCKER_HUB: &str = "docker.io";
const HUB_HOSTS: [&str; 3] = ["huggingface.co", "www.huggingface.co", "hf.co"];

#[derive(Clone, Debug, PartialEq)]
pub enum Uri {
    /// `http(s)://`: one file.
    Web(Url),
    /// `hf://org/repo[@revision][/path][:tag]`
    Hub(HubUri),
    /// `ollama://[host/][namespace/]model[:tag|@digest]` and `oci://host/repository[:tag|@digest]`
    Registry(RegistryUri),
    /// `s3://bucket/key`
    S3(Location),
    /// `gs://bucket/key`
    Gcs(Location),
    /// `pvc://claim/path`
    Claim(Location),
}

#[derive(Clone, Debug, PartialEq)]
pub struct HubUri {
    pub repository: String,
    pub revision: String,
    /// A file or a folder; empty for the whole repository.
    pub path: String,
    /// The quantisation that picks one of several GGUF files.
    pub tag: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RegistryUri {
    /// `ollama` or `oci`.
    pub scheme: &'static str,
    pub host: String,
    pub repository: String,
    /// A tag or a digest.
    pub reference: String,
}

/// A file or a folder in a bucket or a claim.
#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    pub root: String,
    /// Has no slash at either end.
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the URI has no scheme; write {0}")]
    NoScheme(String),
    #[error("the URI must start with ollama://, hf://, http(s)://, s3://, gs://, oci:// or pvc://")]
    UnknownScheme,
    #[error("the URI must not have . or .. in its path")]
    Climbs,
    #[error("the URI is not of the form {0}")]
    Malformed(&'static str),
}

impl std::str::FromStr for Uri {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let Some((scheme, rest)) = text.split_once("://") else {
            return Err(with_scheme(text).map_or(Error::UnknownScheme, Error::NoScheme));
        };
        let uri = match scheme {
            "http" | "https" => web(text)?,
            "hf" => hub(rest)?,
            "ollama" => registry("ollama", rest)?,
            "oci" => registry("oci", rest)?,
            "s3" => Self::S3(location(rest, "s3://BUCKET/KEY")?),
            "gs" => Self::Gcs(location(rest, "gs://BUCKET/KEY")?),
            "pvc" => Self::Claim(location(rest, "pvc://CLAIM/PATH")?),
            _ => return Err(Error::UnknownScheme),
        };
        if uri.place().climbs() { Err(Error::Climbs) } else { Ok(uri) }
    }
}

/// A URI without the parts that may be secret: its query, fragment, user and password.
pub fn redacted(text: &str) -> String {
    let text = text.split(['?', '#']).next().unwrap_or_default();
    // The URL standard finds a user behind extra slashes, backslashes and tabs too.
    if let Ok(mut url) = Url::parse(text)
        && url.is_special()
        && url.authority().contains('@')
    {
        let _ = (url.set_username(""), url.set_password(None));
        return url.into();
    }
    let Some((scheme, rest)) = text.split_once("://") else { return text.into() };
    let authority = rest.split('/').next().unwrap_or_default();
    let user = authority.rfind('@').filter(|_| scheme.starts_with("http") || !authority.contains("@sha256:"));
    format!("{scheme}://{}", user.map_or(rest, |at| &rest[at + 1..]))
}

/// What someone meant who pasted a name as Ollama or Hugging Face shows it.
fn with_scheme(text: &str) -> Option<String> {
    if !is_made_of(text, "-_.:/") {
        return None;
    }
    match text.split_once('/') {
        Some(("hf.co", rest)) => Some(format!("hf://{rest}")),
        Some(("huggingface.co" | "ollama.com", _)) => Some(format!("https://{text}")),
        _ if is_gguf(text) => None,
        None => Some(format!("ollama://{text}")),
        Some((owner, name)) if is_made_of(owner, "-_") && !name.contains('/') => {
            Some(format!("hf://{text} or ollama://{text}"))
        }
        Some(_) => None,
    }
}

pub fn is_gguf(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| extension.eq_ignore_ascii_case("gguf"))
}

/// The address of a model's page stands for the model.
fn web(text: &str) -> Result<Uri, Error> {
    let url = Url::parse(text).map_err(|_| Error::Malformed("https://HOST/PATH"))?;
    let path = url.path().trim_matches('/');
    let is_download = path.split('/').nth(2) == Some("resolve");
    match url.host_str().unwrap_or_default() {
        host if HUB_HOSTS.contains(&host) && !is_download => hub(path),
        "ollama.com" | "www.ollama.com" => registry("ollama", path),
        _ => Ok(Uri::Web(url)),
    }
}

fn hub(text: &str) -> Result<Uri, Error> {
    const FORM: Error = Error::Malformed("hf://ORG/REPO[@REVISION][/PATH][:QUANTISATION]");
    let text = text.split('?').next().unwrap_or_default();
    let (text, tag) = text.rsplit_once(':').map_or((text, None), |(text, tag)| (text, Some(tag)));
    let parts: Vec<&str> = segments(text).skip_while(|part| HUB_HOSTS.contains(part)).collect();
    let [owner, name, path @ ..] = &parts[..] else { return Err(FORM) };
    let (name, revision, path) = match (name.split_once('@'), path) {
        (Some((name, revision)), _) => (name, revision, path),
        (None, ["tree" | "blob" | "resolve", revision, path @ ..]) => (*name, *revision, path),
        (None, _) => (*name, "main", path),
    };
    // KServe writes the commit where Ollama writes the quantisation.
    let (revision, tag) = match tag {
        Some(commit) if is_hex(commit, 40) => (commit, None),
        _ => (revision, tag.filter(|tag| *tag != "latest")),
    };
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let revision = decoded(revision);
    let names_are_plain = [*owner, name].into_iter().chain(tag).all(|name| is_made_of(name, "-_."));
    if !names_are_plain || !is_made_of(&revision, "-_./+") || revision.contains("..") {
        return Err(FORM);
    }
    let (repository, path) = (format!("{owner}/{name}"), decoded(&path.join("/")));
    Ok(Uri::Hub(HubUri { repository, revision, path, tag: tag.map(Into::into) }))
}

fn registry(scheme: &'static str, text: &str) -> Result<Uri, Error> {
    let is_ollama = scheme == "ollama";
    let form = Error::Malformed(if is_ollama {
        "ollama://[HOST/][NAMESPACE/]MODEL[:TAG|@sha256:DIGEST]"
    } else {
        "oci://HOST/REPOSITORY[:TAG|@sha256:DIGEST]"
    });
    let (host, name) = match text.split_once('/') {
        Some(("ollama.com", name)) if is_ollama => (OLLAMA_REGISTRY, name),
        Some((host, name)) if !is_ollama || is_host(host) => (host, name),
        _ if is_ollama => (OLLAMA_REGISTRY, text),
        _ => return Err(form),
    };
    let (name, digest) = name.split_once('@').map_or((name, None), |(name, digest)| (name, Some(digest)));
    let (name, tag) = name.split_once(':').unwrap_or((name, "latest"));
    let valid = is_made_of(host, "-.:[]")
        && name.split('/').chain([tag]).all(|part| is_made_of(part, "-_."))
        && digest.is_none_or(is_digest);
    if !valid {
        return Err(form);
    }
    let host = host.to_ascii_lowercase();
    let in_library = !name.contains('/') && (is_ollama || host == DOCKER_HUB);
    let repository = if in_library { format!("library/{name}") } else { name.into() };
    Ok(Uri::Registry(RegistryUri { scheme, host, repository, reference: digest.unwrap_or(tag).into() }))
}

fn location(text: &str, form: &'static str) -> Result<Location, Error> {
    let (root, path) = text.split_once('/').unwrap_or((text, ""));
    if !is_made_of(root, "-_.") {
        return Err(Error::Malformed(form));
    }
    Ok(Location { root: root.into(), path: path.trim_matches('/').into() })
}

pub fn is_digest(text: &str) -> bool {
    text.strip_prefix("sha256:").is_some_and(|hex| is_hex(hex, 64))
}

/// Tells a registry's host from a namespace, as Docker does.
fn is_host(segment: &str) -> bool {
    segment.contains(['.', ':']) || segment == "localhost"
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_made_of(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|segment| !segment.is_empty())
}
