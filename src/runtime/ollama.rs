//! The management calls that roles make to the Ollama in their own pod.

use std::{collections::BTreeMap, net::SocketAddr};

use http::{Method, StatusCode, header::CONNECTION};
use serde::{Deserialize, Serialize, de::DeserializeOwned, de::IgnoredAny};
use serde_json::{Value, json};

/// Where in its models folder Ollama puts the manifests of names that have no registry.
pub const MANIFESTS: &str = "manifests/registry.ollama.ai/library";
/// Go's HTTP server takes a little more of headers, and makes several times as much garbage of them.
const JUNK_BYTES: usize = 1_000_000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Ollama does not answer")]
    Unreachable(#[source] reqwest::Error),
    #[error("Ollama crashed during the call")]
    Crashed,
    #[error("Ollama says: {message}")]
    Refused { status: StatusCode, message: String },
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        if error.is_connect() || error.is_builder() { Self::Unreachable(error) } else { Self::Crashed }
    }
}

/// The body of `/api/create`. There is no `from`, which would pull from the public registry.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Create {
    /// Each file's name and the digest of a blob that is in the models folder already.
    pub files: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adapters: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quantize: Option<crate::api::Quantization>,
}

#[derive(Clone)]
pub struct Ollama {
    address: SocketAddr,
    http: reqwest::Client,
}

impl Ollama {
    pub fn new(address: SocketAddr) -> Result<Self, Error> {
        Ok(Self { address, http: super::local_client()? })
    }

    pub async fn version(&self) -> Result<String, Error> {
        #[derive(Deserialize)]
        struct Answer {
            version: String,
        }
        Ok(self.call::<Answer>(Method::GET, "version", None).await?.version)
    }

    pub async fn has_models(&self) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct Answer {
            models: Option<Vec<IgnoredAny>>,
        }
        Ok(self.call::<Answer>(Method::GET, "tags", None).await?.models.is_some_and(|models| !models.is_empty()))
    }

    /// Writes the manifest `name`. Safetensors are converted, and a template is detected from the file.
    /// `settings` are more of that route's fields, such as `system` and `parameters`.
    pub async fn create(&self, name: &str, create: &Create, settings: &Value) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Progress {
            status: String,
        }
        let mut body = json!(create);
        json_patch::merge(&mut body, settings);
        json_patch::merge(&mut body, &json!({"model": name, "stream": false}));
        // A panic ends the progress, and the last of it may go out with a 200 before the process has died.
        let last: Progress = self.call(Method::POST, "create", Some(body)).await?;
        if last.status == "success" { Ok(()) } else { Err(Error::Crashed) }
    }

    /// Returns when the model's runner is up. It then stays until it is unloaded. Dropping the call aborts the load.
    pub async fn load(&self, name: &str) -> Result<(), Error> {
        // The one route that takes both embedders and generators.
        self.post("embed", json!({"model": name, "keep_alive": -1})).await
    }

    /// Asks for the model's runner to be stopped once it is idle, and does not wait for that.
    pub async fn unload(&self, name: &str) -> Result<(), Error> {
        self.post("generate", json!({"model": name, "keep_alive": 0})).await
    }

    /// Removes the manifest, if there is one, and the blobs that no other manifest names. It does not unload.
    pub async fn delete(&self, name: &str) -> Result<(), Error> {
        match self.send(Method::DELETE, "delete", Some(json!({"model": name}))).await {
            Ok(_) | Err(Error::Refused { status: StatusCode::NOT_FOUND, .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Makes the runner at `port` collect its garbage. It has no route for that, so it is sent some more.
    pub async fn sweep_runner(&self, port: u16) -> Result<(), Error> {
        let request = self.http.get(format!("http://127.0.0.1:{port}/health")).header(CONNECTION, "close");
        Ok(request.header("x-junk", "a".repeat(JUNK_BYTES)).send().await.map(drop)?)
    }

    async fn post(&self, route: &str, body: Value) -> Result<(), Error> {
        self.call::<IgnoredAny>(Method::POST, route, Some(body)).await.map(drop)
    }

    async fn call<T: DeserializeOwned>(&self, method: Method, route: &str, body: Option<Value>) -> Result<T, Error> {
        Ok(self.send(method, route, body).await?.json().await?)
    }

    async fn send(&self, method: Method, route: &str, body: Option<Value>) -> Result<reqwest::Response, Error> {
        #[derive(Deserialize)]
        struct Refusal {
            error: String,
        }
        let mut request = self.http.request(method, format!("http://{}/api/{route}", self.address));
        if let Some(body) = &body {
            request = request.json(body);
        }
        let response = request.send().await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let message = response.json().await.map_or_else(|_| status.to_string(), |refusal: Refusal| refusal.error);
        Err(Error::Refused { status, message })
    }
}

#[cfg(test)]
mod tests {
    use axum::{Json, Router, routing::post};

    use super::*;

    #[test]
    fn a_create_that_is_answered_before_its_end_is_a_crash() {
        let create = async |status: &'static str| {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
            let ollama = Ollama::new(listener.local_addr()?)?;
            let routes = Router::new().route("/api/create", post(async move || Json(json!({"status": status}))));
            tokio::spawn(axum::serve(listener, routes).into_future());
            Ok(ollama.create("m", &Create::default(), &json!({})).await)
        };
        assert!(matches!(crate::runtime::block_on(create("success")), Ok(Ok(()))));
        assert!(matches!(crate::runtime::block_on(create("parsing GGUF")), Ok(Err(Error::Crashed))));
    }
}
