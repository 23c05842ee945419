//! A source's Secret, as mounted. It is read for every attempt, so a rotation takes effect by itself.

use std::{collections::BTreeMap, fs, io, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::HeaderValue;
use serde::Deserialize;

use crate::{
    api::{Id, uri::DOCKER_HUB},
    store::{Error, web::auth},
};

#[derive(Default)]
pub struct Secret(BTreeMap<String, String>);

impl Secret {
    pub fn read(secrets: &Path, name: &str) -> Result<Self, Error> {
        let keys = || -> io::Result<BTreeMap<String, String>> {
            let entries = fs::read_dir(secrets.join(name))?.collect::<io::Result<Vec<_>>>()?;
            // The kubelet keeps folders of its own beside the keys.
            let files = entries.into_iter().filter(|entry| entry.path().is_file());
            let text = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
            files.map(|entry| Ok((entry.file_name().display().to_string(), text(entry.path())?))).collect()
        };
        keys().ok().filter(|keys| !keys.is_empty()).map(Self).ok_or_else(|| {
            Error::unavailable(format!("the Secret {name} of the pool's spec.sources is missing or empty; create it"))
        })
    }

    /// The value of the first of `keys` that is present.
    pub fn get(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().find_map(|key| self.0.get(*key)).map(String::as_str)
    }

    pub fn fingerprint(&self) -> Id {
        Id::of(&self.0)
    }

    /// A token, or a user and password, as an `Authorization` header.
    pub fn authorization(&self) -> Result<Option<HeaderValue>, Error> {
        let whole = self.get(&["authorization"]).map(auth::sensitive);
        let token = || self.get(&["HF_TOKEN", "token"]).map(auth::bearer);
        let login = || Some(auth::basic(self.get(&["username"])?, self.get(&["password"])?));
        whole.or_else(token).or_else(login).transpose()
    }

    /// The login that `.dockerconfigjson` has for a registry.
    pub fn docker_login(&self, host: &str) -> Result<Option<HeaderValue>, Error> {
        #[derive(Deserialize)]
        struct Config {
            auths: BTreeMap<String, Login>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Login {
            username: String,
            password: String,
            auth: String,
        }
        let Some(text) = self.get(&[".dockerconfigjson"]) else { return Ok(None) };
        let garbled = || Error::Denied("the source's .dockerconfigjson is not a Docker configuration".into());
        let config: Config = serde_json::from_str(text).map_err(|_| garbled())?;
        let Some((_, login)) = config.auths.iter().find(|(server, _)| host_of(server) == host_of(host)) else {
            return Ok(None);
        };
        if login.auth.is_empty() {
            return auth::basic(&login.username, &login.password).map(Some);
        }
        BASE64_STANDARD.decode(&login.auth).map_err(|_| garbled())?;
        auth::sensitive(&format!("Basic {}", login.auth)).map(Some)
    }
}

/// `docker login` writes anything from `host` to `https://index.docker.io/v1/`.
fn host_of(server: &str) -> &str {
    match server.rsplit("://").next().and_then(|rest| rest.split('/').next()).unwrap_or_default() {
        "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB,
        host => host,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_docker_login_is_found_for_its_own_registry_only() {
        let config = r#"{"auths": {"https://index.docker.io/v1/": {"auth": "YTpi"},
            "host:5000": {"username": "c", "password": "d"}}}"#;
        let secret = Secret([(".dockerconfigjson".into(), config.into())].into());
        assert_eq!(secret.docker_login("registry-1.docker.io").unwrap().unwrap(), "Basic YTpi");
        assert_eq!(secret.docker_login("host:5000").unwrap().unwrap(), "Basic Yzpk");
        assert_eq!(secret.docker_login("host").unwrap(), None);
    }
}
