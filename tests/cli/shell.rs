//! Running programs as a user would.

use std::{ffi::OsStr, path::Path, process::Stdio};

use serde_json::Value;
use tokio::{io::AsyncWriteExt, process::Command};

pub const MODELSHARD: &str = env!("CARGO_BIN_EXE_modelshard");

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

/// A program that can reach the cluster of this kubeconfig and no other. `line` is split at spaces.
pub fn command(program: impl AsRef<OsStr>, kubeconfig: &Path, line: &str) -> Command {
    let mut command = Command::new(program);
    command.args(line.split_whitespace()).env("KUBECONFIG", kubeconfig).env_remove("KUBERNETES_SERVICE_HOST");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

pub async fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Ran {
    let mut child = command.spawn().expect("the program exists");
    // A program that does not read its input says why.
    let _ = child.stdin.take().expect("it is piped").write_all(input.as_ref()).await;
    let output = child.wait_with_output().await.expect("it can be waited for");
    let text = |bytes| String::from_utf8(bytes).expect("it prints text");
    Ran { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
}

pub async fn online(kubeconfig: &Path, line: &str) -> Ran {
    let ran = run(&mut command(MODELSHARD, kubeconfig, line), "").await;
    // A failing test shows the whole session.
    println!("$ modelshard {line}\n{}{}", ran.out, ran.err);
    ran
}

pub async fn offline(line: &str, input: impl AsRef<[u8]>) -> Ran {
    run(&mut command(MODELSHARD, Path::new("/dev/null"), line), input).await
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}{}", self.out, self.err);
        self
    }

    /// On either stream, with runs of white space counting as one space.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let all = format!("{}{}", self.out, self.err);
        assert!(all.split_whitespace().collect::<Vec<_>>().join(" ").contains(text), "{text:?} is not in\n{all}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}
