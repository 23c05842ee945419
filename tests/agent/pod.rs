//! An agent and its Ollama as local processes, with the test as their gateway.

use std::{collections::BTreeSet, fs, process::Command};

use anyhow::{Context, ensure};
use lab::{Ollama, Process, Scratch, Signal, TOKEN, eventually, free_port, http, json_of};
use modelshard::api::{CopyReport, CopyState, Entry, GIB, Report, wire};
use reqwest::{RequestBuilder, Response};
use serde_json::{Value, json};

use crate::shard::{NAME, Shard, revision};

pub struct Pod<'a> {
    pub agent: Process,
    pub ollama: Ollama,
    pub uid: String,
    pub url: String,
    admin: String,
    shard: &'a Shard,
    command: Command,
    _files: Scratch,
}

impl<'a> Pod<'a> {
    pub async fn start(shard: &'a Shard) -> Self {
        Self::start_with(shard, &[]).await
    }

    /// `settings` are the agent's variables, without their `MODELSHARD_`.
    pub async fn start_with(shard: &'a Shard, settings: &[(&str, &dyn ToString)]) -> Self {
        let env = [("OLLAMA_KEEP_ALIVE", "-1"), ("OLLAMA_NOPRUNE", "1"), ("OLLAMA_MAX_LOADED_MODELS", "1000")];
        let (ollama, files) = (Ollama::start_with(&env).await.unwrap(), Scratch::new("agent").unwrap());
        fs::write(files.join("token"), TOKEN).unwrap();
        let [listen, admin] = [free_port(), free_port()].map(|port| format!("127.0.0.1:{port}"));
        let uid = format!("pod-{:08x}", fastrand::u32(..));
        let defaults: [(&str, &dyn ToString); 13] = [
            ("NAMESPACE", &shard.namespace),
            ("POOL", &"pool"),
            ("SHARD", &NAME),
            ("LISTEN", &listen),
            ("ADMIN_LISTEN", &admin),
            ("TOKEN_FILE", &files.join("token").display().to_string()),
            ("POD_NAME", &uid),
            ("POD_UID", &uid),
            ("POD_IP", &"127.0.0.1"),
            ("CAPACITY", &(4 * GIB)),
            ("THREADS", &1),
            ("DRAIN_SECONDS", &300),
            ("STORE_URL", &shard.store.base_url()),
        ];
        let mut command = Command::new(env!("CARGO_BIN_EXE_modelshard"));
        command.arg("agent").env_clear().env("KUBECONFIG", shard.plane.kubeconfig()).env("OLLAMA_NUM_PARALLEL", "1");
        command.env("OLLAMA_HOST", ollama.address()).env("OLLAMA_MODELS", ollama.models_dir());
        command.envs(defaults.iter().chain(settings).map(|(name, it)| (format!("MODELSHARD_{name}"), it.to_string())));
        let agent = Process::spawn(&mut command, files.join("agent.log")).unwrap();
        let (url, admin) = (format!("http://{listen}"), format!("http://{admin}"));
        Self { agent, ollama, uid, url, admin, shard, command, _files: files }
    }

    pub async fn kill_agent(&self) {
        self.agent.signal(Signal::KILL);
        self.agent.wait().await.unwrap();
    }

    pub fn start_agent(&mut self) {
        self.agent = Process::spawn(&mut self.command, self.agent.log_path()).unwrap();
    }

    pub async fn report(&self) -> anyhow::Result<Report> {
        let shard = self.shard.shards.get(NAME).await?;
        shard.status.and_then(|mut status| status.pods.remove(&self.uid)).context("no report")
    }

    pub async fn until_report(&self, what: &str, holds: impl Fn(&Report) -> bool) -> Report {
        let check = async || {
            let report = self.report().await?;
            ensure!(holds(&report), "{report:?}");
            Ok(report)
        };
        self.agent.wait_until(what, check).await.unwrap()
    }

    pub async fn until(&self, entry: &Entry, state: CopyState) -> CopyReport {
        let is = |copy: &CopyReport| {
            (&copy.name, copy.revision, copy.state) == (&entry.model_name, revision(entry).id, state)
        };
        let what = format!("{} is {state:?}", entry.model_name);
        self.until_report(&what, |report| report.models.iter().any(is)).await.models.into_iter().find(is).unwrap()
    }

    pub async fn until_loaded(&self, entries: impl IntoIterator<Item = &Entry>) {
        for entry in entries {
            self.until(entry, CopyState::Loaded).await;
        }
    }

    pub async fn is_ready(&self) -> bool {
        http().get(format!("{}/readyz", self.admin)).send().await.is_ok_and(|answer| answer.status().is_success())
    }

    /// The value of `modelshard_model_<name>` for the entry.
    pub async fn metric(&self, name: &str, entry: &Entry) -> Option<u64> {
        let text = http().get(format!("{}/metrics", self.admin)).send().await.ok()?.text().await.ok()?;
        let (name, label) = (format!("modelshard_model_{name}{{"), format!("model=\"{}\"", entry.model_name));
        let line = text.lines().find(|line| line.starts_with(&name) && line.contains(&label))?;
        Some(line.rsplit(' ').next()?.parse::<f64>().ok()? as u64)
    }

    pub async fn until_metric(&self, name: &str, entry: &Entry, value: u64) {
        let what = format!("{name} of {} is {value}", entry.model_name);
        eventually(&what, async || self.metric(name, entry).await == Some(value)).await;
    }

    pub fn post(&self, path: &str, entry: &Entry, mut body: Value) -> RequestBuilder {
        let id = revision(entry).id;
        body["model"] = id.ollama_name().into();
        let request = http().post(format!("{}{path}", self.url)).header("host", "pool-gateway.example").json(&body);
        request.header(wire::TOKEN_HEADER, TOKEN).header(wire::REVISION_HEADER, id.to_string())
    }

    /// The request behind [`lab::gguf::signature`].
    pub fn ask(&self, entry: &Entry) -> RequestBuilder {
        let options = json!({"temperature": 0, "num_predict": 12});
        self.post("/api/generate", entry, json!({"prompt": "a b c", "stream": false, "options": options}))
    }

    /// Like a gateway, it asks again after `NOT_HERE`, which a manifest that is put away just then can cause.
    pub async fn answer(&self, entry: &Entry) -> String {
        let here = async || Some(self.ask(entry).send().await.unwrap()).filter(|it| it.status() != wire::NOT_HERE);
        let answer: Value = eventually("the model is here", here).await.json().await.unwrap();
        answer["response"].as_str().unwrap_or_else(|| panic!("{answer}")).to_owned()
    }

    pub async fn status(&self, entry: &Entry) -> u16 {
        self.ask(entry).send().await.unwrap().status().as_u16()
    }

    pub async fn show(&self, entry: &Entry) -> Value {
        json_of(self.post("/api/show", entry, json!({}))).await.unwrap()
    }

    /// A request that stays in flight until it is finished or dropped, because the end of its body is held back.
    pub async fn hold_open(&self, entry: &Entry) -> Open {
        let (_, request) = self.ask(entry).build_split();
        let mut request = request.unwrap();
        let body = request.body().unwrap().as_bytes().unwrap().to_vec();
        let (release, released) = tokio::sync::oneshot::channel::<()>();
        let rest = futures::stream::once(async { released.await.map(|()| body) });
        *request.body_mut() = Some(reqwest::Body::wrap_stream(rest));
        let before = self.metric("running_requests", entry).await.unwrap();
        let answer = tokio::spawn(http().execute(request));
        self.until_metric("running_requests", entry, before + 1).await;
        Open { release, answer }
    }

    /// The process ids of Ollama's runners for this entry.
    pub fn runners_of(&self, entry: &Entry) -> BTreeSet<i32> {
        self.runners_matching(&format!("blobs/sha256-{}", revision(entry).runner))
    }

    pub fn runners(&self) -> BTreeSet<i32> {
        self.runners_matching("blobs/")
    }

    fn runners_matching(&self, path: &str) -> BTreeSet<i32> {
        let path = self.ollama.models_dir().join(path).display().to_string();
        let pids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.filter(|pid| fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.contains(&path)))
            .collect()
    }

    pub fn count_in(&self, folder: &str) -> usize {
        fs::read_dir(self.ollama.models_dir().join(folder)).map_or(0, Iterator::count)
    }

    pub fn files(&self) -> usize {
        self.count_in("modelshard/files")
    }

    pub fn manifests(&self) -> usize {
        self.count_in("manifests/registry.ollama.ai/library")
    }
}

pub struct Open {
    release: tokio::sync::oneshot::Sender<()>,
    answer: tokio::task::JoinHandle<reqwest::Result<Response>>,
}

impl Open {
    pub async fn finish(self) -> reqwest::Result<Value> {
        let _ = self.release.send(());
        self.answer.await.unwrap()?.error_for_status()?.json().await
    }
}
