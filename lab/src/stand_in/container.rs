//! One container: a process that is restarted and probed.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::{Process, Signal, tools};

/// The kubelet's grows to minutes, which no test wants to wait out.
const RESTART_DELAY: Duration = Duration::from_millis(500);
/// Between probes of a ready container. One that is not ready is probed at every step.
const PROBE_PERIOD: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const FAILURES_UNTIL_UNREADY: u32 = 3;

/// What a process needs of this machine's environment to reach the outside.
const INHERITED: [&str; 6] = ["PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];

/// The command for a container, with only the inherited variables set.
pub(super) fn command(spec: &core::Container, modelshard: &std::path::Path) -> Result<Command> {
    let mut words = spec.command.iter().flatten();
    let mut command = Command::new(match words.next() {
        None => modelshard.into(),
        Some(program) if program.rsplit('/').next() == Some("ollama") => tools::program("ollama")?,
        Some(program) => PathBuf::from(program),
    });
    let inherited = std::env::vars().filter(|(name, _)| INHERITED.contains(&name.to_ascii_uppercase().as_str()));
    command.args(words).args(spec.args.iter().flatten()).env_clear().envs(inherited);
    Ok(command)
}

pub(super) struct Container {
    pub name: String,
    pub is_sidecar: bool,
    image: Option<String>,
    command: Command,
    log: PathBuf,
    probe_url: Option<String>,
    process: Option<(Process, Time)>,
    exit_code: Option<i32>,
    restarts: u32,
    ready: bool,
    failures: u32,
    /// When to start it if it does not run, else when to probe it.
    due: Instant,
}

impl Container {
    pub(super) fn new(spec: &core::Container, command: Command, log: PathBuf, probe_url: Option<String>) -> Self {
        Self {
            name: spec.name.clone(),
            is_sidecar: spec.restart_policy.is_some(),
            image: spec.image.clone(),
            command,
            log,
            probe_url,
            process: None,
            exit_code: None,
            restarts: 0,
            ready: false,
            failures: 0,
            due: Instant::now(),
        }
    }

    pub(super) fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(|(process, _)| process.pid())
    }

    pub(super) fn is_ready(&self) -> bool {
        self.ready
    }

    pub(super) fn signal(&self, signal: Signal) {
        if let Some((process, _)) = &self.process {
            process.signal(signal);
        }
    }

    /// Starts it unless it runs or has only just exited.
    pub(super) fn keep_running(&mut self) -> Result<()> {
        if self.process.is_none() && self.due <= Instant::now() {
            self.process = Some((Process::spawn(&mut self.command, &self.log)?, Time(Timestamp::now())));
            self.restarts += u32::from(self.exit_code.is_some());
        }
        Ok(())
    }

    /// Notices an exit, and probes when that is due.
    pub(super) async fn observe(&mut self, http: &reqwest::Client) {
        let Some((process, _)) = &self.process else { return };
        if let Some(status) = process.exit_status() {
            self.exit_code = status.code().or(status.signal().map(|signal| 128 + signal));
            (self.process, self.ready, self.due) = (None, false, Instant::now() + RESTART_DELAY);
        } else if !self.ready || self.due <= Instant::now() {
            self.failures = if self.probe(http).await { 0 } else { self.failures + 1 };
            self.ready = self.failures == 0 || self.ready && self.failures < FAILURES_UNTIL_UNREADY;
            self.due = Instant::now() + PROBE_PERIOD;
        }
    }

    async fn probe(&self, http: &reqwest::Client) -> bool {
        let Some(url) = &self.probe_url else { return true };
        http.get(url).timeout(PROBE_TIMEOUT).send().await.is_ok_and(|answer| answer.status().is_success())
    }

    pub(super) fn status(&self) -> Value {
        let exited = self.exit_code.map(|code| json!({"terminated": {"exitCode": code}}));
        let (state, last_state) = match &self.process {
            Some((_, since)) => (Some(json!({"running": {"startedAt": since}})), exited),
            None => (exited, None),
        };
        json!({
            "name": self.name,
            "image": self.image,
            "imageID": "",
            "ready": self.ready,
            "started": self.process.is_some(),
            "restartCount": self.restarts,
            "state": state,
            "lastState": last_state,
        })
    }
}
