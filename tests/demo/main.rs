//! `make demo`, run as a newcomer runs it, but on the debug build and a mirror of Hugging Face.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use lab::gguf::Model;
use lab::{Access, FileServer, Ollama, Process, Scratch, Signal, eventually, http, json_of, within};
use rustix::process::{Pid, getpgid, kill_process_group};

/// It may have to build the binaries first.
const FINISHES_WITHIN: Duration = Duration::from_mins(10);

struct Demo {
    process: Process,
    /// Its `TMPDIR`, under which every pod and daemon has its working folder.
    temporary: std::path::PathBuf,
    _hub: FileServer,
    _folder: Scratch,
}

impl Demo {
    fn start(make_args: &[&str], env: &[(&str, &str)]) -> Result<Self> {
        let folder = Scratch::new("demo")?;
        let temporary = folder.join("tmp");
        std::fs::create_dir(&temporary)?;
        let hub = FileServer::start(lab::hub::mirror()?)?;
        let mut make = Command::new("make");
        make.arg("-C").arg(lab::repo_path("")).args(["demo", "PROFILE=dev"]).args(make_args);
        make.env("TMPDIR", &temporary)
            .env("HF_ENDPOINT", hub.base_url())
            .env_remove("LAB_KEEP")
            .envs(env.iter().copied());
        // A plain `cargo test` has built both binaries, but `cargo test --test demo` builds only modelshard.
        let binaries = Path::new(env!("CARGO_BIN_EXE_modelshard")).with_file_name("");
        if binaries.join("lab").exists() {
            make.arg("--assume-old=binaries").arg(format!("BINARIES={}", binaries.display()));
        }
        Ok(Self { process: Process::spawn(&mut make, folder.join("log"))?, temporary, _hub: hub, _folder: folder })
    }

    /// The rest of the line that starts with `start`, once the demo has printed it.
    async fn line_after(&self, start: &str) -> Result<String> {
        let line = || self.process.log().lines().find_map(|line| line.strip_prefix(start).map(String::from));
        within(FINISHES_WITHIN, start, async || self.process.exit_status().is_some() || line().is_some()).await?;
        line().with_context(|| format!("no {start:?} in:\n{}", self.process.log()))
    }

    fn processes(&self) -> usize {
        let inside = |process: &Path| process.join("cwd").read_link().is_ok_and(|cwd| cwd.starts_with(&self.temporary));
        Path::new("/proc").read_dir().into_iter().flatten().flatten().filter(|entry| inside(&entry.path())).count()
    }

    async fn until_nothing_is_left(&self) -> Result<()> {
        self.line_after("The demo has stopped").await?;
        eventually("no process is left", async || self.processes() == 0).await;
        assert_eq!(self.temporary.read_dir()?.count(), 0, "files are left");
        Ok(())
    }
}

#[tokio::test]
async fn the_demo_answers_cleans_up_and_leaves_another_ollama_untouched() -> Result<()> {
    let other = Ollama::start_with(&[("OLLAMA_KEEP_ALIVE", "-1")]).await?;
    let folder = Scratch::new("other")?;
    Model::llama().write(folder.join("mine.gguf"))?;
    other.import("mine", &folder.join("mine.gguf")).await?;
    other.signature("mine").await?;
    let requests = || other.process().log().matches("[GIN]").count();
    let state = async || anyhow::Ok((other.get("/api/tags").await?, other.get("/api/ps").await?));
    let (state_before, requests_before) = (state().await?, requests());

    let models = other.models_dir();
    let users_settings = [("OLLAMA_HOST", other.address()), ("OLLAMA_MODELS", models.to_str().unwrap())];
    let demo = Demo::start(&["ONCE=1"], &users_settings)?;
    demo.until_nothing_is_left().await?;
    assert!(demo.process.wait().await?.success());
    let output = demo.process.log();
    for expected in ["enforces no memory limit", "trainedmodel.modelshard.dev/pirate", "Paris", "384 dimensions"] {
        assert!(output.contains(expected), "no {expected:?} in:\n{output}");
    }
    assert_eq!(requests(), requests_before);
    assert_eq!(state().await?, state_before);
    Ok(())
}

#[tokio::test]
async fn the_demo_stays_up_for_the_user_until_ctrl_c() -> Result<()> {
    let demo = Demo::start(&[], &[])?;
    let url = demo.line_after("The endpoint is ").await?;
    let cluster = Access::new(demo.line_after("export KUBECONFIG=").await?)?;
    assert_eq!(cluster.kubectl(&["get", "tm", "-o", "name"]).await?.lines().count(), 3);
    assert_eq!(json_of(http().get(url + "/api/tags")).await?["models"].as_array().unwrap().len(), 3);
    assert!(demo.processes() > 0);

    let logs = Path::new(&demo.line_after("Their logs are in ").await?).join("default");
    let logs: String = logs.read_dir()?.map(|log| std::fs::read_to_string(log?.path())).collect::<Result<_, _>>()?;
    assert!(logs.contains("Listening on 127.0.0.1:") && !logs.contains("127.0.0.1:11434"), "{logs}");

    // A terminal signals the whole group.
    kill_process_group(getpgid(Pid::from_raw(demo.process.pid() as i32))?, Signal::INT)?;
    demo.until_nothing_is_left().await
}
