//! A real `ollama serve` that shares nothing with any other.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Process, Scratch, free_port, http, json_of, tools};

/// An Ollama server with its own port, `HOME` and models folder.
#[derive(Debug)]
pub struct Ollama {
    process: Process,
    command: Command,
    address: String,
    home: Scratch,
}

impl Ollama {
    /// Starts a server with Ollama's own defaults, and waits until it answers.
    pub async fn start() -> Result<Self> {
        Self::start_with(&[]).await
    }

    /// [`Self::start`] with more variables, such as `("OLLAMA_MAX_LOADED_MODELS", "100")`.
    pub async fn start_with(env: &[(&str, &str)]) -> Result<Self> {
        let home = Scratch::new("ollama")?;
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = Command::new(tools::program("ollama")?);
        command.arg("serve").env_clear().env("HOME", &*home).env("TMPDIR", &*home).env("OLLAMA_NO_CLOUD", "1");
        command.env("OLLAMA_HOST", &address).env("OLLAMA_MODELS", home.join("models")).envs(env.iter().copied());
        let process = Process::spawn(&mut command, home.join("ollama.log"))?;
        let ollama = Self { process, command, address, home };
        ollama.until_serving().await?;
        Ok(ollama)
    }

    /// Kills the server and its runners, and starts it again on the same port and folders.
    pub async fn restart(&mut self) -> Result<()> {
        self.process.signal(crate::Signal::KILL);
        self.process.wait().await?;
        self.process = Process::spawn(&mut self.command, self.process.log_path())?;
        self.until_serving().await
    }

    /// `http://127.0.0.1:<port>`
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// `127.0.0.1:<port>`
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Its `OLLAMA_MODELS`, unless you gave another.
    pub fn models_dir(&self) -> PathBuf {
        self.home.join("models")
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Uploads a GGUF file and creates the model `name` from it.
    pub async fn import(&self, name: &str, gguf: &Path) -> Result<()> {
        let digest = self.upload(gguf).await?;
        self.post("/api/create", &json!({"model": name, "files": {"model.gguf": digest}, "stream": false})).await?;
        Ok(())
    }

    /// Uploads a file as a blob, and returns its digest.
    pub async fn upload(&self, file: &Path) -> Result<String> {
        let bytes = tokio::fs::read(file).await?;
        let digest = crate::digest(&bytes);
        http().post(format!("{}/api/blobs/{digest}", self.url())).body(bytes).send().await?.error_for_status()?;
        Ok(digest)
    }

    /// The JSON at a path such as `/api/ps`.
    pub async fn get(&self, path: &str) -> Result<Value> {
        json_of(http().get(self.url() + path)).await
    }

    /// Posts JSON that asks for no stream, and returns the answer.
    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        json_of(http().post(self.url() + path).json(body)).await
    }

    /// See [`crate::gguf::signature`].
    pub async fn signature(&self, model: &str) -> Result<String> {
        crate::gguf::signature(&self.url(), model).await
    }

    async fn until_serving(&self) -> Result<()> {
        self.process.wait_until("Ollama answers", async || self.get("/api/version").await.map(drop)).await
    }
}
