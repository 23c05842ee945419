//! Timed requests to a gateway, within a budget. None carries `keep_alive` or an option that would reload a runner.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use reqwest::{Method, Response, Url};
use serde::Deserialize;
use serde_json::{Value, json};

/// It asks for a long answer, so that a model runs to the limit of tokens.
const PROMPT: &str = "Tell a long story about a lighthouse keeper who collects maps of places that do not exist.";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the limit on requests was reached; raise --max-requests")]
    Spent,
    #[error("the limit on time was reached; raise --max-seconds")]
    Late,
    #[error("the gateway wants a key; set MODELSHARD_API_KEY")]
    Key,
    #[error("the request failed: {0}")]
    Refused(String),
    #[error("the answer is not in Ollama's format")]
    Garbled(#[from] serde_json::Error),
    #[error("no answer from the gateway")]
    Unreachable(#[source] reqwest::Error),
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        if error.is_timeout() { Self::Late } else { Self::Unreachable(error) }
    }
}

pub struct Probe {
    pub client: reqwest::Client,
    pub url: Url,
    pub key: Option<String>,
    /// How many to generate in each request.
    pub tokens: u32,
    pub deadline: Instant,
    pub requests_left: Cell<u32>,
}

pub struct Model {
    pub name: String,
    embeds: bool,
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub first_token: Duration,
    pub whole: Duration,
    pub tokens: u64,
}

/// The last line of an answer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Ending {
    error: Option<String>,
    done: bool,
    eval_count: u64,
    prompt_eval_count: u64,
}

impl Probe {
    /// The names that `/api/tags` or `/api/ps` lists.
    pub async fn list(&self, path: &str) -> Result<Vec<String>, Error> {
        let list: Value = serde_json::from_slice(&self.send(Method::GET, path, None).await?.bytes().await?)?;
        let names = list["models"].as_array().into_iter().flatten().filter_map(|model| model["name"].as_str());
        Ok(names.map(crate::api::names::canonical).collect())
    }

    pub async fn model(&self, name: &str) -> Result<Model, Error> {
        let shown = self.send(Method::POST, "api/show", Some(json!({"model": name}))).await?.bytes().await?;
        let shown: Value = serde_json::from_slice(&shown)?;
        let embeds = shown["capabilities"].as_array().is_some_and(|all| all.contains(&json!("embedding")));
        Ok(Model { name: name.into(), embeds })
    }

    pub async fn ask(&self, model: &Model) -> Result<Sample, Error> {
        // A prompt that begins differently each time gains nothing from Ollama's cache.
        let prompt = format!("{}. {PROMPT}", fastrand::u16(..));
        let (path, body) = if model.embeds {
            ("api/embed", json!({"model": model.name, "input": prompt}))
        } else {
            ("api/generate", json!({"model": model.name, "prompt": prompt, "options": {"num_predict": self.tokens}}))
        };
        let (start, mut first_token, mut answer) = (Instant::now(), None, Vec::new());
        let mut response = self.send(Method::POST, path, Some(body)).await?;
        while let Some(chunk) = response.chunk().await? {
            first_token.get_or_insert_with(|| start.elapsed());
            answer.extend(chunk);
        }
        let whole = start.elapsed();
        let last_line = answer.trim_ascii().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        let ending: Ending = serde_json::from_slice(last_line)?;
        if ending.error.is_some() || !(ending.done || model.embeds) {
            return Err(Error::Refused(ending.error.unwrap_or("the answer broke off".into())));
        }
        let tokens = if model.embeds { ending.prompt_eval_count } else { ending.eval_count };
        Ok(Sample { first_token: first_token.unwrap_or(whole), whole, tokens })
    }

    async fn send(&self, method: Method, path: &str, body: Option<Value>) -> Result<Response, Error> {
        let time_left = self.deadline.checked_duration_since(Instant::now()).ok_or(Error::Late)?;
        self.requests_left.set(self.requests_left.get().checked_sub(1).ok_or(Error::Spent)?);
        let url = format!("{}/{path}", self.url.as_str().trim_end_matches('/'));
        let mut request = self.client.request(method, url).timeout(time_left);
        if let Some(key) = &self.key {
            request = request.bearer_auth(key);
        }
        if let Some(body) = &body {
            request = request.json(body);
        }
        let response = request.send().await?;
        match response.status() {
            status if status.is_success() => Ok(response),
            http::StatusCode::UNAUTHORIZED => Err(Error::Key),
            status => {
                let said = response.json::<Ending>().await.ok().and_then(|ending| ending.error);
                Err(Error::Refused(said.unwrap_or_else(|| status.to_string())))
            }
        }
    }
}
