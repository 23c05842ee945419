//! Runner processes, as `/proc` shows them.

use std::{fs, path::Path, time::Duration};

use rustix::process::{Pid, Signal, kill_process};

use crate::{agent::state::Process, api::Id};

/// An exit takes a few milliseconds, and a load may be waiting for the memory.
const EXIT_POLL: Duration = Duration::from_millis(2);

/// Every `ollama runner --model PATH` for whose path `runner_at` gives an id.
pub fn runners(runner_at: impl Fn(&Path) -> Option<Id>) -> impl Iterator<Item = (Id, Process)> {
    let pids = fs::read_dir("/proc").into_iter().flatten().filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
    pids.filter_map(move |pid| {
        let id = runner_at(Path::new(&flag(pid, "--model")?))?;
        Some((id, Process { pid, parent: field(&read(pid, "status")?, "PPid:")? as u32 }))
    })
}

/// Where the runner listens, on loopback.
pub fn port(process: Process) -> Option<u16> {
    flag(process.pid, "--port")?.parse().ok()
}

fn flag(pid: u32, name: &str) -> Option<String> {
    read(pid, "cmdline")?.split('\0').skip_while(|&argument| argument != name).nth(1).map(String::from)
}

/// Whether the runner has a server, and is not the orphan of one.
pub fn is_served(process: Process) -> bool {
    read(process.parent, "cmdline").is_some_and(|command| command.split('\0').any(|argument| argument == "serve"))
}

/// The bytes that are the process's own, or `None` if it or its server is gone.
///
/// On a CPU, Ollama copies the weights into such memory. Pages of files are shared, and the kernel can take them back.
pub fn used(process: Process) -> Option<u64> {
    let status = read(process.pid, "status").filter(|status| field(status, "PPid:") == Some(process.parent.into()))?;
    Some((field(&status, "RssAnon:")? + field(&status, "VmSwap:").unwrap_or(0)) << 10)
}

/// A process holds its memory until the last of its threads has ended, though nobody may ever reap it.
pub fn exists(process: Process) -> bool {
    let ended = |status: &str| status.contains("State:\tZ") && field(status, "Threads:") == Some(1);
    read(process.pid, "status").is_some_and(|status| !ended(&status))
}

pub async fn exit_of(processes: &[Process]) {
    while processes.iter().any(|&process| exists(process)) {
        tokio::time::sleep(EXIT_POLL).await;
    }
}

pub fn kill(process: Process) {
    if let Some(pid) = Pid::from_raw(process.pid as i32) {
        // It may have ended since it was found.
        let _ = kill_process(pid, Signal::KILL);
    }
}

fn read(pid: u32, file: &str) -> Option<String> {
    fs::read_to_string(format!("/proc/{pid}/{file}")).ok()
}

/// The number after `key` in a file with one key to a line.
pub(super) fn field(text: &str, key: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| (words.next()? == key).then(|| words.next())?)?.parse().ok()
}
