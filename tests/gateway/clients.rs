//! Real clients, unchanged, against a real Ollama through the gateway.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Stdio,
};

use serde_json::json;
use tokio::process::Command;

use crate::{
    agent::{Agent, NDJSON, say},
    ollama::Served,
    pool::Pool,
};

/// What the program printed, to stdout if it succeeded and to stderr if not.
async fn run(program: impl AsRef<OsStr>, args: &[&str], pool: &Pool, url: &str) -> Result<String, String> {
    let mut command = Command::new(program);
    command.args(args).env_clear().env("HOME", pool.scratch.join("home")).env("OLLAMA_HOST", url);
    let output = command.env("OLLAMA_NO_CLOUD", "1").stdin(Stdio::null()).output().await.unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

async fn install_python() -> PathBuf {
    let install = || lab::tools::venv(&["anthropic==2.25.0", "ollama==0.6.5", "openai==3.77.0"], "python");
    tokio::task::spawn_blocking(install).await.unwrap().unwrap()
}

async fn play(python: &Path, scenario: &str, pool: &Pool, url: &str) {
    let script = lab::repo_path("tests/gateway/clients.py");
    if let Err(error) = run(python, &[script.to_str().unwrap(), scenario], pool, url).await {
        panic!("{error}");
    }
}

#[tokio::test]
async fn the_ollama_cli_lists_shows_and_runs() {
    let Served { gateway, ollama, chat, pool } = &Served::start().await;
    let program = lab::tools::program("ollama").unwrap();
    let cli = async |args: &[&str]| run(&program, args, pool, &gateway.url("")).await;

    let list = cli(&["list"]).await.unwrap();
    assert!(list.contains("chat:latest") && list.contains("embed:latest"), "{list}");
    let running = cli(&["ps"]).await.unwrap();
    assert!(running.contains("chat:latest") && running.contains("Forever"), "{running}");
    assert!(cli(&["show", "chat"]).await.unwrap().contains("llama"));
    let direct = run(&program, &["run", chat, "hello"], pool, &ollama.url()).await.unwrap();
    assert!(!direct.trim().is_empty());
    assert_eq!(cli(&["run", "chat", "hello"]).await.unwrap(), direct);
    assert!(cli(&["rm", "chat"]).await.unwrap_err().contains("use kubectl"));
}

#[tokio::test]
async fn the_python_packages_of_ollama_openai_and_anthropic_work() {
    let served = Served::start().await;
    play(&install_python().await, "work", &served.pool, &served.gateway.url("")).await;
}

#[tokio::test]
async fn the_python_packages_raise_when_a_stream_dies() {
    let (pool, agent) = (Pool::new().await, Agent::fed(NDJSON).await);
    pool.serve("chat", &[&agent.address]).await;
    let gateway = pool.gateway(&[]).await;
    let die_after_one_item = async {
        let native = format!("{}\n", json!({"message": {"role": "assistant"}}));
        for first in [&native, ": ping\n\n", ": ping\n\n", ": ping\n\n"] {
            say(&agent.feed().await, first);
        }
    };
    let (python, url) = (install_python().await, gateway.url(""));
    tokio::join!(play(&python, "die", &pool, &url), die_after_one_item);
}
